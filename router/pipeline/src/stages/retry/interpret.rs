//! What an attempt amounts to: for its call, for the record of effects, and for the instance.

use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::text::clip;
use skillway_proto::v1::invoke_response::Outcome as Reply;
use skillway_proto::{MAX_RESULT_BYTES, RESULT_TOO_LARGE, v1 as wire};
use skillway_registry::{Health, Status};

use super::{RetryLoop, worker_error};
use crate::effects::Execution;
use crate::fleet::{Fault, Permit, Replica, Verdict, health_from_wire};
use crate::memory_budget::RESULTS;
use crate::outcome::{Answer, Code, Content, Failure, Meta, Outcome, Path};
use crate::table::CompiledContract;

const MAX_LOGGED_DETAIL_BYTES: usize = 300;

/// What happened on the wire.
#[allow(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Event {
    /// The handshake failed or the request did not leave.
    NotSent(String),
    /// It could not be stored, got no turn at a quota, or must not start.
    HeldBack(Failure),
    /// It was sent, and its call was cancelled meanwhile.
    Cancelled(Failure),
    Replied(wire::InvokeResponse),
    Broke(String),
    /// The worker's gRPC layer answered with an error.
    Status(tonic::Code, String),
    TooLarge(String),
    ReplyTooLarge,
    NoRoom,
    WentSilent,
    TimedOut,
    /// The time ran out while the router itself was stalled, and the reply may be waiting unread.
    Overslept,
}

/// What the retry loop is to do next.
#[allow(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Ending {
    /// A result, or an error that no other instance would improve on.
    Answered(Outcome),
    /// Nothing ran, and it does not count as an attempt.
    Skipped { is_full: bool },
    /// `at_once` when the trouble is this instance's alone, so that waiting would help nothing.
    Failed { failure: Failure, at_once: bool },
}

pub(super) struct Finding {
    /// The attempt's `outcome` in the call log.
    pub(super) label: &'static str,
    pub(super) detail: String,
    pub(super) execution: Execution,
    pub(super) verdict: Verdict,
    pub(super) ending: Ending,
}

impl Finding {
    fn skipped(label: &'static str, detail: String) -> Self {
        Self {
            label,
            detail,
            execution: Execution::NotStarted,
            verdict: Verdict::Unused,
            ending: Ending::Skipped { is_full: false },
        }
    }

    fn busy() -> Self {
        let ending = Ending::Skipped { is_full: true };
        Self { verdict: Verdict::Busy, ending, ..Self::skipped("refused", "busy".into()) }
    }

    /// A failure that counts against the replica. `class` is all that other callers learn of it.
    fn fault(label: &'static str, failure: Failure, class: &str, execution: Execution) -> Self {
        Self {
            label,
            detail: clip(&failure.detail, MAX_LOGGED_DETAIL_BYTES).into(),
            execution,
            verdict: Verdict::Faulted(Fault::new(failure.error.clone(), class)),
            ending: Ending::Failed { failure, at_once: false },
        }
    }

    /// An error that ends the call, and says nothing about the replica.
    fn error(failure: Failure, execution: Execution) -> Self {
        Self {
            label: "error",
            detail: failure.detail.clone(),
            execution,
            verdict: Verdict::Unused,
            ending: Ending::Answered(Err(failure)),
        }
    }

    fn without_backoff(mut self) -> Self {
        if let Ending::Failed { at_once, .. } = &mut self.ending {
            *at_once = true;
        }
        self
    }
}

