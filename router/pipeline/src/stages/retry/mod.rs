//! Gets an answer from one version's instances: choosing, retrying and hedging within a deadline.

mod attempt;
mod interpret;
mod place;
mod stored;
mod worker_error;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use interpret::Ending;
use skillway_contracts::model::Fallback;
use skillway_contracts::text::list;
use tokio::time::{Instant, sleep, timeout};
use tower::retry::budget::Budget;

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::fleet::{Permit, Replica};
use crate::outcome::{Code, Failure, Outcome};
use crate::queue::Cause;
use crate::quota::Turn;
use crate::table::SkillVersion;

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Refusals and failed handshakes cost no attempt, so they have a limit of their own.
const MAX_SKIPS: u32 = 32;
/// When stable or a fallback skill could still answer, a quarter of the time is kept for it, up to this.
const MAX_RESERVE: Duration = Duration::from_secs(5);

/// One call's dealings with one version.
pub(super) struct RetryLoop<'a> {
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    target: &'a Target,
    deadline: Instant,
    /// Those of the required capabilities that this version declares.
    required: Vec<String>,
    pipeline: &'a Pipeline,
}

#[derive(Default)]
struct Tries {
    attempts: u32,
    skips: u32,
    tried: Vec<Arc<Replica>>,
    /// Those with a fixed limit that have refused the call as busy. Others are waited for.
    full: Vec<Arc<Replica>>,
    has_asked_around: bool,
    last_fault: Option<Failure>,
}

