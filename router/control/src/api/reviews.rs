//! Releases that wait for their consumers.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_contracts::diff::Diff;
use skillway_registry::Label;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReviewList {
    pub reviews: Vec<ReviewReport>,
}

/// Who was asked about a version, and what they said. A build has one for each skill that it may break.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReviewReport {
    pub skill: String,
    /// If present, `from` and `version` name builds of it, and one answer counts for the whole build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// The release's. Send it with an answer, to have that refused if the release has changed since.
    #[serde(default)]
    pub revision: i64,
    pub from: Label,
    pub version: Label,
    pub diff: Option<Diff>,
    #[schemars(with = "Option<String>")]
    pub due: Option<Timestamp>,
    pub overdue: bool,
    /// A rollout starts once nobody stands in its way.
    pub held: bool,
    pub overridden: bool,
    pub released: bool,
    pub waiting_for: Vec<String>,
    pub consumers: Vec<ConsumerStanding>,
    pub logged_calls: LoggedCalls,
    pub how_to_stay_compatible: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConsumerStanding {
    pub name: String,
    pub answer: Option<AnswerKind>,
    /// Only for that consumer, and for admins.
    #[serde(flatten)]
    pub private: Option<PrivateStanding>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PrivateStanding {
    pub grace_ms: Option<u64>,
    pub note: String,
    pub logged_calls: LoggedCalls,
    pub notice: Delivery,
}

/// Calls in the routers' logs, held against the new version.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct LoggedCalls {
    pub checked: u64,
    pub would_fail: u64,
}

/// How a webhook has fared.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub delivered: bool,
    pub attempts: u32,
    pub error: String,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnswerKind {
    Accept,
    Reject,
    /// Go ahead, but keep me on the old version for `grace_ms`.
    Grace,
    /// Give up my grace period. It answers no review.
    EndGrace,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewAnswer {
    pub answer: AnswerKind,
    /// Needed only if several versions wait for this consumer.
    pub version: Option<String>,
    pub grace_ms: Option<u64>,
    #[serde(default)]
    pub note: String,
    /// The release's `revision` as the sender saw it. If it has changed since, this is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// An admin may answer for another.
    pub consumer: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct AnswerTaken {
    pub ok: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    #[serde(default)]
    pub revision: i64,
    pub version: Option<Label>,
    pub consumer: String,
    pub answer: AnswerKind,
    pub waiting_for: Vec<String>,
    pub started: bool,
}
