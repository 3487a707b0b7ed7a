//! Calls, their errors, and feedback about them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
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
}

#[derive(Deserialize, JsonSchema)]
pub struct CallFilter {
    pub id: Option<String>,
    pub skill: Option<String>,
    /// Only calls that failed, or were answered by anything but one healthy attempt.
    #[serde(default)]
    pub troubled: bool,
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct CallList {
    /// Lines of the call log, newest first.
    pub calls: Vec<Value>,
}
