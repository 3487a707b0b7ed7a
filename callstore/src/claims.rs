//! The life of a record: the first call to claim its key runs, and later ones read its answer.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::backend::Found;
use crate::connection::Connection;
use crate::fleet::Placement;
use crate::record::Record;
use crate::shares::{Resource, Shortage};
use crate::ticket::Ticket;
use crate::{CallStore, Error};

/// A key can be freed, or taken over, between one step of a claim and the next.
const MAX_TRIES: usize = 4;
const BYTES_PER_PLACE: usize = 256 << 10;

/// What became of an attempt to claim a key.
#[derive(Debug)]
pub enum Claim {
    /// Run the call, and then [`CallStore::finish`] or [`CallStore::release`].
    Won,
    /// The same, for a call whose router is gone. That router can no longer send a write for it.
    TakenOver {
        first_call: String,
        /// What it last gave to [`CallStore::save_progress`]. With none, it sent no write.
        progress: Option<Box<RawValue>>,
    },
    /// The key was used with other arguments, or by another owner.
    Mismatch,
    Running,
    /// The first call's router is gone, and it was not taken over.
    Abandoned,
    Answered(Box<RawValue>),
    /// The first call ended, with an answer that there was no room for.
    AnswerDropped,
    Full(Shortage),
}

#[derive(Debug, PartialEq)]
pub enum Finished {
    Kept,
    /// The call is on record as done, without its answer.
    AnswerDropped,
    /// Another router has taken the call over.
    KeyLost,
}

fn judge(first: &Found, own: &Record) -> Claim {
    let record = &first.record;
    if !record.is_repeated_by(own) {
        Claim::Mismatch
    } else if record.done {
        record.answer.clone().map_or(Claim::AnswerDropped, Claim::Answered)
    } else if first.is_abandoned {
        Claim::Abandoned
    } else {
        Claim::Running
    }
}

impl CallStore {
    /// After an error the claim may stand all the same, so [withdraw](Self::withdraw) it.
    pub async fn claim(&self, ticket: &Ticket) -> Result<Claim, Error> {
        let Placement { current, previous, generation } = self.placement().await?;
        ticket.stake.lock().record.router = self.router_id().into();
        // The registry may have been emptied and not yet been told again.
        let running_here = self.running.lock().get(&ticket.key).map(Ticket::record);
        if let Some(first) = running_here {
            return Ok(if first.is_repeated_by(&ticket.record()) {
                Claim::Running
            } else {
                Claim::Mismatch
            });
        }
        for _ in 0..MAX_TRIES {
            // That store takes no new keys, so what it lacks now it will always lack.
            let (connection, found) = match Self::get_in(previous.as_ref(), ticket).await? {
                Some(found) => found,
                None => {
                    let shortage = match self.insert(ticket, &current, generation).await? {
                        Ok(true) => return Ok(Claim::Won),
                        Ok(false) => None,
                        Err(shortage) => Some(shortage),
                    };
                    match (Self::get_in(Some(&current), ticket).await?, shortage) {
                        (Some(found), _) => found,
                        (None, Some(shortage)) => return Ok(Claim::Full(shortage)),
                        (None, None) => continue,
                    }
                }
            };
            if let Some(claim) = self.meet(ticket, connection, generation, found).await? {
                return Ok(claim);
            }
        }
        Err(Error::Away(format!("{} takes no new keys just now", current.backend.label())))
    }

    async fn get_in(
        connection: Option<&Arc<Connection>>,
        ticket: &Ticket,
    ) -> Result<Option<(Arc<Connection>, Found)>, Error> {
        let Some(connection) = connection else { return Ok(None) };
        Ok(connection.reachable()?.get(&ticket.key).await?.map(|found| (connection.clone(), found)))
    }

    async fn insert(
        &self,
        ticket: &Ticket,
        connection: &Arc<Connection>,
        generation: i64,
    ) -> Result<Result<bool, Shortage>, Error> {
        let backend = connection.reachable()?;
        let record = {
            let mut stake = ticket.stake.lock();
            stake.charge = match self.shares.charge(ticket.caller.as_deref(), Resource::Keys, 1) {
                Ok(charge) => Some(charge),
                Err(shortage) => return Ok(Err(shortage)),
            };
            stake.placed = Some((connection.clone(), generation));
            stake.record.clone()
        };
        let is_inserted = connection
            .note(backend.insert(&ticket.key, &record, self.key_lifetime, generation).await)?;
        if !is_inserted {
            self.refund(ticket);
        }
        Ok(Ok(is_inserted))
    }

