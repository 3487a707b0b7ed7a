//! How a call ends. The JSON form of these types is both the HTTP body and the stored answer to an
//! idempotency key, so every field that is added must have a default.

use std::time::Duration;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::{Problem, Problems};
use skillway_proto::MAX_ARGUMENT_BYTES;

pub type Outcome = Result<Answer, Failure>;

/// These two end a hint. A model at the MCP door can follow neither, and is told its own way instead.
pub fn how_to_fetch(call_id: &str) -> String {
    format!(" Its result will be at GET /v1/calls/{call_id}/result.")
}
pub const HOW_TO_RESUME: &str =
    " To go on from the failed step, send the same call with resume_token as X-Skill-Resume.";

pub(crate) fn meta_mut(outcome: &mut Outcome) -> &mut Meta {
    match outcome {
        Ok(answer) => &mut answer.meta,
        Err(failure) => &mut failure.meta,
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Checked JSON.
    pub result: Bytes,
    pub content: Content,
    /// Boxed, since an answer is moved through every stage.
    pub meta: Box<Meta>,
}

impl Answer {
    pub fn new(result: Bytes, meta: Meta) -> Self {
        Self { result, content: Content::None, meta: meta.into() }
    }
}

/// The content blocks that a wrapped MCP tool gave.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    #[default]
    None,
    /// The result is `{"content": [blocks]}`.
    InResult,
    Beside(Box<RawValue>),
}

impl Content {
    pub fn of(blocks: Bytes, result_is_content: bool) -> Self {
        if result_is_content {
            Self::InResult
        } else if blocks.is_empty() {
            Self::None
        } else {
            serde_json::from_slice(&blocks).map_or(Self::None, Self::Beside)
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    Healthy,
    Degraded,
    Fallback,
}

impl Path {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Fallback => "fallback",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Meta {
    pub call_id: String,
    pub skill: String,
    pub version: String,
    /// Present if the skill is part of a deployment.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub build: String,
    pub instance: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Path>,
    pub attempts: u32,
    pub fallback_used: bool,
    pub reason: String,
    pub missing_capabilities: Vec<String>,
    pub repairs: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_age_ms: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filled_defaults: Vec<String>,
    /// Under `result_check: report`, where the result does not fit its schema.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mismatches: Vec<Problem>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replayed: bool,
    /// The steps of a flow that an earlier call had done, and that did not run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replayed_steps: Vec<String>,
    /// For whoever runs the caller, and not for its model.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub notice: String,
    /// How each approval that the call waited for was answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Decision>,
}

/// How a wait for approval ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// The skill that needed the approval.
    pub skill: String,
    pub verdict: Verdict,
    /// Empty if it expired.
    pub by: String,
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ApprovalVerdict")]
pub enum Verdict {
    Approved,
    Denied,
    Withdrawn,
    Expired,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Withdrawn => "withdrawn",
            Self::Expired => "expired",
        }
    }
}

/// Why a call is pending.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PendingState {
    AwaitingApproval,
    Running,
}

impl PendingState {
    pub fn name(self) -> &'static str {
        match self {
            Self::AwaitingApproval => "awaiting_approval",
            Self::Running => "running",
        }
    }
}

impl Meta {
    /// Puts `reason` before any that is there.
    pub fn because(&mut self, reason: &str) {
        self.reason = if self.reason.is_empty() {
            reason.into()
        } else {
            format!("{reason}; {}", self.reason)
        };
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidParameters,
    Unauthenticated,
    PermissionDenied,
    RateLimited,
    SkillNotFound,
    VersionNotFound,
    IdempotencyConflict,
    TooLarge,
    ExecutionFailed,
    InvalidResult,
    OutcomeUnknown,
    Unavailable,
    Timeout,
    CallPending,
    CallDenied,
    CallNotFound,
    SkillDisabled,
    #[serde(untagged)]
    Own(String),
}

impl Code {
    /// The name, the HTTP status and the gRPC code.
    pub fn parts(&self) -> (&str, u16, tonic::Code) {
        use tonic::Code as Grpc;
        match self {
            Self::InvalidParameters => ("invalid_parameters", 400, Grpc::InvalidArgument),
            Self::PermissionDenied => ("permission_denied", 403, Grpc::PermissionDenied),
            Self::Unauthenticated => ("unauthenticated", 401, Grpc::Unauthenticated),
            Self::RateLimited => ("rate_limited", 429, Grpc::ResourceExhausted),
            Self::SkillNotFound => ("skill_not_found", 404, Grpc::NotFound),
            Self::VersionNotFound => ("version_not_found", 404, Grpc::NotFound),
            Self::IdempotencyConflict => ("idempotency_conflict", 409, Grpc::AlreadyExists),
            Self::TooLarge => ("too_large", 413, Grpc::ResourceExhausted),
            Self::Own(code) => (code, 422, Grpc::FailedPrecondition),
            Self::ExecutionFailed => ("execution_failed", 502, Grpc::Internal),
            Self::InvalidResult => ("invalid_result", 502, Grpc::Internal),
            Self::OutcomeUnknown => ("outcome_unknown", 502, Grpc::Unknown),
            Self::Unavailable => ("unavailable", 503, Grpc::Unavailable),
            Self::Timeout => ("timeout", 504, Grpc::DeadlineExceeded),
            // Clients take any 2xx for a result.
            Self::CallPending => ("call_pending", 409, Grpc::FailedPrecondition),
            Self::CallDenied => ("call_denied", 403, Grpc::PermissionDenied),
            Self::CallNotFound => ("call_not_found", 404, Grpc::NotFound),
            Self::SkillDisabled => ("skill_disabled", 403, Grpc::PermissionDenied),
        }
    }

    pub fn name(&self) -> &str {
        self.parts().0
    }

