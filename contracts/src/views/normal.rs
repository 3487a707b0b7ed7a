//! Any dialect into 2020-12, with every reference under `$defs` and a plain object at the root.

use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::Contract;
use crate::keywords::{ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS};

const DROPPED: [&str; 12] = [
    HEADER_KEYWORD,
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$comment",
    "$defs",
    "definitions",
    "$dynamicRef",
    "$dynamicAnchor",
    "$recursiveRef",
    "$recursiveAnchor",
];
/// It asks MCP clients to copy an argument into a header, for a server that this router is not.
const HEADER_KEYWORD: &str = "x-mcp-header";
const MAX_MERGES: usize = 256;

/// Calls `each` on a schema and on every schema inside it. Names of properties are never taken for keywords.
pub(super) fn visit(schema: &Value, each: &mut impl FnMut(&Value)) {
    each(schema);
    let lists = SCHEMA_LISTS.iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    let maps =
        SCHEMA_MAPS.iter().filter_map(|keyword| schema[keyword].as_object()).flat_map(Map::values);
    ONE_SCHEMA
        .iter()
        .filter_map(|keyword| schema.get(keyword))
        .chain(lists)
        .chain(maps)
        .for_each(|inner| visit(inner, each));
}

pub(super) fn append(schema: &mut Value, sentence: &str) {
    if schema.is_object() {
        schema["description"] =
            format!("{} {sentence}", schema["description"].as_str().unwrap_or_default())
                .trim()
                .into();
    }
}

/// What a `$ref` in a normal schema points to.
pub(super) fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

struct Converter<'a> {
    root: &'a Value,
    is_old: bool,
    pointers: IndexSet<String>,
}

fn convert(root: &Value) -> Value {
    let is_old = root["$schema"].as_str().is_some_and(|uri| uri.contains("draft-0"));
    let mut converter = Converter { root, is_old, pointers: IndexSet::new() };
    let (mut out, mut definitions) = (converter.schema(root), Map::new());
    while let Some(pointer) = converter.pointers.get_index(definitions.len()).cloned() {
        definitions.insert(
            format!("d{}", definitions.len()),
            converter.schema(root.pointer(&pointer).unwrap_or(&Value::Null)),
        );
    }
    if !definitions.is_empty() {
        out["$defs"] = definitions.into();
    }
    out
}

impl Converter<'_> {
    fn schema(&mut self, schema: &Value) -> Value {
        let Some(keywords) = schema.as_object() else {
            return if *schema == false { json!({"not": {}}) } else { json!({}) };
        };
        let mut out = json!({});
        let counts = |keyword: &String| {
            !(self.is_old && keywords.contains_key("$ref"))
                || ["$ref", "description"].contains(&keyword.as_str())
        };
        let keywords: Vec<_> = keywords
            .iter()
            .filter(|(keyword, _)| counts(keyword) && !DROPPED.contains(&keyword.as_str()))
            .collect();
        for (keyword, value) in keywords {
            match (keyword.as_str(), value) {
                ("$ref", reference) => {
                    let pointer =
                        reference.as_str().and_then(|text| text.strip_prefix('#')).map(|pointer| {
                            percent_decode_str(pointer).decode_utf8_lossy().into_owned()
                        });
                    // One that is not a plain pointer is dropped, which only loosens the view.
                    if let Some(pointer) =
                        pointer.filter(|pointer| self.root.pointer(pointer).is_some())
                    {
                        out["$ref"] =
                            format!("#/$defs/d{}", self.pointers.insert_full(pointer).0).into();
                    }
                }
                ("items", Value::Array(each)) => {
                    out["prefixItems"] = each.iter().map(|inner| self.schema(inner)).collect()
                }
                ("additionalItems", rest) if schema["items"].is_array() => {
                    out["items"] = self.schema(rest)
                }
                ("additionalItems", _) => {}
                ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(is_exclusive)) => {
                    if let Some(limit) = schema
                        .get(keyword["exclusive".len()..].to_lowercase())
                        .filter(|_| *is_exclusive)
                    {
                        out[keyword] = limit.clone();
                    }
                }
                ("dependencies", Value::Object(rules)) => {
                    rules.iter().for_each(|(name, rule)| match rule.is_array() {
                        true => out["dependentRequired"][name] = rule.clone(),
                        false => out["dependentSchemas"][name] = self.schema(rule),
                    })
                }
                ("additionalProperties" | "unevaluatedProperties", Value::Bool(_)) => {
                    out[keyword] = value.clone()
                }
                (one, _) if ONE_SCHEMA.contains(&one) => out[one] = self.schema(value),
                (list, Value::Array(each)) if SCHEMA_LISTS.contains(&list) => {
                    out[list] = each.iter().map(|inner| self.schema(inner)).collect()
                }
                (map, Value::Object(each)) if SCHEMA_MAPS.contains(&map) => {
                    out[map] = each
                        .iter()
                        .map(|(name, inner)| (name.clone(), self.schema(inner)))
                        .collect()
                }
                _ => out[keyword] = value.clone(),
            }
        }
        if has_type(&out, "array") && out.get("items").is_none() {
            out["items"] = json!({});
        }
        out
    }
}

