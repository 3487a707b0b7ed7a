//! `/v1/reviews`: where consumers see what waits for them, and answer.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use skillway_pipeline::clock::now_ms;
use skillway_registry::{Answer, Release};

use super::{App, Who};
use crate::body;
use crate::refusal::{Refusal, Reply, bad_request, version_in};
use crate::releases::consumers;
use crate::releases::moves::change_release;
use crate::releases::report::seen_by;
use crate::state::RouterState;

pub(super) async fn list(State(shared): App, Extension(caller): Who) -> Reply {
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let skills = table.releasing.iter().filter_map(|id| table.find(id.as_str()));
        Json(
            json!({"reviews": skills.flat_map(|skill| seen_by(&caller, skill)).collect::<Vec<_>>()}),
        )
    };
    Ok(shared.off_the_call_path(list).await?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    answer: String,
    /// Needed only if several versions wait for this consumer.
    version: Option<String>,
    grace_ms: Option<u64>,
    #[serde(default)]
    note: String,
    /// An admin may answer for another.
    consumer: Option<String>,
}

pub(super) async fn answer(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    body: Body,
) -> Reply {
    let request: Request = body::json(body).await?;
    let consumer = request.consumer.as_ref().unwrap_or(&caller.name);
    if *consumer != caller.name && !caller.admin {
        return Err(caller.denied("answer for another consumer").into());
    }
    let answer = match (request.answer.as_str(), request.grace_ms) {
        ("accept", None) => Answer::Accept,
        ("reject", None) => Answer::Reject,
        ("grace", Some(ms @ 1..)) => Answer::Grace(ms),
        _ => {
            return Err(bad_request("answer must be accept, reject, or grace with grace_ms").into());
        }
    };
    let skill = shared.pipeline.find(&caller, &id)?;
    let named = request.version.as_deref().map(version_in).transpose()?;
    let mut answered = None;
    let consumers = consumers::of(&skill, &shared.registry).await?;
    let record = |release: Release| {
        let release = release.ask_newcomers(&consumers, now_ms());
        let mut asking = release.reviews.iter().filter(|(version, it)| {
            it.consumers.contains_key(consumer)
                && it.released_ms.is_none()
                && named.as_ref().is_none_or(|named| named == *version)
        });
        let version = match (asking.next(), asking.next()) {
            (Some((version, _)), None) => version,
            (None, _)
                if answer == Answer::Accept
                    && let Some(next) = release.end_grace(consumer, now_ms()) =>
            {
                answered =
                    Some(release.canary.as_ref().map_or(&release.stable, |it| &it.version).clone());
                return Ok(next.by(&caller.name, ""));
            }
            (None, _) => {
                return Err(Refusal::conflict(
                    format!("no such version of {} is waiting for {consumer}", skill.id),
                    "See skillway consumer pending. An admin names the consumer with --as.",
                ));
            }
            _ => return Err(bad_request("several versions are waiting; say which").into()),
        };
        answered = Some(version.clone());
        let next = release
            .answer(version, consumer, answer, &request.note, now_ms())?
            .by(&caller.name, &request.note);
        Ok(next.proceed(now_ms()).unwrap_or(next))
    };
    let skill = change_release(&shared, &skill, record).await?;
    let review = skill
        .release
        .as_ref()
        .zip(answered.as_ref())
        .and_then(|(release, version)| release.reviews.get(version));
    let waiting = review.map(|review| review.waiting_for()).unwrap_or_default();
    Ok(Json(
        json!({"ok": true, "skill": skill.id, "version": answered, "consumer": consumer, "answer": request.answer, "waiting_for": waiting, "started": review.is_none_or(|it| it.released_ms.is_some())}),
    ))
}
