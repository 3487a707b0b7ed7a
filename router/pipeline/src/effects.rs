//! The one record of what a call has done.
//!
//! Only an attempt adds to it, from the contract of the version that it really invoked; a resumed
//! call starts with what the earlier one had done. Retries,
//! moves between versions, fallbacks, flows, idempotency keys and the log all read it, and none of
//! them works out for itself whether a write has run.

use serde::Serialize;
use skillway_contracts::model::Effect;

use crate::outcome::{Code, Executed, Failure};

/// The rest of `path` if it is `step` or lies under it.
pub(crate) fn relative_path<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    path.strip_prefix(step).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// How far a skill got with one request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "Executed")]
pub enum Execution {
    /// There is proof that it did not start.
    NotStarted,
    /// The request may have reached it, and it gave no verdict.
    InDoubt,
    /// It answered with an error of its own, which is a considered no.
    Declined,
    /// It gave a result, even if that was of no use.
    Completed,
}

impl From<Execution> for Executed {
    fn from(execution: Execution) -> Self {
        match execution {
            Execution::NotStarted => Self::No,
            Execution::InDoubt => Self::Unknown,
            Execution::Declined | Execution::Completed => Self::Yes,
        }
    }
}

/// What one attempt did.
#[derive(Clone, Debug, Serialize)]
pub struct Action {
    /// The flow steps and fallbacks that led to it, as `/outer/inner`. Empty for the caller's own skill.
    #[serde(skip)]
    pub step: String,
    pub effect: Effect,
    /// It is a `write`, or an `idempotent` skill that does the work of one.
    #[serde(skip)]
    pub counts_as_write: bool,
    #[serde(rename = "executed")]
    pub execution: Execution,
}

impl Action {
    /// Whether it was done for `step`, at any depth.
    pub(crate) fn is_under(&self, step: &str) -> bool {
        relative_path(&self.step, step).is_some()
    }

    pub(crate) fn may_have_written(&self) -> bool {
        self.counts_as_write && matches!(self.execution, Execution::InDoubt | Execution::Completed)
    }
}

/// One approach to one instance, as the call log shows it.
#[derive(Clone, Debug, Serialize)]
pub struct AttemptRecord {
    pub skill: String,
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub build: String,
    pub instance: String,
    /// Stays `cancelled` if the attempt is dropped.
    pub outcome: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// False where the handshake failed or the worker refused, which is no attempt by the contract's count.
    pub counted: bool,
    /// It timed out before it had had its fair share of time.
    #[serde(skip)]
    pub(crate) was_cut_short: bool,
    pub start_ms: f64,
    pub duration_ms: Option<f64>,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Default)]
pub struct EffectRecord {
    /// What the call that this one resumes had done.
    pub(crate) inherited: Vec<Action>,
    pub(crate) attempts: Vec<AttemptRecord>,
}

impl EffectRecord {
    /// Oldest first.
    pub(crate) fn actions(&self) -> impl Iterator<Item = &Action> {
        self.inherited.iter().chain(self.attempts.iter().map(|attempt| &attempt.action))
    }

    /// All that has been done for `step`. For the empty step, that is the whole call.
    pub(crate) fn under(&self, step: &str) -> Effects {
        Effects::of(self.actions().filter(|action| action.is_under(step)))
    }

    /// What this call's own attempts have done, after the first `skipped` of them.
    pub(crate) fn since(&self, skipped: usize) -> Effects {
        Effects::of(self.attempts[skipped..].iter().map(|attempt| &attempt.action))
    }
}

/// What some actions add up to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effects {
    /// Whether any skill ran, even a `read`.
    pub(crate) any_skill: Executed,
    /// Whether a `write` or an `idempotent` skill ran.
    pub(crate) changes: Executed,
    /// Whether a write ran, even to say no.
    pub(crate) writes_started: Executed,
    has_completed_write: bool,
    has_write_in_doubt: bool,
    /// The same two for `write` and `idempotent` skills alike.
    pub(crate) has_completed_change: bool,
    pub(crate) has_change_in_doubt: bool,
}

