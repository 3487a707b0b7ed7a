//! Calls that wait for the same instances. Their callers take turns, and each caller's oldest call goes first.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::FairnessKey;
use super::timing::Pace;

/// When its call came, and a number that no other ticket has.
pub(super) type Ticket = (Instant, u64);

/// One caller's calls, each with the way to tell it that it is the head.
type Backlog = BTreeMap<Ticket, oneshot::Sender<()>>;

pub(super) struct Line {
    /// The one call that looks for a place. It is in no backlog.
    head: Ticket,
    /// None is empty.
    backlogs: IndexMap<FairnessKey, Backlog>,
    /// The index of the backlog whose turn it was last.
    turn: usize,
    behind_head: usize,
    pub(super) pace: Pace,
}

impl Line {
    pub(super) fn new(head: Ticket) -> Self {
        Self { head, backlogs: IndexMap::new(), turn: 0, behind_head: 0, pace: Pace::default() }
    }

    pub(super) fn backlog_of(&self, fairness_key: &FairnessKey) -> usize {
        self.backlogs.get(fairness_key).map_or(0, Backlog::len)
    }

    /// The most calls that would start before a new one of this caller, if no others came.
    pub(super) fn calls_before(&self, fairness_key: &FairnessKey, ticket: Ticket) -> usize {
        let older = |backlog: &Backlog| backlog.len() - backlog.range(ticket..).count();
        let own_before = self.backlogs.get(fairness_key).map_or(0, older);
        1 + self.behind_head.min((own_before + 1) * self.backlogs.len())
    }

    /// The receiver completes when the call has become the head.
    pub(super) fn join(
        &mut self,
        fairness_key: FairnessKey,
        ticket: Ticket,
    ) -> oneshot::Receiver<()> {
        let (to_the_head, at_the_head) = oneshot::channel();
        self.backlogs.entry(fairness_key).or_default().insert(ticket, to_the_head);
        self.behind_head += 1;
        at_the_head
    }

    /// Returns whether anyone is left.
    pub(super) fn leave(&mut self, fairness_key: &FairnessKey, ticket: Ticket) -> bool {
        if ticket == self.head {
            return self.promote_next().is_some();
        }
        if let Some(index) = self.backlogs.get_index_of(fairness_key) {
            self.take(index, ticket);
        }
        true
    }

    fn promote_next(&mut self) -> Option<()> {
        self.turn = (self.turn + 1).checked_rem(self.backlogs.len())?;
        self.head = *self.backlogs[self.turn].first_key_value()?.0;
        // If it is being dropped, it will pass its turn on as it leaves.
        let _ = self.take(self.turn, self.head)?.send(());
        Some(())
    }

    fn take(&mut self, index: usize, ticket: Ticket) -> Option<oneshot::Sender<()>> {
        let backlog = &mut self.backlogs[index];
        let to_the_head = backlog.remove(&ticket)?;
        self.behind_head -= 1;
        if backlog.is_empty() {
            self.backlogs.swap_remove_index(index);
        }
        Some(to_the_head)
    }
}
