//! An operator's settings for skills.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use skillway_contracts::guards;
use skillway_contracts::model::{Approval, Idempotency, Job, Spec};

use super::{DAY_MS, Factor, Pattern, RateLimit, Within};

/// Which version is stable when no rollout says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReleaseMode {
    /// A compatible version stands in while stable has no instance.
    #[default]
    Compatible,
    Strict,
    Follow,
}

/// An operator's settings for some skills. They win over contracts.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    pub timeout_ms: Option<Within<1, DAY_MS>>,
    pub release: Option<ReleaseMode>,
    pub max_concurrency: Option<Within<1, 1_000_000>>,
    pub max_concurrency_per_instance: Option<Within<1, 1_000_000>>,
    /// Needed besides the contract's own.
    pub scopes: Option<Vec<String>>,
    pub rate_limit: Option<RateLimit>,
    #[serde(default)]
    pub retry_policy: RetryOverrides,
    #[serde(default)]
    pub breaker: BreakerOverrides,
    /// Those of every matching pattern hold, besides the contract's own.
    #[serde(default, deserialize_with = "idempotency")]
    pub idempotency: Vec<Idempotency>,
    /// The same.
    #[serde(default, deserialize_with = "approval")]
    pub approval: Vec<Approval>,
    #[serde(default, deserialize_with = "job")]
    pub job: Option<Job>,
    pub max_result_bytes: Option<Within<1000, { 16 << 20 }>>,
    pub disabled: Option<bool>,
    /// For a flow: the skills of other domains that it may call for any of its callers.
    pub may_call: Option<Vec<Pattern>>,
}

fn as_in_a_contract<'de, D: Deserializer<'de>>(key: &str, from: D) -> Result<Spec, D::Error> {
    guards::spec_with(key, Value::deserialize(from)?).map_err(D::Error::custom)
}

fn idempotency<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Idempotency>, D::Error> {
    Ok(Vec::from_iter(as_in_a_contract("idempotency", from)?.idempotency))
}

fn approval<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Approval>, D::Error> {
    Ok(Vec::from_iter(as_in_a_contract("approval", from)?.approval))
}

fn job<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Job>, D::Error> {
    Ok(as_in_a_contract("job", from)?.job)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RetryOverrides {
    pub max_attempts: Option<Within<1, 20>>,
    pub backoff_factor: Option<Factor>,
    pub attempt_timeout_ms: Option<Within<1, DAY_MS>>,
    pub hedge: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BreakerOverrides {
    pub consecutive_faults: Option<Within<1, 1_000_000>>,
    pub open_ms: Option<Within<1, DAY_MS>>,
    pub max_open_ms: Option<Within<1, DAY_MS>>,
}

impl Overrides {
    /// The keys that only the config file can set. A router of release 445ce4d would drop a skill's
    /// stored overrides altogether if they held one.
    pub const ONLY_IN_THE_FILE: [&str; 6] =
        ["idempotency", "approval", "job", "max_result_bytes", "disabled", "may_call"];

    /// These settings, with gaps filled from `wider`.
    pub fn or(self, wider: &Self) -> Self {
        let retry = self.retry_policy;
        let breaker = self.breaker;
        Self {
            timeout_ms: self.timeout_ms.or(wider.timeout_ms),
            release: self.release.or(wider.release),
            idempotency: [self.idempotency, wider.idempotency.clone()].concat(),
            approval: [self.approval, wider.approval.clone()].concat(),
            job: self.job.or(wider.job.clone()),
            max_result_bytes: self.max_result_bytes.or(wider.max_result_bytes),
            disabled: self.disabled.or(wider.disabled),
            may_call: self.may_call.or(wider.may_call.clone()),
            scopes: self.scopes.or(wider.scopes.clone()),
            rate_limit: self.rate_limit.or(wider.rate_limit),
            max_concurrency: self.max_concurrency.or(wider.max_concurrency),
            max_concurrency_per_instance: self
                .max_concurrency_per_instance
                .or(wider.max_concurrency_per_instance),
            retry_policy: RetryOverrides {
                max_attempts: retry.max_attempts.or(wider.retry_policy.max_attempts),
                backoff_factor: retry.backoff_factor.or(wider.retry_policy.backoff_factor),
                attempt_timeout_ms: retry
                    .attempt_timeout_ms
                    .or(wider.retry_policy.attempt_timeout_ms),
                hedge: retry.hedge.or(wider.retry_policy.hedge),
            },
            breaker: BreakerOverrides {
                consecutive_faults: breaker.consecutive_faults.or(wider.breaker.consecutive_faults),
                open_ms: breaker.open_ms.or(wider.breaker.open_ms),
                max_open_ms: breaker.max_open_ms.or(wider.breaker.max_open_ms),
            },
        }
    }
}