    /// Deals with the record that the key has. `None` if it changed meanwhile.
    async fn meet(
        &self,
        ticket: &Ticket,
        connection: Arc<Connection>,
        generation: i64,
        found: Found,
    ) -> Result<Option<Claim>, Error> {
        let own = ticket.record();
        let first = &found.record;
        let taken_over = || Claim::TakenOver {
            first_call: first.call.clone(),
            progress: first.progress.clone(),
        };
        if first.holder == own.holder {
            // Our own write, sent again after its reply was lost.
            return Ok(Some(if first.call == own.holder { Claim::Won } else { taken_over() }));
        }
        let claim = judge(&found, &own);
        if !matches!(claim, Claim::Abandoned) || first.holder.is_empty() {
            return Ok(Some(claim));
        }
        let record = Record {
            holder: own.holder.clone(),
            router: own.router.clone(),
            deadline_ms: own.deadline_ms,
            sequence: 0,
            ..first.clone()
        };
        let backend = connection.reachable()?;
        {
            let mut stake = ticket.stake.lock();
            stake.record = record.clone();
            stake.placed = Some((connection.clone(), generation));
            stake.inherited = Some(found.clone());
        }
        if connection
            .note(backend.take_over(&ticket.key, &found, &record, self.key_lifetime).await)?
        {
            return Ok(Some(taken_over()));
        }
        // Either another router was quicker, or this very write was sent twice.
        if backend.get(&ticket.key).await?.is_some_and(|now| now.record.holder == own.holder) {
            return Ok(Some(taken_over()));
        }
        let mut stake = ticket.stake.lock();
        stake.record = own;
        stake.inherited = None;
        Ok(None)
    }

    /// What is on record for the ticket's key, without claiming it.
    pub async fn find(&self, ticket: &Ticket) -> Result<Option<Claim>, Error> {
        let Placement { current, previous, .. } = self.placement().await?;
        for connection in previous.iter().chain([&current]) {
            if let Some(found) = connection.reachable()?.get(&ticket.key).await? {
                return Ok(Some(judge(&found, &ticket.record())));
            }
        }
        Ok(None)
    }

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
                let placed = ticket.stake.lock().placed.clone();
                if let Some((connection, generation)) = placed {
                    let _ = connection
                        .backend
                        .insert(&ticket.key, &ticket.record(), self.key_lifetime, generation)
                        .await;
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

    /// Stores what another router would need to carry the call on. No write may be sent unless this
    /// returns true: false means that another router has taken the call over.
    pub async fn save_progress(
        &self,
        ticket: &Ticket,
        progress: Box<RawValue>,
    ) -> Result<bool, Error> {
        let Some((record, connection, _)) =
            ticket.revise(|record| record.progress = Some(progress))
        else {
            return Ok(false);
        };
        connection
            .note(connection.reachable()?.update(&ticket.key, &record, self.key_lifetime).await)
    }

    /// Stores the answer that repeats will get. After an error, call it again.
    pub async fn finish(&self, ticket: &Ticket, answer: &RawValue) -> Result<Finished, Error> {
        let end = |record: &mut Record| {
            if !std::mem::replace(&mut record.done, true) {
                record.progress = None;
                record.answer = self.has_room_for(ticket, answer).then(|| answer.to_owned());
            }
        };
        let Some((record, connection, generation)) = ticket.revise(end) else {
            return Ok(Finished::KeyLost);
        };
        let backend = connection.reachable()?;
        let is_stored = connection.note(backend.update(&ticket.key, &record, self.key_lifetime).await)?
            // With no record at all the store has lost it, and it is worth writing again.
            || connection.note(backend.insert(&ticket.key, &record, self.key_lifetime, generation).await)?;
        Ok(match (is_stored, record.answer) {
            (false, _) => Finished::KeyLost,
            (true, Some(_)) => Finished::Kept,
            (true, None) => Finished::AnswerDropped,
        })
    }

    fn has_room_for(&self, ticket: &Ticket, answer: &RawValue) -> bool {
        let limits = self.own.backend.limits();
        let bytes = answer.get().len();
        let places = bytes.div_ceil(BYTES_PER_PLACE) as u64;
        bytes <= limits.small_answer_bytes
            || (bytes <= limits.answer_bytes
                && self
                    .shares
                    .charge(ticket.caller.as_deref(), Resource::LargeAnswers, places)
                    .is_ok())
    }

    /// Frees the key of a call that may be made again, even if its claim has yet to arrive.
    pub async fn release(&self, ticket: &Ticket) -> Result<(), Error> {
        self.refund(ticket);
        let Some((record, connection, _)) = ticket.revise(|_| {}) else { return Ok(()) };
        connection.reachable()?.release(&ticket.key, &record.holder).await
    }

    /// Leaves the key as the ticket found it: free, or waiting for a router to carry its call on.
    pub async fn withdraw(&self, ticket: &Ticket) -> Result<(), Error> {
        let inherited = ticket.stake.lock().inherited.clone();
        let Some(seen) = inherited else { return self.release(ticket).await };
        let Some((record, connection, _)) = ticket.revise(|record| record.router.clear()) else {
            return Ok(());
        };
        let backend = connection.reachable()?;
        // The write that took the record over may still be on its way. This one gets there in its place.
        if !backend.take_over(&ticket.key, &seen, &record, self.key_lifetime).await? {
            backend.update(&ticket.key, &record, self.key_lifetime).await?;
        }
        Ok(())
    }

    fn refund(&self, ticket: &Ticket) {
        if let Some(charge) = ticket.stake.lock().charge.take() {
            self.shares.refund(charge);
        }
    }
}
