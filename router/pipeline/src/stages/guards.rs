//! What stands between an accepted request and its run: keys, the off switch, approval, and a job's record.
//!
//! The caller's own request, each step, each undo and each fallback come through here. Most have nothing
//! to be guarded, and pass at the cost of a few comparisons.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use skillway_contracts::SkillId;
use tokio::time::Instant;

use super::Pipeline;
use super::idempotency::Key;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Code, Failure, Outcome};

impl Pipeline {
    /// Leaves in `target` the version that was tried last.
    pub(super) async fn run_guarded(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        if self.needs_guarding(call, request, target) {
            return self.apply_guards(call, request, target, deadline).await;
        }
        self.run_resumable(call, request, target, deadline).await
    }

    fn needs_guarding(&self, call: &Call, request: &SkillRequest, target: &Target) -> bool {
        let may_repeat_a_call = || {
            (target.counts_as_write() && self.store.has_unanswered_calls())
                || self.may_reach_approval(&target.compiled)
        };
        target.skill.has_guards
            || target.skill.disabled.is_some()
            || call.is_stored()
            || (request.is_the_callers() && (call.options.is_async || may_repeat_a_call()))
    }

    pub(super) fn apply_guards<'a>(
        &'a self,
        call: &'a Call,
        request: &'a SkillRequest<'a>,
        target: &'a mut Target,
        deadline: Instant,
    ) -> BoxFuture<'a, Outcome> {
        async move {
            if call.is_shadow() && target.skill.has_guards {
                return Err(Failure::new(
                    Code::Unavailable,
                    "a guarded skill gets no shadow calls",
                ));
            }
            let keys = self.derive_keys(call, request, target)?;
            if request.is_the_callers() && !keys.is_empty() {
                call.state().unkeyed_write_until = None;
            } else if request.is_the_callers()
                && !call.is_stored()
                && let Some(outcome) = self.join_earlier_call(call, target, deadline).await
            {
                return outcome;
            }
            self.run_under_keys(call, request, target, &keys, deadline).await
        }
        .boxed()
    }

    /// For a call with no key: the answer of an identical one whose caller left, or that is pending.
    async fn join_earlier_call(
        &self,
        call: &Call,
        target: &Target,
        deadline: Instant,
    ) -> Option<Outcome> {
        let patience = target.patience_of(call, deadline);
        if let Some(outcome) = self.replay_unanswered(call, target, patience).await {
            return Some(outcome);
        }
        self.join_pending_twin(call, target, patience).await
    }

    /// The keys come first, so that a repeat gets its replay with no approval, even from a disabled skill.
    pub(super) fn run_under_keys<'a>(
        &'a self,
        call: &'a Call,
        request: &'a SkillRequest<'a>,
        target: &'a mut Target,
        keys: &'a [Key],
        deadline: Instant,
    ) -> BoxFuture<'a, Outcome> {
        match keys.split_first() {
            Some((key, rest)) => {
                self.run_under_key(call, request, target, key, rest, deadline).boxed()
            }
            None => self.run_if_cleared(call, request, target, deadline).boxed(),
        }
    }

    async fn run_if_cleared(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        // Such work is stopped at its next step, so that it can be recalled or undone.
        let is_under_way = {
            let state = call.state();
            state.stored.has_orphan_under(request.step) || state.flow.has_begun_under(request.step)
        };
        if !is_under_way {
            self.check_may_start(call, request.step, &target.skill.id)?;
        }
        self.require_approval(call, request, target).await?;
        if request.is_the_callers() && target.is_job_for(call) {
            self.start_job(call, deadline, target.patience_of(call, deadline)).await?;
        }
        self.run_resumable(call, request, target, deadline).await
    }

    /// Whether `skill` is enabled at this moment, and the call has been neither denied nor cancelled.
    pub(super) fn check_may_start(
        &self,
        call: &Call,
        step: &str,
        skill: &SkillId,
    ) -> Result<(), Failure> {
        if call.is_stored()
            && let Some(stop) = call.state().stored.reason_to_stop(step)
        {
            return Err(stop);
        }
        self.check_enabled(skill.as_str())
    }

    pub(super) fn check_enabled(&self, skill: &str) -> Result<(), Failure> {
        let table = self.routing.table.load();
        if table.disabled.is_empty() {
            return Ok(());
        }
        table.find_called(skill).map_or(Ok(()), |skill| skill.check_enabled())
    }

    /// Whether a request that has passed the guards of `last` may move to `next` without passing them again.
    pub(super) fn are_guards_passed(
        &self,
        call: &Call,
        request: &SkillRequest,
        last: &Target,
        next: &Target,
    ) -> bool {
        if !next.skill.has_guards {
            return true;
        }
        let (Ok(held), Ok(needed)) =
            (self.derive_keys(call, request, last), self.derive_keys(call, request, next))
        else {
            return false;
        };
        needed.iter().all(|key| held.iter().any(|held| held.digest == key.digest))
            && !self.needs_approval(call, next)
    }
}
