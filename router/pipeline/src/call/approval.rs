//! One approval that a call has asked for, as it is stored.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_registry::Label;

use crate::clock::time_at;
use crate::outcome::{Code, Decision, Failure, Verdict};

#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    /// The path of the step that needs it. Empty for the caller's own skill.
    pub step: String,
    pub skill: String,
    pub version: Version,
    /// The one that the call had reached. Another with that version may come to run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    /// A digest of the arguments that it covers.
    pub(crate) digest: String,
    /// The same arguments, redacted. They are dropped once it has been answered.
    pub arguments: Option<Box<RawValue>>,
    /// The conditions that called for it.
    pub reason: String,
    pub(crate) until_ms: i64,
    pub(crate) decision: Option<Decision>,
}

impl Approval {
    pub(crate) fn is_granted(&self) -> bool {
        self.decision.as_ref().is_some_and(|it| it.verdict == Verdict::Approved)
    }

    /// What its caller is told, if it was not granted.
    pub(crate) fn refusal(&self) -> Option<Failure> {
        let Decision { skill, verdict, by, note, .. } = self.decision.as_ref()?;
        let what_happened = match verdict {
            Verdict::Approved => return None,
            Verdict::Denied => format!("{by} denied the call to {skill}"),
            Verdict::Withdrawn => format!("{by} withdrew the call to {skill}"),
            Verdict::Expired => {
                format!(
                    "the call to {skill} expired, since nobody had approved it by {}",
                    time_at(self.until_ms)
                )
            }
        };
        let detail =
            if note.is_empty() { what_happened } else { format!("{what_happened}: {note}") };
        Some(Failure::new(Code::CallDenied, detail))
    }
}
