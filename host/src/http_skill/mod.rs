//! A skill that is only a contract with `endpoints`: each call becomes an HTTP request, to the first
//! source that can answer.

mod body;
mod mapping;
mod reply;
mod request;
mod reserved;
mod source;
mod template;
mod values;

use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::model::DEFAULT_TIMEOUT_MS;
use skillway_contracts::{Checker, Contract};
use skillway_worker::{Call, Health, Skill, SkillError};

use crate::environment::Secrets;
use crate::large_replies::Places;
use reply::{Cause, Failure, Reader, Received};
use source::Source;

struct HttpSkill {
    contract: Contract,
    checker: Checker,
    sources: Vec<Source>,
    secrets: Secrets,
    places: Places,
}

/// If the environment lacks something, the skill is served as unavailable, so that `status` says why.
pub(crate) fn build(contract: &Contract, checker: Checker) -> Skill {
    let mut secrets = Secrets::default();
    let endpoints = contract.spec().endpoints.iter().enumerate();
    let sources =
        endpoints.map(|(index, endpoint)| Source::new(index, endpoint, contract, &mut secrets));
    let sources: Vec<Source> = match sources.collect() {
        Ok(sources) => sources,
        Err(reason) => {
            tracing::error!("{} cannot run: {reason}", contract.id());
            let error = SkillError::fault(&reason).not_started();
            return Skill::raw(contract, move |_| std::future::ready(Err(error.clone())))
                .health(move || std::future::ready(Health::unavailable(&reason)))
                .health_every(Duration::from_secs(3600));
        }
    };
    let needs_watching = sources.len() > 1 || sources.iter().any(Source::has_health_url);
    let calls = Arc::new(HttpSkill {
        contract: contract.clone(),
        checker,
        sources,
        secrets,
        places: Places::for_one_skill(),
    });
    let checks = calls.clone();
    let skill = Skill::raw(contract, move |call| calls.clone().serve(call));
    match needs_watching {
        true => skill.health(move || checks.clone().check()).health_every(Duration::from_secs(1)),
        false => skill,
    }
}

impl HttpSkill {
    async fn check(self: Arc<Self>) -> Health {
        futures_util::future::join_all(self.sources.iter().map(Source::check)).await;
        match self.sources[0].trouble() {
            Some(reason) if self.sources.iter().all(Source::fails_its_check) => {
                Health::unavailable(reason)
            }
            Some(reason) if self.sources.len() > 1 => Health::degraded(reason),
            _ => Health::healthy(),
        }
    }

    async fn serve(self: Arc<Self>, call: Call) -> Result<Vec<u8>, SkillError> {
        tokio::select! {
            answer = self.try_sources(&call) => answer,
            () = call.cancelled() => Err(SkillError::fault("cancelled")),
        }
    }

    async fn try_sources(self: &Arc<Self>, call: &Call) -> Result<Vec<u8>, SkillError> {
        // A source that is down goes to the back, so that its timeout is not added to every call.
        let mut order: Vec<&Source> = self.sources.iter().collect();
        let first_share = call.time_left().map(|left| left / order.len() as u32);
        order.sort_by_cached_key(|source| !source.is_worth_trying(first_share));
        let is_retry_safe = self.contract.effect().is_retry_safe();
        let mut failures: Vec<Failure> = Vec::new();
        for (tried, source) in order.iter().enumerate() {
            // A source that hangs must leave time for those after it.
            let share = call
                .time_left()
                .filter(|_| is_retry_safe)
                .map(|left| left / (order.len() - tried) as u32);
            match self.ask(source, call, share).await {
                Ok(answer) => {
                    source.note_answer();
                    self.report(call, source);
                    return answer;
                }
                Err(failure) => {
                    self.note_failure(source, &failure, share);
                    let may_go_on = is_retry_safe || failure.never_sent;
                    failures.push(failure);
                    if !may_go_on {
                        break;
                    }
                }
            }
        }
        Err(Failure::all_of(&failures))
    }

    fn note_failure(&self, source: &Source, failure: &Failure, share: Option<Duration>) {
        let stated_ms =
            self.contract.retry_policy().attempt_timeout_ms.or(self.contract.spec().timeout_ms);
        let timeout = Duration::from_millis(stated_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
        let fair_share = timeout / (2 * self.sources.len() as u32);
        let unfair_share = share.filter(|share| *share < fair_share && !source.has_own_timeout());
        match (failure.cause, unfair_share) {
            (Cause::Timeout, Some(share)) => source.note_too_slow_for(share),
            (Cause::Source | Cause::Timeout, _) => source.note_failure(failure),
            (Cause::Arguments | Cause::ReplyTooLarge | Cause::NoRoom, _) => {}
        }
    }

    fn reader<'a>(&'a self, source: usize, call: &'a Call) -> Reader<'a> {
        Reader {
            source: &self.sources[source],
            call,
            contract: &self.contract,
            secrets: &self.secrets,
        }
    }

    /// Does `work` on so many `bytes` where it holds up no other call.
    async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        source: &Source,
        call: &Call,
        bytes: usize,
        work: impl FnOnce(&Self, &Reader) -> T + Send + 'static,
    ) -> T {
        let skill = self.clone();
        let call = call.clone();
        let source = source.index;
        skillway_offload::compute(bytes, move || work(&skill, &skill.reader(source, &call))).await
    }

    /// The inner result is the source's answer, which may be the skill's own error.
    async fn ask(
        self: &Arc<Self>,
        source: &Source,
        call: &Call,
        share: Option<Duration>,
    ) -> Result<Result<Vec<u8>, SkillError>, Failure> {
        let map = |_: &Self, reader: &Reader| {
            let arguments = reader.source.mapping.arguments(reader.call);
            arguments.map(Vec::from).map_err(|cause| reader.unmappable(cause))
        };
        let arguments = self.offload(source, call, call.arguments().len(), map).await?;
        let request = match source.request(call, &arguments).await {
            Ok(request) => request,
            Err(problem) => {
                return Ok(Err(SkillError::new("invalid_parameters", problem).not_started()));
            }
        };
        let sent = source.send(request, share).await;
        let received = self.reader(source.index, call).receive(sent, &self.places).await?;
        let bytes = received.body.bytes.len().max(call.arguments().len());
        self.offload(source, call, bytes, move |skill, reader| skill.answer_in(&received, reader))
            .await
    }

    fn answer_in(
        &self,
        received: &Received,
        reader: &Reader,
    ) -> Result<Result<Vec<u8>, SkillError>, Failure> {
        let answer = reader.interpret(received)?;
        // The router checks too, but by then it is too late to ask a backup.
        if let (Ok(result), true) = (&answer, self.sources.len() > 1) {
            let wrong_shape = |problems| reader.bad_reply("answered in the wrong shape", problems);
            self.checker.result_to_pass_on(result, &[]).map_err(wrong_shape)?;
        }
        Ok(answer)
    }

    fn report(&self, call: &Call, answered: &Source) {
        if self.sources.len() > 1 {
            call.report(&match answered.index {
                0 => Health::healthy(),
                _ => Health::degraded(
                    self.sources[0].trouble().unwrap_or_else(|| "a backup source answered".into()),
                ),
            });
        }
    }
}