impl Effects {
    fn of<'a>(actions: impl Iterator<Item = &'a Action>) -> Self {
        let mut effects = Self::default();
        for action in actions {
            let executed = Executed::from(action.execution);
            effects.any_skill = effects.any_skill.max(executed);
            if action.effect != Effect::Read {
                effects.changes = effects.changes.max(executed);
            }
            if action.counts_as_write {
                effects.writes_started = effects.writes_started.max(executed);
            }
            // All that can follow a doubt is a retry of the same `idempotent` version, whose result ends it.
            if action.effect != Effect::Read
                && matches!(action.execution, Execution::InDoubt | Execution::Completed)
            {
                effects.has_change_in_doubt = action.execution == Execution::InDoubt;
                effects.has_completed_change |= action.execution == Execution::Completed;
            }
            if action.may_have_written() {
                effects.has_write_in_doubt = action.execution == Execution::InDoubt;
                effects.has_completed_write |= action.execution == Execution::Completed;
            }
        }
        effects
    }

    /// If so, nothing may do the same work again.
    pub(crate) fn may_have_written(self) -> bool {
        self.has_completed_write || self.has_write_in_doubt
    }

    /// The strongest effect of a version that takes the request over. One that calls the work a `write`
    /// must not follow one that may have done it.
    pub(crate) fn strongest_to_follow(self) -> Effect {
        if self.changes == Executed::No { Effect::Write } else { Effect::Idempotent }
    }

    /// Makes a call's failure say what the call has done.
    pub(crate) fn apply_to(self, mut failure: Failure) -> Failure {
        failure.executed = failure.executed.max(self.changes);
        if !self.may_have_written() {
            return failure;
        }
        if failure.undone_steps.is_some() {
            // Its hint says how things stand.
        } else if self.has_write_in_doubt && failure.error.is_outage() {
            failure.error = Code::OutcomeUnknown;
            failure.executed = Executed::Unknown;
            failure.hint = Code::OutcomeUnknown.usual_hint().into();
        } else if failure.completed_steps.is_some() {
            failure.hint =
                "Earlier steps took effect, so do not start it again. Tell the user how far it got.".into();
        } else if failure.error.is_outage() {
            failure.hint =
                "It did run, so do not call again. Tell the user that its answer was lost.".into();
        }
        failure.forbid_retry();
        failure
    }
}

#[cfg(test)]
mod tests {
    use super::Execution::{Completed, Declined, InDoubt, NotStarted};
    use super::*;

    fn action(step: &str, effect: Effect, execution: Execution) -> Action {
        Action { step: step.into(), effect, counts_as_write: effect == Effect::Write, execution }
    }

    fn outage_after(actions: &[Action]) -> (Code, Executed, bool) {
        let failure = Effects::of(actions.iter()).apply_to(Failure::overloaded("busy"));
        assert_eq!(failure.retry_after_ms.is_some(), failure.retryable);
        (failure.error.clone(), failure.executed, failure.retryable)
    }

    #[test]
    fn an_outage_says_what_ran_and_invites_no_second_write() {
        let cases = [
            (Effect::Read, Completed, (Code::Unavailable, Executed::No, true)),
            (Effect::Idempotent, InDoubt, (Code::Unavailable, Executed::Unknown, true)),
            (Effect::Idempotent, Completed, (Code::Unavailable, Executed::Yes, true)),
            (Effect::Write, NotStarted, (Code::Unavailable, Executed::No, true)),
            (Effect::Write, InDoubt, (Code::OutcomeUnknown, Executed::Unknown, false)),
            (Effect::Write, Completed, (Code::ExecutionFailed, Executed::Yes, false)),
        ];
        for (effect, execution, expected) in cases {
            assert_eq!(outage_after(&[action("", effect, execution)]), expected);
        }
    }

    #[test]
    fn a_doubt_about_the_last_write_outweighs_the_writes_before_it() {
        let actions =
            [action("/a", Effect::Write, Completed), action("/b", Effect::Write, InDoubt)];
        assert_eq!(outage_after(&actions), (Code::OutcomeUnknown, Executed::Unknown, false));
    }

    #[test]
    fn a_step_answers_for_what_is_under_it_and_not_for_its_namesakes() {
        let inherited = vec![
            action("/pay/backup", Effect::Write, Completed),
            action("/ship", Effect::Write, Declined),
        ];
        let record = EffectRecord { inherited, attempts: Vec::new() };
        assert!(record.under("").may_have_written());
        assert!(record.under("/pay").may_have_written());
        assert!(!record.under("/pa").may_have_written());
        assert!(!record.under("/ship").may_have_written());
        assert_eq!(record.since(0).changes, Executed::No);
    }
}
