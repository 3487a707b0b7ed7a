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
use super::{Shared, lists};
use crate::peer_json;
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
    let mut parts = Vec::new();
    parts.extend(introduction.has("resources").then_some(Part::Resources));
    parts.extend(introduction.has("prompts").then_some(Part::Prompts));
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
        Provided { document, bind: Arc::new(bind) }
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
        let list = lists::read(&*shared.client_for(&call)?, &method).await;
        let list = list.map_err(|failure| error_of(&shared, &method, &failure))?;
        // Read again, so that an item which the router could not parse is left out here.
        let items =
            list.items.iter().filter_map(|item| serde_json::from_str::<Value>(item.get()).ok());
        return Ok(json!({member: Vec::from_iter(items)}).to_string().into());
    }
    // Only the worker says who is calling.
    params.shift_remove("_meta");
    match shared.ask(&call, Request::new(&method, params.into())).await? {
        Ok(result) => Ok(peer_json::with_unique_keys(&result)?.as_bytes().into()),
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
        _ => shared.error_of(failure),
    }
}
