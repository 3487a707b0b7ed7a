//! How an agent learns what it can call: `GET /v1/tools` and `GET /v1/search`.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use skillway_contracts::views::{self, Provider};
use skillway_pipeline::table::Skill;

use super::extract::{App, Parameters, Who};
use super::openapi::{Described, Operation};
use crate::api::catalog::{SearchResult, SearchResults, ToolList};
use crate::catalog::{self, DEFAULT_RESULTS, Filters, best, listing};
use crate::refusal::{Refusal, Reply, bad_query};
use crate::state::RouterState;

const PROMPT_HEADING: &str = "Tools you can call. A * marks a required parameter.\n";

pub(super) enum Tools {
    ForProvider(ToolList),
    Prompt(String),
}

impl IntoResponse for Tools {
    fn into_response(self) -> Response {
        match self {
            Self::ForProvider(list) => Json(list).into_response(),
            Self::Prompt(text) => text.into_response(),
        }
    }
}

impl Described for Tools {
    fn describe(operation: &mut Operation) {
        Json::<ToolList>::describe(operation);
        String::describe(operation);
    }
}

pub(super) async fn search(
    State(shared): App,
    Extension(caller): Who,
    Parameters(filters): Parameters<Filters>,
) -> Reply<SearchResults> {
    let Filters { domain, q, limit, .. } = filters;
    let question = shared.search_index.question(q.ok_or_else(|| bad_query("q is required"))?).await;
    let search = move |shared: &RouterState| {
        let result = |(skill, score): (Arc<Skill>, f32)| {
            let contract = catalog::offered(shared, &caller, &skill, Default::default())
                .map(|it| it.document())
                .unwrap_or_default();
            SearchResult {
                id: skill.id.to_string(),
                score: (f64::from(score) * 1000.0).round() / 1000.0,
                description: contract["description"].as_str().map(String::from),
            }
        };
        let found =
            best(shared, &caller, &question, limit.unwrap_or(DEFAULT_RESULTS), domain.as_deref());
        SearchResults { results: found.into_iter().map(result).collect() }
    };
    Ok(Json(shared.off_the_call_path(search).await?))
}

pub(super) async fn tools(
    State(shared): App,
    Extension(caller): Who,
    headers: HeaderMap,
    Parameters(filters): Parameters<Filters>,
) -> Result<Tools, Refusal> {
    if filters.format.as_deref() == Some("prompt") {
        let (entries, skipped) =
            listing(&shared, caller, filters, &headers, |contract, _| views::prompt(contract))
                .await?;
        let mut paragraphs = vec![PROMPT_HEADING.to_owned()];
        paragraphs.extend(entries);
        paragraphs.extend(skipped.iter().map(|tool| format!("(left out: {})", json!(tool))));
        return Ok(Tools::Prompt(paragraphs.join("\n") + "\n"));
    }
    let provider = Provider::deserialize(json!(filters.format)).map_err(|_| {
        bad_query("format must be openai, openai-responses, anthropic, gemini, mcp or prompt")
    })?;
    let strict = filters.strict;
    let view =
        move |contract: &_, published: &_| catalog::tool(contract, published, provider, strict);
    let (tools, skipped) = listing(&shared, caller, filters, &headers, view).await?;
    let tools = views::request_tools(tools, provider, strict)
        .map_err(|why| bad_query(format!("{why}; narrow the list with domain, q or limit")))?;
    Ok(Tools::ForProvider(ToolList { tools: tools.into(), skipped }))
}
