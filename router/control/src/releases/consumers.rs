//! Those who have a say before a skill changes under them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skillway_callstore::Error;
use skillway_contracts::Redactor;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::{Pattern, variable};
use skillway_pipeline::identity::ANONYMOUS;
use skillway_pipeline::table::Skill;
use skillway_pipeline::webhook;
use skillway_registry::{Registry, Shelf};

use super::usage;
use crate::state::RouterState;

pub(crate) const MAX_CONSUMERS: u64 = 1000;
/// A caller who has made an unpinned call within this time is a consumer, registered or not.
const REMEMBERED_MS: i64 = 30 * 86_400_000;
const USUAL_SECRET: &str = "SKILLWAY_WEBHOOK_SECRET";

/// Secrets stay in the routers' environment. Only the variables' names are stored.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub skills: Vec<Pattern>,
    pub webhook: Option<String>,
    pub webhook_env: Option<String>,
    pub secret_env: Option<String>,
}

pub(crate) fn shelf(registry: &Registry) -> Shelf<'_, Consumer> {
    registry.shelf("consumers")
}

impl Consumer {
    /// Where its notices go and what signs them, if it has a webhook.
    pub(crate) fn hook(&self) -> Result<Option<(reqwest::Url, String)>, String> {
        let url = match (&self.webhook, &self.webhook_env) {
            (None, None) => return Ok(None),
            (Some(url), None) if Redactor::default().words(url) != *url => {
                return Err("the webhook holds a credential, which would be stored; put it in a variable on the routers, and name that as webhook_env".into());
            }
            (Some(url), None) => url.clone(),
            (None, Some(name)) => variable("webhook_env", name)?,
            _ => return Err("give webhook or webhook_env, not both".into()),
        };
        let secret = variable("secret_env", self.secret_env.as_deref().unwrap_or(USUAL_SECRET));
        Ok(Some((
            webhook::address(&url)?,
            secret.map_err(|cause| format!("notices are signed, but {cause}"))?,
        )))
    }
}

/// By name, registered or learned.
pub async fn of(shared: &RouterState, skill: &Skill) -> Result<Vec<String>, Error> {
    let registered = shelf(&shared.registry)
        .all()
        .await?
        .into_iter()
        .filter(|(_, it)| Pattern::any_matches(&it.skills, &skill.id));
    let callers = usage::of(shared, skill).await?.callers.into_iter();
    let learned =
        callers.filter(|(name, it)| name != ANONYMOUS && now_ms() - it.unpinned_ms < REMEMBERED_MS);
    let names: BTreeSet<String> =
        registered.map(|(name, _)| name).chain(learned.map(|(name, _)| name)).collect();
    Ok(names.into_iter().collect())
}
