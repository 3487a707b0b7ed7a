//! Calls, their errors, and feedback about them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_pipeline::outcome::{Details, Meta};

/// A call's answer. The door writes this shape by hand, so that the result is not read again.
#[derive(Serialize, JsonSchema)]
pub struct CallAnswer {
    pub ok: bool,
    /// It fits the skill's `output_schema`.
    pub result: Value,
    pub meta: Meta,
}

/// An error in the form that a call gets.
#[derive(Serialize, JsonSchema)]
pub struct CallError<'a> {
    pub ok: bool,
    #[serde(flatten)]
    pub details: &'a Details,
}

/// What every error has.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub ok: bool,
    /// A code, such as `not_found`.
    pub error: String,
    pub detail: String,
    /// What to do about it.
    pub hint: String,
}

/// Name a call or a session, and give one judgement or both.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    pub call_id: Option<String>,
    #[serde(alias = "session_id")]
    pub session: Option<String>,
    /// Without it, feedback on a session counts for every skill that has a canary.
    pub skill: Option<String>,
    pub right_skill: Option<bool>,
    pub task_completed: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct FeedbackTaken {
    pub ok: bool,
    /// The sides of running rollouts that it was about.
    pub counted_for: Vec<RolloutSide>,
}

#[derive(Serialize, JsonSchema)]
pub struct RolloutSide {
    pub skill: String,
    pub version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<skillway_registry::Label>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CallFilter {
    pub id: Option<String>,
    pub session: Option<String>,
    pub user: Option<String>,
    /// An id or an alias.
    pub skill: Option<String>,
    /// In place of `skill`: any skill whose id has these words, or parts of words, in any letter case.
    pub q: Option<String>,
    /// A time such as `2026-12-24T10:00:00Z`, or a time ago such as `90m` or `2d`.
    pub since: Option<String>,
    /// Only calls that failed, or were answered by anything but one healthy attempt.
    pub troubled: bool,
    /// Also the lines that feedback has left.
    pub feedback: bool,
    /// 50 by default, and at most 500.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallList {
    /// Lines of the call log, newest first.
    pub calls: Vec<Box<RawValue>>,
    /// Present if there may be older ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Whether these are the whole fleet's calls, and not only this router's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_fleet: bool,
    /// With `q`: the skills that it matches, up to 200.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matching_skills: Option<Vec<String>>,
    /// With an `id` that this router's log lacks: the other routers to ask, the likeliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub elsewhere: Vec<OtherRouter>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OtherRouter {
    pub name: String,
    /// Empty for a router of an older release.
    pub console_url: String,
    /// The id shows that the call came to this one.
    pub took_the_call: bool,
    pub has_call_log: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Failures {
    #[serde(flatten)]
    pub mined: skillway_calllog::Mined,
    /// The reading stopped at its limit, so the period may have older calls than these.
    pub may_be_cut: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct Wait {
    /// How long to wait for the call to end. By default not at all, and at most 60,000.
    #[serde(default)]
    pub wait_ms: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub ok: bool,
    pub call_id: String,
    /// Whether the call was stopped. It is false if it had ended, or has sent a write that must run its course.
    pub cancelled: bool,
    /// What the result route answers now.
    pub outcome: Box<RawValue>,
}
