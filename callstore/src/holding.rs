//! What the call that holds a key does with its record, up to the end.

use serde_json::value::RawValue;

use crate::monitored::MonitoredStore;
use crate::record::Record;
use crate::shares::{Resource, Shortage};
use crate::ticket::{Place, Ticket};
use crate::{CallStore, Error, now_ms};

const BYTES_PER_PLACE: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub enum Finished {
    Kept,
    /// The call is on record as done, without its answer.
    AnswerDropped,
    /// Another router has taken the call over.
    KeyLost,
}

#[derive(Debug)]
pub enum NoRoom {
    TooLarge { limit: usize },
    Full(Shortage),
}

/// Writes the holder's `record`, even if another router took it over and could do nothing with it, as
/// when this one was only cut off and the worker cannot say what it did. False if the key is another's.
async fn write_or_take_back(
    store: &MonitoredStore,
    key: &str,
    record: &Record,
) -> Result<bool, Error> {
    if store.update(key, record).await? {
        return Ok(true);
    }
    let Some(found) = store.get(key).await? else { return Ok(false) };
    if found.record.done || found.record.progress_by != record.holder {
        return Ok(false);
    }
    if found.is_abandoned && store.take_over(key, &found, record).await? {
        return Ok(true);
    }
    Err(Error::Away("another router is looking into this call".into()))
}

