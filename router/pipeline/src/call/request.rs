//! A call as it was asked for, stored so that any router can run it. Every field that is added must have
//! a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::Selector;
use skillway_registry::Label;

use super::{Call, CallOptions};
use crate::config::Config;
use crate::identity::StoredCaller;

const DOORS: [&str; 3] = ["http", "grpc", "mcp"];

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    door: String,
    skill: String,
    arguments: Option<Box<RawValue>>,
    caller: StoredCaller,
    version: Option<String>,
    build: Option<Label>,
    pub(crate) session: Option<String>,
    required: Vec<String>,
    timeout_ms: Option<u64>,
    idempotency_key: Option<String>,
    /// Redacted, since approvers see it.
    pub(crate) intent: Option<String>,
    resume: Option<String>,
}

impl StoredRequest {
    pub(crate) fn of(call: &Call) -> Self {
        let options = &call.options;
        let mut redactor =
            call.state().skill.as_ref().map(|skill| skill.redactor().clone()).unwrap_or_default();
        if options.intent.is_some() {
            redactor.json(&String::from_utf8_lossy(&call.arguments));
        }
        Self {
            door: call.door.into(),
            skill: call.named_id(),
            arguments: serde_json::from_slice(&call.arguments).ok(),
            caller: StoredCaller::of(&call.caller),
            version: options.version.as_ref().map(ToString::to_string),
            build: options.build.clone(),
            session: options.session.clone(),
            required: options.required.clone(),
            timeout_ms: options.timeout.map(|timeout| timeout.as_millis() as u64),
            idempotency_key: options.idempotency_key.clone(),
            intent: options.intent.as_ref().map(|intent| redactor.words(intent)),
            resume: options.resume.clone(),
        }
    }

    pub(crate) fn to_json(&self) -> Box<RawValue> {
        to_raw_value(self).unwrap_or_default()
    }

    /// A new run of the call with this id, by its caller's present rights. It is not recorded yet.
    pub(crate) fn into_call(self, call_id: &str, config: &Config) -> Option<Call> {
        let version = self.version.as_deref().map(Selector::parse).transpose().ok()?;
        let door = DOORS.into_iter().find(|door| *door == self.door).unwrap_or_default();
        let mut call = Call::unrecorded(&self.skill, self.caller.under(config));
        call.door = door;
        call.arguments = self.arguments.map(|raw| raw.get().to_owned().into()).unwrap_or_default();
        call.options = CallOptions {
            version,
            build: self.build,
            session: self.session,
            required: self.required,
            timeout: self.timeout_ms.map(Duration::from_millis),
            idempotency_key: self.idempotency_key,
            intent: self.intent,
            resume: self.resume,
            ..CallOptions::default()
        };
        call.state().stored.adopted_id = Some(call_id.into());
        call.mark_as_stored();
        Some(call)
    }
}
