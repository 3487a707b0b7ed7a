//! Telling consumers about a version that may break them.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use skillway_contracts::Version;
use skillway_contracts::diff::{Diff, Kind, diff};
use skillway_contracts::json::sha256;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Skill;
use skillway_pipeline::webhook;
use skillway_registry::{Error, Notice, Review};

use super::{amend, consumers, impact};
use crate::state::RouterState;

const MAX_TRIES: u32 = 60;
const MAX_PAUSE_MS: i64 = 3_600_000;
/// Longer than a try can take, so that only one router makes it.
const CLAIM_MS: i64 = 15_000;
const MAX_AT_ONCE: usize = 32;
const MAX_LOGS: usize = 16;

/// `None` if either is not in the catalog. It can take a moment, so keep it off the call path.
pub fn diff_of(skill: &Skill, from: &Version, to: &Version) -> Option<Diff> {
    let contract = |number| skill.version(number)?.published.stored.parse().ok();
    diff(&contract(from)?, &contract(to)?).ok()
}

/// A review, as notices and reports show it.
pub fn describe_review(skill: &Skill, version: &Version, review: &Review) -> Value {
    let id = &skill.id;
    let from = &review.from;
    let diff = diff_of(skill, &review.from, version);
    let logged = |of: Option<&String>| {
        let counts = review
            .logged
            .values()
            .flatten()
            .filter(|(caller, _)| of.is_none_or(|of| of == *caller));
        let [checked, failing] = counts.fold([0, 0], |[a, b], (_, [c, d])| [a + c, b + d]);
        json!({"checked": checked, "would_fail": failing})
    };
    let consumer = |(name, standing): (&String, &skillway_registry::Standing)| {
        let (answer, grace_ms) = match standing.answer {
            Some(skillway_registry::Answer::Grace(ms)) => (json!("grace"), Some(ms)),
            answer => (json!(answer), None),
        };
        let Notice { delivered, attempts, error, .. } = &standing.notice;
        json!({"name": name, "answer": answer, "grace_ms": grace_ms, "note": standing.note, "logged_calls": logged(Some(name)),
            "notice": {"delivered": delivered, "attempts": attempts, "error": error}})
    };
    let breaking =
        diff.iter().flat_map(|diff| &diff.changes).filter(|change| change.kind <= Kind::Unknown);
    let mut advice: Vec<String> = breaking
        .take(20)
        .map(|change| format!("Adapt to this: {}: {}", change.place, change.message))
        .collect();
    advice.extend(
        review.drift.iter().map(|(place, message)| format!("Adapt to this: {place} {message}")),
    );
    let mut diff = json!(diff);
    let drifted = review.drift.iter().map(|(place, message)| json!({"kind": Kind::Behavioural, "where": place, "message": message, "witness": null}));
    if let Some(changes) = diff.get_mut("changes").and_then(Value::as_array_mut) {
        changes.extend(drifted);
    }
    advice.push(format!("Try the new version now, with X-Skill-Version: v{version}"));
    advice.push(format!(
        "Or stay on the old one for as long as it is served, with X-Skill-Version: v{from}"
    ));
    if review.released_ms.is_none() {
        advice.push(format!(
            "Then answer: skillway consumer accept|reject|grace {id} --version {version}"
        ));
    }
    json!({
        "skill": id, "from": from, "version": version, "diff": diff,
        "due": jiff::Timestamp::from_millisecond(review.due_ms()).ok(), "overdue": now_ms() > review.due_ms() && !review.waiting_for().is_empty(),
        "held": review.plan.is_some(), "overridden": review.overridden, "released": review.released_ms.is_some(), "waiting_for": review.waiting_for(),
        "consumers": review.consumers.iter().map(consumer).collect::<Vec<_>>(),
        "logged_calls": logged(None), "how_to_stay_compatible": advice,
    })
}

/// Leaves, of the other consumers in a described review, only their names and answers.
pub fn narrow_to(consumer: &str, described: &mut Value) {
    let all = described["consumers"].as_array_mut().into_iter().flatten();
    for other in all.filter(|it| it["name"] != consumer) {
        *other = json!({"name": other["name"], "answer": other["answer"]});
    }
}

/// Adds this router's log to the review's counts, unless it is there.
pub(super) async fn count_impact(
    shared: &Arc<RouterState>,
    skill: &Arc<Skill>,
    version: &Version,
    review: &Review,
) -> Result<(), Error> {
    let Some(log) = shared.log_path.clone() else { return Ok(()) };
    // By the file, so that a router which restarts, or shares its log, is counted once.
    let host = nix::unistd::gethostname().unwrap_or_default();
    let source =
        sha256(&[host.as_encoded_bytes(), log.as_os_str().as_encoded_bytes()])[..12].to_owned();
    let is_due = !review.logged.contains_key(&source) && review.logged.len() < MAX_LOGS;
    let Some(new) = skill.version(version).filter(|_| is_due).cloned() else { return Ok(()) };
    let id = skill.id.clone();
    let names: Vec<String> = review.consumers.keys().take(200).cloned().collect();
    let count = move |_: &RouterState| {
        new.published
            .compiled()
            .map(|compiled| impact::would_fail(&log, &id, &new.number, &compiled.checker, &names))
            .unwrap_or_default()
    };
    let Ok(counts) = shared.off_the_call_path(count).await else { return Ok(()) };
    amend(shared, skill, |release| {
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
    skill: &Arc<Skill>,
    version: &Version,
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
    let release = amend(shared, skill, |release| {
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
    let about = (skill.clone(), version.clone());
    let Ok(mut message) =
        shared.off_the_call_path(move |_| describe_review(&about.0, &about.1, &review)).await
    else {
        return Ok(());
    };
    message["type"] = "release.review".into();
    let send = |(name, hook): (String, Result<(reqwest::Url, String), String>)| {
        let id = sha256(
            &[skill.id.as_str(), &version.to_string(), &name, &opened_ms.to_string()]
                .map(str::as_bytes),
        );
        let mut message = message.clone();
        message["consumer"] = name.clone().into();
        narrow_to(&name, &mut message);
        async move {
            let outcome = async {
                hook.map(|(url, secret)| async move {
                    webhook::send(url, Some(&secret), &id[..32], &message).await
                })?
                .await
            };
            (name, outcome.await)
        }
    };
    let outcomes: Vec<(String, Result<(), String>)> =
        stream::iter(claimed).map(send).buffer_unordered(MAX_AT_ONCE).collect().await;
    amend(shared, skill, |release| {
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
