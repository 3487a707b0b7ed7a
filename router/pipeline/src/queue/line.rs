//! Calls that wait for the same instances. Their callers take turns, and each caller's oldest call goes first.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Party;
use super::patience::Pace;
use super::room::Usage;

/// When its call came, and a number that no other ticket has.
pub(super) type Ticket = (Instant, u64);

struct Waiter {
    to_the_head: oneshot::Sender<()>,
    bytes: usize,
}

#[derive(Default)]
struct Backlog {
    waiters: BTreeMap<Ticket, Waiter>,
    bytes: usize,
}

pub(super) struct Line {
    /// The one call that looks for a place. It is in no backlog.
    head: Ticket,
    /// None is empty.
    backlogs: IndexMap<Party, Backlog>,
    /// The index of the backlog whose turn it was last.
    turn: usize,
    behind_head: usize,
    pub(super) pace: Pace,
}

impl Line {
    pub(super) fn new(head: Ticket) -> Self {
        Self { head, backlogs: IndexMap::new(), turn: 0, behind_head: 0, pace: Pace::default() }
    }

    pub(super) fn usage_of(&self, party: &Party) -> Usage {
        let usage =
            |backlog: &Backlog| Usage { calls: backlog.waiters.len(), bytes: backlog.bytes };
        self.backlogs.get(party).map(usage).unwrap_or_default()
    }

    /// The most calls that would start before a new one of this party, if no others came.
    pub(super) fn calls_before(&self, party: &Party, ticket: Ticket) -> usize {
        let own = self.backlogs.get(party).map(|backlog| &backlog.waiters);
        let is_oldest = own.and_then(BTreeMap::first_key_value).is_none_or(|(it, _)| ticket < *it);
        let own_before = own.filter(|_| !is_oldest).map_or(0, BTreeMap::len);
        1 + self.behind_head.min((own_before + 1) * self.backlogs.len())
    }

    /// The receiver completes when the call has become the head.
    pub(super) fn join(
        &mut self,
        party: Party,
        ticket: Ticket,
        bytes: usize,
    ) -> oneshot::Receiver<()> {
        let (to_the_head, at_the_head) = oneshot::channel();
        let backlog = self.backlogs.entry(party).or_default();
        backlog.waiters.insert(ticket, Waiter { to_the_head, bytes });
        backlog.bytes += bytes;
        self.behind_head += 1;
        at_the_head
    }

    /// Returns whether anyone is left.
    pub(super) fn leave(&mut self, party: &Party, ticket: Ticket) -> bool {
        if ticket == self.head {
            return self.promote_next().is_some();
        }
        if let Some(index) = self.backlogs.get_index_of(party) {
            self.take(index, ticket);
        }
        true
    }

    fn promote_next(&mut self) -> Option<()> {
        self.turn = (self.turn + 1).checked_rem(self.backlogs.len())?;
        self.head = *self.backlogs[self.turn].waiters.first_key_value()?.0;
        // If it is being dropped, it will pass its turn on as it leaves.
        let _ = self.take(self.turn, self.head)?.to_the_head.send(());
        Some(())
    }

    fn take(&mut self, index: usize, ticket: Ticket) -> Option<Waiter> {
        let backlog = &mut self.backlogs[index];
        let waiter = backlog.waiters.remove(&ticket)?;
        backlog.bytes -= waiter.bytes;
        self.behind_head -= 1;
        if backlog.waiters.is_empty() {
            self.backlogs.swap_remove_index(index);
        }
        Some(waiter)
    }
}
