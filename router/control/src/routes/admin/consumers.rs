//! Registering consumers, and seeing those that traffic has shown.

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::Pattern;
use skillway_pipeline::identity::is_a_name;
use skillway_registry::Release;

use crate::body;
use crate::refusal::{Refusal, Reply, bad_request, query};
use crate::releases::consumers;
use crate::releases::consumers::{Consumer, MAX_CONSUMERS};
use crate::releases::moves::change_release;
use crate::routes::{App, Who};

#[derive(Deserialize)]
pub(crate) struct Filter {
    skill: Option<String>,
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Reply {
    let mut registered = consumers::shelf(&shared.registry).all().await?;
    let names = match query(filter)?.skill {
        Some(skill) => {
            let skill = shared.pipeline.find(&caller, &skill)?;
            registered.retain(|_, it| Pattern::any_matches(&it.skills, &skill.id));
            consumers::of(&skill, &shared.registry).await?
        }
        None => registered.keys().cloned().collect(),
    };
    let describe = |name: String| {
        let mut consumer = json!(registered.get(&name).cloned().unwrap_or_default());
        consumer["registered"] = registered.contains_key(&name).into();
        consumer["name"] = name.into();
        consumer
    };
    Ok(Json(json!({"consumers": names.into_iter().map(describe).collect::<Vec<_>>()})))
}

pub(crate) async fn register(State(shared): App, Path(name): Path<String>, body: Body) -> Reply {
    let written: Value = body::json(body).await?;
    let shelf = consumers::shelf(&shared.registry);
    let consumer =
        Consumer::deserialize(&written).map_err(|error| bad_request(error.to_string()))?;
    let stored = json!(consumer);
    if let Some(key) = written
        .as_object()
        .into_iter()
        .flat_map(|all| all.keys())
        .find(|key| stored.get(key).is_none())
    {
        return Err(bad_request(format!(
            "{:?} is not one of skills, webhook, webhook_env and secret_env",
            skillway_contracts::text::clip(key, 60)
        ))
        .into());
    }
    if !is_a_name(&name) || consumer.skills.is_empty() || stored.to_string().len() > 8192 {
        return Err(bad_request(
            "a consumer needs its caller's name and some skills, in up to 8 KiB",
        )
        .into());
    }
    consumer.hook().map_err(bad_request)?;
    if shelf.get(&name).await?.is_none() && shelf.count().await? >= MAX_CONSUMERS {
        return Err(
            bad_request(format!("there may be {MAX_CONSUMERS} registered consumers")).into()
        );
    }
    shelf.put(&name, Some(&consumer)).await?;
    Ok(Json(json!({"ok": true, "name": name})))
}

pub(crate) async fn remove(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply {
    let shelf = consumers::shelf(&shared.registry);
    shelf.get(&name).await?.ok_or_else(|| {
        Refusal::not_found(
            "no consumer is registered under that name",
            "See skillway consumer list.",
        )
    })?;
    shelf.put(&name, None).await?;
    let table = shared.pipeline.routing.table.load_full();
    for skill in table.releasing.iter().filter_map(|id| shared.pipeline.skill(id.as_str())) {
        // One that still calls the skill keeps its say.
        if !consumers::of(&skill, &shared.registry).await?.contains(&name) {
            let dismiss =
                |release: Release| Ok(release.dismiss(&name, now_ms()).by(&caller.name, ""));
            change_release(&shared, &skill, dismiss).await?;
        }
    }
    Ok(Json(json!({"ok": true, "name": name})))
}
