//! The skills that a caller may see, for the routes that list them and for the MCP door.

use std::sync::Arc;

use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Contract, SkillId};
use skillway_pipeline::call::CallOptions;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::{Placement, Published, Skill};

use crate::api::catalog::SkippedTool;
use crate::search::Question;
use crate::state::RouterState;

/// An admin may look at every skill, even one that it may not call.
pub(crate) fn may_see(shared: &RouterState, caller: &Caller, skill: &Skill) -> bool {
    caller.admin || shared.pipeline.may_call_any_version(caller, skill)
}

pub(crate) fn visible(
    shared: &RouterState,
    caller: &Caller,
    name: &str,
) -> Result<Arc<Skill>, Failure> {
    let skill = shared.pipeline.find(caller, name)?;
    if may_see(shared, caller, &skill) {
        Ok(skill)
    } else if skill.is_internal() {
        Err(shared.pipeline.not_found(caller, name))
    } else {
        Err(caller.denied(format_args!("call {}", skill.id)))
    }
}

pub(crate) const DEFAULT_RESULTS: usize = 5;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Filters {
    /// `openai`, `openai-responses`, `anthropic`, `gemini`, `mcp` or `prompt`.
    pub format: Option<String>,
    pub mode: Option<Mode>,
    pub domain: Option<String>,
    /// Only the skills that best fit these words.
    pub q: Option<String>,
    pub limit: Option<usize>,
    #[serde(default)]
    pub strict: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Search,
}

/// The contract that an unpinned call would meet, if that call would be allowed.
pub fn offered(
    shared: &RouterState,
    caller: &Caller,
    skill: &Skill,
    placement: Placement,
) -> Option<Arc<Published>> {
    skill
        .shown(Placement { caller: &caller.name, ..placement })
        .filter(|published| shared.pipeline.may_call(caller, published))
}

/// Whether any skill that `caller` may call can leave something to be fetched or continued by its id.
pub async fn may_leave_any_record(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
) -> Result<bool, Failure> {
    let look = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let mut offered =
            table.each().filter_map(|skill| offered(shared, &caller, skill, Placement::default()));
        offered.any(|published| shared.pipeline.may_leave_a_record(&caller, &published))
    };
    shared.off_the_call_path(look).await
}

/// As [`views::tool`], under this router's config.
pub fn tool(
    contract: &Contract,
    published: &Published,
    provider: Provider,
    strict: bool,
) -> Result<Value, String> {
    let mut tool = views::tool(contract, provider, strict)?;
    if let Some(members) = tool.as_object_mut().filter(|_| published.max_result_bytes().is_some()) {
        members.shift_remove("outputSchema");
    }
    Ok(tool)
}

/// What `caller` may call, best first.
pub fn best(
    shared: &RouterState,
    caller: &Caller,
    question: &Question,
    limit: usize,
    domain: Option<&str>,
) -> Vec<(Arc<Skill>, f32)> {
    let table = shared.pipeline.routing.table.load_full();
    let keep =
        |id: &SkillId| domain.is_none_or(|domain| id.domain() == domain) && caller.may_name(id);
    let allowed = |(id, score): (SkillId, f32)| {
        Some((
            table
                .find(id.as_str())
                .filter(|skill| offered(shared, caller, skill, Placement::default()).is_some())?
                .clone(),
            score,
        ))
    };
    // Judging a caller costs more than scoring a skill, so only those that could be shown are judged.
    let mut depth = limit;
    loop {
        let found = shared.search_index.search(&table, question, depth, keep);
        let is_all = found.len() < depth;
        let found: Vec<_> = found.into_iter().filter_map(allowed).take(limit).collect();
        if is_all || found.len() == limit {
            return found;
        }
        depth = depth.saturating_mul(16);
    }
}

/// A view of each skill that passes the filters, and those of which there can be none, with the reason.
pub async fn listing<T: Send + 'static>(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    filters: Filters,
    headers: &HeaderMap,
    view: impl Fn(&Contract, &Published) -> Result<T, String> + Send + 'static,
) -> Result<(Vec<T>, Vec<SkippedTool>), Failure> {
    let mut options = CallOptions::default();
    options.read(headers)?;
    let question = futures_util::future::OptionFuture::from(
        filters.q.map(|words| shared.search_index.question(words)),
    )
    .await;
    let list = move |shared: &RouterState| {
        let domain = filters.domain.as_deref();
        let limit =
            filters.limit.unwrap_or(if question.is_some() { DEFAULT_RESULTS } else { usize::MAX });
        let mut skills: Vec<Arc<Skill>> = match &question {
            // With room for those that turn out to have no view.
            Some(question) => best(shared, &caller, question, limit.saturating_add(100), domain)
                .into_iter()
                .map(|(skill, _)| skill)
                .collect(),
            // A session on a canary is also shown what only that build has.
            None => {
                let mut all: Vec<_> = shared.pipeline.routing.table.load().all().cloned().collect();
                all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
                all
            }
        };
        skills.retain(|skill| domain.is_none_or(|domain| skill.id.domain() == domain));
        let mut views = Vec::new();
        let mut skipped = Vec::new();
        for published in skills
            .iter()
            .filter_map(|skill| offered(shared, &caller, skill, options.placement(&caller.name)))
        {
            if views.len() == limit {
                break;
            }
            match published
                .stored
                .parse()
                .map_err(|error| error.to_string())
                .and_then(|contract| view(&contract, &published))
            {
                Ok(view) => views.push(view),
                Err(reason) => {
                    skipped.push(SkippedTool { id: published.stored.skill.to_string(), reason })
                }
            }
        }
        (views, skipped)
    };
    shared.off_the_call_path(list).await
}
