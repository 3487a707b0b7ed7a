//! `/v1/reviews`: where consumers see what waits for them, and answer.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_contracts::Version;
use skillway_pipeline::clock::now_ms;
use skillway_registry::{Answer, Release};

use super::extract::{App, JsonBody, Who};
use crate::api::reviews::{AnswerKind, AnswerTaken, ReviewAnswer, ReviewList};
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::moves::change_release;
use crate::releases::{consumers, reviews};
use crate::state::RouterState;

pub(super) async fn list(State(shared): App, Extension(caller): Who) -> Reply<ReviewList> {
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let skills = table.releasing.iter().filter_map(|id| table.find(id.as_str()));
        ReviewList { reviews: skills.flat_map(|skill| reviews::seen_by(&caller, skill)).collect() }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

/// The one version that waits for `consumer`, if any does.
fn version_waiting_for(
    release: &Release,
    consumer: &str,
    named: Option<&Version>,
) -> Result<Option<Version>, Refusal> {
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
    let consumer = request.consumer.as_ref().unwrap_or(&caller.name);
    if *consumer != caller.name && !caller.admin {
        return Err(caller.denied("answer for another consumer").into());
    }
    let answer = match (request.answer, request.grace_ms) {
        (AnswerKind::Accept, None) => Answer::Accept,
        (AnswerKind::Reject, None) => Answer::Reject,
        (AnswerKind::Grace, Some(ms @ 1..)) => Answer::Grace(ms),
        _ => {
            return Err(bad_request("answer must be accept, reject, or grace with grace_ms").into());
        }
    };
    let skill = shared.pipeline.find(&caller, &id)?;
    let named = request.version.as_deref().map(version_in).transpose()?;
    let consumers = consumers::of(&shared, &skill).await?;

    let mut answered = None;
    let record = |release: Release| {
        let release = release.ask_newcomers(&consumers, now_ms());
        if let Some(version) = version_waiting_for(&release, consumer, named.as_ref())? {
            let next = release.answer(&version, consumer, answer, &request.note, now_ms())?;
            let next = next.by(&caller.name, &request.note);
            answered = Some(version);
            return Ok(next.proceed(now_ms()).unwrap_or(next));
        }
        // With nothing to answer, accepting gives up the consumer's grace.
        let Some(next) = release.end_grace(consumer, now_ms()).filter(|_| answer == Answer::Accept)
        else {
            return Err(Refusal::conflict(
                format!("no such version of {} is waiting for {consumer}", skill.id),
                "See skillway consumer pending. An admin names the consumer with --as.",
            ));
        };
        answered = Some(release.canary.as_ref().map_or(&release.stable, |it| &it.version).clone());
        Ok(next.by(&caller.name, ""))
    };
    let skill = change_release(&shared, &skill, record).await?;

    let release = skill.latest_release(None);
    let review = answered.as_ref().and_then(|version| release.reviews.get(version));
    Ok(Json(AnswerTaken {
        ok: true,
        skill: skill.id.to_string(),
        version: answered,
        consumer: consumer.clone(),
        answer: request.answer,
        waiting_for: review.map(reviews::waiting_for).unwrap_or_default(),
        started: review.is_none_or(|it| it.released_ms.is_some()),
    }))
}
