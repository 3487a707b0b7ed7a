//! Notices of writes whose callers left before the answer.
//!
//! Every router follows them in the registry, whichever store the fleet uses. So a write learns from
//! memory whether it repeats such a call, and waits for nothing if it does not.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillway_registry::raw::{Difference, Follower, decode};
use tokio::time::sleep;

use crate::{CallStore, as_ms, now_ms};

const KIND: &str = "unanswered";
const PREFIX: &str = "/skillway/v1/unanswered/";
const MAX_NOTICES: usize = 100_000;
/// Long enough for every router to have heard that it is used up.
const KEEP_USED_FOR: Duration = Duration::from_secs(60);
const PUBLISH_AGAIN_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    pub call_id: String,
    /// A digest of its owner, skill and arguments.
    identity: String,
    /// When the call will have ended.
    pub deadline_ms: i64,
    expires_ms: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    used_by: Option<String>,
    /// Only the router that made it knows of it yet.
    #[serde(skip)]
    is_unpublished: bool,
}

impl Notice {
    fn name(&self) -> String {
        format!("{}/{}", self.identity, self.call_id)
    }
}

#[derive(Default)]
pub(crate) struct Notices {
    by_name: Mutex<BTreeMap<String, Notice>>,
    /// Spares writes the lock.
    has_any: AtomicBool,
}

impl Notices {
    fn change<T>(&self, change: impl FnOnce(&mut BTreeMap<String, Notice>) -> T) -> T {
        let mut by_name = self.by_name.lock();
        let outcome = change(&mut by_name);
        self.has_any.store(!by_name.is_empty(), Relaxed);
        outcome
    }

    fn get(&self, name: &str) -> Option<Notice> {
        self.by_name.lock().get(name).cloned()
    }
}

impl CallStore {
    pub(crate) async fn follow_notices(&self) {
        let mut follower = Follower::new(self.registry.raw(), PREFIX);
        loop {
            // Checking in reports the trouble that would make this fail.
            for difference in follower.next().await.unwrap_or_default() {
                let (key, notice) = match difference {
                    Difference::Put(entry) => (entry.key.clone(), decode::<Notice>(&entry).ok()),
                    Difference::Deleted(key) | Difference::Vanished(key) => (key, None),
                };
                let name = key[PREFIX.len()..].to_owned();
                self.notices.change(|all| match notice.filter(|it| it.used_by.is_none()) {
                    Some(notice) => all.insert(name, notice),
                    None => all.remove(&name),
                });
            }
        }
    }

    pub fn has_unanswered_calls(&self) -> bool {
        self.notices.has_any.load(Relaxed)
    }

    /// One of the calls with this identity whose answers nobody has had.
    pub fn unanswered_call(&self, identity: &str) -> Option<Notice> {
        let all = self.notices.by_name.lock();
        let from_identity = all.range(identity.to_owned()..).map(|(_, notice)| notice);
        let mut alike = from_identity.take_while(|notice| notice.identity == identity);
        alike.find(|notice| notice.expires_ms > now_ms()).cloned()
    }

    /// This router knows of it at once. `None` if there are too many.
    pub fn note_unanswered(
        &self,
        identity: &str,
        call_id: &str,
        time_left: Duration,
        lifetime: Duration,
    ) -> Option<Notice> {
        let notice = Notice {
            call_id: call_id.into(),
            identity: identity.into(),
            deadline_ms: now_ms() + as_ms(time_left),
            expires_ms: now_ms() + as_ms(lifetime),
            used_by: None,
            is_unpublished: true,
        };
        self.notices.change(|all| {
            (all.len() < MAX_NOTICES).then(|| {
                all.insert(notice.name(), notice.clone());
                notice
            })
        })
    }

    /// Tells the other routers. It keeps trying for as long as the notice counts.
    pub async fn publish(&self, notice: &Notice, lifetime: Duration) {
        let name = notice.name();
        let records = self.fleet_records::<Notice>(KIND, Some(lifetime)).in_registry();
        while self.notices.get(&name).is_some_and(|known| known.is_unpublished) {
            if now_ms() > notice.expires_ms {
                self.notices.change(|all| all.remove(&name));
                return;
            }
            if records
                .update(&name, |stored| stored.is_none().then(|| notice.clone()))
                .await
                .is_ok()
            {
                return;
            }
            sleep(PUBLISH_AGAIN_AFTER).await;
        }
    }

    /// Whether `taker`, which is never used again, is the one call that gets the answer. In doubt it is,
    /// since the other course is a second write.
    pub async fn use_up(&self, notice: &Notice, taker: &str) -> bool {
        let name = notice.name();
        let mut is_ours = true;
        let claim = |stored: Option<Notice>| match stored.and_then(|stored| stored.used_by) {
            Some(used_by) => {
                is_ours = used_by == taker;
                None
            }
            None => Some(Notice { used_by: Some(taker.into()), ..notice.clone() }),
        };
        let records = self.fleet_records::<Notice>(KIND, Some(KEEP_USED_FOR)).in_registry();
        let claimed = records.update(&name, claim).await;
        let was_known = self.notices.change(|all| all.remove(&name)).is_some();
        if claimed.is_ok() { is_ours } else { was_known }
    }

    /// For a `taker` that has used the notice up, and whose own caller left before it could be answered.
    pub async fn put_back(&self, notice: &Notice, taker: &str) {
        let name = notice.name();
        self.notices.change(|all| all.insert(name.clone(), notice.clone()));
        // In whole minutes, so that notices can share a lease.
        let minutes_left = (notice.expires_ms - now_ms()).max(0) as u64 / 60_000 + 1;
        let lifetime = Duration::from_secs(60 * minutes_left);
        let records = self.fleet_records::<Notice>(KIND, Some(lifetime)).in_registry();
        let restore = |stored: Option<Notice>| {
            let is_ours = stored.is_none_or(|stored| stored.used_by.as_deref() == Some(taker));
            is_ours.then(|| notice.clone())
        };
        // If this fails, at least a repeat on this router is answered.
        let _ = records.update(&name, restore).await;
    }

    /// The notice of the call with this id.
    pub fn notice_of(&self, call_id: &str) -> Option<Notice> {
        self.notices.by_name.lock().values().find(|notice| notice.call_id == call_id).cloned()
    }
}
