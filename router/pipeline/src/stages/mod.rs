//! The one way through the router, whichever door a call came in by.
//!
//! [`Pipeline::answer`] is the whole story: resolve and check ([`target`]), claim the idempotency key
//! ([`once`]), try instances ([`invoke`], one [`attempt`] at a time), and if none can answer, walk the
//! [`fallback`] chain. A [`flow`] sends each of its steps the same way.

mod cache;
mod fallback;
mod flow;
mod idempotency;
mod resume;
mod retry;
mod shadow;
mod target;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cache::Cache;
use retry::RetryLoop;
use skillway_contracts::model::Effect;
use skillway_proto::MAX_ARGUMENT_BYTES;
use skillway_registry::{Claims, Registry};
use target::{SkillRequest, Target};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::call::Call;
use crate::config::Config;
use crate::fleet::Probing;
use crate::identity::RateLimiters;
use crate::outcome::{Executed, Failure, Outcome, too_large};
use crate::table::{Builder, Routing, follow};
use crate::transport::Connector;

/// A canary, then stable, then the version that took over from it meanwhile.
const MAX_VERSIONS_TRIED: usize = 3;
/// Calls with an idempotency key outlive their connections, so they have a limit of their own.
const MAX_KEYED_CALLS: usize = 4096;

pub struct Pipeline {
    pub routing: Arc<Routing>,
    /// Everything that a drain must wait for.
    pub work: TaskTracker,
    cache: Cache,
    claims: Claims,
    keyed_calls: Arc<Semaphore>,
    /// Keys whose answer or release has yet to reach the registry.
    unsettled: Semaphore,
    rate_limiters: RateLimiters,
    shadows: Arc<Semaphore>,
}

impl Pipeline {
    pub fn start(
        registry: &Registry,
        probe_max_age: Duration,
        configs: watch::Receiver<Arc<Config>>,
        connector: Connector,
    ) -> (Arc<Pipeline>, AbortOnDropHandle<()>) {
        let config = configs.borrow().clone();
        let timeout = Duration::from_millis(config.probe_timeout_ms.map_or(500, |ms| ms.0));
        let builder =
            Builder::new(config.clone(), connector, Probing { max_age: probe_max_age, timeout });
        let routing = Arc::<Routing>::default();
        let following = AbortOnDropHandle::new(tokio::spawn(follow(
            registry.clone(),
            builder,
            routing.clone(),
            configs,
        )));
        let key_lifetime =
            Duration::from_millis(config.idempotency.ttl_ms.map_or(3_600_000, |ms| ms.0));
        let claims = registry
            .claims(key_lifetime, config.idempotency.max_keys.map_or(100_000, |count| count.0));
        (Arc::new(Self::new(routing, claims)), following)
    }

    fn new(routing: Arc<Routing>, claims: Claims) -> Self {
        let keyed_calls = Semaphore::new(MAX_KEYED_CALLS).into();
        let unsettled = Semaphore::new(MAX_KEYED_CALLS);
        Self {
            routing,
            work: TaskTracker::new(),
            cache: Cache::new(),
            claims,
            keyed_calls,
            unsettled,
            rate_limiters: RateLimiters::new(),
            shadows: Semaphore::new(shadow::MAX_AT_ONCE).into(),
        }
    }

    /// Answers a call and records it. Dropping the future cancels the call, unless it has an
    /// idempotency key: then it runs on, so that the caller's next try finds its answer.
    pub async fn call(self: &Arc<Self>, call: Call) -> Outcome {
        if call.options.idempotency_key.is_none() {
            let outcome = self.answer(&call).await;
            self.shadow(&call, &outcome);
            return call.finish(outcome);
        }
        let Ok(slot) = self.keyed_calls.clone().try_acquire_owned() else {
            return call.finish(Err(Failure::overloaded(format!(
                "{MAX_KEYED_CALLS} calls with an Idempotency-Key are running"
            ))));
        };
        let pipeline = self.clone();
        let detached = self.work.spawn(async move {
            let outcome = pipeline.answer(&call).await;
            let _slot = slot;
            call.finish(outcome)
        });
        detached
            .await
            .unwrap_or_else(|_| Err(idempotency::unknown("the router stopped during the call")))
    }

