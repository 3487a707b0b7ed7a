//! The contract format, key by key. These comments are also what editors show.

mod endpoint;
mod guards;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use endpoint::{Auth, Endpoint, Method, OAuth2, Place, Placement, Reply, Style};
pub use guards::{Approval, Idempotency, Job, KeyOwner, KeyParts};

/// The `timeout_ms` of a contract that sets none, and is no job.
#[doc(hidden)]
pub const DEFAULT_TIMEOUT_MS: u64 = 30_000;

/// What one version of a skill promises. Keys that start with `x-` are free for your own use.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(title = "Skillway contract")]
#[non_exhaustive]
pub struct Spec {
    /// The first half of the id, `default` if absent.
    pub(crate) domain: Option<String>,
    /// The second half of the id.
    pub(crate) name: String,
    /// A semantic version, such as `1.2.0` or `v1.2`. Once published, its content never changes.
    pub(crate) version: String,
    /// For the model: what the skill does and returns.
    pub description: Option<String>,
    /// For the model: when to pick this skill.
    pub when_to_use: Option<String>,
    /// Things that a user might say when this skill is the right one.
    #[serde(default)]
    pub examples: Vec<String>,
    /// JSON Schema for the arguments. Absent: any object.
    #[schemars(extend("type" = ["object", "boolean", "null"]))]
    pub input_schema: Option<Arc<Value>>,
    /// JSON Schema for the result. Absent: anything.
    #[schemars(extend("type" = ["object", "boolean", "null"]))]
    pub output_schema: Option<Arc<Value>>,
    /// How arguments are checked.
    #[serde(default)]
    pub validation: Validation,
    /// What becomes of a result that does not fit `output_schema`.
    #[serde(default)]
    pub result_check: ResultCheck,
    /// The skill's own error codes.
    #[serde(default)]
    pub errors: IndexMap<String, DeclaredError>,
    /// What a call does to the world. Absent: `read` if every endpoint is a GET, otherwise `write`.
    pub(crate) effect: Option<Effect>,
    /// What a caller needs.
    #[serde(default)]
    pub permissions: Permissions,
    /// Only flows and fallbacks reach it, and no list shows it.
    #[serde(default)]
    pub internal: bool,
    /// Ids that it used to have. Calls to them still reach it, with a notice.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub formerly: Vec<String>,
    /// Input properties that come from the caller's identity, never from the model.
    #[serde(default)]
    pub injected: Vec<String>,
    /// Parts of the result that can be lost one at a time.
    #[serde(default)]
    pub capabilities: Vec<String>,
    /// What to do about each lost capability.
    #[serde(default)]
    pub degraded: IndexMap<String, Degraded>,
    /// What to try, in order, when no instance can answer.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub fallback: Vec<Fallback>,
    /// The deadline of the whole call. Default 30,000, or 3,600,000 for a `job`.
    #[schemars(range(min = 1, max = 86_400_000))]
    pub timeout_ms: Option<u64>,
    /// How the router repeats a call that is safe to repeat.
    pub retry_policy: Option<RetryPolicy>,
    /// False if each instance has state of its own. Calls then go only to the one that started first.
    pub replicas: Option<bool>,
    /// The quality that the skill promises.
    #[serde(default)]
    pub qos: Qos,
    /// Promises about meaning.
    #[serde(default)]
    pub semantics: Vec<Promise>,
    /// Makes this an HTTP skill. Entries after the first are backup sources.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub endpoints: Vec<Endpoint>,
    /// Makes this a skill composed of others.
    pub flow: Option<Flow>,
    /// What makes two calls the same order, which then runs once.
    pub idempotency: Option<Idempotency>,
    /// Makes a call wait for a person.
    pub approval: Option<Approval>,
    /// Lets a call outlive its caller and its router.
    pub job: Option<Job>,
    /// Over MCP, a larger result is stored, and the model reads it in parts.
    #[schemars(range(min = 1000, max = 16_777_216))]
    pub max_result_bytes: Option<usize>,
}

/// `assisted` also asserts formats, refuses undeclared fields and makes lossless repairs. `schema` is plain JSON Schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Validation {
    #[default]
    Assisted,
    Schema,
}

/// `enforce` makes it a fault. `report` passes it on, and lists the mismatches in `meta`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ResultCheck {
    #[default]
    Enforce,
    Report,
}

/// `read` changes nothing, `idempotent` may be repeated, `write` must not be.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Effect {
    Read,
    Idempotent,
    Write,
}

impl Effect {
    /// Whether a call that may have run can be sent again.
    pub fn is_retry_safe(self) -> bool {
        self != Self::Write
    }
}

/// One of the skill's own errors.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DeclaredError {
    /// What the model should do next.
    pub hint: Option<String>,
    /// What the error means.
    pub description: Option<String>,
}

/// What a caller needs.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Permissions {
    /// Scopes that the caller must hold.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Arguments that are paths, each with the injected argument that holds its root.
    #[serde(default)]
    pub paths: IndexMap<String, String>,
}

