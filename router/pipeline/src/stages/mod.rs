//! The one way through the router, whichever door a call came in by. Start at [`Pipeline::answer`].
//!
//! Each stage adds one thing and hands the request to the next:
//!
//! | Stage | Adds |
//! |---|---|
//! | [`run_to_end`], [`unanswered`] | going on without the caller, and keeping an answer that nobody got |
//! | [`lookup`], [`choose`], [`accept`] | the skill and its version, authorisation, and the argument check |
//! | [`guards`] | the next three and the off switch, for the requests that need them |
//! | [`idempotency`] | at most one run for each key |
//! | [`approval`] | the wait for a person |
//! | [`durable`] | a record by which any router finishes the call, and gives its result |
//! | [`resume`] | an error that says what has run, and a token for a flow that stopped halfway |
//! | [`fallback`] | the contract's fallback chain |
//! | [`versions`] | the move from a canary to stable, or to a version's successor |
//! | [`flow`] | a flow's steps and undos, each of which enters again at [`guards`] |
//! | [`retry`] | the choice of an instance, retries and hedges |

mod accept;
mod approval;
mod cache;
mod choose;
mod durable;
mod fallback;
mod flow;
mod guards;
mod idempotency;
mod lookup;
mod pending;
mod resume;
mod retry;
mod run_to_end;
mod shadow;
mod store;
mod stored_answer;
mod target;
mod unanswered;
mod unrecorded;
mod versions;

use std::sync::Arc;
use std::time::Duration;

pub use approval::{AnswerError, MAX_NOTE_CHARACTERS, WantedApproval, may_answer};
use cache::Cache;
pub use durable::{CallResult, MAX_WAIT};
use futures_util::FutureExt;
use futures_util::future::join3;
use run_to_end::{PromptNotice, RunToEnd};
use skillway_callstore::{CallStore, Waiting};
use skillway_proto::MAX_ARGUMENT_BYTES;
use skillway_registry::Registry;
use target::{SkillRequest, Target};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::call::Call;
use crate::config::Config;
use crate::fleet::Probing;
use crate::identity::{Caller, RateLimiters};
use crate::outcome::{Failure, Outcome, too_large};
use crate::quota::Quotas;
use crate::table::{Builder, CompiledCache, CompiledContract, Routing, follow};
use crate::transport::Connector;

pub struct Pipeline {
    pub routing: Arc<Routing>,
    pub compiled_contracts: Arc<CompiledCache<CompiledContract>>,
    /// Everything that a drain must wait for.
    pub work: TaskTracker,
    pub store: Arc<CallStore>,
    pub quotas: Arc<Quotas>,
    /// The calls that wait for approval, as this router last saw them.
    pub waiting: watch::Sender<Vec<Waiting>>,
    configs: watch::Receiver<Arc<Config>>,
    durable_calls: durable::DurableCalls,
    /// Records that are not final yet, although their calls have been answered.
    settling: TaskTracker,
    cache: Cache,
    store_slots: Arc<Semaphore>,
    rate_limiters: RateLimiters,
    shadow_calls: Arc<Semaphore>,
}

impl Pipeline {
    /// Returns the pipeline, and the task that keeps it in step with the registry and the other routers.
    pub fn start(
        registry: &Registry,
        store: Arc<CallStore>,
        probe_max_age: Duration,
        configs: watch::Receiver<Arc<Config>>,
        connector: Connector,
    ) -> (Arc<Pipeline>, AbortOnDropHandle<()>) {
        let config = configs.borrow().clone();
        let timeout = Duration::from_millis(config.probe_timeout_ms.map_or(500, |ms| ms.0));
        let probing = Probing { max_age: probe_max_age, timeout };
        let compiled_contracts = CompiledCache::new(&config);
        let builder = Builder::new(config.clone(), connector, probing, compiled_contracts.clone());
        let routing = Arc::<Routing>::default();
        let quotas = Arc::new(Quotas::new(&config, registry.clone(), store.clone()));
        let upkeep = join3(
            follow(registry.clone(), builder, routing.clone(), configs.clone()),
            store.clone().run(),
            quotas.clone().keep_sharing(configs.clone()),
        );
        let following = AbortOnDropHandle::new(tokio::spawn(upkeep.map(drop)));
        let pipeline = Self {
            routing,
            compiled_contracts,
            work: TaskTracker::new(),
            settling: TaskTracker::new(),
            cache: Cache::new(),
            store,
            quotas,
            store_slots: Semaphore::new(store::MAX_SLOTS).into(),
            waiting: Default::default(),
            configs,
            durable_calls: Default::default(),
            rate_limiters: RateLimiters::new(),
            shadow_calls: Semaphore::new(shadow::MAX_AT_ONCE).into(),
        };
        (Arc::new(pipeline), following)
    }

    /// Answers a call and records it. Dropping the future cancels the call, unless it must
    /// [run to its end](run_to_end).
    pub async fn call(self: &Arc<Self>, call: impl Into<Arc<Call>>) -> Outcome {
        let call = call.into();
        let running = self.clone().answer_and_record(call.clone());
        let running = RunToEnd::new(running, call.clone(), self.clone());
        PromptNotice::new(skillway_offload::follow(running, call.clone()), &call, self).await
    }

    async fn answer_and_record(self: Arc<Self>, call: Arc<Call>) -> Outcome {
        let mut outcome = self.answer(&call).await;
        if call.record.initialized() {
            outcome = Box::pin(self.settle_record(&call, outcome)).await;
        }
        self.keep_if_too_late(&call, &outcome);
        self.send_shadow_copies(&call, &outcome);
        call.finish(outcome)
    }

    async fn answer(&self, call: &Call) -> Outcome {
        self.check_limits(call)?;
        call.offload.if_large(call.arguments.len()).await;
        let request = SkillRequest::of(call);
        let skill = self.find_allowed(call, &request)?;
        if let Some(key) = &call.options.idempotency_key {
            return Box::pin(self.run_under_callers_key(call, key, request, skill)).await;
        }
        let mut target = self.choose_version(call, &request, skill)?;
        let deadline = target.deadline_of(call);
        call.prepare_to_be_stored(&target, deadline);
        self.run_guarded(call, &request, &mut target, deadline).await
    }

    /// Runs a flow's step or undo, or a fallback skill, and counts it as that skill's traffic.
    async fn run_indirectly(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        let outcome = self.run_guarded(call, request, target, deadline).await;
        if !call.is_shadow() {
            target.skill.counters.indirect_traffic.count(Some(&outcome));
        }
        outcome
    }

    pub fn count_against_rate_limit(&self, caller: &Caller) -> Result<(), Failure> {
        // An issuer's limit is for each subject. A caller that names its users must not multiply its own.
        let subject = caller.is_an_end_user().then(|| caller.display_name());
        self.rate_limiters.take(subject.as_ref().unwrap_or(&caller.name), "", caller.rate_limit)
    }

    fn check_limits(&self, call: &Call) -> Result<(), Failure> {
        // One that is carried on was counted when it came.
        if !call.is_stored() {
            self.count_against_rate_limit(&call.caller)?;
        }
        if call.arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        Ok(())
    }
}