    async fn answer(self: &Arc<Self>, call: &Call) -> Outcome {
        self.rate_limiters.take(&call.caller.name, "", call.caller.rate_limit)?;
        if call.arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        let arguments = if call.arguments.is_empty() {
            Bytes::from_static(b"{}")
        } else {
            call.arguments.clone()
        };
        let options = &call.options;
        let resumed = match &options.resume {
            Some(token) => Some(Box::pin(self.load_progress(call, token, &arguments)).await?),
            None => None,
        };
        let request = SkillRequest {
            skill: &call.skill,
            version: resumed.as_ref().or(options.version.as_ref()),
            required: &options.required,
            arguments,
            is_fallback: false,
            is_in_flow: false,
            depth: 0,
            step: "",
            max_effect: Effect::Write,
        };
        let target = self.target(call, &request)?;

        let deadline = call.started
            + options
                .timeout
                .map_or(target.compiled.timeout, |own| own.min(target.compiled.timeout));
        match &options.idempotency_key {
            None => self.conclude(call, &request, target, deadline).await,
            Some(key) => Box::pin(self.once(call, key, &request, target, deadline)).await,
        }
    }

    /// Serves the caller's own request. If that leaves a flow half done, it is kept to be continued.
    async fn conclude(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: Target,
        deadline: Instant,
    ) -> Outcome {
        let done_before = call.state().flow.results.len();
        let may_write = target.effect != Effect::Read;
        match self.serve(call, request, target, deadline).await {
            Err(failure) if may_write && failure.completed_steps.is_some() => {
                Err(Box::pin(self.offer_to_resume(call, request, done_before, failure)).await)
            }
            outcome => outcome,
        }
    }

    async fn serve(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        mut target: Target,
        deadline: Instant,
    ) -> Outcome {
        match self.reach(call, request, &mut target, deadline).await {
            Err(failure) if failure.allows_another_try() && !request.is_fallback => {
                Box::pin(self.fall_back(call, request, &target, deadline, failure)).await
            }
            outcome => outcome,
        }
    }

    async fn run_version(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &Target,
        deadline: Instant,
    ) -> Outcome {
        if target.route.version.published.is_flow {
            self.run_flow(call, request, target, deadline).await
        } else {
            RetryLoop::new(self, call, request, target, deadline).run().await
        }
    }

    /// Calls the target's instances. If that fails safely and the call now resolves to another version,
    /// as from a canary to stable or in a rolling deploy, `target` moves there and it goes on.
    async fn reach(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        let mut tried = Vec::new();
        let mut ran = Executed::No;
        loop {
            let is_flow = target.route.version.published.is_flow;
            let rate = target.skill.overrides.rate_limit;
            let whose =
                if rate.is_some_and(|rate| rate.per_caller) { &call.caller.name } else { "" };
            // A call that moves on to another version is still one call.
            self.rate_limiters.take(
                whose,
                target.skill.id.as_str(),
                rate.filter(|_| tried.is_empty()),
            )?;
            let trial = target
                .skill
                .is_in_trial(&call.caller, request.version)
                .then(|| (Instant::now(), call.state().attempts.len()));
            let outcome = self.run_version(call, request, target, deadline).await;
            if let Some((started, earlier)) = trial {
                let attempts = &call.state().attempts[earlier..];
                target.skill.observe(&target.route.version.number, |side| {
                    side.note_call(attempts, &outcome, started.elapsed())
                });
            }
            let mut failure = match outcome {
                Ok(mut answer) => {
                    self.cache.complete(call, &target.arguments, &target.compiled, &mut answer);
                    for reason in &target.route.reason {
                        answer.meta.because(reason);
                    }
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            ran = ran.max(failure.executed);
            failure.executed = ran;
            tried.push(target.route.version.number.clone());
            let may_go_on = !is_flow
                && failure.allows_another_try()
                && tried.len() < MAX_VERSIONS_TRIED
                && Instant::now() < deadline;
            match may_go_on
                .then(|| self.next_target(call, request, target, &tried, &failure))
                .flatten()
            {
                Some(next) => *target = next,
                None => return Err(failure),
            }
        }
    }
}
