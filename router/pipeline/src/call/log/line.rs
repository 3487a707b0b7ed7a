//! One call's line of the log.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;
use skillway_callstore::history::{Entry, is_troubled};
use skillway_contracts::text::clip;

use crate::call::Call;
use crate::effects::AttemptRecord;
use crate::outcome::{Code, Decision, Executed, Outcome, Path, PendingState};
use crate::table::Skill;

pub(super) const FORMAT: u32 = 1;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
pub const MAX_LOGGED_SESSION_BYTES: usize = 200;
const PREVIEW_BYTES: usize = 200;
/// About what a line takes besides its arguments.
const USUAL_BYTES: usize = 1000;

#[derive(Default, Serialize)]
pub(super) struct Line {
    format: u32,
    time: jiff::Timestamp,
    call_id: String,
    trace_id: Option<String>,
    door: &'static str,
    caller: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    /// Tells apart callers who share a name.
    #[serde(skip_serializing_if = "String::is_empty")]
    owner: String,
    session: Option<String>,
    intent: Option<String>,
    skill: String,
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deployment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    build: Option<String>,
    requested_version: Option<String>,
    raw_arguments: String,
    arguments: Option<Box<RawValue>>,
    arguments_bytes: usize,
    #[serde(skip)]
    checked_arguments: Checked,
    repairs: Vec<skillway_contracts::Problem>,
    /// Only their places, since their messages quote the result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mismatches: Vec<String>,
    ok: bool,
    path: Option<Path>,
    answered_by: Option<String>,
    reason: String,
    fallback_used: bool,
    replayed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<Decision>,
    attempts: Vec<AttemptRecord>,
    duration_ms: f64,
    result: Option<Summary>,
    error: Option<String>,
    detail: Option<String>,
    executed: Option<Executed>,
    /// It met a limit, or a store that was away.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    overloaded: bool,
    /// Its caller's own timeout left the skill too little time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cut_short: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<PendingState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undone_steps: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_undo: Option<String>,
    /// Its contracts say what is sensitive.
    #[serde(skip)]
    source: Option<Arc<Skill>>,
}

/// The arguments after their check.
#[derive(Default)]
enum Checked {
    /// They did not pass it, or are too long to be logged.
    #[default]
    Missing,
    AsSent,
    Changed(String),
}

#[derive(Serialize)]
struct Summary {
    bytes: usize,
    preview: String,
}

fn start_of(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into()
}

