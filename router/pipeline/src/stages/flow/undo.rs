//! Takes a flow's steps back, last first, when a later one has failed without effect.

use skillway_contracts::model::Step;
use tokio::time::Instant;

use super::{FlowRun, steps_of};
use crate::call::undo_path;
use crate::outcome::{Code, Executed, Failure};
use crate::stages::target::SkillRequest;
use crate::table::Mapping;

/// A step that this call did, and the call that takes it back.
struct Undoable<'a> {
    step: &'a Step,
    skill: &'a str,
    mapping: &'a Mapping,
}

impl<'a> FlowRun<'a> {
    /// The flow's failure, after the undos that the failure of `step` calls for.
    pub(super) async fn fail_at(&self, step: &Step, failure: Failure) -> Failure {
        let reason_to_keep = self.reason_to_keep_steps(step, &failure);
        let mut failure = self.stopped_at(Some(&step.id), failure);
        if self.undoable_steps().is_empty() || self.is_left_to_another_run() {
            return failure;
        }
        match reason_to_keep {
            Some(reason) => {
                failure.detail += &format!(". {reason}");
                failure
            }
            None => {
                // From here on, whichever router has the call only undoes.
                self.call.state().flow.undoing.insert(self.request.step.into(), failure.clone());
                self.undo(failure).await
            }
        }
    }

    /// If an earlier run of this call had begun to undo, that run's failure.
    pub(super) fn failure_being_undone(&mut self) -> Option<Failure> {
        let progress = &self.call.state().flow;
        let failure = progress.undoing.get(self.request.step)?.clone();
        for (step, _) in steps_of(&self.target.compiled) {
            let result = progress.results.get(&self.path_of(step));
            self.results.extend(result.map(|result| (step.id.as_str(), result.clone())));
        }
        Some(failure)
    }

    fn is_left_to_another_run(&self) -> bool {
        let stored = &self.call.state().stored;
        let has_record = !stored.keys.is_empty() || stored.durable.is_some();
        stored.orphan.is_some() || (stored.obstacle.is_some() && has_record)
    }

    /// Undoing around a step that may have taken effect would leave a state that nobody chose.
    fn reason_to_keep_steps(&self, step: &Step, failure: &Failure) -> Option<&'static str> {
        let effects = self.call.effects_under(&self.path_of(step));
        let is_anothers = failure.meta.replayed || failure.error == Code::IdempotencyConflict;
        let is_inner_flow_that_stopped = failure.failed_step.is_some();
        if failure.failed_undo.is_some() {
            Some("No step before it was undone")
        } else if effects.has_change_in_doubt
            || failure.error == Code::OutcomeUnknown
            || (is_anothers && failure.executed == Executed::Unknown)
        {
            Some("Its outcome is unknown, so nothing was undone")
        } else if (effects.has_completed_change && !is_inner_flow_that_stopped)
            || (is_anothers && failure.executed == Executed::Yes)
        {
            Some("It did run, so nothing was undone")
        } else {
            None
        }
    }

    /// Whether another call did the work of `step`, which is then not this one's to take back.
    fn was_replayed(&self, step: &Step) -> bool {
        let path = self.path_of(step);
        let state = self.call.state();
        if let Some(key_use) = state.flow.key_uses.get(&path) {
            return key_use.is_replay;
        }
        let has_replay_within = state.flow.key_uses_under(&path).iter().any(|it| it.is_replay);
        has_replay_within && !state.effects.under(&path).has_completed_change
    }

    /// Last first.
    fn undoable_steps(&self) -> Vec<Undoable<'a>> {
        let mut undoable = Vec::new();
        for (step, compiled) in steps_of(&self.target.compiled) {
            if let Some((undo, mapping)) = step.undo.as_ref().zip(compiled.undo.as_ref())
                && self.results.contains_key(step.id.as_str())
                && !self.was_replayed(step)
            {
                undoable.insert(0, Undoable { step, skill: &undo.skill, mapping });
            }
        }
        undoable
    }

    pub(super) async fn undo(&self, mut failure: Failure) -> Failure {
        let mut undone = failure.undone_steps.take().unwrap_or_default();
        for undoable in self.undoable_steps() {
            let id = &undoable.step.id;
            match self.undo_step(&undoable).await {
                Ok(()) => undone.push(id.clone()),
                Err(pending) if pending.is_pending() => return pending,
                Err(of_undo) => {
                    let path = undo_path(&self.path_of(undoable.step));
                    let is_in_doubt = self.call.effects_under(&path).has_change_in_doubt;
                    let how = if is_in_doubt { "may not have worked" } else { "failed too" };
                    failure.detail += &format!(". The undo of step {id} {how}: {}", of_undo.detail);
                    failure.failed_undo = Some(id.clone());
                    break;
                }
            }
        }
        failure.hint = self.hint_after_undo(&failure, &undone);
        failure.undone_steps = Some(undone);
        failure.executed = Executed::Yes;
        failure.forbid_retry();
        failure
    }

    async fn undo_step(&self, undoable: &Undoable<'_>) -> Result<(), Failure> {
        let step_path = self.path_of(undoable.step);
        let path = undo_path(&step_path);
        if self.call.state().flow.results.contains_key(&path) {
            return Ok(());
        }
        // As a write it is stored before it is sent, so no router can take the flow forwards after it.
        let request = SkillRequest {
            replaces_write: true,
            // A flow that has been disabled still takes its steps back.
            enclosing: Vec::new(),
            ..self.request_for(undoable.skill, undoable.mapping, &path)?
        };
        let mut target = self.pipeline.resolve(self.call, &request)?;
        self.pipeline.mark_keys_as_undone(self.call, &step_path).await;
        let deadline = Instant::now() + target.compiled.timeout;
        let answer =
            self.pipeline.run_indirectly(self.call, &request, &mut target, deadline).await?;
        if answer.meta.replayed {
            let detail =
                format!("it did not run, since call {} had used its key", answer.meta.call_id);
            return Err(Failure::new(Code::IdempotencyConflict, detail));
        }
        self.call.state().flow.results.insert(path, Default::default());
        Ok(())
    }

    /// A derived key stays taken after an undo, so a corrected call would only get a conflict.
    fn has_spent_a_key(&self) -> bool {
        !self.target.compiled.key_rules.is_empty()
            || !self.call.state().flow.key_uses_under(self.request.step).is_empty()
    }

    fn hint_after_undo(&self, failure: &Failure, undone: &[String]) -> String {
        let still_stands = |step: &&Step| {
            self.results.contains_key(step.id.as_str())
                && !undone.contains(&step.id)
                && (self.was_replayed(step)
                    || self.call.effects_under(&self.path_of(step)).has_completed_change)
        };
        let steps = steps_of(&self.target.compiled).map(|(step, _)| step);
        let standing: Vec<&str> = steps.filter(still_stands).map(|step| step.id.as_str()).collect();
        let standing = standing.join(", ");
        if failure.failed_undo.is_some() {
            format!(
                "Do not start it again. Tell the user that it failed halfway, and that a person has to check these steps: {standing}."
            )
        } else if !standing.is_empty() {
            format!(
                "Do not start it again. Tell the user that it failed, and that these steps still stand: {standing}."
            )
        } else if self.has_spent_a_key() {
            "The earlier steps were undone. The same order cannot be sent again, so tell the user that it did not go through.".into()
        } else if matches!(failure.error, Code::Own(_)) && !failure.retryable {
            format!("The earlier steps were undone. {}", failure.hint)
        } else {
            "The earlier steps were undone. Tell the user that it did not go through.".into()
        }
    }
}
