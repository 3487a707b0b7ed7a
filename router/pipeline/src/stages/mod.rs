//! The one way through the router, whichever door a call came in by. Start at [`Pipeline::answer`].
//!
//! Each stage adds one thing and hands the request to the next:
//!
//! | Stage | Adds |
//! |---|---|
//! | [`run_to_end`] | going on without the caller, where the call must |
//! | [`lookup`], [`target`] | the skill and its version, authorisation, and the argument check |
//! | [`idempotency`] | at most one run for each key |
//! | [`resume`] | an error that says what has run, and a token for a flow that stopped halfway |
//! | [`fallback`] | the contract's fallback chain |
//! | [`versions`] | the move from a canary to stable, or to a version's successor |
//! | [`flow`] | a flow's steps, each of which enters again at [`fallback`] |
//! | [`retry`] | the choice of an instance, retries and hedges |

mod cache;
mod fallback;
mod flow;
mod idempotency;
mod lookup;
mod resume;
mod retry;
mod run_to_end;
mod shadow;
mod target;
mod versions;

use std::sync::Arc;
use std::time::Duration;

use cache::Cache;
use futures_util::FutureExt;
use futures_util::future::join3;
use run_to_end::RunToEnd;
use skillway_callstore::CallStore;
use skillway_proto::MAX_ARGUMENT_BYTES;
use skillway_registry::Registry;
use target::SkillRequest;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::call::Call;
use crate::config::Config;
use crate::fleet::Probing;
use crate::identity::RateLimiters;
use crate::outcome::{Failure, Outcome, too_large};
use crate::quota::Quotas;
use crate::table::{Builder, Routing, follow};
use crate::transport::Connector;

/// The longest that a caller waits for the call store, before the call and again after it.
const STORE_PATIENCE: Duration = Duration::from_secs(4);
const STORE_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// Gives up after [`STORE_PATIENCE`], or at a `deadline` that is sooner. The error is fit for a caller.
async fn ask_store<T>(
    request: impl Future<Output = Result<T, skillway_callstore::Error>>,
    deadline: Option<tokio::time::Instant>,
) -> Result<T, &'static str> {
    let out_of_patience = tokio::time::Instant::now() + STORE_PATIENCE;
    match tokio::time::timeout_at(
        deadline.map_or(out_of_patience, |at| at.min(out_of_patience)),
        request,
    )
    .await
    {
        Ok(answer) => answer.map_err(|error| error.summary()),
        Err(_) => Err("the store gave no answer in time"),
    }
}

pub struct Pipeline {
    pub routing: Arc<Routing>,
    /// Everything that a drain must wait for.
    pub work: TaskTracker,
    pub store: Arc<CallStore>,
    pub quotas: Arc<Quotas>,
    /// Keyed calls that have been answered, and whose records are not final yet.
    settling: TaskTracker,
    cache: Cache,
    keyed_calls: Arc<Semaphore>,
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
        let builder =
            Builder::new(config.clone(), connector, Probing { max_age: probe_max_age, timeout });
        let routing = Arc::<Routing>::default();
        let quotas = Arc::new(Quotas::new(&config, registry.clone(), store.clone()));
        let upkeep = join3(
            follow(registry.clone(), builder, routing.clone(), configs.clone()),
            store.clone().run(),
            quotas.clone().keep_sharing(configs),
        );
        let following = AbortOnDropHandle::new(tokio::spawn(upkeep.map(drop)));
        let pipeline = Self {
            routing,
            work: TaskTracker::new(),
            settling: TaskTracker::new(),
            cache: Cache::new(),
            store,
            quotas,
            keyed_calls: Semaphore::new(idempotency::MAX_KEYED_CALLS).into(),
            rate_limiters: RateLimiters::new(),
            shadow_calls: Semaphore::new(shadow::MAX_AT_ONCE).into(),
        };
        (Arc::new(pipeline), following)
    }

    /// Answers a call and records it. Dropping the future cancels the call, unless it must
    /// [run to its end](run_to_end).
    pub async fn call(self: &Arc<Self>, call: Call) -> Outcome {
        let call = Arc::new(call);
        let running = self.clone().answer_and_record(call.clone());
        RunToEnd::new(running, &call, &self.work).await
    }

    async fn answer_and_record(self: Arc<Self>, call: Arc<Call>) -> Outcome {
        let outcome = self.answer(&call).await;
        self.send_shadow_copies(&call, &outcome);
        call.finish(outcome)
    }

    async fn answer(self: &Arc<Self>, call: &Call) -> Outcome {
        self.check_limits(call)?;
        let request = SkillRequest::of(call);
        let skill = self.find_allowed(call, &request)?;
        if let Some(key) = &call.options.idempotency_key {
            return Box::pin(self.run_once_per_key(call, key, request, skill)).await;
        }
        let target = self.choose_version(call, &request, skill)?;
        self.run_resumable(call, &request, target).await
    }

    fn check_limits(&self, call: &Call) -> Result<(), Failure> {
        self.rate_limiters.take(&call.caller.name, "", call.caller.rate_limit)?;
        if call.arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        Ok(())
    }
}
