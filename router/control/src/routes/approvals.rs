//! `/v1/approvals`.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures_util::{StreamExt, stream};
use skillway_callstore::Waiting;
use skillway_pipeline::outcome::Verdict;
use skillway_pipeline::{AnswerError, MAX_NOTE_CHARACTERS, may_answer};

use super::extract::{App, JsonBody, Parameters, Who};
use crate::api::approvals::{
    ApprovalAnswer, ApprovalAnswered, ApprovalFilter, ApprovalList, ListedApproval,
};
use crate::refusal::{Refusal, Reply, bad_request};

const USUAL_PAGE: usize = 100;
const MAX_PAGE: usize = 500;
/// A page ends early once its arguments take this much.
const MAX_PAGE_BYTES: usize = 4 << 20;
const READS_AT_ONCE: usize = 4;

/// Sorts as the list does.
fn cursor_of(waiting: &Waiting) -> String {
    format!("{:016}-{}", waiting.since_ms, waiting.call_id)
}

pub(super) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(filter): Parameters<ApprovalFilter>,
) -> Reply<ApprovalList> {
    let mut waiting = shared.pipeline.waiting_calls().await?;
    waiting.retain(|it| caller.admin || may_answer(&caller, it).is_ok());
    waiting.retain(|it| filter.id.as_ref().is_none_or(|id| *id == it.call_id));
    let total = waiting.len();
    waiting.retain(|it| filter.after.as_ref().is_none_or(|after| cursor_of(it) > *after));
    let last = waiting.last().map(cursor_of);
    waiting.truncate(filter.limit.unwrap_or(USUAL_PAGE).clamp(1, MAX_PAGE));

    let read =
        |waiting: Waiting| async { (shared.pipeline.wanted_approval(&waiting).await, waiting) };
    let mut reads = stream::iter(waiting).map(read).buffered(READS_AT_ONCE);
    let mut approvals = Vec::new();
    let mut bytes = 0;
    let mut reached = None;
    while bytes < MAX_PAGE_BYTES
        && let Some((wanted, waiting)) = reads.next().await
    {
        reached = Some(cursor_of(&waiting));
        if let Some(listed) = wanted?.map(ListedApproval::from) {
            bytes += listed.arguments.get().len();
            approvals.push(ListedApproval {
                may_answer: Some(may_answer(&caller, &waiting).is_ok()),
                ..listed
            });
        }
    }
    Ok(Json(ApprovalList {
        approvals,
        total,
        next: reached.filter(|it| Some(it) != last.as_ref()),
    }))
}

pub(super) async fn answer(
    State(shared): App,
    Extension(caller): Who,
    Path(call_id): Path<String>,
    JsonBody(answer): JsonBody<ApprovalAnswer>,
) -> Reply<ApprovalAnswered> {
    let note = answer.note.unwrap_or_default();
    if note.chars().count() > MAX_NOTE_CHARACTERS {
        return Err(bad_request(format!(
            "a note may have at most {MAX_NOTE_CHARACTERS} characters"
        ))
        .into());
    }
    let verdict = if answer.approve { Verdict::Approved } else { Verdict::Denied };
    match shared.pipeline.answer_approval(&caller, &call_id, answer.number, verdict, &note).await {
        Ok(Waiting { number, skill, .. }) => {
            Ok(Json(ApprovalAnswered { ok: true, call_id, number, skill, verdict }))
        }
        Err(AnswerError::NotWanted(why)) => Err(Refusal::not_now(why.into())),
        Err(AnswerError::Refused(failure)) => Err(failure.into()),
    }
}
