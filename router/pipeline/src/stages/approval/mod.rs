//! The wait for a person.
//!
//! A request that needs approval stops its whole call, which is stored with what it has done. Whatever the
//! answer, some router then runs the call again from there, and this time the request finds that answer.

mod decisions;
mod reach;
mod redaction;
mod twins;

use std::collections::BTreeSet;
use std::time::Duration;

pub use decisions::{AnswerError, MAX_NOTE_CHARACTERS, WantedApproval, may_answer};
pub(super) use redaction::{redacted, render_redacted};
use serde_json::value::RawValue;
use skillway_callstore::{NoRoom, Waiting};
use skillway_contracts::guards::with_defaults;
use skillway_contracts::json::sha256;
use tokio::time::Instant;

use super::target::{SkillRequest, Target};
use super::{Pipeline, pending, store};
use crate::call::{Approval, Call, Checkpoint};
use crate::clock::now_ms;
use crate::outcome::{Code, Executed, Failure};

const MAX_WAITING: usize = 10_000;
const MAX_WAITING_PER_CALLER: usize = 1000;
/// A person has to read them.
const MAX_ARGUMENT_BYTES: usize = 128 << 10;
/// At least this long, since the caller may come back only the next day.
const KEEP_RESULT_FOR: Duration = Duration::from_secs(86_400);

/// What all the rules that a request meets add up to.
struct Demand {
    reasons: BTreeSet<String>,
    scopes: BTreeSet<String>,
    needs_admin: bool,
    expires_after: Duration,
}

impl Demand {
    fn of(call: &Call, target: &Target) -> Result<Option<Self>, Failure> {
        let mut demand = Self {
            reasons: BTreeSet::new(),
            scopes: BTreeSet::new(),
            needs_admin: false,
            expires_after: Duration::MAX,
        };
        let contracts = target.guarding_contracts()?;
        for rule in contracts.iter().flat_map(|it| &it.approval_rules) {
            let reason = target.with_whole_input(call, |scope| rule.reason(scope));
            let Some(reason) =
                reason.unwrap_or_else(|_| Some("its arguments cannot be read".into()))
            else {
                continue;
            };
            demand.reasons.insert(reason);
            demand.scopes.extend(rule.scope.clone());
            demand.needs_admin |= rule.scope.is_none();
            demand.expires_after = demand.expires_after.min(rule.expires_after);
        }
        Ok((!demand.reasons.is_empty()).then_some(demand))
    }
}

impl Pipeline {
    pub(super) fn needs_approval(&self, call: &Call, target: &Target) -> bool {
        !matches!(Demand::of(call, target), Ok(None))
    }

    /// Fails with `call_pending` if the request has to wait.
    pub(super) async fn require_approval(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &Target,
    ) -> Result<(), Failure> {
        let Some(demand) = Demand::of(call, target)? else { return Ok(()) };
        let digest = sha256(&[
            target.skill.id.as_str().as_bytes(),
            target.compiled.version.as_bytes(),
            &target.arguments,
        ]);
        {
            let mut state = call.state();
            let covers =
                |it: &Approval| it.step == request.step && it.digest == digest && it.is_granted();
            // A flow that has begun has been past this point, and its approval covers the rest of it.
            if state.stored.approvals.iter().any(covers) || state.flow.has_begun_under(request.step)
            {
                return Ok(());
            }
            if state.stored.has_orphan_under(request.step) {
                state.stored.may_only_recall = true;
                return Ok(());
            }
        }
        let approval = Approval {
            step: request.step.into(),
            skill: target.skill.id.to_string(),
            version: target.route.version.number.clone(),
            build: target.route.version.build_label(),
            digest,
            arguments: Some(arguments_to_show(request, target)?),
            reason: Vec::from_iter(demand.reasons.clone()).join("; "),
            until_ms: now_ms() + demand.expires_after.as_millis() as i64,
            decision: None,
        };
        self.stop_to_wait(call, approval, demand).await
    }

    /// The wait itself is stored when the call has unwound, by [`Self::settle_record`].
    async fn stop_to_wait(
        &self,
        call: &Call,
        approval: Approval,
        demand: Demand,
    ) -> Result<(), Failure> {
        self.check_room_to_wait(call)?;
        let progress = Checkpoint::whole(&call.state());
        if !progress.fits(self.store.max_answer_bytes()) {
            return Err(store::has_no_room(NoRoom::TooLarge {
                limit: self.store.max_answer_bytes(),
            }));
        }
        let skill = call.skill_id();
        let keep_for = self.store.key_lifetime().max(KEEP_RESULT_FOR);
        let ticket = self
            .open_record(call, &skill, Instant::now() + store::STORE_PATIENCE, keep_for)
            .await?;
        if let Some(twin) =
            self.register_unless_twinned(call, demand.expires_after + keep_for).await?
        {
            return Err(pending::awaiting(&twin, &skill, &approval, Executed::No));
        }
        let shown_bytes = approval.arguments.as_ref().map_or(0, |it| it.get().len());
        self.store
            .reserve_room(&ticket, progress.result_bytes().max(shown_bytes))
            .map_err(store::has_no_room)?;
        self.make_durable(call, &ticket, Instant::now() + demand.expires_after).await?;

        let pending = pending::awaiting(&call.id(), &skill, &approval, progress.executed());
        let waiting = Waiting {
            call_id: call.id(),
            number: progress.approvals.len() + 1,
            caller: call.caller.name.clone(),
            user: call.caller.user.clone(),
            skill: approval.skill.clone(),
            scopes: Vec::from_iter(demand.scopes),
            needs_admin: demand.needs_admin,
            since_ms: now_ms(),
            until_ms: approval.until_ms,
        };
        // It counts against the limits at once, though nobody is to act on it before it is stored.
        self.waiting.send_if_modified(|all| {
            all.push(waiting.clone());
            false
        });
        let stored = &mut call.state().stored;
        stored.approvals.push(approval);
        stored.waiting = Some(waiting);
        Err(pending)
    }

    fn check_room_to_wait(&self, call: &Call) -> Result<(), Failure> {
        let caller = &call.caller;
        let waiting = self.waiting.borrow();
        let own = waiting.iter().filter(|it| it.caller == caller.name).count();
        let (code, detail) = if own >= MAX_WAITING_PER_CALLER && !caller.is_anonymous() {
            (
                Code::RateLimited,
                format!(
                    "{MAX_WAITING_PER_CALLER} calls of {} wait for approval already",
                    caller.name
                ),
            )
        } else if waiting.len() >= MAX_WAITING {
            (Code::Unavailable, format!("{MAX_WAITING} calls wait for approval already"))
        } else {
            return Ok(());
        };
        Err(Failure::new(code, detail)
            .hint("Nothing ran. Tell the user that earlier requests have to be answered first.")
            .retry_after(Duration::from_secs(60)))
    }
}

fn arguments_to_show(request: &SkillRequest, target: &Target) -> Result<Box<RawValue>, Failure> {
    if target.arguments.len() > MAX_ARGUMENT_BYTES {
        let detail = format!(
            "the arguments of a call that needs approval may take at most {MAX_ARGUMENT_BYTES} bytes"
        );
        return Err(Failure::new(Code::TooLarge, detail));
    }
    let whole = with_defaults(&target.compiled.contract, &target.arguments);
    let whole = whole.as_ref().map_or(&target.arguments[..], |it| it.get().as_bytes());
    let mut text = redacted(whole, request, target);
    text.retain(|character| !['\n', '\r'].contains(&character));
    Ok(RawValue::from_string(text).unwrap_or_default())
}
