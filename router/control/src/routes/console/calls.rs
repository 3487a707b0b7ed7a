//! `GET /v1/calls` and `GET /v1/failures`, read back from this router's call log.

use std::path::{Path, PathBuf};

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::Value;
use skillway_calllog::{Line, Mined, Miner, newest_first};
use skillway_pipeline::identity::Caller;

use crate::api::calls::{CallFilter, CallList};
use crate::refusal::{Refusal, Reply};
use crate::routes::extract::{App, Parameters, Who};
use crate::state::RouterState;

/// How far back in the log these look. `skillway failures` reads all of it.
const MAX_LOG_BYTES: u64 = 32 << 20;

fn lines<'a>(
    log: &'a Path,
    filter: &'a CallFilter,
    caller: &'a Caller,
) -> impl Iterator<Item = Line> + 'a {
    let mentioning = filter.id.as_deref().or(filter.skill.as_deref()).unwrap_or_default();
    newest_first(log, MAX_LOG_BYTES, mentioning).filter(move |line| {
        (caller.admin || line.caller == caller.name)
            && filter.id.as_ref().is_none_or(|id| line.call_id == *id)
            && filter.skill.as_ref().is_none_or(|skill| line.skill == *skill)
    })
}

async fn flushed_log(shared: &RouterState, caller: &Caller) -> Result<PathBuf, Refusal> {
    // Off loopback, an open router cannot tell one caller's calls from another's.
    if caller.is_anonymous() && !caller.admin {
        return Err(caller.denied("read the call log").into());
    }
    if let Some(log) = &shared.log {
        log.flush().await;
    }
    shared.log_path.clone().ok_or_else(|| {
        Refusal::not_found(
            "this router keeps no call log in a file",
            "Start it with --call-log FILE.",
        )
    })
}

fn is_troubled(call: &Value) -> bool {
    call["ok"] != true || call["path"] != "healthy" || call["attempts"].get(1).is_some()
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(filter): Parameters<CallFilter>,
) -> Reply<CallList> {
    let log = flushed_log(&shared, &caller).await?;
    let limit = if filter.id.is_some() { 1 } else { filter.limit.unwrap_or(50).min(500) };
    let list = move |_: &RouterState| {
        let calls = lines(&log, &filter, &caller)
            .filter(|line| line.feedback.is_none())
            .filter_map(|line| serde_json::from_str(&line.text).ok())
            .filter(|call| !filter.troubled || is_troubled(call));
        CallList { calls: calls.take(limit).collect() }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

/// Without the parts that mining does not read, since all lines are held at once.
fn slimmed(mut line: Line) -> Line {
    line.raw_arguments = String::new();
    if line.ok && line.path.as_deref() != Some("fallback") {
        line.text = String::new();
    }
    line
}

pub(crate) async fn failures(
    State(shared): App,
    Extension(caller): Who,
    Parameters(filter): Parameters<CallFilter>,
) -> Reply<Mined> {
    let log = flushed_log(&shared, &caller).await?;
    let mine = move |_: &RouterState| {
        let newest_first: Vec<Line> = lines(&log, &filter, &caller).map(slimmed).collect();
        let mut miner = Miner::default();
        for line in newest_first.into_iter().rev() {
            miner.add(line);
        }
        miner.finish(filter.limit.unwrap_or(10).min(100))
    };
    Ok(Json(shared.off_the_call_path(mine).await?))
}
