//! From a tool's definition to its contract.

use std::collections::HashSet;

use indexmap::IndexSet;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use skillway_contracts::json::sha256;
use skillway_contracts::model::Effect;
use skillway_contracts::wrapped::Part;

use super::config::Server;
use crate::schema_repair::{has_rounded_value, is_usable, repair};

const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
/// With room for a digest, within what an id allows.
const MAX_NAME_BYTES: usize = 190;
const MAX_ASSUMPTIONS: usize = 10;

pub(super) struct Tool {
    /// As the server knows it.
    pub(super) name: String,
    pub(super) contract: Value,
}

#[derive(Default)]
pub(super) struct Tools {
    /// Those that are to be served.
    pub(super) served: Vec<Tool>,
    /// The names of all.
    pub(super) names: IndexSet<String>,
    /// By a name for `status`, those that cannot be served, and why.
    pub(super) refused: Vec<(String, String)>,
}

pub(super) fn read_all(server: &Server, definitions: &[Box<RawValue>]) -> Tools {
    let mut tools = Tools::default();
    let mut wanted = Vec::new();
    for (index, raw) in definitions.iter().enumerate() {
        let definition: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        let Some(name) = definition["name"].as_str().filter(|name| !name.is_empty()) else {
            let place = format!("{}.tool_{}", server.domain, index + 1);
            tools.refused.push((place, "its definition has no name, or cannot be read".into()));
            continue;
        };
        if !tools.names.insert(name.into()) {
            let place = format!("{}.tool_{}", server.domain, index + 1);
            tools.refused.push((
                place,
                format!("the first tool named {name:?} is served, and not this one"),
            ));
            continue;
        }
        if server.serves(name) {
            wanted.push((name.to_owned(), definition));
        }
    }
    // A name that needs no change keeps it, wherever it stands in the list.
    wanted.sort_by_key(|(name, _)| legal_name(name) != *name);
    let mut taken = HashSet::from(
        [Part::Server, Part::Resources, Part::Prompts].map(|it| it.name().to_owned()),
    );
    for (name, definition) in wanted {
        let mut skill_name = legal_name(&name);
        if skill_name.len() > MAX_NAME_BYTES || !taken.insert(skill_name.clone()) {
            skill_name.truncate(skill_name.floor_char_boundary(MAX_NAME_BYTES));
            skill_name += &format!("_{}", &sha256(&[name.as_bytes()])[..6]);
        }
        tools
            .served
            .push(Tool { contract: contract(server, &name, &skill_name, &definition), name });
    }
    tools
}

fn legal_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_")
}

fn contract(server: &Server, name: &str, skill_name: &str, definition: &Value) -> Value {
    let hints = &definition["annotations"];
    let annotated = match (hints["readOnlyHint"] == true, hints["idempotentHint"] == true) {
        (true, _) => Effect::Read,
        (_, true) => Effect::Idempotent,
        _ => Effect::Write,
    };
    let mut assumed = Vec::new();
    let mut document = json!({
        "domain": server.domain,
        "name": skill_name,
        "description": definition["description"].as_str(),
        "input_schema": input_schema(definition, &mut assumed),
        "output_schema": output_schema(&definition["outputSchema"], &mut assumed),
        "effect": server.effects.get(name).copied().unwrap_or(annotated),
        "replicas": server.replicas,
        "x-mcp": {"title": definition["title"].as_str(), "annotations": hints.as_object().map(known_hints)},
    });
    if !assumed.is_empty() {
        assumed.truncate(MAX_ASSUMPTIONS);
        document["x-mcp"]["assumed"] = assumed.into();
    }
    if let Some(keys) = document.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    document
}

/// A client refuses a whole list for one hint of the wrong type.
fn known_hints(hints: &Map<String, Value>) -> Map<String, Value> {
    let mut hints = hints.clone();
    hints.retain(|key, value| {
        (key == "title" && value.is_string())
            || (HINTS.contains(&key.as_str()) && value.is_boolean())
    });
    hints
}

fn input_schema(definition: &Value, assumed: &mut Vec<String>) -> Value {
    let keys = ["inputSchema", "input_schema", "parameters"];
    let written = keys
        .into_iter()
        .find_map(|key| Some((key, definition.get(key).filter(|it| !it.is_null())?)));
    let mut schema = match written {
        Some(("inputSchema", schema @ Value::Object(_))) => schema.clone(),
        Some((key, schema @ Value::Object(_))) => {
            assumed.push(format!("its {key} is its inputSchema"));
            schema.clone()
        }
        Some((key, Value::String(text)))
            if let Ok(schema @ Value::Object(_)) = serde_json::from_str(text) =>
        {
            assumed.push(format!("its {key} is JSON in a string"));
            schema
        }
        _ => {
            assumed.push("it has no inputSchema, so it takes any arguments".into());
            json!({"type": "object"})
        }
    };
    make_usable(&mut schema, "inputSchema", assumed);
    if schema["type"].as_str().is_some_and(|name| name != "object") {
        assumed.push(format!(
            "its inputSchema has the type {}, but arguments are an object",
            schema["type"]
        ));
        schema["type"] = "object".into();
    }
    schema
}

fn output_schema(written: &Value, assumed: &mut Vec<String>) -> Value {
    let mut schema = written.clone();
    if schema.is_null() || (schema.is_object() && make_usable(&mut schema, "outputSchema", assumed))
    {
        return schema;
    }
    assumed.push("its outputSchema cannot be used, so its results are not checked".into());
    Value::Null
}

/// Returns whether it is usable now. One that was already is left as it is.
fn make_usable(schema: &mut Value, key: &str, assumed: &mut Vec<String>) -> bool {
    if is_usable(schema) && !has_rounded_value(schema) {
        return true;
    }
    assumed.extend(repair(schema).into_iter().map(|what| format!("in its {key}, {what}")));
    is_usable(schema)
}
