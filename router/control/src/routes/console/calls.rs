//! `GET /v1/calls` and `GET /v1/failures`, read back from this router's call log.

use std::path::PathBuf;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_calllog::{Line, Miner, newest_first};
use skillway_pipeline::identity::Caller;

use crate::refusal::{Refusal, Reply, query};
use crate::routes::{App, Who};
use crate::state::RouterState;

/// How far back in the log these look. `skillway failures` reads all of it.
const MAX_LOG_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
pub(crate) struct Filter {
    id: Option<String>,
    skill: Option<String>,
    /// Only calls that failed, or were answered by anything but one healthy attempt.
    #[serde(default)]
    troubled: bool,
    limit: Option<usize>,
}

impl Filter {
    fn lines<'a>(
        &'a self,
        log: &'a std::path::Path,
        caller: &'a Caller,
    ) -> impl Iterator<Item = Line> + 'a {
        let is_wanted = move |line: &Line| {
            (caller.admin || line.caller == caller.name)
                && self.id.as_ref().is_none_or(|id| line.call_id == *id)
                && self.skill.as_ref().is_none_or(|skill| line.skill == *skill)
        };
        newest_first(
            log,
            MAX_LOG_BYTES,
            self.id.as_ref().or(self.skill.as_ref()).map_or("", String::as_str),
        )
        .filter(is_wanted)
    }
}

async fn log_of(shared: &RouterState, caller: &Caller) -> Result<PathBuf, Refusal> {
    // Off loopback, an open router cannot tell one caller's calls from another's.
    if caller.is_anonymous() && !caller.admin {
        return Err(caller.denied("read the call log").into());
    }
    futures_util::future::OptionFuture::from(shared.log.as_ref().map(|log| log.flush())).await;
    shared.log_path.clone().ok_or_else(|| {
        Refusal::not_found(
            "this router keeps no call log in a file",
            "Start it with --call-log FILE.",
        )
    })
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply {
    let filter = query(filter)?;
    let log = log_of(&shared, &caller).await?;
    let list = move |_: &RouterState| {
        let calls = filter
            .lines(&log, &caller)
            .filter(|line| line.feedback.is_none())
            .filter_map(|line| serde_json::from_str::<Value>(&line.text).ok());
        let is_wanted = |call: &Value| {
            !filter.troubled
                || call["ok"] != true
                || call["path"] != "healthy"
                || call["attempts"].get(1).is_some()
        };
        let limit = if filter.id.is_some() { 1 } else { filter.limit.unwrap_or(50).min(500) };
        Json(json!({"calls": calls.filter(is_wanted).take(limit).collect::<Vec<_>>()}))
    };
    Ok(shared.off_the_call_path(list).await?)
}

pub(crate) async fn failures(
    State(shared): App,
    Extension(caller): Who,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply {
    let filter = query(filter)?;
    let log = log_of(&shared, &caller).await?;
    let mine = move |_: &RouterState| {
        let slim = |mut line: Line| {
            line.raw_arguments = String::new();
            line.text = if line.ok && line.path.as_deref() != Some("fallback") {
                String::new()
            } else {
                line.text
            };
            line
        };
        let lines: Vec<Line> = filter.lines(&log, &caller).map(slim).collect();
        let mut miner = Miner::default();
        for line in lines.into_iter().rev() {
            miner.add(line);
        }
        Json(json!(miner.finish(filter.limit.unwrap_or(10).min(100))))
    };
    Ok(shared.off_the_call_path(mine).await?)
}
