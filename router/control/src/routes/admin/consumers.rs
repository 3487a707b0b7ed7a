//! Registering consumers, and seeing those that traffic has shown.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::json;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::Pattern;
use skillway_pipeline::identity::is_a_name;
use skillway_registry::Release;

use crate::api::consumers::{
    ConsumerChanged, ConsumerFilter, ConsumerList, ListedConsumer, Registration,
};
use crate::refusal::{Refusal, Reply, bad_request};
use crate::releases::consumers::{self, ByReview, Consumer, MAX_CONSUMERS};
use crate::releases::moves::change_release;
use crate::releases::subject::Subject;
use crate::routes::extract::{App, JsonBody, Parameters, Who};

const MAX_RECORD_BYTES: usize = 8 << 10;

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(filter): Parameters<ConsumerFilter>,
) -> Reply<ConsumerList> {
    let mut registered = consumers::shelf(&shared.registry).all().await?;
    let names = match filter.skill {
        Some(skill) => {
            let skill = shared.pipeline.find(&caller, &skill)?;
            registered.retain(|_, it| Pattern::any_matches(&it.skills, &skill.id));
            consumers::of(&shared, &[skill]).await?
        }
        None => registered.keys().cloned().collect(),
    };
    let describe = |name: String| {
        let stored = registered.remove(&name);
        let registered = stored.is_some();
        let Consumer { skills, webhook, webhook_env, secret_env } = stored.unwrap_or_default();
        ListedConsumer { name, registered, skills, webhook, webhook_env, secret_env }
    };
    Ok(Json(ConsumerList { consumers: names.into_iter().map(describe).collect() }))
}

pub(crate) async fn register(
    State(shared): App,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<Registration>,
) -> Reply<ConsumerChanged> {
    let Registration { skills, webhook, webhook_env, secret_env } = request;
    let consumer = Consumer { skills, webhook, webhook_env, secret_env };
    if !is_a_name(&name)
        || consumer.skills.is_empty()
        || json!(consumer).to_string().len() > MAX_RECORD_BYTES
    {
        return Err(bad_request(
            "a consumer needs its caller's name and some skills, in up to 8 KiB",
        )
        .into());
    }
    consumer.hook().map_err(bad_request)?;
    let shelf = consumers::shelf(&shared.registry);
    if shelf.get(&name).await?.is_none() && shelf.count().await? >= MAX_CONSUMERS {
        return Err(
            bad_request(format!("there may be {MAX_CONSUMERS} registered consumers")).into()
        );
    }
    shelf.put(&name, Some(&consumer)).await?;
    Ok(Json(ConsumerChanged { ok: true, name }))
}

pub(crate) async fn remove(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<ConsumerChanged> {
    let shelf = consumers::shelf(&shared.registry);
    shelf.get(&name).await?.ok_or_else(|| {
        Refusal::not_found(
            "no consumer is registered under that name",
            "See skillway consumer list.",
        )
    })?;
    shelf.put(&name, None).await?;
    let table = shared.pipeline.routing.table.load_full();
    for subject in Vec::from_iter(Subject::releasing(&table)) {
        // One that still calls the skill keeps its say.
        if !ByReview::of(&shared, &subject).await?.includes(&name) {
            let dismiss = |release: Release| {
                Ok(release.dismiss(&name, now_ms()).by(&caller.display_name(), ""))
            };
            change_release(&shared, &subject, dismiss).await?;
        }
    }
    Ok(Json(ConsumerChanged { ok: true, name }))
}
