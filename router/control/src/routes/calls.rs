//! `GET /v1/calls` and `GET /v1/failures`.

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::value::RawValue;
use skillway_calllog::{Line, Miner};
use skillway_callstore::history::Filter;

use super::extract::{App, Parameters, Who};
use crate::api::calls::{CallFilter, CallList, Failures, OtherRouter};
use crate::fleet_view::{Identity, RouterReport, Routers};
use crate::history;
use crate::refusal::Reply;
use crate::state::RouterState;

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 500;
/// Of the history. A file is read as far as any search reads it.
const MAX_MINED_CALLS: usize = 10_000;

/// The router that took the call, if it still runs. One that has restarted since has the log, but other ids.
async fn routers_that_may_have(shared: &RouterState, call_id: &str) -> Vec<OtherRouter> {
    let describe = |report: &RouterReport| {
        let Identity { name, console_url, call_id_prefix, has_call_log, .. } =
            report.identity.clone();
        let took_the_call = !call_id_prefix.is_empty() && call_id.starts_with(&call_id_prefix);
        OtherRouter { name, console_url, took_the_call, has_call_log }
    };
    let mut routers =
        Vec::from_iter(Routers::read(&shared.fleet_view).await.others().map(describe));
    if routers.iter().any(|it| it.took_the_call) {
        routers.retain(|it| it.took_the_call);
    }
    routers
}

pub(super) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(asked): Parameters<CallFilter>,
) -> Reply<CallList> {
    let filter = history::filter_for(&shared, &caller, &asked)?;
    let call_id = filter.call_id.clone();
    let is_by_id = call_id.is_some();
    let limit = if is_by_id { 1 } else { asked.limit.unwrap_or(USUAL_PAGE).min(MAX_PAGE) };
    let whole_fleet = shared.pipeline.store.history().is_some();
    let found = history::find(&shared, filter, limit).await;
    // A router with no log of its own can still say where to look.
    let is_missing = shared.log_path.is_none() || found.as_ref().is_ok_and(Vec::is_empty);
    let elsewhere = match call_id {
        Some(call_id) if is_missing && !whole_fleet => {
            routers_that_may_have(&shared, &call_id).await
        }
        _ => Vec::new(),
    };
    let found = if elsewhere.is_empty() { found? } else { Vec::new() };
    let next = found
        .last()
        .filter(|_| found.len() == limit && !is_by_id)
        .map(|(cursor, _)| cursor.to_string());
    Ok(Json(CallList {
        calls: found.into_iter().filter_map(|(_, line)| RawValue::from_string(line).ok()).collect(),
        next,
        whole_fleet,
        matching_skills: asked
            .q
            .filter(|words| !words.is_empty())
            .map(|words| history::matching_skills(&shared, &caller, &words)),
        elsewhere,
    }))
}

pub(super) async fn failures(
    State(shared): App,
    Extension(caller): Who,
    Parameters(asked): Parameters<CallFilter>,
) -> Reply<Failures> {
    let filter = Filter {
        with_feedback: true,
        only_troubled: false,
        ..history::filter_for(&shared, &caller, &asked)?
    };
    let limit =
        if shared.pipeline.store.history().is_some() { MAX_MINED_CALLS } else { usize::MAX };
    let newest_first = history::find(&shared, filter, limit).await?;
    let mine = move |shared: &RouterState| {
        let may_be_cut = history::may_be_cut(shared, &newest_first, limit);
        let mut miner = Miner::default();
        for line in newest_first.into_iter().rev().filter_map(|(_, text)| Line::parse(text)) {
            miner.add(line);
        }
        Failures { mined: miner.finish(asked.limit.unwrap_or(10).min(100)), may_be_cut }
    };
    Ok(Json(shared.off_the_call_path(mine).await?))
}
