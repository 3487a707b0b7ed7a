//! A contract, made ready for calls: schemas compiled, overrides applied, defaults filled in.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use skillway_contracts::model::Effect;
use skillway_contracts::{Checker, Contract, Selector, Template};
use skillway_registry::StoredContract;

use crate::config::Overrides;

/// A published contract. It is compiled at its first call, once, so that a large catalog of which
/// little is used stays small.
pub(crate) struct Published {
    pub(crate) stored: StoredContract,
    pub(crate) is_flow: bool,
    overrides: Arc<Overrides>,
    terms: OnceLock<Result<Arc<Terms>, String>>,
}

pub(crate) struct Terms {
    pub(crate) contract: Contract,
    pub(crate) version: String,
    pub(crate) checker: Checker,
    pub(crate) effect: Effect,
    pub(crate) timeout: Duration,
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) max_attempts: u32,
    pub(crate) backoff_factor: f64,
    pub(crate) promised_p95: Option<Duration>,
    pub(crate) hedge_after: Option<Duration>,
    /// Whether anything would ever read a cached result.
    pub(crate) uses_cache: bool,
    /// One for each entry of the contract's `fallback`.
    pub(crate) mappings: Vec<Mapping>,
    /// One for each step of its `flow`.
    pub(crate) steps: Vec<Mapping>,
    pub(crate) flow_result: Option<Template>,
}

/// The compiled parts of a fallback entry or a step.
pub(crate) struct Mapping {
    pub(crate) version: Option<Selector>,
    pub(crate) arguments: Option<Template>,
    pub(crate) result: Option<Template>,
}

type Unsound = Box<dyn std::error::Error>;

impl Published {
    pub(super) fn new(stored: StoredContract, overrides: Arc<Overrides>) -> Self {
        #[derive(serde::Deserialize)]
        struct Outline {
            flow: Option<serde::de::IgnoredAny>,
        }
        let is_flow = serde_json::from_str::<Outline>(stored.text.get())
            .is_ok_and(|outline| outline.flow.is_some());
        Self { stored, is_flow, overrides, terms: OnceLock::new() }
    }

    /// An error means that a later release published something which this one cannot enforce.
    pub(crate) fn terms(&self) -> Result<&Arc<Terms>, &str> {
        let compile = || {
            Terms::new(&self.stored, &self.overrides)
                .map(Arc::new)
                .map_err(|error| error.to_string())
        };
        self.terms.get_or_init(compile).as_ref().map_err(String::as_str)
    }

    /// The error from [`Self::terms`], if that has been tried.
    pub(crate) fn known_flaw(&self) -> Option<&String> {
        self.terms.get()?.as_ref().err()
    }
}

impl Terms {
    fn new(stored: &StoredContract, overrides: &Overrides) -> Result<Self, Unsound> {
        let contract = stored.parse()?;
        let (spec, own, set) = (contract.spec(), contract.retry_policy(), &overrides.retry_policy);
        let (effect, steps) = (contract.effect(), spec.flow.iter().flat_map(|flow| &flow.steps));
        let promised_p95 = spec
            .qos
            .p95_latency_ms
            .map(|milliseconds| Duration::from_secs_f64(milliseconds / 1000.0));
        let hedges = effect == Effect::Read && set.hedge.or(own.hedge).unwrap_or(false);
        Ok(Self {
            version: contract.version().to_string(),
            checker: contract.compile()?,
            effect,
            timeout: Duration::from_millis(
                overrides.timeout_ms.map(|ms| ms.0).or(spec.timeout_ms).unwrap_or(30_000),
            ),
            attempt_timeout: set
                .attempt_timeout_ms
                .map(|ms| ms.0)
                .or(own.attempt_timeout_ms)
                .map(Duration::from_millis),
            max_attempts: set
                .max_attempts
                .map(|count| count.0 as u32)
                .or(own.max_attempts)
                .unwrap_or(3),
            backoff_factor: set
                .backoff_factor
                .map(|factor| factor.0)
                .or(own.backoff_factor)
                .unwrap_or(2.0),
            promised_p95,
            hedge_after: promised_p95.filter(|_| hedges),
            uses_cache: spec.fallback.iter().any(|entry| entry.cache.is_some())
                || spec.degraded.values().any(|degraded| degraded.cache_age().is_some()),
            mappings: spec
                .fallback
                .iter()
                .map(|entry| Mapping::new(&entry.version, &entry.arguments, &entry.result))
                .collect::<Result<_, _>>()?,
            steps: steps
                .map(|step| Mapping::new(&step.version, &step.arguments, &None))
                .collect::<Result<_, _>>()?,
            flow_result: spec
                .flow
                .iter()
                .flat_map(|flow| &flow.result)
                .next()
                .map(Template::new)
                .transpose()?,
            contract: contract.clone(),
        })
    }

    /// The result properties that these capabilities cover.
    pub(crate) fn fields_of(&self, capabilities: &[String]) -> Vec<String> {
        capabilities
            .iter()
            .flat_map(|capability| self.contract.fields_of(capability))
            .cloned()
            .collect()
    }
}

impl Mapping {
    fn new(
        version: &Option<String>,
        arguments: &Option<Value>,
        result: &Option<Value>,
    ) -> Result<Self, Unsound> {
        Ok(Self {
            version: version.as_deref().map(Selector::parse).transpose()?,
            arguments: arguments.as_ref().map(Template::new).transpose()?,
            result: result.as_ref().map(Template::new).transpose()?,
        })
    }
}
