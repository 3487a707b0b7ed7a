//! How an agent learns what it can call: `GET /v1/tools` and `GET /v1/search`.

mod embeddings;
mod finder;

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Contract, SkillId};

use super::Shared;
use crate::call::{CallOptions, Code, Failure};
use crate::table::{Canary, Published, Skill, Table};
pub(crate) use embeddings::Embeddings;
pub(crate) use finder::Finder;

const DEFAULT_RESULTS: usize = 5;
const PROMPT_HEADING: &str = "Tools you can call. A * marks a required parameter.\n";

#[derive(Clone, Deserialize)]
pub(super) struct Filters {
    pub(super) format: Option<String>,
    pub(super) mode: Option<Mode>,
    pub(super) domain: Option<String>,
    pub(super) q: Option<String>,
    pub(super) limit: Option<usize>,
    #[serde(default)]
    pub(super) strict: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mode {
    Search,
}

pub(super) fn bad_query(detail: impl Into<String>) -> Failure {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the query.")
}

/// The contract that an unpinned call from this session would meet.
pub(super) fn shown(skill: &Skill, session: Option<&str>) -> Option<Arc<Published>> {
    Some(
        skill
            .route(None, session.map_or(Canary::Never, Canary::BySession))
            .ok()?
            .version
            .published
            .clone(),
    )
}

/// Runs `work` where it cannot hold up calls: with a large catalog it can take a second.
async fn off_the_call_path<T: Send + 'static>(
    shared: &Arc<Shared>,
    work: impl FnOnce(&Finder, Arc<Table>) -> T + Send + 'static,
) -> Result<T, Failure> {
    if !shared.pipeline.current.is_loaded() {
        return Err(Failure::overloaded("this router has not been able to read the registry yet"));
    }
    let slot = shared
        .listings
        .clone()
        .try_acquire_owned()
        .map_err(|_| Failure::overloaded("too many listings and searches are under way"))?;
    let shared = shared.clone();
    let done = tokio::task::spawn_blocking(move || {
        (work(&shared.finder, shared.pipeline.current.table.load_full()), slot).0
    })
    .await;
    done.map_err(|error| Failure::new(Code::Unavailable, error.to_string()))
}

pub(super) async fn search(
    State(shared): State<Arc<Shared>>,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let Query(Filters { domain, q, limit, .. }) =
        filters.map_err(|error| bad_query(error.body_text()))?;
    let question = shared.finder.question(q.ok_or_else(|| bad_query("q is required"))?).await;
    off_the_call_path(&shared, move |finder, table| {
        let result = |(id, score): (SkillId, f32)| {
            let contract = table.find(id.as_str()).ok().and_then(|skill| shown(skill, None));
            let contract: Value = contract.and_then(|published| serde_json::from_str(published.stored.text.get()).ok()).unwrap_or_default();
            json!({"id": id, "score": (f64::from(score) * 1000.0).round() / 1000.0, "description": contract["description"]})
        };
        let found = finder.search(&table, &question, limit.unwrap_or(DEFAULT_RESULTS), domain.as_deref());
        Json(json!({"results": found.into_iter().map(result).collect::<Vec<_>>()}))
    })
    .await
}

/// A view of each skill that passes the filters, and those of which there can be none, with the reason.
pub(super) async fn listing<T: Send + 'static>(
    shared: &Arc<Shared>,
    filters: Filters,
    headers: &HeaderMap,
    view: impl Fn(&Contract) -> Result<T, String> + Send + 'static,
) -> Result<(Vec<T>, Vec<Value>), Failure> {
    let mut options = CallOptions::default();
    options.read(headers)?;
    let question = futures_util::future::OptionFuture::from(
        filters.q.map(|words| shared.finder.question(words)),
    )
    .await;
    off_the_call_path(shared, move |finder, table| {
        let domain = filters.domain.as_deref();
        let mut skills = match &question {
            Some(question) => finder
                .search(&table, question, usize::MAX, domain)
                .iter()
                .filter_map(|(id, _)| table.find(id.as_str()).ok())
                .collect(),
            None => table.skills(),
        };
        skills.retain(|skill| domain.is_none_or(|domain| skill.id.domain() == domain));
        let limit =
            filters.limit.unwrap_or(if question.is_some() { DEFAULT_RESULTS } else { usize::MAX });
        let (mut views, mut skipped) = (Vec::new(), Vec::new());
        for published in
            skills.into_iter().filter_map(|skill| shown(skill, options.session.as_deref()))
        {
            if views.len() == limit {
                break;
            }
            match published
                .stored
                .parse()
                .map_err(|error| error.to_string())
                .and_then(|contract| view(&contract))
            {
                Ok(view) => views.push(view),
                Err(reason) => {
                    skipped.push(json!({"id": published.stored.skill, "reason": reason}))
                }
            }
        }
        (views, skipped)
    })
    .await
}

pub(super) async fn tools(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(filters) = filters.map_err(|error| bad_query(error.body_text()))?;
    if filters.format.as_deref() == Some("prompt") {
        let (entries, skipped) = listing(&shared, filters, &headers, views::prompt).await?;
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
    let (tools, skipped) = listing(&shared, filters, &headers, move |contract| {
        views::tool(contract, provider, strict)
    })
    .await?;
    let tools = views::request_tools(tools, provider, strict)
        .map_err(|why| bad_query(format!("{why}; narrow the list with domain, q or limit")))?;
    Ok(Json(json!({"tools": tools, "skipped": skipped})).into_response())
}
