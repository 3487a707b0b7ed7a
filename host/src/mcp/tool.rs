//! Calling one MCP tool as a skill.

use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use skillway_contracts::Contract;
use skillway_contracts::json::{Members, has_long_integer};
use skillway_worker::{Call, SkillError};

use super::client::Request;
use super::config::Transport;
use super::definition::Tool;
use super::{Shared, annotations};
use crate::peer_json;
use crate::unit::Provided;

/// What a call needs to know of its tool.
struct Bound {
    shared: Arc<Shared>,
    name: String,
    /// The hidden roots of its path arguments, where the tool has no argument of that name.
    unknown_roots: Vec<String>,
    /// For each argument that its schema wants in a header too, a JSON Pointer and that header.
    mirrored: Vec<(String, String)>,
}

pub(super) fn provide(tool: Tool, shared: &Arc<Shared>) -> Provided {
    let Tool { name, contract: document } = tool;
    let shared = shared.clone();
    let own_schema = document["input_schema"].clone();
    let bind = move |contract: &Contract| {
        let roots = contract.spec().permissions.paths.values();
        let bound = Arc::new(Bound {
            shared: shared.clone(),
            name: name.clone(),
            unknown_roots: roots
                .filter(|root| own_schema["properties"].get(root).is_none())
                .cloned()
                .collect(),
            mirrored: mirrored_arguments(&own_schema, ""),
        });
        let skill = shared.skill(contract, move |call| bound.clone().serve(call));
        match &shared.server.transport {
            Transport::Stdio(launch) => skill.roots_from(&launch.folder),
            Transport::Http(_) => skill,
        }
    };
    Provided::new(document, bind)
}

fn mirrored_arguments(schema: &Value, pointer: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        let header = property["x-mcp-header"].as_str().map(|name| format!("mcp-param-{name}"));
        found.extend(mirrored_arguments(property, &pointer));
        found.extend(
            header
                .filter(|it| it.parse::<http::HeaderName>().is_ok())
                .map(|header| (pointer, header)),
        );
    }
    found
}

impl Bound {
    async fn serve(self: Arc<Self>, call: Call) -> Result<Vec<u8>, SkillError> {
        let arguments = Value::Object(self.arguments(&call)?);
        let header = |(pointer, name): &(String, String)| match arguments.pointer(pointer)? {
            Value::Null => None,
            Value::String(text) => Some((name.clone(), text.clone())),
            other => Some((name.clone(), other.to_string())),
        };
        let request = Request {
            method: "tools/call",
            headers: self.mirrored.iter().filter_map(header).collect(),
            params: json!({"name": self.name, "arguments": arguments}),
            progress: call.wants_progress().then_some(&call),
        };
        let answer = self.shared.ask(&call, request).await?;
        let answer = answer.map_err(|failure| self.shared.error_of(&failure))?;
        let bytes = answer.get().len();
        skillway_offload::compute(bytes, move || self.read_result(&call, &answer)).await
    }

    fn arguments(&self, call: &Call) -> Result<Map<String, Value>, SkillError> {
        let invalid = |detail: &str| SkillError::new("invalid_parameters", detail).not_started();
        if serde_json::from_slice(call.arguments()).is_ok_and(has_long_integer) {
            return Err(invalid(
                "an integer past 64 bits would reach this tool rounded; send it as a string if the tool allows",
            ));
        }
        let mut arguments: Map<String, Value> = serde_json::from_slice(call.arguments())
            .map_err(|_| invalid("the arguments must be an object"))?;
        // The tool would take a relative path from a folder of its own.
        arguments.extend(call.resolved_paths().map_err(SkillError::not_started)?);
        arguments.retain(|name, _| !self.unknown_roots.contains(name));
        Ok(arguments)
    }

    fn read_result(&self, call: &Call, result: &RawValue) -> Result<Vec<u8>, SkillError> {
        let unreadable = |error: serde_json::Error| {
            SkillError::fault(format!("its answer cannot be read: {error}"))
        };
        let members: Option<Members> = serde_json::from_str(result.get()).map_err(unreadable)?;
        let members = members.unwrap_or_default();
        let given = |key: &str| members.get(key).copied().filter(|raw| raw.get() != "null");
        if given("resultType").is_some_and(|kind| kind.get() != "\"complete\"")
            || given("task").is_some()
        {
            let detail = "the tool asks for input or runs as a task, which a skill cannot do";
            return Err(SkillError::new("needs_interaction", detail));
        }
        let content = given("content")
            .map(|raw| serde_json::from_str(raw.get()))
            .transpose()
            .map_err(unreadable)?;
        let blocks = blocks_of(content);
        if given("isError").is_some_and(|flag| flag.get().trim_matches('"') == "true") {
            let texts: Vec<&str> =
                blocks.iter().filter_map(|block| block["text"].as_str()).collect();
            return Err(SkillError::new("tool_error", self.shared.redact(&texts.join("\n"))));
        }
        let Some(structured) = given("structuredContent") else {
            call.set_content(None);
            return Ok(json!({"content": blocks}).to_string().into());
        };
        call.set_content(Some(Value::from(blocks).to_string().into()));
        Ok(peer_json::with_unique_keys(structured).map_err(unreadable)?.as_bytes().into())
    }
}

/// Some servers give one block, or bare text, in place of a list.
fn blocks_of(content: Option<Value>) -> Vec<Value> {
    let items = match content {
        Some(Value::Array(items)) => items,
        other => Vec::from_iter(other),
    };
    let as_block = |item| match item {
        Value::Object(mut block) => {
            block.retain(|_, value| !value.is_null());
            let mut block = block.into();
            annotations::drop_unsound(&mut block);
            block
        }
        Value::String(text) => json!({"type": "text", "text": text}),
        other => json!({"type": "text", "text": other.to_string()}),
    };
    items.into_iter().map(as_block).collect()
}
