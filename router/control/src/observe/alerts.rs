//! Webhooks for when a skill changes state, or breaks or again keeps a promise in its `qos`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use skillway_contracts::model::{Qos, Share};
use skillway_contracts::{SkillId, Version};
use skillway_pipeline::config::{AlertKind, Pattern};
use skillway_pipeline::counters::Reading;
use skillway_pipeline::table::{Skill, Table};
use skillway_pipeline::webhook;
use skillway_registry::Build;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::api::status::Condition;
use crate::health::examine;
use crate::state::RouterState;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A promise is judged once this many calls have gathered.
const MIN_CALLS: u64 = 50;
const MAX_UNDELIVERED: usize = 1000;
const TRIES: u32 = 8;

type VersionInBuild = (Version, Option<Build>);

#[derive(Default)]
struct Watched {
    /// `None` is well. A state must be seen twice running before it is told.
    told: Option<Condition>,
    seen: Option<Condition>,
    /// The reading when each version was last judged, and the promises that it then broke.
    versions: HashMap<VersionInBuild, (Reading, Vec<&'static str>)>,
}

/// Each promise that `window` breaks, by a margin that chance does not often explain.
fn broken(qos: &Qos, window: &Reading) -> Vec<&'static str> {
    let calls = window.calls() as f64;
    let exceeds = |count: u64, share: f64| {
        count as f64 > (calls * share + 3.0 * (calls * share).sqrt()).max(2.0)
    };
    let share = |share: &Option<Share>| share.as_ref().and_then(Share::fraction);
    let promises = [
        ("p95_latency_ms", exceeds(window.slow, 0.05)),
        (
            "max_error_rate",
            share(&qos.max_error_rate).is_some_and(|most| exceeds(window.faults(), most)),
        ),
        (
            "availability",
            share(&qos.availability).is_some_and(|least| exceeds(window.faults(), 1.0 - least)),
        ),
    ];
    promises.into_iter().filter_map(|(name, is_broken)| is_broken.then_some(name)).collect()
}

impl Watched {
    fn news(&mut self, skill: &Skill, table: &Table) -> Vec<(AlertKind, Value)> {
        let mut news = Vec::new();
        let unwell = examine(skill, table).filter(|it| it.state != Condition::Warning);
        let state = unwell.as_ref().map(|it| it.state);
        let name = |state: Option<Condition>| state.unwrap_or(Condition::Healthy);
        if std::mem::replace(&mut self.seen, state) == state && state != self.told {
            let problems: Vec<_> = unwell.iter().flat_map(|it| &it.problems).take(20).collect();
            news.push((AlertKind::SkillState, json!({"skill": skill.id, "state": name(state), "was": name(self.told), "problems": problems})));
            self.told = state;
        }
        self.versions.retain(|(number, build), _| {
            skill.versions.iter().any(|it| it.number == *number && it.build == *build)
        });
        for version in &skill.versions {
            let Some(now) = version.meter.read() else { continue };
            let (before, was) =
                self.versions.entry((version.number.clone(), version.build.clone())).or_default();
            let window = now.since(before);
            if window.calls() >= MIN_CALLS
                && let Ok(compiled) = version.published.compiled()
            {
                let is = broken(&compiled.contract.spec().qos, &window);
                if is != *was {
                    let measured = json!({"calls": window.calls(), "faults": window.faults(), "p95_ms": window.latency.p95_ms()});
                    news.push((AlertKind::SkillQos, json!({"skill": skill.id, "version": version.number, "build": version.build_label(), "broken": is, "measured": measured, "promised": compiled.contract.to_value()["qos"]})));
                }
                *before = now;
                *was = is;
            }
        }
        news
    }
}

pub async fn watch(shared: Arc<RouterState>) {
    let mut watched = HashMap::<SkillId, Watched>::new();
    let mut sent = 0u64;
    let undelivered = Arc::new(Semaphore::new(MAX_UNDELIVERED));
    loop {
        sleep(LOOK_EVERY).await;
        let config = shared.settings.config.borrow().clone();
        let table = shared.pipeline.routing.table.load_full();
        watched.retain(|id, _| table.find(id.as_str()).is_some());
        if config.alerts.is_empty() {
            continue;
        }
        for skill in table.each() {
            let hooks = || {
                config.alerts.iter().filter(|alert| Pattern::any_matches(&alert.skills, &skill.id))
            };
            let news = hooks()
                .next()
                .map(|_| watched.entry(skill.id.clone()).or_default().news(skill, &table));
            for (kind, mut message) in news.into_iter().flatten() {
                message["type"] = json!(kind);
                message["router"] = json!(shared.id);
                message["time"] = json!(jiff::Timestamp::now());
                sent += 1;
                for (url, secret) in hooks()
                    .filter(|alert| alert.wants(kind, &skill.id))
                    .filter_map(|alert| alert.resolve().ok())
                {
                    let Ok(slot) = undelivered.clone().try_acquire_owned() else {
                        tracing::warn!(
                            skill = %skill.id, undelivered = MAX_UNDELIVERED, "an alert is dropped"
                        );
                        continue;
                    };
                    let delivery =
                        deliver(url, secret, format!("{}-{sent}", shared.id), message.clone());
                    tokio::spawn(async move {
                        let _slot = slot;
                        delivery.await;
                    });
                }
            }
        }
    }
}

async fn deliver(url: reqwest::Url, secret: Option<String>, id: String, message: Value) {
    for tried in 1..=TRIES {
        match webhook::send(url.clone(), secret.as_deref(), &id, &message).await {
            Ok(()) => return,
            Err(cause) if tried == TRIES => {
                tracing::warn!(%cause, "an alert could not be delivered")
            }
            Err(_) => sleep(Duration::from_millis(500) * 2u32.pow(tried)).await,
        }
    }
}
