//! The skills that stand for a server's resources, prompts and instructions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillway_contracts::Contract;
use skillway_contracts::text::clip;
use skillway_contracts::wrapped::{DESCRIBE, Part, RESOURCE_NOT_FOUND, listed_by};
use skillway_worker::{Call, SkillError};

use super::client::{Failure, Introduction, METHOD_NOT_FOUND, Request};
use super::{Shared, annotations, lists};
use crate::unit::Provided;

const MAX_INSTRUCTION_BYTES: usize = 16 << 10;
/// The first is from before 2026-07-28, and the second has stood for it since.
const NOT_FOUND_CODES: [i64; 2] = [-32002, -32602];

#[derive(Deserialize)]
struct Asked {
    method: String,
    #[serde(default)]
    params: Map<String, Value>,
}

pub(super) fn provide(introduction: &Introduction, shared: &Arc<Shared>) -> Vec<Provided> {
    let server = &shared.server;
    let mut parts = Vec::new();
    for (part, capability) in [(Part::Resources, "resources"), (Part::Prompts, "prompts")] {
        if introduction.has(capability)
            && server.choice_of(part).unwrap_or(!server.names_its_tools())
        {
            parts.push(part);
        }
    }
    if !parts.is_empty() || introduction.instructions.is_some() {
        parts.push(Part::Server);
    }
    let provide = |part: Part| {
        let document = part.contract(&shared.server.domain);
        let shared = shared.clone();
        let bind = move |contract: &Contract| {
            let for_calls = shared.clone();
            shared.skill(contract, move |call| serve(for_calls.clone(), part, call))
        };
        let needs_open_domain = part != Part::Server && server.choice_of(part).is_none();
        Provided { needs_open_domain, ..Provided::new(document, bind) }
    };
    parts.into_iter().map(provide).collect()
}

async fn serve(shared: Arc<Shared>, part: Part, call: Call) -> Result<Vec<u8>, SkillError> {
    let asked = serde_json::from_slice(call.arguments()).ok();
    let Some(Asked { method, mut params }) =
        asked.filter(|it: &Asked| part.methods().contains(&it.method.as_str()))
    else {
        return Err(SkillError::new("invalid_parameters", "that is no request for this skill")
            .not_started());
    };
    if method == DESCRIBE {
        return Ok(describe(&shared).to_string().into());
    }
    if let Some(member) = listed_by(&method) {
        let _running = shared.calls.token();
        let list =
            lists::read(&*shared.client_for(&call)?, &method, shared.context_of(&call)).await;
        let list = list.map_err(|failure| error_of(&shared, &method, &failure))?;
        if let Some(why) = &list.cut_short {
            tracing::warn!("{}: {why}, so only the first are listed", shared.server.domain);
        }
        // Read again, so that an item which the router could not parse is left out here.
        let read =
            list.items.iter().filter_map(|item| serde_json::from_str::<Value>(item.get()).ok());
        let mut items = Vec::from_iter(read);
        items.iter_mut().for_each(annotations::drop_unsound);
        return Ok(json!({member: items}).to_string().into());
    }
    // Only the worker says who is calling.
    params.shift_remove("_meta");
    match shared.ask(&call, Request::new(&method, params.into())).await? {
        Ok(result) => {
            let mut result: Value = serde_json::from_str(result.get())?;
            let messages = result.get_mut("messages").and_then(Value::as_array_mut);
            for block in messages.into_iter().flatten().filter_map(|it| it.get_mut("content")) {
                annotations::drop_unsound(block);
            }
            Ok(result.to_string().into())
        }
        Err(Failure::Refused { code: METHOD_NOT_FOUND, .. }) if method == "completion/complete" => {
            Ok(json!({"completion": {"values": []}}).to_string().into())
        }
        Err(failure) => Err(error_of(&shared, &method, &failure)),
    }
}

fn describe(shared: &Shared) -> Value {
    let mark = |changes: &AtomicU64| {
        format!("{}:{};", shared.server.domain, changes.load(Ordering::Relaxed))
    };
    json!({
        "instructions": shared.instructions.lock().as_deref().map(|text| clip(text, MAX_INSTRUCTION_BYTES)),
        "resources": mark(&shared.announcements.resources),
        "prompts": mark(&shared.announcements.prompts),
    })
}

/// Servers answer a wrong URI or name with all kinds of codes, so none of them counts as a fault.
fn error_of(shared: &Shared, method: &str, failure: &Failure) -> SkillError {
    match failure {
        Failure::Refused { code, message }
            if method == "resources/read" && NOT_FOUND_CODES.contains(code) =>
        {
            SkillError::new(RESOURCE_NOT_FOUND, shared.redact(message))
        }
        Failure::Refused { message, .. } => SkillError::new("server_error", shared.redact(message)),
        // One resource that is too large says nothing of the others.
        Failure::Unreadable(_) | Failure::TooLong => {
            SkillError::new("server_error", shared.redact(&failure.to_string()))
        }
        _ => shared.error_of(failure),
    }
}
