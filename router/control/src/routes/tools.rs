//! How an agent learns what it can call: `GET /v1/tools` and `GET /v1/search`.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};
use skillway_pipeline::table::Skill;

use super::{App, Who};
use crate::catalog::{DEFAULT_RESULTS, Filters, best, listing};
use crate::refusal::{Refusal, bad_query};
use crate::search::shown;
use crate::state::RouterState;

const PROMPT_HEADING: &str = "Tools you can call. A * marks a required parameter.\n";

pub(super) async fn search(
    State(shared): App,
    Extension(caller): Who,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Json<Value>, Refusal> {
    let Query(Filters { domain, q, limit, .. }) =
        filters.map_err(|error| bad_query(error.body_text()))?;
    let question = shared.search_index.question(q.ok_or_else(|| bad_query("q is required"))?).await;
    let search = move |shared: &RouterState| {
        let result = |(skill, score): (Arc<Skill>, f32)| {
            let contract = shown(&skill, None, &caller.name)
                .and_then(|published| serde_json::from_str(published.stored.text.get()).ok());
            let contract: Value = contract.unwrap_or_default();
            json!({"id": skill.id, "score": (f64::from(score) * 1000.0).round() / 1000.0, "description": contract["description"]})
        };
        let found =
            best(shared, &caller, &question, limit.unwrap_or(DEFAULT_RESULTS), domain.as_deref());
        Json(json!({"results": found.into_iter().map(result).collect::<Vec<_>>()}))
    };
    Ok(shared.off_the_call_path(search).await?)
}

pub(super) async fn tools(
    State(shared): App,
    Extension(caller): Who,
    headers: HeaderMap,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(filters) = filters.map_err(|error| bad_query(error.body_text()))?;
    if filters.format.as_deref() == Some("prompt") {
        let (entries, skipped) = listing(&shared, caller, filters, &headers, views::prompt).await?;
        let notes = skipped.iter().map(|skipped| format!("(left out: {skipped})"));
        return Ok(([PROMPT_HEADING.to_owned()]
            .into_iter()
            .chain(entries)
            .chain(notes)
            .collect::<Vec<_>>()
            .join("\n")
            + "\n")
            .into_response());
    }
    let provider = Provider::deserialize(json!(filters.format))
        .map_err(|_| bad_query("format must be openai, anthropic, gemini, mcp or prompt"))?;
    let strict = filters.strict;
    let (tools, skipped) = listing(&shared, caller, filters, &headers, move |contract| {
        views::tool(contract, provider, strict)
    })
    .await?;
    let tools = views::request_tools(tools, provider, strict)
        .map_err(|why| bad_query(format!("{why}; narrow the list with domain, q or limit")))?;
    Ok(Json(json!({"tools": tools, "skipped": skipped})).into_response())
}
