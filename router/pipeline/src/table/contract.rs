//! A contract, made ready for calls: schemas compiled, overrides applied, defaults filled in.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use skillway_contracts::diff::{Verdict, diff};
use skillway_contracts::model::{Effect, Method, Permissions};
use skillway_contracts::{Checker, Contract, Selector, Template};
use skillway_registry::StoredContract;

use crate::config::Overrides;
use crate::identity::Caller;
use crate::outcome::{Code, Failure};

/// A published contract. It is compiled at its first call, once, so that a large catalog of which
/// little is used stays small.
pub struct Published {
    pub stored: StoredContract,
    pub is_flow: bool,
    overrides: Arc<Overrides>,
    outline: Outline,
    compiled: OnceLock<Result<Arc<CompiledContract>, String>>,
    /// The digest of the last version that it was compared with, and the outcome.
    breaks: Mutex<Option<(String, bool)>>,
}

/// What a listing must know of every contract.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    flow: Option<IgnoredAny>,
    effect: Option<Effect>,
    endpoints: Vec<Source>,
    permissions: Permissions,
    injected: Vec<String>,
}

#[derive(Deserialize)]
struct Source {
    #[serde(default)]
    method: Method,
}

pub struct CompiledContract {
    pub contract: Contract,
    pub version: String,
    pub checker: Checker,
    pub effect: Effect,
    pub timeout: Duration,
    pub attempt_timeout: Option<Duration>,
    pub max_attempts: u32,
    pub backoff_factor: f64,
    pub promised_p95: Option<Duration>,
    pub hedge_after: Option<Duration>,
    /// Whether anything would ever read a cached result.
    pub uses_cache: bool,
    /// One for each entry of the contract's `fallback`.
    pub mappings: Vec<Mapping>,
    /// One for each step of its `flow`.
    pub steps: Vec<Mapping>,
    pub flow_result: Option<Template>,
}

/// The compiled parts of a fallback entry or a step.
pub struct Mapping {
    pub version: Option<Selector>,
    pub arguments: Option<Template>,
    pub result: Option<Template>,
}

type CompileError = Box<dyn std::error::Error>;

impl Published {
    /// The contract as its author wrote it, read anew each time.
    pub fn document(&self) -> serde_json::Value {
        serde_json::from_str(self.stored.text.get()).unwrap_or_default()
    }

    pub(super) fn new(stored: StoredContract, overrides: Arc<Overrides>) -> Self {
        let outline: Outline = serde_json::from_str(stored.text.get()).unwrap_or_default();

        Self {
            stored,
            is_flow: outline.flow.is_some(),
            outline,
            overrides,
            compiled: OnceLock::new(),
            breaks: Mutex::default(),
        }
    }

    /// Judges a version that is not a flow, without compiling it.
    pub(crate) fn admits(&self, caller: &Caller) -> bool {
        let Outline { effect, endpoints, .. } = &self.outline;
        let only_gets =
            !endpoints.is_empty() && endpoints.iter().all(|it| it.method == Method::Get);
        self.authorise(
            caller,
            effect.unwrap_or(if only_gets { Effect::Read } else { Effect::Write }),
        )
        .is_ok()
    }

    /// What `caller` lacks to call this, given what a call does.
    pub(crate) fn authorise(&self, caller: &Caller, effect: Effect) -> Result<(), Failure> {
        self.demand(caller, effect, &self.outline.injected)
    }

    /// The same, short of the hidden arguments, which come after the caller's own are checked.
    pub(crate) fn authorise_without_hidden(
        &self,
        caller: &Caller,
        effect: Effect,
    ) -> Result<(), Failure> {
        self.demand(caller, effect, &[])
    }

    fn demand(&self, caller: &Caller, effect: Effect, injected: &[String]) -> Result<(), Failure> {
        let scopes =
            self.outline.permissions.scopes.iter().chain(self.overrides.scopes.iter().flatten());
        let refuse =
            |lack| Failure::new(Code::PermissionDenied, format!("{} {lack}", self.stored.skill));
        caller.meets(effect, scopes, injected).map_err(refuse)
    }

    /// Whether this is proved to break callers of `stable`, whatever its number says.
    pub(super) fn breaks(&self, stable: &Self) -> bool {
        let mut known = self.breaks.lock();
        known.take_if(|(digest, _)| *digest != stable.stored.digest);
        let compare = || diff(&stable.stored.parse().ok()?, &self.stored.parse().ok()?).ok();
        let judge = || {
            (
                stable.stored.digest.clone(),
                compare().is_some_and(|it| it.verdict == Verdict::Breaking),
            )
        };
        known.get_or_insert_with(judge).1
    }

    /// An error means that a later release published something which this one cannot enforce.
    pub fn compiled(&self) -> Result<&Arc<CompiledContract>, &str> {
        let compile = || {
            CompiledContract::new(&self.stored, &self.overrides)
                .map(Arc::new)
                .map_err(|error| error.to_string())
        };
        self.compiled.get_or_init(compile).as_ref().map_err(String::as_str)
    }

    /// The error from [`Self::compiled`], if that has been tried.
    pub fn compile_error(&self) -> Option<&String> {
        self.compiled.get()?.as_ref().err()
    }
}

impl CompiledContract {
    fn new(stored: &StoredContract, overrides: &Overrides) -> Result<Self, CompileError> {
        let contract = stored.parse()?;
        let spec = contract.spec();
        let own = contract.retry_policy();
        let set = &overrides.retry_policy;
        let effect = contract.effect();
        let steps = spec.flow.iter().flat_map(|flow| &flow.steps);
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
    ) -> Result<Self, CompileError> {
        Ok(Self {
            version: version.as_deref().map(Selector::parse).transpose()?,
            arguments: arguments.as_ref().map(Template::new).transpose()?,
            result: result.as_ref().map(Template::new).transpose()?,
        })
    }
}
