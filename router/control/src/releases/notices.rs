//! Telling consumers about a version that may break them.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::json;
use skillway_contracts::json::sha256;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::webhook;
use skillway_registry::{Error, Label, Notice, Review};

use super::subject::Subject;
use super::{amend, consumers, impact, reviews};
use crate::api::reviews::ReviewReport;
use crate::state::RouterState;

const MAX_TRIES: u32 = 60;
const MAX_PAUSE_MS: i64 = 3_600_000;
/// Longer than a try can take, so that only one router makes it.
const CLAIM_MS: i64 = 15_000;
const MAX_AT_ONCE: usize = 32;
const MAX_LOGS: usize = 16;
/// Of one build. The log is read once for each.
const MAX_SKILLS_COUNTED: usize = 16;

/// Adds this router's log to the review's counts, unless it is there.
pub(super) async fn count_impact(
    shared: &Arc<RouterState>,
    subject: &Subject,
    version: &Label,
    review: &Review,
) -> Result<(), Error> {
    let Some(log) = shared.log_path.clone() else { return Ok(()) };
    // By the file, so that a router which restarts, or shares its log, is counted once.
    let host = nix::unistd::gethostname().unwrap_or_default();
    let source =
        sha256(&[host.as_encoded_bytes(), log.as_os_str().as_encoded_bytes()])[..12].to_owned();
    if review.logged.contains_key(&source)
        || review.logged.len() >= MAX_LOGS
        || !subject.is_published(version)
    {
        return Ok(());
    }
    let mut changes = subject.changes(&review.from, version);
    changes.retain(|change| review.is_about(&change.skill.id));
    changes.truncate(MAX_SKILLS_COUNTED);
    let names: Vec<String> = review.consumers.keys().take(200).cloned().collect();
    let count = move |_: &RouterState| impact::would_fail(&log, &changes, &names);
    let Ok(counts) = shared.off_the_call_path(count).await else { return Ok(()) };
    amend(shared, subject, |release| {
        let mut next = release.touched(now_ms());
        next.reviews.get_mut(version)?.logged.insert(source.clone(), counts.clone());
        Some(next)
    })
    .await
    .map(drop)
}

/// Sends the notices that are due. A try is claimed in the release first, and its outcome put there after.
pub(super) async fn deliver(
    shared: &Arc<RouterState>,
    subject: &Subject,
    version: &Label,
    review: &Review,
) -> Result<(), Error> {
    let is_due = |notice: &Notice| {
        !notice.delivered && notice.attempts < MAX_TRIES && notice.next_ms <= now_ms()
    };
    // Other routers get a moment to count their logs.
    if now_ms() < review.opened_ms + 2000
        || !review.consumers.values().any(|it| it.answer.is_none() && is_due(&it.notice))
    {
        return Ok(());
    }
    let registered = consumers::shelf(&shared.registry).all().await?;
    let mut claimed = Vec::new();
    let release = amend(shared, subject, |release| {
        let mut next = release.touched(now_ms());
        claimed.clear();
        for (name, standing) in &mut next.reviews.get_mut(version)?.consumers {
            let hook = registered.get(name).and_then(|it| it.hook().transpose());
            if let Some(hook) = hook.filter(|_| {
                standing.answer.is_none() && is_due(&standing.notice) && claimed.len() < MAX_AT_ONCE
            }) {
                standing.notice.attempts += 1;
                standing.notice.next_ms = now_ms() + CLAIM_MS;
                claimed.push((name.clone(), hook));
            }
        }
        (!claimed.is_empty()).then_some(next)
    })
    .await?;
    let Some(review) = release.reviews.get(version).filter(|_| !claimed.is_empty()).cloned() else {
        return Ok(());
    };
    let opened_ms = review.released_ms.unwrap_or(review.opened_ms);
    let reviewed = subject.under(release);
    let label = version.clone();
    let describe = move |_: &RouterState| reviews::describe(&reviewed, &label, &review, |_| true);
    let Ok(reports) = shared.off_the_call_path(describe).await else { return Ok(()) };
    let Some(reports) = with_their_consumers(shared, subject, reports).await else { return Ok(()) };
    let send = |(name, hook): (String, Result<(reqwest::Url, String), String>)| {
        let id = sha256(
            &[&subject.id.folder(), version.as_str(), &name, &opened_ms.to_string()]
                .map(str::as_bytes),
        );
        let is_theirs =
            |consumers: &Vec<String>| subject.deployment.is_none() || consumers.contains(&name);
        let theirs = reports.iter().filter(|(_, consumers)| is_theirs(consumers));
        let mut theirs =
            theirs.map(|(report, _)| json!(reviews::narrowed_to(&name, report.clone())));
        let mut message = theirs
            .next()
            .unwrap_or_else(|| json!({"deployment": subject.id.to_string(), "version": version}));
        if subject.deployment.is_some() {
            message["others"] = theirs.collect();
        }
        message["type"] = "release.review".into();
        message["consumer"] = name.clone().into();
        async move {
            let outcome = match hook {
                Ok((url, secret)) => webhook::send(url, Some(&secret), &id[..32], &message).await,
                Err(why) => Err(why),
            };
            (name, outcome)
        }
    };
    let outcomes: Vec<(String, Result<(), String>)> =
        stream::iter(claimed).map(send).buffer_unordered(MAX_AT_ONCE).collect().await;
    amend(shared, subject, |release| {
        let mut next = release.touched(now_ms());
        let standings = &mut next.reviews.get_mut(version)?.consumers;
        for (name, outcome) in &outcomes {
            if let Some(notice) = standings.get_mut(name).map(|it| &mut it.notice) {
                notice.delivered = outcome.is_ok();
                notice.error = skillway_contracts::text::clip(
                    outcome.as_ref().err().map_or("", String::as_str),
                    120,
                )
                .into();
                notice.next_ms = now_ms() + (500 << notice.attempts.min(20)).min(MAX_PAUSE_MS);
            }
        }
        Some(next)
    })
    .await
    .map(drop)
}

/// A consumer of one of a build's skills is not told of the others. `None` if the store is away.
async fn with_their_consumers(
    shared: &RouterState,
    subject: &Subject,
    reports: Vec<ReviewReport>,
) -> Option<Vec<(ReviewReport, Vec<String>)>> {
    let mut all = Vec::new();
    for report in reports {
        let skill = subject.skills.iter().find(|skill| skill.id.as_str() == report.skill)?;
        let consumers = match subject.deployment {
            Some(_) => consumers::of(shared, std::slice::from_ref(skill)).await.ok()?,
            None => Vec::new(),
        };
        all.push((report, consumers));
    }
    Some(all)
}
