//! Reading a record without holding it, and changing one that no router holds.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::backend::Found;
use crate::fleet::Placement;
use crate::monitored::MonitoredStore;
use crate::record::{About, Record, Waiting};
use crate::ticket::{Owner, Place};
use crate::{CallStore, Error, Ticket, now_ms};

/// A record as it was read.
pub struct Snapshot {
    key: String,
    pub(crate) found: Found,
    place: Place,
}

pub enum Standing<'a> {
    /// A router is at it, or will be.
    Running,
    Waiting(&'a Waiting),
    /// Its router is gone, and left nothing by which another could run it.
    Lost,
    /// With no answer, there was no room for it.
    Ended(Option<&'a RawValue>),
}

impl Standing<'_> {
    /// Whether it has yet to end.
    pub fn goes_on(&self) -> bool {
        matches!(self, Self::Running | Self::Waiting(_))
    }
}

impl Snapshot {
    pub fn standing(&self) -> Standing<'_> {
        let record = &self.found.record;
        if record.done {
            Standing::Ended(record.answer.as_deref())
        } else if let Some(waiting) = &record.waiting {
            Standing::Waiting(waiting)
        } else if self.found.is_abandoned && !record.is_open() {
            Standing::Lost
        } else {
            Standing::Running
        }
    }

    /// Whether a router should take the call over now.
    pub fn needs_a_router(&self) -> bool {
        let record = &self.found.record;
        record.is_open() && record.waiting.is_none() && self.found.is_abandoned
    }

    pub fn call_id(&self) -> &str {
        &self.found.record.call
    }

    pub fn about(&self) -> Option<&About> {
        self.found.record.about.as_ref()
    }

    /// The digest in its [`Owner`].
    pub fn owner(&self) -> &str {
        self.found.record.owner.as_deref().unwrap_or_default()
    }

    pub fn request(&self) -> Option<&RawValue> {
        self.found.record.request.as_deref()
    }

    pub fn progress(&self) -> Option<&RawValue> {
        self.found.record.progress.as_deref()
    }

    pub fn last_attempt(&self) -> &str {
        &self.found.record.last_attempt
    }

    pub fn ended_ms(&self) -> Option<i64> {
        self.found.record.ended_ms
    }
}

impl CallStore {
    pub async fn read(&self, key: &str) -> Result<Option<Snapshot>, Error> {
        let placement = self.placement().await?;
        for store in placement.stores() {
            if let Some(found) = store.get(key).await? {
                let place = Place { store: store.clone(), generation: placement.generation };
                let is_kept = !found.record.has_expired();
                return Ok(is_kept.then(|| Snapshot { key: key.into(), found, place }));
            }
        }
        Ok(None)
    }

    /// A ticket with which to [take over](Self::take_over) the record in `snapshot`.
    pub fn ticket_for(
        &self,
        snapshot: Snapshot,
        holder: &str,
        owner: Owner,
        time_left: Duration,
    ) -> Ticket {
        let ticket = Ticket::new(&snapshot.key, holder, owner, "", time_left);
        {
            let mut state = ticket.state.lock();
            state.record.router = self.router_id().into();
            state.seen = Some((snapshot.found, snapshot.place));
        }
        ticket
    }

    /// Ends a call's wait, and leaves it for any router to carry on from `progress`. False if its record
    /// has changed since `snapshot`. `holder` is never used again.
    pub async fn end_wait(
        &self,
        snapshot: &Snapshot,
        holder: &str,
        progress: Box<RawValue>,
    ) -> Result<bool, Error> {
        let change = |record: &mut Record| {
            record.waiting = None;
            record.router.clear();
            record.deadline_ms = now_ms();
            record.set_progress(progress);
        };
        replace(snapshot, holder, change).await
    }

    /// Gives a call that has ended another answer, on the same terms.
    pub async fn amend(
        &self,
        snapshot: &Snapshot,
        holder: &str,
        answer: Box<RawValue>,
    ) -> Result<bool, Error> {
        replace(snapshot, holder, |record| record.answer = Some(answer)).await
    }

    /// The keys of the durable calls whose routers seem to be gone.
    pub async fn abandoned_calls(&self) -> Result<Vec<String>, Error> {
        let mut keys = Vec::new();
        for store in self.placement().await?.stores() {
            keys.extend(store.reachable()?.list_abandoned().await?);
        }
        Ok(keys)
    }

    /// Oldest first.
    pub async fn waiting_calls(&self) -> Result<Vec<Waiting>, Error> {
        let mut all = Vec::new();
        for store in self.placement().await?.stores() {
            all.extend(store.reachable()?.list_waiting().await?);
        }
        all.sort_by(|a, b| (a.since_ms, &a.call_id).cmp(&(b.since_ms, &b.call_id)));
        Ok(all)
    }
}

async fn replace(
    snapshot: &Snapshot,
    holder: &str,
    change: impl FnOnce(&mut Record),
) -> Result<bool, Error> {
    let Snapshot { key, found, place } = snapshot;
    let mut record = Record { holder: holder.into(), sequence: 0, ..found.record.clone() };
    change(&mut record);
    place.store.take_over(key, found, &record).await
}

impl Placement {
    /// The previous one first, since a key that is there is in no other.
    pub(crate) fn stores(&self) -> impl Iterator<Item = &Arc<MonitoredStore>> {
        self.previous.iter().chain([&self.current])
    }
}
