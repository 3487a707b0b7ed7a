//! Claiming a key: the first call to do so runs, and later ones read its answer.

use serde_json::value::RawValue;

use crate::backend::Found;
use crate::fleet::Placement;
use crate::record::Record;
use crate::shares::{Resource, Shortage};
use crate::ticket::{Place, Ticket};
use crate::{CallStore, Error, Snapshot};

/// A key can be freed, or taken over, between one step of a claim and the next.
const MAX_TRIES: usize = 4;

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
    /// The durable call with this id holds the key.
    Following(String),
    /// The first call's router is gone, and it was not taken over.
    Abandoned,
    Answered(Box<RawValue>),
    /// The first call ended, with an answer that there was no room for.
    AnswerDropped,
    Full(Shortage),
}

enum Inserted {
    Yes,
    /// The key has a record, or the store takes no new ones.
    No,
    NoRoom(Shortage),
}

fn judge(first: &Record, is_abandoned: bool, own: &Record) -> Claim {
    if !first.is_repeated_by(own) {
        Claim::Mismatch
    } else if first.done {
        first.answer.clone().map_or(Claim::AnswerDropped, Claim::Answered)
    } else if let Some(call_id) = &first.follows {
        Claim::Following(call_id.clone())
    } else if is_abandoned {
        Claim::Abandoned
    } else {
        Claim::Running
    }
}

/// `own`, in the place of `first`.
fn successor(first: &Record, own: &Record) -> Record {
    if first.has_expired() {
        return own.clone();
    }
    // A call that had ended has no progress of its own.
    let progress_from = if first.done { own } else { first };
    Record {
        holder: own.holder.clone(),
        router: own.router.clone(),
        deadline_ms: own.deadline_ms,
        sequence: 0,
        follows: own.follows.clone(),
        progress: progress_from.progress.clone(),
        progress_by: progress_from.progress_by.clone(),
        done: false,
        answer: None,
        ended_ms: None,
        ..first.clone()
    }
}

impl CallStore {
    /// After an error the claim may stand all the same, so [withdraw](Self::withdraw) it.
    pub async fn claim(&self, ticket: &Ticket) -> Result<Claim, Error> {
        let placement = self.placement().await?;
        ticket.state.lock().record.router = self.router_id().into();
        // The registry may have been emptied and not yet been told again.
        let running_here = self.running.lock().get(&ticket.key).map(Ticket::record);
        if let Some(first) = running_here {
            let mut state = ticket.state.lock();
            let claim = judge(&first, false, &state.record);
            state.first = Some(first);
            state.seen = None;
            return Ok(claim);
        }
        for _ in 0..MAX_TRIES {
            if let Some(claim) = self.try_to_claim(ticket, &placement).await? {
                return Ok(claim);
            }
        }
        Err(Error::Away(format!(
            "{} takes no new keys just now",
            placement.current.backend.label()
        )))
    }

    /// `None` if the key's record changed meanwhile.
    async fn try_to_claim(
        &self,
        ticket: &Ticket,
        placement: &Placement,
    ) -> Result<Option<Claim>, Error> {
        let generation = placement.generation;
        // That store takes no new keys, so what it lacks now it will always lack.
        if let Some(previous) = &placement.previous
            && let Some(found) = previous.get(&ticket.key).await?
        {
            let place = Place { store: previous.clone(), generation };
            return self.replay_or_take_over(ticket, place, found).await;
        }

        let place = Place { store: placement.current.clone(), generation };
        let if_no_record = match self.insert(ticket, &place).await? {
            Inserted::Yes => return Ok(Some(Claim::Won)),
            Inserted::No => None,
            Inserted::NoRoom(shortage) => Some(Claim::Full(shortage)),
        };
        match place.store.get(&ticket.key).await? {
            Some(found) => self.replay_or_take_over(ticket, place, found).await,
            None => Ok(if_no_record),
        }
    }

    async fn insert(&self, ticket: &Ticket, place: &Place) -> Result<Inserted, Error> {
        place.store.reachable()?;
        let record = {
            let mut state = ticket.state.lock();
            let lifetime = place.store.keep_for(&Record { done: true, ..state.record.clone() });
            state.charge =
                match self.shares.charge(ticket.caller.as_deref(), Resource::Keys, 1, lifetime) {
                    Ok(charge) => Some(charge),
                    Err(shortage) => return Ok(Inserted::NoRoom(shortage)),
                };
            state.place = Some(place.clone());
            state.record.clone()
        };
        if place.store.insert(&ticket.key, &record, place.generation).await? {
            return Ok(Inserted::Yes);
        }
        self.refund(ticket);
        Ok(Inserted::No)
    }

    /// `None` if the record has changed since it was `found`.
    async fn replay_or_take_over(
        &self,
        ticket: &Ticket,
        place: Place,
        found: Found,
    ) -> Result<Option<Claim>, Error> {
        let own = ticket.record();
        let first = &found.record;
        if first.holder == own.holder {
            // Our own insert, sent again after its reply was lost.
            return Ok(Some(Claim::Won));
        }
        let claim = judge(first, found.is_abandoned, &own);
        let is_free =
            first.has_expired() || (matches!(claim, Claim::Abandoned) && !first.holder.is_empty());
        {
            let mut state = ticket.state.lock();
            // Other claims carry the answer themselves, and it can be large.
            let answer = matches!(claim, Claim::Mismatch).then(|| first.answer.clone()).flatten();
            state.first = Some(Record { answer, ..first.clone() });
            state.seen = Some((found, place));
        }
        if is_free { self.take_over(ticket).await } else { Ok(Some(claim)) }
    }

    /// Takes the record that the last claim found, whatever its state. `None` if it has changed since.
    /// After an error, [withdraw](Self::withdraw) the ticket.
    pub async fn take_over(&self, ticket: &Ticket) -> Result<Option<Claim>, Error> {
        let Some((found, place)) = ticket.state.lock().seen.take() else { return Ok(None) };
        let own = ticket.record();
        let first = &found.record;
        let is_new = first.has_expired();
        let record = successor(first, &own);
        let store = place.store.clone();
        {
            let mut state = ticket.state.lock();
            state.record = record.clone();
            state.place = Some(place);
            state.inherited = (!is_new).then(|| found.clone());
        }
        // If the write fails, either another router was quicker, or this very write was sent twice.
        let is_ours = store.take_over(&ticket.key, &found, &record).await?
            || store.get(&ticket.key).await?.is_some_and(|now| now.record.holder == own.holder);
        if !is_ours {
            let mut state = ticket.state.lock();
            state.record = own;
            state.inherited = None;
            return Ok(None);
        }
        if is_new {
            // It stands in the old record's place, so a full share need not refuse it.
            let lifetime = store.keep_for(first);
            let charge = self.shares.charge(ticket.caller.as_deref(), Resource::Keys, 1, lifetime);
            ticket.state.lock().charge = charge.ok();
            return Ok(Some(Claim::Won));
        }
        Ok(Some(Claim::TakenOver { first_call: record.call, progress: record.progress }))
    }

    /// What is on record for the ticket's key, without claiming it.
    pub async fn find(&self, ticket: &Ticket) -> Result<Option<Claim>, Error> {
        let Some(Snapshot { found, .. }) = self.read(&ticket.key).await? else { return Ok(None) };
        let mut state = ticket.state.lock();
        let claim = judge(&found.record, found.is_abandoned, &state.record);
        state.first = Some(found.record);
        Ok(Some(claim))
    }

    pub(crate) fn refund(&self, ticket: &Ticket) {
        if let Some(charge) = ticket.state.lock().charge.take() {
            self.shares.refund(charge);
        }
    }
}