impl RetryLoop<'_> {
    pub(super) fn interpret(&self, event: Event, permit: &Permit, took: Duration) -> Finding {
        let name = &self.target.skill.id;
        match event {
            Event::NotSent(reason) => Finding::skipped("not_sent", reason),
            Event::HeldBack(failure) => {
                Finding { label: "not_sent", ..Finding::error(failure, Execution::NotStarted) }
            }
            Event::Cancelled(failure) => {
                Finding { label: "cancelled", ..Finding::error(failure, Execution::InDoubt) }
            }
            Event::Replied(response) => self.interpret_reply(response, permit, took),
            Event::Broke(cause) => {
                let cause = worker_error::tidy(&cause);
                let detail = format!("the worker for {name} was lost during the call: {cause}");
                let failure = Failure::new(Code::Unavailable, detail);
                let finding =
                    Finding::fault("broken", failure, "connection_lost", Execution::InDoubt);
                if self.latest_version().replicas.len() > 1 {
                    finding.without_backoff()
                } else {
                    finding
                }
            }
            Event::Status(code, message) => {
                let detail =
                    format!("the worker answered {code:?}: {}", worker_error::tidy(&message));
                let failure = Failure::new(Code::ExecutionFailed, detail);
                Finding::fault("fault", failure, &format!("grpc.{code:?}"), Execution::InDoubt)
            }
            Event::TooLarge(message) => {
                let detail = format!("the arguments are more than the worker for {name} takes");
                let failure = Failure::new(Code::TooLarge, detail);
                Finding { detail: message, ..Finding::error(failure, Execution::NotStarted) }
            }
            Event::ReplyTooLarge => self.result_too_large(),
            Event::NoRoom => Finding::error(RESULTS.refusal(), Execution::Completed),
            Event::WentSilent => {
                let detail = format!("the worker for {name} stopped answering");
                let failure = Failure::new(Code::Unavailable, detail);
                Finding::fault("rescued", failure, "stopped_answering", Execution::InDoubt)
                    .without_backoff()
            }
            Event::TimedOut => self.interpret_timeout(took),
            Event::Overslept => {
                Finding { verdict: Verdict::Unused, ..self.interpret_timeout(took) }
            }
        }
    }

    /// Another try would compute the same result again.
    fn result_too_large(&self) -> Finding {
        let name = &self.target.skill.id;
        let detail =
            format!("{name} ran, and its result is over the limit of {MAX_RESULT_BYTES} bytes");
        let hint = if self.target.counts_as_write() {
            "It has taken effect, so do not call again. Tell the user that its result cannot be shown."
        } else {
            "Ask for less, such as fewer rows or a shorter period."
        };
        let failure = Failure::new(Code::TooLarge, detail).hint(hint);
        Finding { verdict: Verdict::Answered, ..Finding::error(failure, Execution::Completed) }
    }

    fn interpret_timeout(&self, took: Duration) -> Finding {
        let detail = format!("{} did not answer in {} ms", self.target.skill.id, took.as_millis());
        let failure = Failure::new(Code::Timeout, detail);
        let finding = Finding::fault("timeout", failure, "", Execution::InDoubt).without_backoff();

        // Running out of time is the instance's fault only if it had its fair share of it.
        let CompiledContract { timeout, attempt_timeout, .. } = &*self.target.compiled;
        let promised_p95 = self.target.route.version.published.promised_p95();
        let fair_shares = [Some(*timeout / 2), *attempt_timeout, promised_p95.map(|p95| p95 * 4)];
        if fair_shares.into_iter().flatten().any(|share| took >= share) {
            finding
        } else {
            Finding { verdict: Verdict::Abandoned, ..finding }
        }
    }

    fn interpret_reply(
        &self,
        response: wire::InvokeResponse,
        permit: &Permit,
        took: Duration,
    ) -> Finding {
        let replica = &permit.replica;
        replica.instance.note_reply();
        replica.confirm(health_in(&response));
        if let Some(Reply::Refused(_)) = response.outcome
            && let Err(reason) = replica.suits(permit.accepts_degraded, &self.required)
        {
            return Finding::skipped("refused", reason);
        }
        self.interpret_answer(response, replica, took)
    }

    pub(super) fn interpret_answer(
        &self,
        response: wire::InvokeResponse,
        replica: &Replica,
        took: Duration,
    ) -> Finding {
        let health = health_in(&response);
        match response.outcome {
            Some(Reply::Refused(_)) => Finding::busy(),
            Some(Reply::Error(error)) => self.interpret_error(&error),
            Some(Reply::Result(result)) => {
                let content = Content::of(response.content, response.result_is_content);
                let meta = self.meta_of_result(replica, &health);
                self.interpret_result(Answer { result, content, meta: meta.into() }, took)
            }
            None => {
                let detail = "the worker's reply has neither a result nor an error";
                let failure = Failure::new(Code::InvalidResult, detail);
                Finding::fault("invalid_result", failure, "empty_reply", Execution::InDoubt)
            }
        }
    }

    fn interpret_error(&self, error: &wire::SkillError) -> Finding {
        let unless_not_started =
            |execution| if error.not_started { Execution::NotStarted } else { execution };
        if error.error_class == RESULT_TOO_LARGE {
            return self.result_too_large();
        }
        if error.fault {
            let class = if error.error_class.is_empty() { &error.code } else { &error.error_class };
            let execution = unless_not_started(Execution::InDoubt);
            return Finding::fault("fault", worker_error::fault(error), class, execution);
        }
        let failure = worker_error::own(error, &self.target.compiled.contract);
        Finding {
            detail: failure.error.name().into(),
            verdict: Verdict::Answered,
            ..Finding::error(failure, unless_not_started(Execution::Declined))
        }
    }

    pub(super) fn meta_of(&self, replica: &Replica) -> Meta {
        Meta { instance: replica.instance.address.clone(), ..self.target.meta() }
    }

    fn meta_of_result(&self, replica: &Replica, health: &Health) -> Meta {
        if health.status != Status::Degraded {
            return Meta { path: Some(Path::Healthy), ..self.meta_of(replica) };
        }
        let declared = &self.target.compiled.contract.spec().capabilities;
        let lost = declared.iter().filter(|name| !health.capabilities.contains(name));
        Meta {
            path: Some(Path::Degraded),
            reason: health.reason.clone(),
            missing_capabilities: lost.cloned().collect(),
            ..self.meta_of(replica)
        }
    }

    fn interpret_result(&self, mut answer: Answer, took: Duration) -> Finding {
        let compiled = &self.target.compiled;
        let missing = &answer.meta.missing_capabilities;
        let checked = match compiled
            .checker
            .result_to_pass_on(&answer.result, &compiled.fields_of(missing))
        {
            Ok(checked) => checked,
            Err(problems) => {
                let detail = format!("{} broke its contract: {problems}", answer.meta.skill);
                let failure = Failure::new(Code::InvalidResult, detail);
                return Finding::fault("invalid_result", failure, "", Execution::Completed);
            }
        };
        let promised_p95 = self.target.route.version.published.promised_p95();
        let verdict = Verdict::Served { took, promised_p95 };
        let execution = Execution::Completed;

        // A capability can go during the call. A write's answer is given even so, since it has run.
        if let Some(lost) = self.required.iter().find(|name| missing.contains(name))
            && !self.target.counts_as_write()
        {
            let detail = format!("{lost} is lost ({})", answer.meta.reason);
            let failure = Failure::new(Code::Unavailable, &detail);
            let ending = Ending::Failed { failure, at_once: true };
            return Finding { label: "lacking", detail, execution, verdict, ending };
        }
        answer.meta.fallback_used = !checked.filled.is_empty();
        answer.meta.filled_defaults = checked.filled;
        answer.meta.mismatches = checked.mismatches;
        if let Some(rewritten) = checked.rewritten {
            answer.result = Bytes::from(rewritten);
        }
        let ending = Ending::Answered(Ok(answer));
        Finding { label: "ok", detail: String::new(), execution, verdict, ending }
    }
}

fn health_in(response: &wire::InvokeResponse) -> Health {
    let reported = match &response.outcome {
        Some(Reply::Refused(health)) => Some(health),
        _ => response.health.as_ref(),
    };
    reported.map_or_else(Health::default, health_from_wire)
}
