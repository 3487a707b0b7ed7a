//! How an agent learns what it can call: `GET /v1/tools` and `GET /v1/search`.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use http::HeaderMap;
use parking_lot::{RwLock, RwLockWriteGuard};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::search::Index;
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Contract, SkillId};

use super::Shared;
use crate::call::{CallOptions, Code, Failure};
use crate::table::{Canary, Published, Skill, Table};

const DEFAULT_RESULTS: usize = 5;
const PROMPT_HEADING: &str = "Tools you can call. A * marks a required parameter.\n";

/// The search index. It catches up with the table when someone searches, so that a router which
/// nobody searches pays nothing for it.
#[derive(Default)]
pub(super) struct Finder(RwLock<Indexed>);

#[derive(Default)]
struct Indexed {
    index: Index,
    table: std::sync::Weak<Table>,
    digests: HashMap<SkillId, String>,
}

fn shown(skill: &Skill, session: Option<&str>) -> Option<Arc<Published>> {
    Some(
        skill
            .route(None, session.map_or(Canary::Never, Canary::BySession))
            .ok()?
            .version
            .published
            .clone(),
    )
}

impl Finder {
    fn search(
        &self,
        table: &Arc<Table>,
        query: &str,
        limit: usize,
        domain: Option<&str>,
    ) -> Vec<(SkillId, f32)> {
        let mut indexed = self.0.read();
        if indexed.table.as_ptr() != Arc::as_ptr(table) {
            drop(indexed);
            let mut stale = self.0.write();
            stale.catch_up(table);
            indexed = RwLockWriteGuard::downgrade(stale);
        }
        indexed.index.search(query, limit, |id| domain.is_none_or(|domain| id.domain() == domain))
    }
}

impl Indexed {
    fn catch_up(&mut self, table: &Arc<Table>) {
        let mut before = std::mem::take(&mut self.digests);
        for published in table.skills().into_iter().filter_map(|skill| shown(skill, None)) {
            let stored = &published.stored;
            if before.remove(&stored.skill).as_ref() != Some(&stored.digest) {
                self.index.insert(
                    &stored.skill,
                    &serde_json::from_str(stored.text.get()).unwrap_or_default(),
                );
            }
            self.digests.insert(stored.skill.clone(), stored.digest.clone());
        }
        before.keys().for_each(|gone| self.index.remove(gone));
        self.table = Arc::downgrade(table);
    }
}

#[derive(Deserialize)]
pub(super) struct Filters {
    format: Option<String>,
    domain: Option<String>,
    q: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    strict: bool,
}

fn bad_query(detail: impl Into<String>) -> Failure {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the query.")
}

/// Runs `work` where it cannot hold up calls: with a large catalog it can take a second.
async fn off_the_call_path<T: Send + 'static>(
    shared: Arc<Shared>,
    work: impl FnOnce(&Shared, Arc<Table>) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    if !shared.pipeline.current.is_loaded() {
        return Err(Failure::overloaded("this router has not been able to read the registry yet"));
    }
    let slot = shared
        .listings
        .clone()
        .try_acquire_owned()
        .map_err(|_| Failure::overloaded("too many listings and searches are under way"))?;
    let done = tokio::task::spawn_blocking(move || {
        (work(&shared, shared.pipeline.current.table.load_full()), slot).0
    })
    .await;
    done.map_err(|error| Failure::new(Code::Unavailable, error.to_string()))?
}

pub(super) async fn search(
    State(shared): State<Arc<Shared>>,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Json<Value>, Failure> {
    let Query(Filters { domain, q, limit, .. }) =
        filters.map_err(|error| bad_query(error.body_text()))?;
    let query = q.ok_or_else(|| bad_query("q is required"))?;
    off_the_call_path(shared, move |shared, table| {
        let result = |(id, score): (SkillId, f32)| {
            let contract = table.find(id.as_str()).ok().and_then(|skill| shown(skill, None));
            let contract: Value = contract.and_then(|published| serde_json::from_str(published.stored.text.get()).ok()).unwrap_or_default();
            json!({"id": id, "score": (f64::from(score) * 1000.0).round() / 1000.0, "description": contract["description"]})
        };
        let found = shared.finder.search(&table, &query, limit.unwrap_or(DEFAULT_RESULTS), domain.as_deref());
        Ok(Json(json!({"results": found.into_iter().map(result).collect::<Vec<_>>()})))
    })
    .await
}

pub(super) async fn tools(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    filters: Result<Query<Filters>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(filters) = filters.map_err(|error| bad_query(error.body_text()))?;
    let provider =
        match filters.format.as_deref() {
            Some("prompt") => None,
            format => Some(Provider::deserialize(json!(format)).map_err(|_| {
                bad_query("format must be openai, anthropic, gemini, mcp or prompt")
            })?),
        };
    let mut options = CallOptions::default();
    options.read(&headers)?;
    off_the_call_path(shared, move |shared, table| {
        let domain = filters.domain.as_deref();
        let mut skills = match &filters.q {
            Some(query) => shared
                .finder
                .search(&table, query, usize::MAX, domain)
                .iter()
                .filter_map(|(id, _)| table.find(id.as_str()).ok())
                .collect(),
            None => table.skills(),
        };
        skills.retain(|skill| domain.is_none_or(|domain| skill.id.domain() == domain));
        let limit =
            filters.limit.unwrap_or(if filters.q.is_some() { DEFAULT_RESULTS } else { usize::MAX });
        let contracts =
            skills.into_iter().filter_map(|skill| shown(skill, options.session.as_deref()));

        let Some(provider) = provider else {
            let (entries, skipped) = gather(contracts, limit, views::prompt);
            let notes = skipped.iter().map(|skipped| format!("(left out: {skipped})"));
            return Ok(([PROMPT_HEADING.to_owned()]
                .into_iter()
                .chain(entries)
                .chain(notes)
                .collect::<Vec<_>>()
                .join("\n")
                + "\n")
                .into_response());
        };
        let (tools, skipped) =
            gather(contracts, limit, |contract| views::tool(contract, provider, filters.strict));
        let tools = views::request_tools(tools, provider, filters.strict).map_err(|why| {
            Failure::new(
                Code::InvalidParameters,
                format!("{why}; narrow the list with domain, q or limit"),
            )
            .hint("Add a filter to the query.")
        })?;
        Ok(Json(json!({"tools": tools, "skipped": skipped})).into_response())
    })
    .await
}

/// Up to `limit` views, and the skills that had to be left out on the way there.
fn gather<T>(
    contracts: impl Iterator<Item = Arc<Published>>,
    limit: usize,
    view: impl Fn(&Contract) -> Result<T, String>,
) -> (Vec<T>, Vec<Value>) {
    let (mut views, mut skipped) = (Vec::new(), Vec::new());
    for published in contracts {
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
            Err(reason) => skipped.push(json!({"id": published.stored.skill, "reason": reason})),
        }
    }
    (views, skipped)
}