/// What happens to a result while one capability is lost.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Degraded {
    /// The top-level result properties that it covers. Absent: the one of its own name.
    pub fields: Option<Vec<String>>,
    /// Where those properties come from meanwhile.
    #[serde(default)]
    pub fill: Fill,
    /// The oldest cached value to use. Default 600,000.
    #[schemars(range(min = 1))]
    pub max_age_ms: Option<u64>,
}

/// `omit` leaves the properties out. `cache` takes them from the last whole result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Fill {
    #[default]
    Omit,
    Cache,
}

/// One link of the fallback chain: exactly one of `skill`, `cache` and `value`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Fallback {
    /// Another skill to call.
    pub skill: Option<String>,
    /// Which versions of that skill will do, as in `X-Skill-Version`.
    pub version: Option<String>,
    /// Its arguments: a template over `$.input`. Absent: the same arguments.
    pub arguments: Option<Value>,
    /// The result: a template over `$.result` and `$.input`. Absent: that skill's result.
    pub result: Option<Value>,
    /// The last whole result for the same caller and arguments.
    pub cache: Option<CacheUse>,
    /// A fixed result.
    #[serde(default, deserialize_with = "even_if_null")]
    pub value: Option<Value>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Limits on a cached answer.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CacheUse {
    /// The oldest result to use. Default 600,000.
    #[schemars(range(min = 1))]
    pub max_age_ms: Option<u64>,
}

const DEFAULT_MAX_AGE_MS: u64 = 600_000;

impl CacheUse {
    /// `max_age_ms`, or its default.
    pub fn max_age(&self) -> Duration {
        Duration::from_millis(self.max_age_ms.unwrap_or(DEFAULT_MAX_AGE_MS))
    }
}

impl Degraded {
    /// How old a cached value may be, if the cache is to be used at all.
    pub fn cache_age(&self) -> Option<Duration> {
        (self.fill == Fill::Cache)
            .then(|| Duration::from_millis(self.max_age_ms.unwrap_or(DEFAULT_MAX_AGE_MS)))
    }
}

/// How the router repeats a call.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// Attempts in all, the first included. Default 3.
    #[schemars(range(min = 1, max = 20))]
    pub max_attempts: Option<u32>,
    /// How much longer each pause is than the one before. Default 2.
    #[schemars(range(min = 1, max = 100))]
    pub backoff_factor: Option<f64>,
    /// The longest that one attempt may take.
    #[schemars(range(min = 1, max = 86_400_000))]
    pub attempt_timeout_ms: Option<u64>,
    /// Also send a `read` to a second instance once it passes `qos.p95_latency_ms`.
    pub hedge: Option<bool>,
}

/// The quality that a skill promises.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Qos {
    /// 95 of 100 calls take no longer.
    #[schemars(range(min = 0, max = 86_400_000))]
    pub p95_latency_ms: Option<f64>,
    /// The share of calls that get an answer.
    pub availability: Option<Share>,
    /// The largest share of calls that may be faults.
    pub max_error_rate: Option<Share>,
    /// Calls per second that one instance sustains.
    #[schemars(range(min = 0))]
    pub min_throughput_rps: Option<f64>,
    /// The most memory that one instance uses.
    #[schemars(range(min = 0))]
    pub max_memory_mb: Option<f64>,
    /// The most cores that one instance uses.
    #[schemars(range(min = 0))]
    pub max_cpu: Option<f64>,
}

/// A share, as a fraction (`0.999`) or a percentage (`"99.9%"`).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Share {
    Fraction(f64),
    Percent(String),
}

impl Share {
    /// The share from 0 to 1, if it is one.
    pub fn fraction(&self) -> Option<f64> {
        let fraction = match self {
            Self::Fraction(fraction) => *fraction,
            Self::Percent(text) => {
                text.trim().strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0
            }
        };
        (0.0..=1.0).contains(&fraction).then_some(fraction)
    }
}

/// A promise about meaning that a schema cannot state.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Promise {
    /// The promise, in words.
    pub promise: String,
    /// The name of the scenario that checks it.
    pub scenario: Option<String>,
}

/// A skill made of others.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Flow {
    /// The calls to make, in this order.
    #[schemars(length(min = 1, max = 64))]
    pub steps: Vec<Step>,
    /// The result: a template over `$.input` and `$.steps`. Absent: the last step's result.
    pub result: Option<Value>,
}

/// One call in a flow.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Step {
    /// Later steps read this one's result at `$.steps.ID`.
    pub id: String,
    /// The skill to call.
    pub skill: String,
    /// Which versions of it will do, as in `X-Skill-Version`.
    pub version: Option<String>,
    /// Its arguments: a template over `$.input` and `$.steps`. Absent: none.
    pub arguments: Option<Value>,
    /// A CEL condition over `input` and `steps`. If it is false, the step is skipped.
    pub when: Option<String>,
    /// The call that takes this step back, if a later one fails.
    pub undo: Option<Undo>,
}

/// The call that takes a step back.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Undo {
    /// The skill to call.
    pub skill: String,
    /// Which versions of it will do, as in `X-Skill-Version`.
    pub version: Option<String>,
    /// Its arguments: a template over `$.input` and `$.steps`, up to this step. Absent: none.
    pub arguments: Option<Value>,
}
