//! One call's stored record. Both backends keep it as this JSON, so every field that is added needs a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The id of the first call.
    pub(crate) call: String,
    /// The router that is running it. Empty while it waits for any router to carry it on.
    pub(crate) router: String,
    /// The id of the call that alone may change the record. Without one, the record's router does not
    /// store its attempts, and nobody can tell what it has sent.
    #[serde(default)]
    pub(crate) holder: String,
    /// Rises with each of the holder's writes, so that one which arrives late changes nothing.
    #[serde(default)]
    pub(crate) sequence: i64,
    /// A digest of the caller's hidden values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<String>,
    /// A digest of the arguments as they were checked.
    pub(crate) arguments: String,
    /// The same before their repairs and defaults, which differ by version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sent: Option<String>,
    pub(crate) deadline_ms: i64,
    /// What the call had done, and was about to send, when it last sent a write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) progress: Option<Box<RawValue>>,
    /// The holder that stored it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) progress_by: String,
    pub(crate) done: bool,
    /// A call that is done has none if it was too large to keep.
    pub(crate) answer: Option<Box<RawValue>>,
    /// How long it is kept after the call, if not as long as any key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keep_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ended_ms: Option<i64>,
    /// The id of the last write that was stored. It tells a call its own answer from another's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) last_attempt: String,
    /// For a key: the durable call that holds it. No repeat takes the key over while that call is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) follows: Option<String>,
    /// For a record that is found by its call's id: whose it is, and what was called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) about: Option<About>,
    /// All that a router needs to run the call without its caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) request: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) waiting: Option<Waiting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct About {
    pub caller: String,
    pub skill: String,
    pub since_ms: i64,
}

/// A call's wait for approval, in enough detail to list it without reading its record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub call_id: String,
    /// Which of the call's approvals it is, from 1.
    pub number: usize,
    pub caller: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub skill: String,
    /// The approver needs all of them.
    pub scopes: Vec<String>,
    pub needs_admin: bool,
    pub since_ms: i64,
    pub until_ms: i64,
}

impl Record {
    /// Whether both are about the same work for the same owner.
    pub(crate) fn is_repeated_by(&self, other: &Self) -> bool {
        let has_same_owner = self.owner.is_none() || self.owner == other.owner;
        let was_sent_alike = self.sent.is_some() && self.sent == other.sent;
        has_same_owner && (self.arguments == other.arguments || was_sent_alike)
    }

    pub(crate) fn set_progress(&mut self, progress: Box<RawValue>) {
        self.progress = Some(progress);
        self.progress_by.clone_from(&self.holder);
    }

    pub(crate) fn may_be_replaced_by(&self, next: &Self) -> bool {
        self.holder == next.holder && self.sequence <= next.sequence
    }

    /// Whether the fleet has to see to it that the call ends.
    pub(crate) fn is_open(&self) -> bool {
        self.request.is_some() && !self.done
    }

    /// From the end of the call. An unfinished one is kept at least as long as `usual`, whatever its window.
    pub(crate) fn keep_for(&self, usual: Duration) -> Duration {
        let own = self.keep_ms.map_or(usual, Duration::from_millis);
        if self.done { own } else { own.max(usual) }
    }

    /// A store removes records only roughly on time.
    pub(crate) fn has_expired(&self) -> bool {
        let kept = self.ended_ms.zip(self.keep_ms);
        kept.is_some_and(|(ended_ms, keep_ms)| {
            crate::now_ms() >= ended_ms.saturating_add_unsigned(keep_ms)
        })
    }

    /// How much longer the call may run.
    pub(crate) fn time_left(&self) -> Duration {
        let left_ms = if self.done { 0 } else { self.deadline_ms - crate::now_ms() };
        Duration::from_millis(left_ms.max(0).unsigned_abs())
    }
}