    /// Whether the trouble lies with the fleet, so that another try or another source could do better.
    pub fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Unavailable | Self::Timeout | Self::ExecutionFailed | Self::InvalidResult
        )
    }

    /// Whether it counts against the skill in its figures.
    pub(crate) fn is_fault(&self) -> bool {
        self.is_outage() || *self == Self::OutcomeUnknown
    }

    pub(crate) fn usual_hint(&self) -> &'static str {
        match self {
            Self::InvalidParameters => "Correct the arguments and call again.",
            Self::PermissionDenied => "Do not call again. Tell the user that this is not allowed.",
            Self::SkillNotFound => "List the skills, and pick one of those.",
            Self::VersionNotFound => "Ask for one of the known versions, or for none.",
            Self::IdempotencyConflict => "Use a new Idempotency-Key for a new request.",
            Self::TooLarge => "Send less.",
            Self::CallPending => "Do not call it again. Ask for its result by its call_id.",
            Self::CallDenied => {
                "Do not call again unless the user asks you to. Tell the user that it was not done, and why."
            }
            Self::CallNotFound => {
                "Check the call_id. If it is right, find out in another way how the call ended."
            }
            Self::SkillDisabled => {
                "Do not call again for now. Tell the user that this is switched off."
            }
            Self::Unauthenticated => {
                "Send a valid key or token as Authorization: Bearer. The arguments are not at fault."
            }
            Self::RateLimited => "Nothing ran. Wait for retry_after_ms, then call again.",
            Self::Own(_) => "The same call will get the same answer. Change it, or tell the user.",
            Self::OutcomeUnknown => {
                "It may have taken effect. Check whether it did before you call again."
            }
            Self::ExecutionFailed | Self::InvalidResult | Self::Unavailable | Self::Timeout => {
                "The arguments are not at fault. Call again shortly, or tell the user that this is not working."
            }
        }
    }
}

/// Whether the skill ran.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Executed {
    #[default]
    No,
    Unknown,
    Yes,
}

/// A call that has no result. Boxed, so that the results that carry it stay small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Details {
    #[schemars(with = "String")]
    pub error: Code,
    pub detail: String,
    pub hint: String,
    pub retryable: bool,
    pub executed: Executed,
    pub problems: Vec<Problem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_step: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed_steps: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_token: Option<String>,
    /// The steps of a flow that were taken back, in that order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undone_steps: Option<Vec<String>>,
    /// The step whose undo failed. Those before it still stand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_undo: Option<String>,
    /// Only for `call_pending`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<PendingState>,
    pub meta: Meta,
    /// It is `rate_limited` by a quota, which a fallback may not be under.
    #[serde(skip)]
    pub(crate) is_over_quota: bool,
    /// A limit was reached, or the router could not reach its store. The skill is not at fault.
    #[serde(skip)]
    pub(crate) is_overload: bool,
}

impl std::ops::Deref for Failure {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl Failure {
    /// A failure before which nothing ran.
    pub fn new(error: Code, detail: impl Into<String>) -> Self {
        let hint = error.usual_hint().into();
        let retryable = error.is_outage();

        Self(Box::new(Details {
            error,
            detail: detail.into(),
            hint,
            retryable,
            executed: Executed::No,
            problems: Vec::new(),
            retry_after_ms: None,
            failed_step: None,
            completed_steps: None,
            resume_token: None,
            undone_steps: None,
            failed_undo: None,
            state: None,
            meta: Meta::default(),
            is_over_quota: false,
            is_overload: false,
        }))
    }

    pub fn outcome_unknown(detail: &str) -> Self {
        Self::new(Code::OutcomeUnknown, detail).executed(Executed::Unknown)
    }

    pub fn bad_arguments(problems: Problems) -> Self {
        let mut failure =
            Self::new(Code::InvalidParameters, problems.to_string()).hint(problems.hint());
        failure.problems = problems.list().to_vec();
        failure
    }

    pub fn overloaded(detail: impl Into<String>) -> Self {
        let mut failure = Self::new(Code::Unavailable, detail);
        failure.is_overload = true;
        failure.hint("Wait a moment, then call again.").retry_after(Duration::from_secs(1))
    }

    /// The call has not ended, so this is neither stored nor acted on as its failure.
    pub fn is_pending(&self) -> bool {
        self.state.is_some()
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = hint.into();
        self
    }

    pub fn executed(mut self, executed: Executed) -> Self {
        self.executed = executed;
        self
    }

    pub(crate) fn retry_after(mut self, pause: Duration) -> Self {
        if !pause.is_zero() {
            self.retry_after_ms = Some(pause.as_millis().try_into().unwrap_or(u32::MAX));
            self.retryable = true;
        }
        self
    }

    /// Takes away all that would make a caller, or a proxy on its way, send the call again.
    pub(crate) fn forbid_retry(&mut self) {
        self.retryable = false;
        self.retry_after_ms = None;
        // Clients and meshes retry the statuses of these by themselves.
        if matches!(self.error, Code::Unavailable | Code::Timeout | Code::RateLimited) {
            self.error = Code::ExecutionFailed;
        }
    }

    /// Whether the caller may send the same call again, so that its idempotency key must be free.
    pub(crate) fn may_be_repeated(&self) -> bool {
        self.retryable || self.executed == Executed::No || self.is_pending()
    }

    /// Whether another instance, version or fallback could do better. Whether one may be tried is for
    /// the call's record of effects to say.
    pub(crate) fn is_transient(&self) -> bool {
        self.error.is_outage() && self.retryable
    }
}

pub fn too_large() -> Failure {
    Failure::new(
        Code::TooLarge,
        format!("the arguments may take at most {MAX_ARGUMENT_BYTES} bytes"),
    )
}
