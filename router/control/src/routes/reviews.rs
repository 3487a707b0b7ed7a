//! `/v1/reviews`: where consumers see what waits for them, and answer.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_registry::{Answer, Label, Release, ReleaseId};

use super::extract::{App, JsonBody, Who};
use crate::api::reviews::{AnswerKind, AnswerTaken, ReviewAnswer, ReviewList};
use crate::refusal::{Refusal, Reply, bad_request};
use crate::releases::consumers::ByReview;
use crate::releases::moves::{change_release, check_revision};
use crate::releases::reviews;
use crate::releases::subject::Subject;
use crate::releases::viewer::{self, Viewer};
use crate::state::RouterState;

pub(super) async fn list(State(shared): App, Extension(caller): Who) -> Reply<ReviewList> {
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        ReviewList {
            reviews: Subject::releasing(&table)
                .flat_map(|subject| reviews::seen_by(&caller, &subject))
                .collect(),
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

/// The one version that waits for `consumer`, if any does.
fn version_waiting_for(
    release: &Release,
    consumer: &str,
    named: Option<&Label>,
) -> Result<Option<Label>, Refusal> {
    let mut waiting = release.reviews.iter().filter(|(version, review)| {
        review.consumers.contains_key(consumer)
            && review.released_ms.is_none()
            && named.is_none_or(|named| named == *version)
    });
    let first = waiting.next().map(|(version, _)| version.clone());
    if waiting.next().is_some() {
        return Err(bad_request("several versions are waiting; say which").into());
    }
    Ok(first)
}

pub(super) async fn answer(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<ReviewAnswer>,
) -> Reply<AnswerTaken> {
    let skill = shared.pipeline.find(&caller, &id)?;
    let subject = Subject::routing(&shared.pipeline.routing.table.load(), &skill);
    let taken = take_answer(&shared, &caller, &subject, &request).await?;
    Ok(Json(AnswerTaken { skill: Some(skill.id.to_string()), ..taken }))
}

pub(super) async fn answer_for_deployment(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<ReviewAnswer>,
) -> Reply<AnswerTaken> {
    let subject =
        Subject::find(&shared.pipeline.routing.table.load(), &ReleaseId::Deployment(name.clone()));
    let subject = subject.ok_or_else(|| viewer::no_such_deployment(&name))?;
    Ok(Json(take_answer(&shared, &caller, &subject, &request).await?))
}

async fn take_answer(
    shared: &Arc<RouterState>,
    caller: &Caller,
    subject: &Subject,
    request: &ReviewAnswer,
) -> Result<AnswerTaken, Refusal> {
    let consumer = request.consumer.as_ref().unwrap_or(&caller.name);
    if *consumer != caller.name && !caller.admin {
        return Err(caller.denied("answer for another consumer").into());
    }
    if caller.is_an_end_user() && !caller.admin {
        return Err(caller.denied("answer for the consumer with a user's token").into());
    }
    let answer = match (request.answer, request.grace_ms) {
        (AnswerKind::Accept | AnswerKind::EndGrace, None) => Answer::Accept,
        (AnswerKind::Reject, None) => Answer::Reject,
        (AnswerKind::Grace, Some(ms @ 1..)) => Answer::Grace(ms),
        _ => {
            return Err(bad_request(
                "answer must be accept, reject, end_grace, or grace with grace_ms",
            )
            .into());
        }
    };
    let named = request.version.as_deref().map(|text| subject.label_in(text)).transpose()?;
    let consumers = ByReview::of(shared, subject).await?;

    let mut answered = None;
    let record = |stored: Release| {
        let release = consumers.ask_newcomers(&stored);
        // Whoever has no say is not told what has changed.
        let has_a_say = release.graces.contains_key(consumer)
            || release.reviews.values().any(|it| it.consumers.contains_key(consumer));
        if has_a_say || caller.admin {
            check_revision(&Viewer::of(shared, caller, subject), request.revision, &stored)?;
        }
        let ends_grace = matches!(request.answer, AnswerKind::EndGrace);
        if !ends_grace
            && let Some(version) = version_waiting_for(&release, consumer, named.as_ref())?
        {
            let next = release.answer(&version, consumer, answer, &request.note, now_ms())?;
            let next = next.last_by(&caller.name, &request.note);
            answered = Some(version);
            return Ok(next.proceed(now_ms()).unwrap_or(next));
        }
        // With nothing to answer, accepting the newest version gives up the consumer's grace.
        let newest = release.canary.as_ref().map_or(&release.stable, |it| &it.version);
        let accepts_newest =
            answer == Answer::Accept && named.as_ref().is_none_or(|named| named == newest);
        let Some(next) =
            release.end_grace(consumer, now_ms()).filter(|_| ends_grace || accepts_newest)
        else {
            let detail = if ends_grace {
                format!("{consumer} has no grace period for {}", subject.id)
            } else {
                format!("no such version of {} is waiting for {consumer}", subject.id)
            };
            return Err(Refusal::conflict(
                detail,
                "See skillway consumer pending. An admin names the consumer with --as.",
            ));
        };
        answered = Some(newest.clone());
        Ok(next.last_by(&caller.name, ""))
    };
    let release = change_release(shared, subject, record).await?.release;
    let review = answered.as_ref().and_then(|version| release.reviews.get(version));
    Ok(AnswerTaken {
        ok: true,
        skill: None,
        deployment: subject.deployment.as_ref().map(|it| it.name.clone()),
        revision: release.revision(),
        version: answered,
        consumer: consumer.clone(),
        answer: request.answer,
        waiting_for: review.map(reviews::waiting_for).unwrap_or_default(),
        started: review.is_none_or(|it| it.released_ms.is_some()),
    })
}
