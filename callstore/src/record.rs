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

    /// How much longer the call may run.
    pub(crate) fn time_left(&self) -> Duration {
        let left_ms = if self.done { 0 } else { self.deadline_ms - crate::now_ms() };
        Duration::from_millis(left_ms.max(0).unsigned_abs())
    }
}
