//! How an agent learns what it can call: `GET /v1/tools` and `GET /v1/search`.

mod embeddings;
mod finder;

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Contract, SkillId};

use super::{App, Shared, Who};
use crate::call::{CallOptions, Code, Failure};
use crate::identity::Caller;
use crate::table::{Canary, Published, Skill};
pub(crate) use embeddings::Embeddings;
pub(crate) use finder::Finder;
use finder::Question;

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

/// The contract that an unpinned call by this caller, in this session, would meet.
fn shown(skill: &Skill, session: Option<&str>, caller: &str) -> Option<Arc<Published>> {
    Some(
        skill
            .route_for(caller, None, session.map_or(Canary::Never, Canary::BySession))
            .ok()?
            .version
            .published
            .clone(),
    )
}

/// The same, if that call would be allowed.
pub(super) fn offered(
    shared: &Shared,
    caller: &Caller,
    skill: &Skill,
    session: Option<&str>,
) -> Option<Arc<Published>> {
    shown(skill, session, &caller.name)
        .filter(|published| shared.pipeline.may_call(caller, published))
}

/// What `caller` may call, best first.
pub(super) fn best(
    shared: &Shared,
    caller: &Caller,
    question: &Question,
    limit: usize,
    domain: Option<&str>,
) -> Vec<(Arc<Skill>, f32)> {
    let table = shared.pipeline.current.table.load_full();
    let keep =
        |id: &SkillId| domain.is_none_or(|domain| id.domain() == domain) && caller.may_name(id);
    let allowed = |(id, score): (SkillId, f32)| {
        Some((
            table
                .find(id.as_str())
                .filter(|skill| offered(shared, caller, skill, None).is_some())?
                .clone(),
            score,
        ))
    };
    // Judging a caller costs more than scoring a skill, so only those that could be shown are judged.
    let mut depth = limit;
    loop {
        let found = shared.finder.search(&table, question, depth, keep);
        let is_all = found.len() < depth;
        let found: Vec<_> = found.into_iter().filter_map(allowed).take(limit).collect();
        if is_all || found.len() == limit {
            return found;
        }
        depth = depth.saturating_mul(16);
    }
}

pub(super) async fn search(
    State(shared): App,
    Extension(caller): Who,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let Query(Filters { domain, q, limit, .. }) =
        filters.map_err(|error| bad_query(error.body_text()))?;
    let question = shared.finder.question(q.ok_or_else(|| bad_query("q is required"))?).await;
    let search = move |shared: &Shared| {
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
    shared.off_the_call_path(search).await
}

/// A view of each skill that passes the filters, and those of which there can be none, with the reason.
pub(super) async fn listing<T: Send + 'static>(
    shared: &Arc<Shared>,
    caller: Arc<Caller>,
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
    let list = move |shared: &Shared| {
        let domain = filters.domain.as_deref();
        let limit =
            filters.limit.unwrap_or(if question.is_some() { DEFAULT_RESULTS } else { usize::MAX });
        let mut skills: Vec<Arc<Skill>> = match &question {
            // With room for those that turn out to have no view.
            Some(question) => best(shared, &caller, question, limit.saturating_add(100), domain)
                .into_iter()
                .map(|(skill, _)| skill)
                .collect(),
            None => shared.pipeline.current.table.load().skills().into_iter().cloned().collect(),
        };
        skills.retain(|skill| domain.is_none_or(|domain| skill.id.domain() == domain));
        let (mut views, mut skipped) = (Vec::new(), Vec::new());
        for published in skills
            .iter()
            .filter_map(|skill| offered(shared, &caller, skill, options.session.as_deref()))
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
    };
    shared.off_the_call_path(list).await
}

pub(super) async fn tools(
    State(shared): App,
    Extension(caller): Who,
    headers: HeaderMap,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Response, Failure> {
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
