//! One approach to one instance: the handshake and the request. It adds itself to the call's
//! record of effects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use prost::Message;
use skillway_proto::v1 as wire;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::RetryLoop;
use super::interpret::{Ending, Event, Finding};
use crate::effects::{Action, AttemptRecord, Execution};
use crate::fleet::{Permit, Replica, Sample, SampleKind, Verdict};
use crate::outcome::Failure;
use crate::quota::Turn;
use crate::transport::LinkError;

const LOOK_FOR_RESCUE_EVERY: Duration = Duration::from_millis(250);
/// A timer that is this late shows that the router was not running.
const STALL: Duration = Duration::from_millis(500);

impl RetryLoop<'_> {
    /// `has_spare` says that another attempt could follow this one.
    pub(super) async fn attempt(
        &self,
        mut permit: Permit,
        turn: Option<Turn>,
        has_spare: bool,
    ) -> Ending {
        let replica = permit.replica.clone();
        let index = self.note_attempt(&replica);
        let span = self.call.span.attempt(replica.skill.as_str());
        span.set("server.address", &replica.instance.address);
        if let Some(build) = &self.target.route.version.build {
            span.set("skillway.build", build.id.as_str());
        }

        let handshake = timeout_at(self.deadline, replica.handshake())
            .await
            .unwrap_or_else(|_| Err("the deadline passed".into()));
        let is_suited =
            handshake.and_then(|()| replica.suits(permit.accepts_degraded, &self.required));
        let cleared = match is_suited {
            Ok(()) => self.clear_to_send(&replica, turn).await.map_err(Event::HeldBack),
            Err(reason) => Err(Event::NotSent(reason)),
        };
        let sent_at = Instant::now();
        let event = match cleared {
            Ok(attempt_id) => {
                self.record_sending(index);
                self.send(&permit, attempt_id, span.headers(), has_spare).await
            }
            Err(not_sent) => not_sent,
        };

        let took = sent_at.elapsed();
        let has_timed_out = matches!(event, Event::TimedOut);
        if let Event::Replied(response) = &event {
            self.call.offload.if_large(response.encoded_len()).await;
        }
        let mut finding = self.interpret(event, &permit, took);
        permit.sample = self.sample_of(&finding.verdict, has_timed_out, took);
        self.close_record(index, &mut finding);
        permit.verdict = finding.verdict;
        if let Ending::Answered(Err(failure)) | Ending::Failed { failure, .. } = &mut finding.ending
        {
            span.fail(failure.error.name());
            failure.meta = self.meta_of(&replica);
        }
        finding.ending
    }

    fn sample_of(&self, verdict: &Verdict, has_timed_out: bool, took: Duration) -> Option<Sample> {
        let kind = match verdict {
            Verdict::Served { .. } => SampleKind::Answered,
            Verdict::Faulted(_) if has_timed_out => SampleKind::TimedOut,
            Verdict::Abandoned if has_timed_out => SampleKind::CutShort,
            _ => return None,
        };
        let compiled = &self.target.compiled;
        Some(Sample { kind, took, timeout: compiled.attempt_timeout.unwrap_or(compiled.timeout) })
    }

    /// Returns the attempt's id, which is empty unless it is stored.
    async fn clear_to_send(
        &self,
        replica: &Replica,
        turn: Option<Turn>,
    ) -> Result<String, Failure> {
        let skill = &self.target.skill.id;
        let mut attempt_id = String::new();
        if self.call.is_stored() {
            attempt_id = Box::pin(self.store_attempt(replica)).await?;
        }
        let quotas = &self.pipeline.quotas;
        if !turn.is_some_and(Turn::is_fresh) && quotas.cover(skill) {
            quotas.wait_for_turn(skill, self.deadline).await?;
        }
        // Last, since all the rest can take time.
        self.pipeline.check_may_start(self.call, self.request.step, skill)?;
        Ok(attempt_id)
    }

    pub(super) fn note_attempt(&self, replica: &Replica) -> usize {
        let action = Action {
            step: self.request.step.into(),
            effect: self.target.compiled.effect,
            counts_as_write: self.target.counts_as_write(),
            execution: Execution::NotStarted,
        };
        let record = AttemptRecord {
            skill: replica.skill.to_string(),
            version: replica.version.clone(),
            build: self.target.route.version.build_id().into(),
            instance: replica.instance.address.clone(),
            outcome: "cancelled",
            detail: String::new(),
            counted: false,
            was_cut_short: false,
            start_ms: self.call.elapsed_ms(),
            duration_ms: None,
            action,
        };
        let attempts = &mut self.call.state().effects.attempts;
        attempts.push(record);
        attempts.len() - 1
    }

    /// Before the request leaves, so that the record is true even if the attempt is dropped.
    fn record_sending(&self, index: usize) {
        let record = &mut self.call.state().effects.attempts[index];
        record.counted = true;
        record.action.execution = Execution::InDoubt;
    }

    pub(super) fn close_record(&self, index: usize, finding: &mut Finding) {
        let record = &mut self.call.state().effects.attempts[index];
        let took_ms = self.call.elapsed_ms() - record.start_ms;
        record.action.execution = finding.execution;
        record.outcome = finding.label;
        record.was_cut_short = matches!(finding.verdict, Verdict::Abandoned);
        record.detail = std::mem::take(&mut finding.detail);
        record.counted =
            !matches!(finding.ending, Ending::Skipped { .. }) && finding.label != "not_sent";
        record.duration_ms = Some((took_ms * 1000.0).round() / 1000.0);
    }

    async fn send(
        &self,
        permit: &Permit,
        attempt_id: String,
        trace: http::HeaderMap,
        has_spare: bool,
    ) -> Event {
        let replica = &permit.replica;
        let compiled = &self.target.compiled;
        let now = Instant::now();
        let until =
            compiled.attempt_timeout.map_or(self.deadline, |limit| self.deadline.min(now + limit));
        let time_left = until.saturating_duration_since(now);
        let progress = self.call.progress.as_ref();

        let is_cancellable = !attempt_id.is_empty() && !self.target.counts_as_write();
        let cancelled =
            is_cancellable.then(|| Box::pin(self.cancellation(replica, attempt_id.clone())));

        replica.instance.note_sent();
        let reply = replica.instance.link.invoke(
            self.invocation(permit, attempt_id),
            trace,
            time_left,
            progress,
        );
        tokio::select! {
            biased;
            reply = reply => event_of(reply, replica),
            () = self.time_up(until) => if until.elapsed() < STALL { Event::TimedOut } else { Event::Overslept },
            Some(stop) = OptionFuture::from(cancelled) => Event::Cancelled(stop),
            () = self.rescue(replica, has_spare), if compiled.effect.is_retry_safe() => Event::WentSilent,
        }
    }

    fn invocation(&self, permit: &Permit, attempt_id: String) -> wire::InvokeRequest {
        wire::InvokeRequest {
            skill: permit.replica.skill.to_string(),
            version: permit.replica.version.clone(),
            arguments: self.target.arguments.clone(),
            accept_degraded: permit.accepts_degraded,
            required_capabilities: self.required.clone(),
            call_id: self.call.id(),
            idempotency_key: self.key_for_backend().unwrap_or_default(),
            caller: self.call.caller.name.clone(),
            user: self.call.caller.user.clone().unwrap_or_default(),
            session: self.call.options.session.clone().unwrap_or_default(),
            attempt_id,
        }
    }

    /// The caller's key, made unique across callers, users, skills and steps.
    fn key_for_backend(&self) -> Option<String> {
        // A derived key comes back after its window, and a backend that still knew it would drop that order.
        let is_under_derived_key =
            || self.call.is_stored() && !self.call.state().stored.keys.is_empty();
        let sent = self.call.options.idempotency_key.clone();
        let key = &sent.or_else(|| is_under_derived_key().then(|| self.call.id()))?;
        let state = self.call.state();
        let called = state.skill.as_ref().map_or("", |skill| skill.id.as_str());
        let invoked = self.target.skill.id.as_str();
        Some(self.call.caller.private_digest(&[called, self.request.step, invoked, key]))
    }

    async fn time_up(&self, until: Instant) {
        if let Some(give_up_at) = self.give_up_at().filter(|give_up_at| *give_up_at < until) {
            sleep_until(give_up_at).await;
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
            let has_other_replica = has_spare
                && self
                    .latest_version()
                    .replicas
                    .iter()
                    .any(|other| other.could_serve(&self.required));
            if has_other_replica || self.has_stored_fallback() || self.another_could_serve() {
                return;
            }
            sleep(LOOK_FOR_RESCUE_EVERY).await;
        }
    }
}

fn event_of(reply: Result<wire::InvokeResponse, LinkError>, replica: &Replica) -> Event {
    match reply {
        Ok(response) => Event::Replied(response),
        Err(LinkError::Broken(cause)) => Event::Broke(cause),
        Err(LinkError::Status(code, message)) => Event::Status(code, message),
        Err(LinkError::TooLarge(message)) => Event::TooLarge(message),
        Err(LinkError::NoRoom) => Event::NoRoom,
        Err(LinkError::ReplyTooLarge) => Event::ReplyTooLarge,
        Err(LinkError::NeverSent(cause)) => Event::NotSent(cause),
        Err(LinkError::Unreachable(cause)) => {
            replica.instance.note_unreachable(cause.clone());
            Event::NotSent(cause)
        }
    }
}
