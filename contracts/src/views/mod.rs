//! A contract as a model is shown it: a tool definition for each provider, or plain words.
//!
//! A view may be looser than the contract, since the router checks the original. It never invites
//! arguments that the router cannot map back.

mod normal;
mod portable;
mod prompt;
mod strict;

use serde_json::{Map, Value, json};

use crate::Contract;
use crate::json::sha256;
use crate::model::{Effect, ResultCheck, Validation};
pub use prompt::prompt;

/// Whose tool definitions to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Provider {
    OpenAi,
    #[serde(rename = "openai-responses", alias = "openai_responses")]
    OpenAiResponses,
    Anthropic,
    Gemini,
    Mcp,
}

impl Provider {
    /// The one whose rules and limits it has.
    fn maker(self) -> Self {
        if self == Self::OpenAiResponses { Self::OpenAi } else { self }
    }
}

/// The name under which a property is shown where its own is not allowed, or `None` if it is.
pub(crate) fn safe_key(name: &str) -> Option<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let kept: String = name.chars().filter(|c| is_legal(*c)).take(55).collect();
    (name.is_empty() || name.len() > 64 || !name.chars().all(is_legal))
        .then(|| format!("{kept}_{}", &sha256(&[name.as_bytes()])[..6]))
}

fn description(contract: &Contract) -> String {
    let spec = contract.spec();
    let when = spec.when_to_use.as_ref().map(|when| format!("When to use: {when}"));
    spec.description.iter().cloned().chain(when).collect::<Vec<_>>().join("\n\n")
}

/// The tool definition for `provider`, or why there can be none. `strict` applies to OpenAI and Anthropic.
pub fn tool(contract: &Contract, provider: Provider, strict: bool) -> Result<Value, String> {
    let (name, description) = (contract.id().alias(), description(contract));
    let mut schema = normal::input(contract)?;
    if strict && matches!(provider.maker(), Provider::OpenAi | Provider::Anthropic) {
        schema = strict::convert(contract, schema, provider.maker())?;
    }
    Ok(match provider {
        Provider::OpenAi => {
            json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema, "strict": strict}})
        }
        Provider::OpenAiResponses => {
            json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": strict})
        }
        Provider::Anthropic => {
            let mut tool = json!({"name": name, "description": description, "input_schema": with_safe_keys(contract, schema)?});
            if strict {
                tool["strict"] = true.into();
            }
            tool
        }
        Provider::Gemini => {
            json!({"name": name, "description": description, "parametersJsonSchema": schema})
        }
        Provider::Mcp => {
            let schema = normal::as_written(contract).unwrap_or(schema);
            mcp_tool(
                contract,
                json!({"name": name, "description": description, "inputSchema": schema}),
            )
        }
    })
}

fn mcp_tool(contract: &Contract, mut tool: Value) -> Value {
    let wrapped = contract.to_value()["x-mcp"].take();
    tool["annotations"] = wrapped["annotations"].as_object().cloned().unwrap_or_default().into();
    tool["annotations"]["readOnlyHint"] = (contract.effect() == Effect::Read).into();
    tool["annotations"]["idempotentHint"] = contract.effect().is_retry_safe().into();
    if wrapped["title"].is_string() {
        tool["title"] = wrapped["title"].clone();
    }
    // A client would refuse a result that is cut, or whose mismatch is only reported.
    let spec = contract.spec();
    let always_fits = spec.max_result_bytes.is_none() && spec.result_check == ResultCheck::Enforce;
    if let Some(mut output) = normal::output(contract).filter(|_| always_fits) {
        portable::loosen(&mut output);
        tool["outputSchema"] = output;
    }
    tool
}

/// Renames the arguments whose names Anthropic refuses. The argument check gives them their own back.
fn with_safe_keys(contract: &Contract, mut schema: Value) -> Result<Value, String> {
    let original = contract.spec().input_schema.as_deref().unwrap_or(&Value::Null);
    let is_closed = original.get("additionalProperties").is_none_or(|others| *others == false);
    let can_map_back = |name: &String| {
        contract.spec().validation == Validation::Assisted
            && is_closed
            && original["properties"].get(name).is_some()
    };
    let shown = |name: &String| {
        safe_key(name).filter(|_| can_map_back(name)).unwrap_or_else(|| name.clone())
    };
    let properties =
        schema["properties"].as_object().into_iter().flatten().map(|(name, property)| {
            let mut property = property.clone();
            if shown(name) != *name {
                normal::append(&mut property, &format!("Known as {name}."));
            }
            (shown(name), property)
        });
    schema["properties"] = properties.collect::<Map<_, _>>().into();
    for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
        *name = shown(&name.as_str().unwrap_or_default().into()).into();
    }
    let mut illegal = None;
    normal::visit(&schema, &mut |inner| {
        illegal = illegal.take().or_else(|| {
            inner["properties"].as_object()?.keys().find(|name| safe_key(name).is_some()).cloned()
        })
    });
    illegal.map_or(Ok(schema), |name| {
        Err(format!("Anthropic does not allow the property name {name:?}"))
    })
}

/// The value for the `tools` of a request, or which of the provider's limits on one request it would pass.
pub fn request_tools(
    tools: Vec<Value>,
    provider: Provider,
    strict: bool,
) -> Result<Vec<Value>, String> {
    let provider = provider.maker();
    let (mut optionals, mut unions) = (0, 0);
    for tool in tools.iter().filter(|_| strict && provider == Provider::Anthropic) {
        normal::visit(&tool["input_schema"], &mut |schema| {
            let required = schema["required"].as_array().map_or(0, Vec::len);
            optionals +=
                schema["properties"].as_object().map_or(0, Map::len).saturating_sub(required);
            unions += usize::from(schema["anyOf"].is_array() || schema["type"].is_array());
        });
    }
    let limits: &[(usize, usize, &str)] = match provider {
        Provider::OpenAi => &[(tools.len(), 128, "tools")],
        Provider::Gemini => &[(tools.len(), 512, "function declarations")],
        Provider::Anthropic if strict => &[
            (tools.len(), 20, "strict tools"),
            (optionals, 24, "optional parameters"),
            (unions, 16, "unions"),
        ],
        _ => &[],
    };
    match limits.iter().find(|(count, limit, _)| count > limit) {
        Some((count, limit, what)) => Err(format!(
            "that is {count} {what}, and {provider:?} takes at most {limit} in one request"
        )
        .replace("OpenAi", "OpenAI")),
        None if provider == Provider::Gemini && !tools.is_empty() => {
            Ok(vec![json!({"functionDeclarations": tools})])
        }
        None => Ok(tools),
    }
}
