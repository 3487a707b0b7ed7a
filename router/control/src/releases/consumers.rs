//! Those who have a say before a skill changes under them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skillway_callstore::Error;
use skillway_contracts::Redactor;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::{Pattern, variable};
use skillway_pipeline::identity::ANONYMOUS;
use skillway_pipeline::table::Skill;
use skillway_pipeline::webhook;
use skillway_registry::{Label, Registry, Release, Shelf};

use super::subject::Subject;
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

/// Those of any of `skills`, by name, registered or learned.
pub(crate) async fn of(shared: &RouterState, skills: &[Arc<Skill>]) -> Result<Vec<String>, Error> {
    let mut registered = shelf(&shared.registry).all().await?;
    registered
        .retain(|_, it| skills.iter().any(|skill| Pattern::any_matches(&it.skills, &skill.id)));
    let mut names: BTreeSet<String> = registered.into_keys().collect();
    for skill in skills {
        let callers = usage::of(shared, skill).await?.callers.into_iter();
        let learned = callers
            .filter(|(name, it)| name != ANONYMOUS && now_ms() - it.unpinned_ms < REMEMBERED_MS);
        names.extend(learned.map(|(name, _)| name));
    }
    Ok(names.into_iter().collect())
}

/// For each review of a release, the consumers of the skills that it is about, as they are now.
pub(crate) struct ByReview(Vec<(Label, Vec<String>)>);

impl ByReview {
    pub(crate) async fn of(shared: &RouterState, subject: &Subject) -> Result<Self, Error> {
        let mut all = Vec::new();
        for (label, review) in &subject.release.reviews {
            let skills: Vec<_> =
                subject.skills.iter().filter(|skill| review.is_about(&skill.id)).cloned().collect();
            all.push((label.clone(), of(shared, &skills).await?));
        }
        Ok(Self(all))
    }

    pub(crate) fn includes(&self, consumer: &str) -> bool {
        self.0.iter().any(|(_, names)| names.iter().any(|name| name == consumer))
    }

    pub(crate) fn ask_newcomers(&self, release: &Release) -> Release {
        self.0.iter().fold(release.clone(), |next, (label, names)| {
            next.ask_newcomers(label, names, now_ms())
        })
    }
}