pub(super) fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name
        || schema["type"].as_array().is_some_and(|names| names.contains(&name.into()))
}

/// The properties of an object, gathered from everything that it is composed of.
#[derive(Default)]
pub(super) struct Fields {
    pub(super) properties: Map<String, Value>,
    pub(super) required: Vec<Value>,
    /// Some of them belong only to one of several forms.
    pub(super) vary: bool,
}

impl Fields {
    pub(super) fn of(root: &Value, schema: &Value) -> Self {
        let (mut fields, mut pending) = (Self::default(), vec![(schema, true)]);
        for next in 0..MAX_MERGES {
            let Some(&(part, always)) = pending.get(next) else { break };
            for (name, property) in part["properties"].as_object().into_iter().flatten() {
                fields.vary |= !always;
                match fields.properties.get_mut(name) {
                    Some(known) if !always && known != property => {
                        *known = json!({"anyOf": [known.take(), property]})
                    }
                    Some(_) => {}
                    None => drop(fields.properties.insert(name.clone(), property.clone())),
                }
            }
            let required = part["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|name| always && !fields.required.contains(name));
            fields.required.extend(required.cloned().collect::<Vec<_>>());
            let each = |keyword: &str| part[keyword].as_array().into_iter().flatten();
            pending.extend(
                target(root, part).into_iter().chain(each("allOf")).map(|inner| (inner, always)),
            );
            let dependent = part["dependentSchemas"].as_object().into_iter().flat_map(Map::values);
            pending.extend(
                each("anyOf")
                    .chain(each("oneOf"))
                    .chain(part.get("then"))
                    .chain(part.get("else"))
                    .chain(dependent)
                    .map(|inner| (inner, false)),
            );
        }
        for name in fields.required.iter().filter_map(Value::as_str) {
            fields.properties.entry(name).or_insert_with(|| json!({}));
        }
        fields
    }
}

/// The arguments as models see them: hidden ones are left out.
pub(super) fn input(contract: &Contract) -> Result<Value, String> {
    let whole = convert(contract.spec().input_schema.as_deref().unwrap_or(&Value::Null));
    if whole.get("type").is_some() && !has_type(&whole, "object") {
        return Err("its arguments are not an object".into());
    }
    let Fields { mut properties, mut required, vary } = Fields::of(&whole, &whole);
    let hidden = &contract.spec().injected;
    properties.retain(|name, _| !hidden.contains(name));
    required.retain(|name| !hidden.iter().any(|hidden| name == hidden));
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    if vary {
        append(&mut schema, "It has several forms: send the fields of one.");
    }
    for keyword in ["additionalProperties", "patternProperties", "$defs"] {
        whole.get(keyword).into_iter().for_each(|value| schema[keyword] = value.clone());
    }
    Ok(schema)
}

/// The arguments' own schema, if an MCP client can take it unchanged.
pub(super) fn as_written(contract: &Contract) -> Option<Value> {
    let schema = contract.spec().input_schema.as_deref()?;
    let is_current = schema["$schema"].as_str().is_none_or(|uri| uri.contains("2020-12"));
    let is_plain =
        schema["properties"].as_object().is_some_and(|all| all.values().all(Value::is_object));
    let is_fit =
        is_current && is_plain && schema["type"] == "object" && contract.spec().injected.is_empty();
    (is_fit && !contract.as_json().contains(HEADER_KEYWORD)).then(|| schema.clone())
}

/// Whether some of the arguments belong only to one of several forms.
pub(super) fn input_varies(contract: &Contract) -> bool {
    let whole = convert(contract.spec().input_schema.as_deref().unwrap_or(&Value::Null));
    Fields::of(&whole, &whole).vary
}

/// The result's schema, if it is a plain object, with whatever a degraded answer may lack made optional.
pub(super) fn output(contract: &Contract) -> Option<Value> {
    let mut schema = convert(contract.spec().output_schema.as_deref()?);
    let losable: Vec<&String> =
        contract.spec().capabilities.iter().flat_map(|name| contract.fields_of(name)).collect();
    let is_composed = ["$ref", "allOf", "anyOf", "oneOf", "if", "dependentRequired"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some());
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| !losable.iter().any(|lost| name == *lost));
    }
    (schema["type"] == "object" && (losable.is_empty() || !is_composed)).then_some(schema)
}
