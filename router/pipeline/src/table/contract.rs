//! A contract, made ready for calls: schemas compiled, overrides applied, defaults filled in.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use skillway_contracts::diff::{Verdict, diff};
use skillway_contracts::guards::{ApprovalRule, KeyRule};
use skillway_contracts::model::{DEFAULT_TIMEOUT_MS, Effect, Method, Permissions, Step};
use skillway_contracts::{Checker, Contract, Expression, Selector, SkillId, Template};
use skillway_registry::StoredContract;

use super::compiled_cache::{CompiledCache, Slot};
use crate::config::Overrides;
use crate::identity::Caller;
use crate::outcome::{Code, Failure};

const DEFAULT_JOB_TIMEOUT_MS: u64 = 3_600_000;
const DEFAULT_JOB_WAIT_MS: u64 = 20_000;

/// A published contract. It is compiled only while it is in use, so that a large catalog stays small.
pub struct Published {
    pub stored: StoredContract,
    pub is_flow: bool,
    overrides: Arc<Overrides>,
    outline: Outline,
    compiled: Slot<CompiledContract>,
    compile_error: OnceLock<Arc<String>>,
    /// The digest of the last version that it was compared with, and the outcome.
    verdict: Mutex<Option<(String, Verdict)>>,
}

/// What must be known of every contract, compiled or not.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    flow: Option<IgnoredAny>,
    fallback: Vec<IgnoredAny>,
    effect: Option<Effect>,
    endpoints: Vec<Source>,
    permissions: Permissions,
    injected: Vec<String>,
    internal: bool,
    formerly: Vec<String>,
    idempotency: Option<IgnoredAny>,
    approval: Option<IgnoredAny>,
    job: Option<IgnoredAny>,
    max_result_bytes: Option<usize>,
    qos: Promises,
    /// Of any shape, since `x-` keys are not checked.
    #[serde(rename = "x-mcp")]
    mcp: Value,
}

#[derive(Default, Deserialize)]
struct Promises {
    p95_latency_ms: Option<f64>,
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
    pub hedge_after: Option<Duration>,
    /// Whether anything would ever read a cached result.
    pub uses_cache: bool,
    /// One for each entry of the contract's `fallback`.
    pub mappings: Vec<Mapping>,
    /// One for each step of its `flow`.
    pub steps: Vec<CompiledStep>,
    pub flow_result: Option<Template>,
    /// These three are the contract's and the config file's together.
    pub key_rules: Vec<KeyRule>,
    pub requires_key: bool,
    pub approval_rules: Vec<ApprovalRule>,
    /// For a job, how long its caller waits.
    pub job_wait: Option<Duration>,
}

pub struct CompiledStep {
    pub mapping: Mapping,
    pub when: Option<Expression>,
    pub undo: Option<Mapping>,
}

