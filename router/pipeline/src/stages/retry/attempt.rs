//! One approach to one instance: the handshake, the request, and what the reply amounts to.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::json::sha256;
use skillway_contracts::text::clip;
use skillway_proto::v1::invoke_response::Outcome as Reply;
use skillway_proto::v1::{self as wire};
use skillway_registry::{Health, Status};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{RetryLoop, worker_error};
use crate::effects::AttemptRecord;
use crate::fleet::{Permit, Replica, Verdict, health_from_wire};
use crate::memory_budget::RESULTS;
use crate::outcome::{Answer, Code, Content, Executed, Failure, Meta, Outcome, Path};
use crate::table::CompiledContract;
use crate::transport::LinkError;

#[allow(
    clippy::large_enum_variant,
    reason = "the large variant is the usual one, and boxing it would cost every call"
)]
pub(super) enum Ending {
    /// A result, or the skill's own error.
    Answered(Outcome),
    /// Nothing ran, and it does not count as an attempt.
    Passed { is_full: bool },
    /// `at_once` when the trouble is this instance's alone, so that waiting would help nothing.
    Failed { failure: Failure, at_once: bool },
}

/// What happened on the wire.
#[allow(clippy::large_enum_variant, reason = "as above")]
enum Event {
    /// The handshake failed or the request did not leave.
    NotSent(String),
    Replied(wire::InvokeResponse),
    Broke(String),
    /// The worker's gRPC layer answered with an error.
    Status(tonic::Code, String),
    NoRoom,
    WentSilent,
    TimedOut,
}