impl<'a> RetryLoop<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline,
        call: &'a Call,
        request: &'a SkillRequest<'a>,
        target: &'a Target,
        deadline: Instant,
    ) -> Self {
        let declared = &target.compiled.contract.spec().capabilities;
        let required =
            request.required.iter().filter(|name| declared.contains(name)).cloned().collect();
        Self { call, request, target, deadline, required, pipeline }
    }

    fn chain(&self) -> &[Fallback] {
        if self.request.is_fallback { &[] } else { &self.target.compiled.contract.spec().fallback }
    }

    fn may_have_written(&self) -> bool {
        self.call.effects_under(self.request.step).may_have_written()
    }

    /// Whether this is a canary, and stable could take this very call now.
    fn stable_could_serve(&self) -> bool {
        let Some(stable) = &self.target.route.stable_backup else { return false };
        let Ok(compiled) = stable.published.compiled() else { return false };
        compiled.effect <= self.call.effects_under(self.request.step).strongest_to_follow()
            && !self.may_have_written()
            && stable.could_serve(&self.required)
            && compiled.checker.arguments(&self.request.arguments).is_ok()
    }

    /// When to give up on this version if something else, which needs time of its own, could answer.
    /// Never for a write, since that would turn a slow success into an unknown outcome.
    fn give_up_at(&self) -> Option<Instant> {
        let has_other = self.target.route.stable_backup.is_some()
            || self.chain().iter().any(|entry| entry.skill.is_some());
        if !has_other || self.target.counts_as_write() {
            return None;
        }
        let reserve =
            (self.deadline.saturating_duration_since(self.call.started) / 4).min(MAX_RESERVE);
        Some(self.deadline - reserve).filter(|at| *at > Instant::now())
    }

    /// Whether stable or a fallback skill could take the call now.
    fn another_could_serve(&self) -> bool {
        let could_serve = |name: &String| {
            self.pipeline
                .called_skill(name)
                .filter(|skill| skill.disabled.is_none())
                .filter(|skill| self.request.may_reach(self.call, &skill.id))
                .is_some_and(|skill| skill.versions.iter().any(|version| version.could_serve(&[])))
        };
        let mut backups = self.chain().iter().filter_map(|entry| entry.skill.as_ref());
        self.stable_could_serve() || (!self.may_have_written() && backups.any(could_serve))
    }

    /// Whether the cache or a fixed value could answer.
    fn has_stored_fallback(&self) -> bool {
        !self.may_have_written()
            && self.chain().iter().any(|entry| entry.cache.is_some() || entry.value.is_some())
    }

    /// As they were when the call began.
    fn replicas(&self) -> &[Arc<Replica>] {
        &self.target.route.version.replicas
    }

    /// The same version, with the instances that it has now.
    fn latest_version(&self) -> Arc<SkillVersion> {
        let version = &self.target.route.version;
        let is_the_same = |other: &&Arc<SkillVersion>| {
            other.is_same_as(version)
                && other.published.stored.digest == version.published.stored.digest
        };
        let skill = self.pipeline.skill(self.target.skill.id.as_str());
        let latest = skill.as_ref().and_then(|skill| skill.versions.iter().find(is_the_same));
        latest.unwrap_or(version).clone()
    }

    pub(super) async fn run(self) -> Outcome {
        let _slot = self.call.waive_if_admitted(
            self.request.step,
            self.target.skill.enter(&self.call.caller.name),
        )?;
        self.target.skill.counters.retry_budget.deposit();
        let earlier_attempts = self.call.state().effects.attempts.len();
        let outcome = self.retry_until_answered().await;
        self.call.offload.if_ever_large().await;
        outcome.map_err(|failure| {
            failure.executed(self.call.state().effects.since(earlier_attempts).any_skill)
        })
    }

    async fn retry_until_answered(&self) -> Outcome {
        if self.call.is_stored()
            && let Some(outcome) = Box::pin(self.recall()).await
        {
            return outcome;
        }
        let mut tries = Tries::default();
        while tries.skips < MAX_SKIPS && Instant::now() < self.deadline {
            self.call.offload.come_back();
            let turn = match self.turn_before_choosing().await {
                Ok(turn) => turn,
                Err(refusal) => return Err(tries.last_fault.unwrap_or(refusal)),
            };
            let permit = match self.find_place(&mut tries).await {
                Ok(Some(permit)) => permit,
                Ok(None) => break,
                Err(refusal) if refusal.is_overload => {
                    return Err(tries.last_fault.unwrap_or(refusal));
                }
                Err(stop) => return Err(stop),
            };
            match self.race(permit, turn, &mut tries).await {
                Ending::Answered(outcome) => return outcome,
                Ending::Skipped { .. } => {}
                Ending::Failed { failure, at_once } => {
                    let Some(pause) = self.pause_before_retry(&failure, at_once, &tries) else {
                        return Err(failure);
                    };
                    tries.last_fault = Some(failure);
                    sleep(pause).await;
                }
            }
        }
        Err(tries.last_fault.unwrap_or_else(|| self.nothing_usable()))
    }

    fn pick_for_hedge(&self, tries: &Tries, barred: &[Arc<Replica>]) -> Option<(Permit, Turn)> {
        let permit = self.free_place(tries, barred)?;
        if !self.target.skill.counters.retry_budget.withdraw() {
            return None;
        }
        Some((permit, self.pipeline.quotas.take_free_turn(&self.target.skill.id)?))
    }

    /// Waited for now, so that no instance's slot is held meanwhile. It is put off if it would
    /// probably be wasted.
    async fn turn_before_choosing(&self) -> Result<Option<Turn>, Failure> {
        let quotas = &self.pipeline.quotas;
        let skill = &self.target.skill.id;
        if quotas.cover(skill)
            && self.target.skill.counters.queue.length() == 0
            && self.replicas().iter().any(|replica| replica.could_serve(&self.required))
        {
            return quotas.wait_for_turn(skill, self.deadline).await.map(Some);
        }
        Ok(None)
    }

    /// One attempt, joined by a second on another instance if it is a hedged call and takes too long.
    async fn race(&self, permit: Permit, turn: Option<Turn>, tries: &mut Tries) -> Ending {
        let attempts_left = self.target.compiled.max_attempts - tries.attempts;
        let first_replica = permit.replica.clone();
        let mut first = pin!(self.attempt(permit, turn, attempts_left > 1));
        // A durable call's record names one attempt at a time.
        let may_hedge = || attempts_left > 1 && self.call.durable().is_none();
        let Some(patience) = self.target.compiled.hedge_after.filter(|_| may_hedge()) else {
            return tries.note(first_replica, first.await);
        };
        if let Ok(ending) = timeout(patience, &mut first).await {
            return tries.note(first_replica, ending);
        }
        let barred = [&tries.full[..], &tries.tried, std::slice::from_ref(&first_replica)].concat();
        let Some((permit, turn)) = self.pick_for_hedge(tries, &barred) else {
            return tries.note(first_replica, first.await);
        };
        let second_replica = permit.replica.clone();
        let mut second = Box::pin(self.attempt(permit, Some(turn), attempts_left > 2));
        let (sooner, rest, other_replica) = match select(first, second.as_mut()).await {
            Either::Left((ending, rest)) => {
                (tries.note(first_replica, ending), rest, second_replica)
            }
            Either::Right((ending, rest)) => {
                (tries.note(second_replica, ending), rest, first_replica)
            }
        };
        if let Ending::Answered(_) = sooner {
            return sooner;
        }
        match tries.note(other_replica, rest.await) {
            Ending::Skipped { .. } => sooner,
            later => later,
        }
    }

    /// `None` if there is to be no retry.
    fn pause_before_retry(
        &self,
        failure: &Failure,
        at_once: bool,
        tries: &Tries,
    ) -> Option<Duration> {
        let is_safe = self.target.compiled.effect.is_retry_safe() || !self.may_have_written();
        if !is_safe || tries.attempts >= self.target.compiled.max_attempts {
            return None;
        }
        // Stable is a better second try than another canary, and so is a backup once time is short.
        let is_late = self.deadline.saturating_duration_since(Instant::now())
            <= (self.deadline - self.call.started) / 4;
        if self.stable_could_serve()
            || (failure.error == Code::Timeout && is_late && self.another_could_serve())
        {
            return None;
        }
        let growth = self.target.compiled.backoff_factor.powi(tries.attempts as i32 - 1);
        let backoff = Duration::from_secs_f64(
            (FIRST_BACKOFF.as_secs_f64() * growth).min(MAX_BACKOFF.as_secs_f64()),
        );
        let jittered =
            if at_once { Duration::ZERO } else { backoff.mul_f64(0.5 + fastrand::f64() / 2.0) };
        // One instance's request for a pause does not bind another.
        let is_untried =
            |replica: &&Arc<Replica>| !tries.tried.iter().any(|tried| Arc::ptr_eq(tried, replica));
        let has_fresh = || {
            self.latest_version()
                .replicas
                .iter()
                .filter(is_untried)
                .any(|replica| replica.could_serve(&self.required))
        };
        let pause = jittered
            + Duration::from_millis(
                failure.retry_after_ms.filter(|_| !has_fresh()).unwrap_or(0).into(),
            );
        if Instant::now() + pause >= self.deadline {
            return None;
        }
        let is_within_budget = self.target.skill.counters.retry_budget.withdraw();
        is_within_budget.then_some(pause)
    }

    /// The failure of a call that reached no instance.
    fn nothing_usable(&self) -> Failure {
        let skill = &self.target.skill;
        let version = self.latest_version();
        let name = format!("{} {version}", skill.id);
        if Instant::now() >= self.deadline {
            return Failure::new(
                Code::Timeout,
                format!("the deadline passed before any instance of {name} took the call"),
            );
        }
        if !version.is_live() {
            let advice = match skill.grace_of(&self.call.caller.name, None) {
                Some(_) => {
                    Some("this caller has a grace period on it, which it can end early".into())
                }
                None => skill
                    .release_advice()
                    .filter(|_| skill.stable_version().is_some_and(|it| it.is_same_as(&version))),
            };
            let detail = format!(
                "{name} has no instance{}",
                advice.map(|advice| format!("; {advice}")).unwrap_or_default()
            );
            return Failure::new(Code::Unavailable, detail).retry_after(Duration::from_secs(1));
        }
        let obstacles: Option<Vec<String>> = version
            .replicas
            .iter()
            .take(32)
            .map(|replica| replica.obstacle(&self.required))
            .collect();
        let Some(mut obstacles) = obstacles else {
            skill.counters.queue.note_refusal(&self.call.caller.name, Cause::InstancesBusy);
            return Failure::overloaded(format!("every usable instance of {name} is busy"));
        };
        obstacles.sort();
        obstacles.dedup();
        let reasons = if let [only] = &obstacles[..] { only.clone() } else { list(obstacles, 3) };
        Failure::new(
            Code::Unavailable,
            format!("no instance of {name} can take the call: {reasons}"),
        )
        .retry_after(Duration::from_secs(1))
    }
}

impl Tries {
    fn is_first(&self) -> bool {
        self.attempts == 0 && self.skips == 0 && !self.has_asked_around
    }

    fn note(&mut self, replica: Arc<Replica>, ending: Ending) -> Ending {
        match ending {
            Ending::Answered(_) => {}
            Ending::Skipped { is_full: true } => {
                self.skips += 1;
                if replica.has_fixed_limit() {
                    self.full.push(replica);
                }
            }
            Ending::Skipped { is_full: false } => {
                self.skips += 1;
                // If it only turned out to be degraded, it is as good a choice as any other that is.
                if replica.instance.has_missed() {
                    self.tried.push(replica);
                }
            }
            Ending::Failed { .. } => {
                self.attempts += 1;
                self.tried.push(replica);
            }
        }
        ending
    }
}
