//! One MCP tool as a skill: its contract, and its calls.

use std::error::Error;
use std::sync::Arc;

use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult, ErrorCode, Tool};
use rmcp::service::ClientInitializeError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::json::has_long_integer;
use skillway_contracts::model::Effect;
use skillway_worker::{Call, Health, Skill, SkillError};

use super::Shared;
use crate::unit::{HEALTH_EVERY, Provided};

pub(super) fn provide(tool: &Tool, shared: &Arc<Shared>) -> Provided {
    let described = json!(tool);
    let hints = &described["annotations"];
    let annotated = match (hints["readOnlyHint"] == true, hints["idempotentHint"] == true) {
        (true, _) => Effect::Read,
        (_, true) => Effect::Idempotent,
        _ => Effect::Write,
    };
    let mut document = json!({
        "domain": shared.server.domain,
        "name": tool.name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_"),
        "description": described["description"],
        "input_schema": described["inputSchema"],
        "output_schema": described["outputSchema"],
        "effect": shared.server.effects.get(tool.name.as_ref()).copied().unwrap_or(annotated),
        "replicas": shared.server.replicas,
        "x-mcp": {"title": described["title"], "annotations": hints},
    });
    document.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));

    let (shared, name) = (shared.clone(), tool.name.to_string());
    let bind = move |contract: &Contract| {
        let (calls, checks, name) = (shared.clone(), shared.clone(), name.clone());
        let roots = contract
            .spec()
            .permissions
            .paths
            .values()
            .filter(|root| described["inputSchema"]["properties"].get(root).is_none());
        let unknown_roots: Arc<[String]> = roots.cloned().collect();
        let folder = if let super::Transport::Stdio(launch) = &shared.server.transport {
            launch.folder.clone()
        } else {
            Default::default()
        };
        Skill::raw(contract, move |call| {
            serve(calls.clone(), name.clone(), unknown_roots.clone(), call)
        })
        .roots_from(folder)
        .health(move || std::future::ready(health(&checks)))
        .health_every(HEALTH_EVERY)
    };
    Provided { document, bind: Arc::new(bind) }
}

fn health(shared: &Shared) -> Health {
    shared.reporter.trouble().map_or_else(Health::healthy, Health::unavailable)
}

async fn serve(
    shared: Arc<Shared>,
    name: String,
    unknown_roots: Arc<[String]>,
    call: Call,
) -> Result<Vec<u8>, SkillError> {
    let _running = shared.calls.token();
    let Some(peer) = shared.peer.lock().clone().filter(|peer| !peer.is_transport_closed()) else {
        call.report(&Health::unavailable(
            shared.reporter.trouble().unwrap_or_else(|| "restarting".into()),
        ));
        return Err(SkillError::refusal());
    };
    let invalid = |detail: &str| SkillError::new("invalid_parameters", detail).not_started();
    if serde_json::from_slice(call.arguments()).is_ok_and(has_long_integer) {
        return Err(invalid(
            "an integer past 64 bits would reach this tool rounded; send it as a string if the tool allows",
        ));
    }
    let mut arguments: serde_json::Map<String, Value> = serde_json::from_slice(call.arguments())
        .map_err(|_| invalid("the arguments must be an object"))?;
    // The tool would take a relative path from a folder of its own.
    arguments.extend(call.resolved_paths().map_err(SkillError::not_started)?);
    arguments.retain(|name, _| !unknown_roots.contains(name));
    shared.has_had_calls.store(true, std::sync::atomic::Ordering::SeqCst);
    // Dropping the request is what tells the server that it is cancelled.
    let response = tokio::select! {
        response = shared.listeners.call(&peer, CallToolRequestParams::new(name).with_arguments(arguments), &call) => response,
        () = call.cancelled() => return Err(SkillError::fault("cancelled")),
    };
    match response {
        Ok(CallToolResponse::Complete(result)) => answer(&shared, &call, result),
        Ok(_) => Err(SkillError::new(
            "needs_interaction",
            "the tool asks for input or runs as a task, which a skill cannot do",
        )),
        Err(error) => Err(failure(&shared, &error)),
    }
}

fn answer(shared: &Shared, call: &Call, result: CallToolResult) -> Result<Vec<u8>, SkillError> {
    let blocks = json!(result.content);
    if result.is_error == Some(true) {
        let texts: Vec<&str> = blocks
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|block| block["text"].as_str())
            .collect();
        return Err(SkillError::new("tool_error", shared.secrets.lock().redact(&texts.join("\n"))));
    }
    call.set_content(result.structured_content.is_some().then(|| blocks.to_string().into()));
    let result: Value = result.structured_content.unwrap_or_else(|| json!({"content": blocks}));
    Ok(result.to_string().into())
}

fn failure(shared: &Shared, error: &ServiceError) -> SkillError {
    let detail = shared.secrets.lock().redact(&root_cause(error));
    match error {
        // Older servers refuse bad arguments this way, which says nothing against the server.
        ServiceError::McpError(refusal) if refusal.code == ErrorCode::INVALID_PARAMS => {
            SkillError::new("invalid_parameters", detail)
        }
        ServiceError::McpError(_) => SkillError::fault(detail),
        _ => {
            shared.relist.notify_one();
            let fault = SkillError::fault(format!("the MCP server was lost: {detail}"));
            let never_connected = causes(error)
                .filter_map(|cause| cause.downcast_ref())
                .any(reqwest::Error::is_connect);
            if never_connected { fault.not_started() } else { fault }
        }
    }
}

/// Like following `source`, which some of rmcp's errors leave out.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| -> Option<&(dyn Error + 'static)> {
        match (error.downcast_ref(), error.downcast_ref::<StreamableHttpError<reqwest::Error>>()) {
            (Some(ClientInitializeError::TransportError { error, .. }), _) => Some(&*error.error),
            (Some(ClientInitializeError::LegacyFallbackFailed { fallback, .. }), _) => {
                Some(&**fallback)
            }
            (_, Some(StreamableHttpError::Client(error))) => Some(error),
            _ => error.source(),
        }
    })
}

/// The innermost cause, since the outer ones quote the URL.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref() {
        Some(ServiceError::McpError(refusal)) => refusal.message.to_string(),
        _ => causes(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}
