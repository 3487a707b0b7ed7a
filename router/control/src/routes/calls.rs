//! `GET /v1/calls` and `GET /v1/failures`.

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::value::RawValue;
use skillway_calllog::{Line, Mined, Miner};
use skillway_callstore::history::Filter;

use super::extract::{App, Parameters, Who};
use crate::api::calls::{CallFilter, CallList};
use crate::history;
use crate::refusal::Reply;
use crate::state::RouterState;

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 500;
/// Of the history. A file is read as far as any search reads it.
const MAX_MINED_CALLS: usize = 10_000;

pub(super) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(asked): Parameters<CallFilter>,
) -> Reply<CallList> {
    let filter = history::filter_for(&shared, &caller, &asked)?;
    let is_by_id = filter.call_id.is_some();
    let limit = if is_by_id { 1 } else { asked.limit.unwrap_or(USUAL_PAGE).min(MAX_PAGE) };
    let found = history::find(&shared, filter, limit).await?;
    let next = found
        .last()
        .filter(|_| found.len() == limit && !is_by_id)
        .map(|(cursor, _)| cursor.to_string());
    Ok(Json(CallList {
        calls: found.into_iter().filter_map(|(_, line)| RawValue::from_string(line).ok()).collect(),
        next,
        whole_fleet: shared.pipeline.store.history().is_some(),
    }))
}

pub(super) async fn failures(
    State(shared): App,
    Extension(caller): Who,
    Parameters(asked): Parameters<CallFilter>,
) -> Reply<Mined> {
    let filter = Filter {
        with_feedback: true,
        only_troubled: false,
        ..history::filter_for(&shared, &caller, &asked)?
    };
    let limit =
        if shared.pipeline.store.history().is_some() { MAX_MINED_CALLS } else { usize::MAX };
    let newest_first = history::find(&shared, filter, limit).await?;
    let mine = move |_: &RouterState| {
        let mut miner = Miner::default();
        for line in newest_first.into_iter().rev().filter_map(|(_, text)| Line::parse(text)) {
            miner.add(line);
        }
        miner.finish(asked.limit.unwrap_or(10).min(100))
    };
    Ok(Json(shared.off_the_call_path(mine).await?))
}
