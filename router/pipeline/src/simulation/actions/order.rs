//! What one caller does to get one thing done, and what must then be true of the workers' ledger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::approver::Answers;
use super::{LoadBalancer, THRESHOLD, sleep_up_to};
use crate::Pipeline;
use crate::identity::Caller;
use crate::outcome::{Executed, Failure, Outcome};
use crate::simulation::side_effects::check_failure;
use crate::simulation::worker::{Ledger, Run};
use crate::simulation::{Tally, count, fleet};

const TRIES: usize = 3;
const LOOKS_AT_A_PENDING_CALL: usize = 5;
const CALLED_SKILLS: [&str; 4] = ["sim.pay", "sim.export", "sim.trip", "sim.trip"];
const STEPS_OF_TRIP: [&str; 4] = ["hold", "insure", "pay", "ship"];

#[derive(Debug)]
pub(super) struct Order {
    entry: u64,
    skill: &'static str,
    amount: u32,
    is_insured: bool,
    sends_key: bool,
    /// Of the calls that it was told are pending.
    pending_ids: BTreeSet<String>,
    /// `None` where the caller left.
    outcomes: Vec<Option<Outcome>>,
}

impl Order {
    /// With a key it repeats whatever it is told. Without, only when it is told that nothing ran.
    pub(super) async fn place(entry: u64, pay_has_key: bool, balancer: &LoadBalancer) -> Self {
        let mut order = Self {
            entry,
            skill: fastrand::choice(CALLED_SKILLS).unwrap(),
            amount: fastrand::u32(..2 * THRESHOLD),
            is_insured: fastrand::bool(),
            sends_key: fastrand::bool(),
            pending_ids: BTreeSet::new(),
            outcomes: Vec::new(),
        };
        let has_key = order.sends_key || (pay_has_key && order.skill == "sim.pay");
        for _ in 0..TRIES {
            sleep_up_to(3000).await;
            let soon = Duration::from_millis(fastrand::u64(1..300));
            let patience = if fastrand::u8(..5) == 0 { soon } else { Duration::from_secs(30) };
            let outcome = timeout(patience, order.send(balancer.pick())).await.ok();
            order.outcomes.push(outcome);
            if fastrand::bool() {
                order.follow_if_pending(balancer).await;
            }
            let has_done_nothing =
                |failure: &Failure| !failure.is_pending() && failure.executed == Executed::No;
            if !has_key && !order.last_failure().is_some_and(has_done_nothing) {
                break;
            }
        }
        order
    }

    async fn send(&mut self, router: Arc<Pipeline>) -> Outcome {
        let mut call = fleet::call(self.skill, self.entry);
        let arguments =
            json!({"entry": self.entry, "amount": self.amount, "is_insured": self.is_insured});
        call.arguments = arguments.to_string().into();
        call.options.idempotency_key = self.sends_key.then(|| self.entry.to_string());
        call.options.is_async = fastrand::u8(..4) == 0;
        let outcome = router.call(call).await;
        if let Some(pending) = outcome.as_ref().err().filter(|failure| failure.is_pending()) {
            self.pending_ids.insert(pending.meta.call_id.clone());
        }
        outcome
    }

    fn last_failure(&self) -> Option<&Failure> {
        self.outcomes.last()?.as_ref()?.as_ref().err()
    }

    async fn follow_if_pending(&mut self, balancer: &LoadBalancer) {
        let caller = Caller::anonymous(false);
        for _ in 0..LOOKS_AT_A_PENDING_CALL {
            let Some(pending) = self.last_failure().filter(|it| it.is_pending()) else { return };
            let call_id = &pending.meta.call_id;
            let router = balancer.pick();
            let result = if fastrand::u8(..10) == 0 {
                router.cancel(&caller, call_id).await
            } else {
                router.result(&caller, call_id, Duration::from_secs(2)).await
            };
            self.outcomes.extend(result.ok().map(|result| Some(result.outcome)));
        }
    }

    pub(super) async fn fetch_last_results(&mut self, router: &Pipeline) {
        let caller = Caller::anonymous(false);
        for call_id in &self.pending_ids {
            let result = router.result(&caller, call_id, Duration::ZERO).await;
            let outcome = result.unwrap_or_else(|_| panic!("{call_id} is lost: {self:#?}")).outcome;
            assert!(!outcome.as_ref().is_err_and(Failure::is_pending), "it never ends: {self:#?}");
            self.outcomes.push(Some(outcome));
        }
    }

    pub(super) fn check(&self, ledger: &Ledger, answers: &Answers) {
        let runs = ledger.runs_of(self.entry);
        let done: Vec<&str> =
            runs.iter().filter(|run| run.took_effect).map(|run| run.step.as_str()).collect();
        let story = || format!("{runs:#?}\n{self:#?}");
        assert_eq!(
            BTreeSet::from_iter(&done).len(),
            done.len(),
            "a write was done twice: {}",
            story()
        );

        for payment in runs.iter().filter(|run| run.skill == "sim.pay" && self.amount > THRESHOLD) {
            answers.check_was_approved(payment);
        }
        if self.skill == "sim.trip" {
            assert!(self.is_a_possible_trip(&done), "steps out of order: {}", story());
        }
        for outcome in self.outcomes.iter().flatten() {
            match outcome {
                Ok(_) if self.skill == "sim.trip" => assert_eq!(done, self.steps(), "{}", story()),
                Ok(_) => assert_eq!(done.len(), 1, "it was answered without running: {}", story()),
                Err(failure) if failure.is_pending() => {}
                Err(failure) => {
                    check_failure(failure, runs);
                    check_undone_steps(failure, runs);
                }
            }
        }
    }

    fn steps(&self) -> Vec<&'static str> {
        STEPS_OF_TRIP.into_iter().filter(|step| self.is_insured || *step != "insure").collect()
    }

    /// Some steps in order, and then perhaps the undos of the last of them, in reverse.
    fn is_a_possible_trip(&self, done: &[&str]) -> bool {
        let (steps, undos) = done.split_at(done.partition_point(|it| !it.starts_with("undo")));
        let undoes_in_reverse = undos.len() <= steps.len()
            && undos
                .iter()
                .zip(steps.iter().rev())
                .all(|(undo, step)| *undo == format!("undo {step}"));
        self.steps().starts_with(steps) && undoes_in_reverse
    }

    pub(super) fn count(&self, tally: &mut Tally) {
        for outcome in &self.outcomes {
            count(tally, outcome.as_ref());
            let Some(outcome) = outcome else { continue };
            let meta = outcome.as_ref().map_or_else(|failure| &failure.meta, |answer| &answer.meta);
            let mut seen: Vec<&str> = meta.approvals.iter().map(|it| it.verdict.name()).collect();
            if let Err(failure) = outcome {
                seen.extend(failure.undone_steps.iter().flatten().map(|_| "undone"));
                seen.extend(failure.failed_undo.iter().map(|_| "failed undo"));
            }
            for name in seen {
                *tally.entry(name.into()).or_default() += 1;
            }
        }
    }
}

fn check_undone_steps(failure: &Failure, runs: &[Run]) {
    for step in failure.undone_steps.iter().flatten() {
        let undoes_it = |run: &Run| run.took_effect && run.step == format!("undo {step}");
        assert!(runs.iter().any(undoes_it), "{step} was not undone: {failure:#?}\n{runs:#?}");
    }
}