impl RetryLoop<'_> {
    /// `has_spare` says that another attempt could follow this one.
    pub(super) async fn attempt(&self, mut permit: Permit, has_spare: bool) -> Ending {
        let replica = permit.replica.clone();
        let index = self.open_record(&replica);
        let span = self.call.span.attempt(replica.skill.as_str());
        span.set("server.address", &replica.instance.address);

        let handshake = timeout_at(self.deadline, replica.handshake())
            .await
            .unwrap_or_else(|_| Err("the deadline passed".into()));
        let sent_at = Instant::now();
        let event =
            match handshake.and_then(|()| replica.suits(permit.accepts_degraded, &self.required)) {
                Ok(()) => {
                    self.call.state().attempts[index].counted = true;
                    self.send(&permit, span.headers(), has_spare).await
                }
                Err(reason) => Event::NotSent(reason),
            };
        let (label, detail, mut ending) = self.interpret(event, &mut permit, sent_at.elapsed());

        if let Ending::Answered(Err(failure)) | Ending::Failed { failure, .. } = &mut ending {
            span.fail(failure.error.name());
            failure.meta = self.meta(&replica);
        }
        let record = &mut self.call.state().attempts[index];
        record.outcome = label;
        record.detail = detail;
        record.counted = !matches!(ending, Ending::Passed { .. });
        record.duration_ms =
            Some(((self.call.elapsed_ms() - record.start_ms) * 1000.0).round() / 1000.0);
        ending
    }

    fn open_record(&self, replica: &Replica) -> usize {
        let Meta { skill, version, instance, .. } = self.meta(replica);
        let start_ms = self.call.elapsed_ms();
        let detail = String::new();
        let attempts = &mut self.call.state().attempts;
        attempts.push(AttemptRecord {
            skill,
            version,
            instance,
            outcome: "cancelled",
            detail,
            counted: false,
            start_ms,
            duration_ms: None,
        });
        attempts.len() - 1
    }

    fn meta(&self, replica: &Replica) -> Meta {
        let skill = replica.skill.to_string();
        let version = replica.version.clone();
        let instance = replica.instance.address.clone();
        Meta { skill, version, instance, ..Meta::default() }
    }

    async fn send(&self, permit: &Permit, trace: http::HeaderMap, has_spare: bool) -> Event {
        let call = self.call;
        let replica = &permit.replica;
        let scoped = |key: &String| {
            let asked =
                call.state().skill.as_ref().map(|skill| skill.id.to_string()).unwrap_or_default();
            sha256(
                &[
                    call.caller.name.as_str(),
                    &asked,
                    self.request.step,
                    replica.skill.as_str(),
                    key,
                ]
                .map(str::as_bytes),
            )
        };
        let invocation = wire::InvokeRequest {
            skill: replica.skill.to_string(),
            version: replica.version.clone(),
            arguments: self.target.arguments.clone(),
            accept_degraded: permit.accepts_degraded,
            required_capabilities: self.required.clone(),
            call_id: call.id(),
            idempotency_key: call.options.idempotency_key.as_ref().map(scoped).unwrap_or_default(),
            caller: call.caller.name.clone(),
        };
        let now = Instant::now();
        let until = self
            .target
            .compiled
            .attempt_timeout
            .map_or(self.deadline, |limit| self.deadline.min(now + limit));
        replica.instance.note_sent();
        tokio::select! {
            biased;
            reply = replica.instance.link.invoke(invocation, trace, until.saturating_duration_since(now), call.progress.as_ref()) => match reply {
                Ok(response) => Event::Replied(response),
                Err(LinkError::Broken(cause)) => Event::Broke(cause),
                Err(LinkError::Status(code, message)) => Event::Status(code, message),
                Err(LinkError::NoRoom) => Event::NoRoom,
                Err(LinkError::NeverSent(cause)) => Event::NotSent(cause),
                Err(LinkError::Unreachable(cause)) => {
                    replica.instance.note_unreachable(cause.clone());
                    Event::NotSent(cause)
                }
            },
            () = self.time_up(until) => Event::TimedOut,
            () = self.rescue(replica, has_spare), if self.target.compiled.effect.is_retry_safe() => Event::WentSilent,
        }
    }

    async fn time_up(&self, until: Instant) {
        if let Some(handover) = self.handover().filter(|handover| *handover < until) {
            sleep_until(handover).await;
            if self.another_could_serve() {
                return;
            }
        }
        sleep_until(until).await;
    }

    /// Completes when the instance has gone silent and there is somewhere better to go. Until there is,
    /// waiting is the call's only chance.
    async fn rescue(&self, replica: &Arc<Replica>, has_spare: bool) {
        loop {
            replica.silence().await;
            let has_stand_in = self.chain().iter().any(|entry| entry.skill.is_none())
                || self.another_could_serve();
            if has_stand_in
                || (has_spare
                    && self.replicas().iter().any(|other| other.could_serve(&self.required)))
            {
                return;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// The label and detail for the log, and the ending. It also gives the permit its verdict.
    fn interpret(
        &self,
        event: Event,
        permit: &mut Permit,
        took: Duration,
    ) -> (&'static str, String, Ending) {
        let name = &self.target.skill.id;
        let (label, failure, at_once) = match event {
            Event::NotSent(reason) => {
                permit.verdict = Verdict::Unused;
                return ("not_sent", reason, Ending::Passed { is_full: false });
            }
            Event::Replied(response) => return self.interpret_reply(response, permit, took),
            Event::Broke(cause) => {
                let detail = format!(
                    "the worker for {name} was lost during the call: {}",
                    worker_error::tidy(&cause)
                );
                ("broken", Failure::new(Code::Unavailable, detail), self.replicas().len() > 1)
            }
            Event::Status(code, message) if worker_error::is_about_size(code, &message) => {
                permit.verdict = Verdict::Unused;
                let failure = Failure::new(
                    Code::TooLarge,
                    format!("the arguments are more than the worker for {name} takes"),
                );
                return ("error", message, Ending::Answered(Err(failure)));
            }
            Event::Status(code, message) => {
                let detail =
                    format!("the worker answered {code:?}: {}", worker_error::tidy(&message));
                ("fault", Failure::new(Code::ExecutionFailed, detail), false)
            }
            Event::NoRoom => {
                permit.verdict = Verdict::Unused;
                let failure = RESULTS.refusal().executed(Executed::Yes);
                let failure = if self.target.compiled.effect.is_retry_safe() {
                    failure
                } else {
                    failure.for_a_write()
                };
                return ("error", failure.detail.clone(), Ending::Answered(Err(failure)));
            }
            Event::WentSilent => (
                "rescued",
                Failure::new(Code::Unavailable, format!("the worker for {name} stopped answering")),
                true,
            ),
            Event::TimedOut => {
                let failure = Failure::new(
                    Code::Timeout,
                    format!("{name} did not answer in {} ms", took.as_millis()),
                );
                // Running out of time is the instance's fault only if it had its fair share of it.
                let CompiledContract { timeout, attempt_timeout, promised_p95, .. } =
                    &*self.target.compiled;
                let had_its_time =
                    [Some(*timeout / 2), *attempt_timeout, promised_p95.map(|p95| p95 * 4)]
                        .into_iter()
                        .flatten()
                        .any(|fair| took >= fair);
                if !had_its_time {
                    return (
                        "timeout",
                        failure.detail.clone(),
                        self.failed(failure.executed(Executed::Unknown), true),
                    );
                }
                ("timeout", failure, true)
            }
        };
        self.fault(label, failure.executed(Executed::Unknown), at_once, permit)
    }

    fn interpret_reply(
        &self,
        response: wire::InvokeResponse,
        permit: &mut Permit,
        took: Duration,
    ) -> (&'static str, String, Ending) {
        let replica = permit.replica.clone();
        let reported = if let Some(Reply::Refused(health)) = &response.outcome {
            Some(health)
        } else {
            response.health.as_ref()
        };
        let health = reported.map_or_else(Health::default, health_from_wire);
        replica.instance.note_reply();
        replica.confirm(health.clone());
        match response.outcome {
            Some(Reply::Refused(_)) => {
                permit.verdict = Verdict::Unused;
                let unsuited = replica.suits(permit.accepts_degraded, &self.required).err();
                let is_full = unsuited.is_none();
                ("refused", unsuited.unwrap_or_else(|| "busy".into()), Ending::Passed { is_full })
            }
            Some(Reply::Error(error)) if error.fault => {
                self.fault("fault", worker_error::fault(&error), false, permit)
            }
            Some(Reply::Error(error)) => {
                permit.verdict = Verdict::Answered;
                let failure = worker_error::own(&error, &self.target.compiled.contract);
                ("error", failure.error.name().into(), Ending::Answered(Err(failure)))
            }
            Some(Reply::Result(result)) => {
                let content = Content::of(response.content, response.result_is_content);
                self.interpret_result(result, content, &health, permit, took)
            }
            None => {
                let failure = Failure::new(
                    Code::InvalidResult,
                    "the worker's reply has neither a result nor an error",
                );
                self.fault("invalid_result", failure.executed(Executed::Unknown), false, permit)
            }
        }
    }

    fn interpret_result(
        &self,
        result: Bytes,
        content: Content,
        health: &Health,
        permit: &mut Permit,
        took: Duration,
    ) -> (&'static str, String, Ending) {
        let compiled = &self.target.compiled;
        let mut meta = Meta { path: Some(Path::Healthy), ..self.meta(&permit.replica) };
        if health.status == Status::Degraded {
            let lost = compiled
                .contract
                .spec()
                .capabilities
                .iter()
                .filter(|name| !health.capabilities.contains(name));
            meta.path = Some(Path::Degraded);
            meta.reason = health.reason.clone();
            meta.missing_capabilities = lost.cloned().collect();
        }
        let checked =
            match compiled.checker.result(&result, &compiled.fields_of(&meta.missing_capabilities))
            {
                Ok(checked) => checked,
                Err(problems) => {
                    let failure = Failure::new(
                        Code::InvalidResult,
                        format!("{} broke its contract: {problems}", meta.skill),
                    );
                    return self.fault(
                        "invalid_result",
                        failure.executed(Executed::Yes),
                        false,
                        permit,
                    );
                }
            };
        permit.verdict = Verdict::Served { took, promised_p95: compiled.promised_p95 };
        // A capability can go during the call. A write's answer is given even so, since it has run.
        if let Some(lost) = self
            .required
            .iter()
            .find(|name| meta.missing_capabilities.contains(name))
            .filter(|_| compiled.effect.is_retry_safe())
        {
            let failure =
                Failure::new(Code::Unavailable, format!("{lost} is lost ({})", health.reason));
            return (
                "lacking",
                failure.detail.clone(),
                self.failed(failure.executed(Executed::Yes), true),
            );
        }
        meta.fallback_used = !checked.filled.is_empty();
        meta.filled_defaults = checked.filled;
        (
            "ok",
            String::new(),
            Ending::Answered(Ok(Answer {
                result: checked.rewritten.map_or(result, Bytes::from),
                content,
                meta,
            })),
        )
    }

    /// A failure that counts against the replica.
    fn fault(
        &self,
        label: &'static str,
        failure: Failure,
        at_once: bool,
        permit: &mut Permit,
    ) -> (&'static str, String, Ending) {
        let detail = clip(&failure.detail, 300).into_owned();
        permit.verdict = Verdict::Faulted(detail.clone());
        (label, detail, self.failed(failure, at_once))
    }

    /// Every failed attempt passes through here, which is what keeps a write from running twice.
    fn failed(&self, failure: Failure, at_once: bool) -> Ending {
        Ending::Failed {
            failure: if self.target.compiled.effect.is_retry_safe() {
                failure
            } else {
                failure.for_a_write()
            },
            at_once,
        }
    }
}
