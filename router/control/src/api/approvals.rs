//! Calls that wait for a person.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_pipeline::WantedApproval;
use skillway_pipeline::clock::time_at;
use skillway_pipeline::outcome::Verdict;
use skillway_registry::Label;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ApprovalFilter {
    /// Only this call's.
    pub id: Option<String>,
    /// 100 by default, and at most 500.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalList {
    /// Oldest first.
    pub approvals: Vec<ListedApproval>,
    /// How many there are on all pages.
    pub total: usize,
    /// Present if there are later ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedApproval {
    pub call_id: String,
    /// Which of the call's approvals it is, from 1. A flow may need several.
    pub number: usize,
    pub skill: String,
    pub version: Version,
    /// The build that the call had reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    /// As they will run, with sensitive values redacted.
    pub arguments: Box<RawValue>,
    pub caller: String,
    /// Whom the caller acts for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The skill that the caller called. It is another if a step or a fallback needs the approval.
    pub called: String,
    /// The path of that step, such as `/refund`.
    pub step: Option<String>,
    pub session: Option<String>,
    /// In the caller's own words, which nothing has checked.
    pub intent: Option<String>,
    /// The conditions that called for approval.
    pub reason: String,
    /// The approver needs all of them.
    pub scopes: Vec<String>,
    pub needs_admin: bool,
    #[schemars(with = "String")]
    pub requested: jiff::Timestamp,
    #[schemars(with = "String")]
    pub expires: jiff::Timestamp,
    /// Whether whoever asked for the list may answer it. An admin is also shown those that it may not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub may_answer: Option<bool>,
}

impl From<WantedApproval> for ListedApproval {
    fn from(wanted: WantedApproval) -> Self {
        let WantedApproval { waiting, approval, called, session, intent } = wanted;
        Self {
            call_id: waiting.call_id,
            number: waiting.number,
            skill: approval.skill,
            version: approval.version,
            build: approval.build,
            arguments: approval.arguments.unwrap_or_default(),
            caller: waiting.caller,
            user: waiting.user,
            called,
            step: Some(approval.step).filter(|step| !step.is_empty()),
            session,
            intent,
            reason: approval.reason,
            scopes: waiting.scopes,
            needs_admin: waiting.needs_admin,
            requested: time_at(waiting.since_ms),
            expires: time_at(waiting.until_ms),
            may_answer: None,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalAnswer {
    pub approve: bool,
    /// Why. The caller and its model see it.
    pub note: Option<String>,
    /// The `number` that was listed. With it, the answer cannot land on a later approval of the same call.
    pub number: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ApprovalAnswered {
    pub ok: bool,
    pub call_id: String,
    pub number: usize,
    pub skill: String,
    pub verdict: Verdict,
}