impl CallStore {
    /// Runs the call that holds `ticket`, and claims its key again if the registry loses it meanwhile.
    pub async fn hold<T>(&self, ticket: &Ticket, call: impl Future<Output = T>) -> T {
        struct Listed<'a>(&'a CallStore, &'a str);
        impl Drop for Listed<'_> {
            fn drop(&mut self) {
                self.0.running.lock().remove(self.1);
            }
        }
        self.running.lock().insert(ticket.key.clone(), ticket.clone());
        let _listed = Listed(self, &ticket.key);
        let claim_again = async {
            let mut announcements = self.presence.announcements();
            while announcements.changed().await.is_ok() {
                if let Some(place) = ticket.place().filter(|place| self.may_lose_records(place)) {
                    // Even if its last check-in failed, since the announcement shows that it is back.
                    let backend = &place.store.backend;
                    let record = ticket.record();
                    let keep_for = place.store.keep_for(&record);
                    let _ = backend.insert(&ticket.key, &record, keep_for, place.generation).await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = call => outcome,
            never = claim_again => never,
        }
    }

    /// etcd may come back empty. An emptied database is another store, which the fleet has not chosen.
    fn may_lose_records(&self, place: &Place) -> bool {
        std::sync::Arc::ptr_eq(&place.store, &self.in_registry)
    }

    /// Stores what another router would need to carry the call on. No write may be sent unless this
    /// returns true: false means that another router has taken the call over.
    pub async fn save_progress(
        &self,
        ticket: &Ticket,
        progress: Box<RawValue>,
    ) -> Result<bool, Error> {
        self.write_held(ticket, ticket.revise(|record| record.set_progress(progress))).await
    }

    async fn write_held(&self, ticket: &Ticket, record: Record) -> Result<bool, Error> {
        let Some(place) = ticket.place() else { return Ok(false) };
        let key = &ticket.key;
        if place.store.update(key, &record).await? {
            return Ok(true);
        }
        if !self.may_lose_records(&place) {
            return Ok(false);
        }
        if place.store.insert(key, &record, place.generation).await? {
            return Ok(true);
        }
        match place.store.get(key).await? {
            Some(found) if found.record.holder != record.holder => Ok(false),
            _ => Err(Error::Away("the registry has lost the call's record".into())),
        }
    }

    /// Stores the answer that repeats will get. After an error, call it again.
    pub async fn finish(&self, ticket: &Ticket, answer: &RawValue) -> Result<Finished, Error> {
        let Some(place) = ticket.place() else { return Ok(Finished::KeyLost) };
        let record = ticket.revise(|record| {
            if !std::mem::replace(&mut record.done, true) {
                record.progress = None;
                record.progress_by.clear();
                record.request = None;
                record.waiting = None;
                record.ended_ms = Some(now_ms());
                let has_room = self.take_room(ticket, record, answer.get().len()).is_ok();
                record.answer = has_room.then(|| answer.to_owned());
            }
        });
        let is_stored = write_or_take_back(&place.store, &ticket.key, &record).await?
            // With no record at all the store has lost it, and it is worth writing again.
            || place.store.insert(&ticket.key, &record, place.generation).await?;
        Ok(match (is_stored, record.answer) {
            (false, _) => Finished::KeyLost,
            (true, Some(_)) => Finished::Kept,
            (true, None) => Finished::AnswerDropped,
        })
    }

    /// Counts `bytes` of the record against its caller's share.
    fn take_room(&self, ticket: &Ticket, record: &Record, bytes: usize) -> Result<(), NoRoom> {
        let limits = self.own.backend.limits();
        let limit = if record.done && record.about.is_some() {
            limits.result_bytes
        } else {
            limits.answer_bytes
        };
        if bytes <= limits.small_answer_bytes {
            return Ok(());
        }
        if bytes > limit {
            return Err(NoRoom::TooLarge { limit });
        }
        let places = bytes.div_ceil(BYTES_PER_PLACE) as u64;
        let lifetime = self.own.keep_for(record);
        let charge =
            self.shares.charge(ticket.caller.as_deref(), Resource::LargeAnswers, places, lifetime);
        charge.map(drop).map_err(NoRoom::Full)
    }

    /// Takes room for what the call is about to store besides its answer.
    pub fn reserve_room(&self, ticket: &Ticket, bytes: usize) -> Result<(), NoRoom> {
        self.take_room(ticket, &ticket.record(), bytes)
    }

    /// Leaves the call for any router to carry on from `progress`. After an error, call it again.
    pub async fn suspend(&self, ticket: &Ticket, progress: Box<RawValue>) -> Result<(), Error> {
        let Some(place) = ticket.place() else { return Ok(()) };
        let record = ticket.revise(|record| {
            record.set_progress(progress);
            record.router.clear();
        });
        place.store.reachable()?.void_inserts(&record.holder).await?;
        if !write_or_take_back(&place.store, &ticket.key, &record).await?
            && self.may_lose_records(&place)
        {
            place.store.insert(&ticket.key, &record, place.generation).await?;
        }
        Ok(())
    }

    /// Stores that the key [follows](Ticket::follow) a call, and its new deadline. False if it is another's.
    pub async fn save(&self, ticket: &Ticket) -> Result<bool, Error> {
        self.write_held(ticket, ticket.revise(|_| {})).await
    }

    /// Frees the key of a call that has ended, and may be made again.
    pub async fn release(&self, ticket: &Ticket) -> Result<(), Error> {
        let record = ticket.revise(|_| {});
        // Only this call knows that the write which it put on record did not run.
        if let Some(place) = ticket.place().filter(|_| record.progress_by == record.holder) {
            write_or_take_back(&place.store, &ticket.key, &record).await?;
        }
        self.free_if_held(ticket).await
    }

    /// Even if its claim has yet to arrive.
    async fn free_if_held(&self, ticket: &Ticket) -> Result<(), Error> {
        self.refund(ticket);
        let Some(place) = ticket.place() else { return Ok(()) };
        place.store.reachable()?.release(&ticket.key, &ticket.record().holder).await
    }

    /// Leaves the key as the ticket found it: free, or waiting for a router to carry its call on.
    pub async fn withdraw(&self, ticket: &Ticket) -> Result<(), Error> {
        let inherited = ticket.state.lock().inherited.clone();
        let Some((seen, place)) = inherited.zip(ticket.place()) else {
            return self.free_if_held(ticket).await;
        };
        let record = ticket.revise(|record| record.router.clear());
        place.store.reachable()?.void_inserts(&record.holder).await?;
        // The write that took the record over may still be on its way. This one gets there in its place.
        if !place.store.take_over(&ticket.key, &seen, &record).await? {
            place.store.update(&ticket.key, &record).await?;
        }
        Ok(())
    }
}