/// The compiled parts of a fallback entry, a step or an undo.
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

    pub(super) fn new(
        stored: StoredContract,
        overrides: Arc<Overrides>,
        cache: &Arc<CompiledCache<CompiledContract>>,
    ) -> Self {
        let outline: Outline = serde_json::from_str(stored.text.get()).unwrap_or_default();

        Self {
            stored,
            is_flow: outline.flow.is_some(),
            outline,
            overrides,
            compiled: cache.slot(),
            compile_error: OnceLock::new(),
            verdict: Mutex::default(),
        }
    }

    pub(super) fn has_approval(&self) -> bool {
        self.outline.approval.is_some() || !self.overrides.approval.is_empty()
    }

    pub(super) fn has_idempotency(&self) -> bool {
        self.outline.idempotency.is_some() || !self.overrides.idempotency.is_empty()
    }

    pub fn is_internal(&self) -> bool {
        self.outline.internal
    }

    /// Whether it stands for a wrapped server's resources or prompts, and is no tool.
    pub fn is_server_part(&self) -> bool {
        self.outline.mcp["part"] == true && self.outline_effect() == Effect::Read
    }

    /// What was assumed, where a wrapped tool's definition could not be taken as it was.
    pub fn assumptions(&self) -> impl Iterator<Item = &str> {
        self.outline.mcp["assumed"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    pub fn former_ids(&self) -> Vec<SkillId> {
        self.outline.formerly.iter().filter_map(|id| SkillId::parse(id).ok()).collect()
    }

    /// Whether no argument that `other` takes from the caller's identity is the caller's to choose here.
    pub(crate) fn hides_all_that(&self, other: &Self) -> bool {
        other.outline.injected.iter().all(|name| self.outline.injected.contains(name))
    }

    /// A flow's effect is known only call by call.
    pub(super) fn is_known_write(&self) -> bool {
        !self.is_flow && self.outline_effect() == Effect::Write
    }

    pub(crate) fn calls_others(&self) -> bool {
        self.is_flow || !self.outline.fallback.is_empty()
    }

    pub(crate) fn is_job(&self) -> bool {
        self.outline.job.is_some() || self.overrides.job.is_some()
    }

    pub fn max_result_bytes(&self) -> Option<usize> {
        let set = self.overrides.max_result_bytes.map(|bytes| bytes.0 as usize);
        set.or(self.outline.max_result_bytes)
    }

    pub(crate) fn promised_p95(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.outline.qos.p95_latency_ms? / 1000.0).ok()
    }

    /// Whether it writes, and nothing says what makes two of its calls the same order.
    pub fn is_unkeyed_write(&self) -> bool {
        self.is_known_write() && !self.has_idempotency()
    }

    fn outline_effect(&self) -> Effect {
        let Outline { effect, endpoints, .. } = &self.outline;
        let only_gets =
            !endpoints.is_empty() && endpoints.iter().all(|it| it.method == Method::Get);
        effect.unwrap_or(if only_gets { Effect::Read } else { Effect::Write })
    }

    /// Judges a version that is not a flow, without compiling it.
    pub(crate) fn admits(&self, caller: &Caller) -> bool {
        self.authorise(caller, self.outline_effect()).is_ok()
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

    pub(super) fn scopes(&self) -> impl Iterator<Item = &String> {
        self.outline.permissions.scopes.iter().chain(self.overrides.scopes.iter().flatten())
    }

    fn demand(&self, caller: &Caller, effect: Effect, injected: &[String]) -> Result<(), Failure> {
        let refuse =
            |lack| Failure::new(Code::PermissionDenied, format!("{} {lack}", self.stored.skill));
        caller.meets(effect, self.scopes(), injected).map_err(refuse)
    }

    /// What this is to the callers of `stable`, whatever its number says.
    pub(super) fn verdict_against(&self, stable: &Self) -> Verdict {
        if self.stored.digest == stable.stored.digest {
            return Verdict::Compatible;
        }
        let mut known = self.verdict.lock();
        known.take_if(|(digest, _)| *digest != stable.stored.digest);
        let compare = || diff(&stable.stored.parse().ok()?, &self.stored.parse().ok()?).ok();
        let judge =
            || (stable.stored.digest.clone(), compare().map_or(Verdict::Unknown, |it| it.verdict));
        known.get_or_insert_with(judge).1
    }

    /// An error means that a later release published something which this one cannot enforce.
    pub fn compiled(&self) -> Result<Arc<CompiledContract>, &str> {
        if let Some(error) = self.compile_error() {
            return Err(error);
        }
        let compile = || CompiledContract::new(self).map_err(|error| error.to_string());
        let compiled = self.compiled.get_or_compile(self.stored.text.get(), compile);
        compiled.map_err(|error| self.compile_error.get_or_init(|| error).as_str())
    }

    /// The error from [`Self::compiled`], if that has been tried.
    pub fn compile_error(&self) -> Option<&str> {
        self.compile_error.get().map(|error| error.as_str())
    }
}

impl CompiledContract {
    fn new(published: &Published) -> Result<Self, CompileError> {
        let Published { stored, overrides, .. } = published;
        let contract = stored.parse()?;
        let spec = contract.spec();
        let own = contract.retry_policy();
        let set = &overrides.retry_policy;
        let effect = contract.effect();
        let steps = spec.flow.iter().flat_map(|flow| &flow.steps);
        let hedges = effect == Effect::Read && set.hedge.or(own.hedge).unwrap_or(false);
        let idempotency = || spec.idempotency.iter().chain(&overrides.idempotency);
        let approvals = spec.approval.iter().chain(&overrides.approval);
        let job = overrides.job.as_ref().or(spec.job.as_ref());
        let usual_timeout_ms =
            if job.is_some() { DEFAULT_JOB_TIMEOUT_MS } else { DEFAULT_TIMEOUT_MS };
        Ok(Self {
            version: contract.version().to_string(),
            checker: contract.compile()?,
            effect,
            timeout: Duration::from_millis(
                overrides.timeout_ms.map(|ms| ms.0).or(spec.timeout_ms).unwrap_or(usual_timeout_ms),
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
            hedge_after: published.promised_p95().filter(|_| hedges),
            uses_cache: spec.fallback.iter().any(|entry| entry.cache.is_some())
                || spec.degraded.values().any(|degraded| degraded.cache_age().is_some()),
            mappings: spec
                .fallback
                .iter()
                .map(|entry| Mapping::new(&entry.version, &entry.arguments, &entry.result))
                .collect::<Result<_, _>>()?,
            steps: steps.map(CompiledStep::new).collect::<Result<_, _>>()?,
            key_rules: idempotency()
                .filter_map(|it| KeyRule::new(it).transpose())
                .collect::<Result<_, _>>()?,
            requires_key: idempotency().any(|it| it.required),
            approval_rules: approvals.map(ApprovalRule::new).collect::<Result<_, _>>()?,
            job_wait: job
                .map(|job| Duration::from_millis(job.wait_ms.unwrap_or(DEFAULT_JOB_WAIT_MS))),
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

    /// The skills that its steps, undos and fallbacks name.
    pub(crate) fn called_skills(&self) -> impl Iterator<Item = &String> {
        let spec = self.contract.spec();
        let steps = || spec.flow.iter().flat_map(|flow| &flow.steps);
        let undos = steps().filter_map(|step| Some(&step.undo.as_ref()?.skill));
        let backups = spec.fallback.iter().filter_map(|entry| entry.skill.as_ref());
        steps().map(|step| &step.skill).chain(undos).chain(backups)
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

impl CompiledStep {
    fn new(step: &Step) -> Result<Self, CompileError> {
        let undo =
            step.undo.as_ref().map(|undo| Mapping::new(&undo.version, &undo.arguments, &None));
        Ok(Self {
            mapping: Mapping::new(&step.version, &step.arguments, &None)?,
            when: step.when.as_deref().map(Expression::new).transpose()?,
            undo: undo.transpose()?,
        })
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
