//! A webhook for each approval that is wanted.
//!
//! Every router sees every waiting call, so the message is sent even if the call's own router has died.
//! Each try is claimed in the store first, so that only one of them makes it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use skillway_callstore::Waiting;
use skillway_contracts::SkillId;
use skillway_contracts::json::sha256;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::AlertKind;
use skillway_pipeline::webhook;

use crate::api::approvals::ListedApproval;
use crate::state::RouterState;

const MAX_AT_ONCE: usize = 16;
/// Longer than a try can take.
const CLAIM_MS: i64 = 10_000;
const FIRST_PAUSE_MS: i64 = 1000;
const MAX_PAUSE_MS: i64 = 600_000;
const DAY_MS: u64 = 86_400_000;
const NEVER: i64 = i64::MAX;

#[derive(Serialize)]
struct Message<'a> {
    r#type: AlertKind,
    #[serde(flatten)]
    approval: ListedApproval,
    router: &'a str,
    time: jiff::Timestamp,
}

/// How far the fleet has got with one message.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    tries: u32,
    /// [`NEVER`] once it has been delivered.
    next_try_ms: i64,
}

struct Delivery {
    /// The same for every try, on every router.
    id: String,
    waiting: Waiting,
    url: Url,
    secret: Option<String>,
}

/// It never completes.
pub async fn announce(shared: Arc<RouterState>) {
    let mut changes = shared.pipeline.waiting.subscribe();
    // By id, so that the store is not asked about a message before its time.
    let mut next_tries_ms = HashMap::new();
    while changes.changed().await.is_ok() {
        let deliveries = deliveries(&shared, &changes.borrow_and_update());
        let known = std::mem::take(&mut next_tries_ms);
        let advance = |delivery: Delivery| async {
            let next_try_ms = match known.get(&delivery.id) {
                Some(&later) if later > now_ms() => later,
                _ => delivery.try_if_due(&shared).await.unwrap_or_default(),
            };
            (delivery.id, next_try_ms)
        };
        next_tries_ms =
            stream::iter(deliveries).map(advance).buffer_unordered(MAX_AT_ONCE).collect().await;
    }
}

fn deliveries(shared: &RouterState, waiting: &[Waiting]) -> Vec<Delivery> {
    let config = shared.settings.config.borrow().clone();
    let mut all = Vec::new();
    for alert in &config.alerts {
        let Ok((url, secret)) = alert.resolve() else { continue };
        let is_wanted = |it: &&Waiting| {
            SkillId::parse(&it.skill)
                .is_ok_and(|skill| alert.wants(AlertKind::ApprovalWanted, &skill))
        };
        for waiting in waiting.iter().filter(is_wanted) {
            let id = sha256(&[
                waiting.call_id.as_bytes(),
                &waiting.number.to_be_bytes(),
                url.as_str().as_bytes(),
            ]);
            all.push(Delivery {
                id: id[..32].into(),
                waiting: waiting.clone(),
                url: url.clone(),
                secret: secret.clone(),
            });
        }
    }
    all
}

impl Delivery {
    /// Returns when to look again. `None` if the store could not say.
    async fn try_if_due(&self, shared: &RouterState) -> Option<i64> {
        let wanted = shared.pipeline.wanted_approval(&self.waiting).await.ok()??;
        let days_left = (self.waiting.until_ms - now_ms()).unsigned_abs() / DAY_MS + 1;
        let records = shared
            .pipeline
            .store
            .fleet_records("announcements", Some(Duration::from_millis(days_left * DAY_MS)));
        let mut found = Progress::default();
        let mut is_ours = false;
        let claim = |stored: Option<Progress>| {
            found = stored.unwrap_or_default();
            is_ours = found.next_try_ms <= now_ms();
            is_ours.then(|| Progress { tries: found.tries + 1, next_try_ms: now_ms() + CLAIM_MS })
        };
        records.update(&self.id, claim).await.ok()?;
        if !is_ours {
            return Some(found.next_try_ms);
        }

        let message = Message {
            r#type: AlertKind::ApprovalWanted,
            approval: wanted.into(),
            router: &shared.id,
            time: jiff::Timestamp::now(),
        };
        let next_try_ms = match webhook::send(
            self.url.clone(),
            self.secret.as_deref(),
            &self.id,
            &message,
        )
        .await
        {
            Ok(()) => NEVER,
            Err(cause) => {
                tracing::warn!(call = %self.waiting.call_id, %cause, "an approval could not be announced, and will be again");
                now_ms() + (FIRST_PAUSE_MS << found.tries.min(20)).min(MAX_PAUSE_MS)
            }
        };
        let _ = records.put(&self.id, &Progress { tries: found.tries + 1, next_try_ms }).await;
        Some(next_try_ms)
    }
}