impl Line {
    pub(super) fn of(call: &Call, outcome: Option<&Outcome>) -> Self {
        let call_id = call.id();
        let mut state = call.state();
        let skill = state.skill.take();
        let version = state.version.take();
        let build = version.as_ref().and_then(|it| it.build.as_ref());
        let is_known = skill.is_some();
        let checked_arguments = match state.checked_arguments.take() {
            Some(checked) if checked.len() > MAX_ARGUMENT_BYTES => Checked::Missing,
            Some(checked) if checked == call.arguments => Checked::AsSent,
            Some(checked) => Checked::Changed(start_of(&checked, MAX_ARGUMENT_BYTES)),
            None => Checked::Missing,
        };
        let executed = state.effects.under("").any_skill;
        let mut line = Self {
            format: FORMAT,
            time: jiff::Timestamp::now(),
            call_id,
            trace_id: call.span.trace_id(),
            door: call.door,
            caller: call.caller.name.clone(),
            user: call.caller.user.clone(),
            owner: call.caller.owner.clone(),
            session: call
                .options
                .session
                .as_deref()
                .map(|session| clip(session, MAX_LOGGED_SESSION_BYTES).into()),
            intent: call.options.intent.clone(),
            skill: skill.as_ref().map_or_else(|| call.skill.clone(), |skill| skill.id.to_string()),
            source: skill,
            version: version.as_ref().map(|it| it.number.to_string()),
            deployment: build.map(|it| it.deployment.clone()),
            build: build.map(|it| it.id.to_string()),
            requested_version: call.options.version.as_ref().map(ToString::to_string),
            // Nothing says what is sensitive in a call to no known skill.
            raw_arguments: if is_known {
                start_of(&call.arguments, MAX_ARGUMENT_BYTES)
            } else {
                String::new()
            },
            arguments_bytes: call.arguments.len(),
            checked_arguments,
            repairs: std::mem::take(&mut state.repairs),
            approvals: state.stored.decisions(),
            attempts: std::mem::take(&mut state.effects.attempts),
            duration_ms: call.elapsed_ms(),
            ..Self::default()
        };
        let meta = match outcome {
            Some(Ok(answer)) => {
                line.result = Some(Summary {
                    bytes: answer.result.len(),
                    preview: start_of(&answer.result, PREVIEW_BYTES),
                });
                line.answered_by = Some(format!("{}@{}", answer.meta.skill, answer.meta.version));
                line.ok = true;
                &answer.meta
            }
            Some(Err(failure)) => {
                line.error = Some(failure.error.name().into());
                line.detail = Some(failure.detail.clone());
                line.executed = Some(failure.executed);
                line.overloaded = failure.is_overload || failure.is_over_quota;
                let own_limits = [call.options.timeout, call.options.hangs_up_after];
                line.cut_short =
                    own_limits.into_iter().flatten().any(|limit| call.started.elapsed() >= limit)
                        && (failure.error == Code::Timeout
                            || failure.error == Code::OutcomeUnknown)
                        && line
                            .attempts
                            .iter()
                            .all(|it| it.was_cut_short || it.outcome == "ok" || !it.counted);
                line.state = failure.state;
                line.undone_steps.clone_from(&failure.undone_steps);
                line.failed_undo.clone_from(&failure.failed_undo);
                &failure.meta
            }
            None => {
                return Self { error: Some("cancelled".into()), executed: Some(executed), ..line };
            }
        };
        Self {
            mismatches: meta.mismatches.iter().map(|it| it.path.clone()).collect(),
            path: meta.path,
            reason: meta.reason.clone(),
            fallback_used: meta.fallback_used,
            replayed: meta.replayed,
            ..line
        }
    }

    fn redact(&mut self) {
        let mut redactor =
            self.source.take().map(|skill| skill.redactor().clone()).unwrap_or_default();

        self.raw_arguments = redactor.json(&self.raw_arguments);
        if let Checked::Changed(checked) = &mut self.checked_arguments {
            *checked = redactor.json(checked);
        }
        if let Some(Summary { preview, .. }) = &mut self.result {
            *preview = redactor.json(preview);
            *preview = redactor.words(preview);
        }
        let details = self.attempts.iter_mut().map(|attempt| &mut attempt.detail);
        let notes = self.approvals.iter_mut().map(|decision| &mut decision.note);
        for text in details
            .chain(notes)
            .chain(&mut self.detail)
            .chain(&mut self.intent)
            .chain([&mut self.reason])
        {
            if !text.is_empty() {
                *text = redactor.words(text);
            }
        }
    }

    /// Redacts it, and writes it out.
    pub(super) fn into_entry(mut self) -> Entry {
        self.redact();
        // In valid JSON a bare line break can only be spacing.
        let on_one_line = |text: String| {
            if text.contains('\n') || text.contains('\r') {
                text.replace(['\n', '\r'], " ")
            } else {
                text
            }
        };
        let checked = match std::mem::take(&mut self.checked_arguments) {
            Checked::Missing => None,
            Checked::AsSent => Some(self.raw_arguments.clone()),
            Checked::Changed(text) => Some(text),
        };
        self.arguments = checked.and_then(|text| RawValue::from_string(on_one_line(text)).ok());
        let mut line = Vec::with_capacity(USUAL_BYTES + 5 * self.raw_arguments.len() / 2);
        let _ = serde_json::to_writer(&mut line, &self);
        Entry {
            is_troubled: is_troubled(
                self.ok && self.path == Some(Path::Healthy),
                self.error.as_deref(),
                self.attempts.len(),
            ),
            time: self.time,
            call_id: self.call_id,
            caller: self.caller,
            user: self.user,
            owner: self.owner,
            session: self.session,
            skill: self.skill,
            line: String::from_utf8(line).unwrap_or_default(),
            ..Entry::default()
        }
    }
}
