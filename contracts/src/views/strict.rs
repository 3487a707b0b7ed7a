//! The subsets of JSON Schema that providers can hold a model to.
//!
//! A rule that a subset lacks moves into the description. What it cannot say at all is sent in a form
//! that a repair undoes: null for an absent field, JSON text for a free-form object.

use serde_json::{Map, Value, json};

use super::Provider;
use super::normal::{self, Fields, append, has_type, target};
use crate::Contract;
use crate::model::Validation;
use crate::text::list;

const FORMATS: [&str; 9] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
const BOUNDS: [&str; 7] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
];
const ONLY_IN_WORDS: [&str; 4] = ["minLength", "maxLength", "uniqueItems", "default"];
const MAX_DEPTH: usize = 10;
/// References are written out, and a few of them can stand for a great deal.
const MAX_SCHEMAS: usize = 2000;

/// OpenAI's limits on one tool.
const MAX_ENUM_VALUES: usize = 1000;
const MAX_CHARACTERS: usize = 120_000;
/// An enum with more values than the first may have only as many characters as the second.
const LARGE_ENUM: (usize, usize) = (250, 15_000);
/// Of an enum that is past those limits, the description names this many values.
const EXAMPLES_SHOWN: usize = 20;

struct Strict<'a> {
    root: &'a Value,
    provider: Provider,
    has_repairs: bool,
    written: usize,
    enum_values: usize,
    /// Of the names of properties, and of the values of enums.
    characters: usize,
}

pub(super) fn convert(
    contract: &Contract,
    root: Value,
    provider: Provider,
) -> Result<Value, String> {
    if provider == Provider::OpenAi && normal::input_varies(contract) {
        return Err(
            "its arguments have several forms, and strict mode would send the fields of all".into(),
        );
    }
    let lists_none = root["properties"] == json!({})
        && contract
            .spec()
            .input_schema
            .as_ref()
            .is_none_or(|schema| schema.get("properties").is_none());
    if lists_none && root["additionalProperties"] != false {
        return Err("it takes any arguments, and strict mode would allow none; list its properties, even if there are none".into());
    }
    let has_repairs = contract.spec().validation == Validation::Assisted;
    let mut strict =
        Strict { root: &root, provider, has_repairs, written: 0, enum_values: 0, characters: 0 };
    let converted = strict.object(Fields::of(&root, &root), 0)?;
    if provider == Provider::OpenAi && strict.characters > MAX_CHARACTERS {
        return Err(format!(
            "its names and enums have over {MAX_CHARACTERS} characters, which strict mode refuses"
        ));
    }
    Ok(converted)
}

impl Strict<'_> {
    fn needs_repair(&self, what: &str) -> Result<(), String> {
        self.has_repairs.then_some(()).ok_or_else(|| format!("it has {what}, which strict mode can send only to a skill with validation: assisted"))
    }

    fn object(
        &mut self,
        Fields { properties, mut required, .. }: Fields,
        depth: usize,
    ) -> Result<Value, String> {
        let mut out = Map::new();
        for (name, property) in properties {
            let mut property = self
                .schema(&property, depth + 1)
                .map_err(|why| if depth == 0 { format!("{name}: {why}") } else { why })?;
            if self.provider == Provider::OpenAi && !required.contains(&name.as_str().into()) {
                self.needs_repair("an optional field")?;
                required.push(name.as_str().into());
                property = or_null(property);
            }
            self.characters += name.chars().count();
            out.insert(name, property);
        }
        Ok(
            json!({"type": "object", "properties": out, "required": required, "additionalProperties": false}),
        )
    }

    fn schema(&mut self, schema: &Value, depth: usize) -> Result<Value, String> {
        self.written += 1;
        if depth > MAX_DEPTH || self.written > MAX_SCHEMAS {
            return Err("it is recursive, or too deep or large for strict mode".into());
        }
        let fields = Fields::of(self.root, schema);
        let branches = schema["anyOf"]
            .as_array()
            .or(schema["oneOf"].as_array())
            .filter(|_| schema.get("properties").is_none());
        let only_part = target(self.root, schema)
            .or(schema["allOf"].get(0))
            .filter(|_| fields.properties.is_empty() || fields.vary);
        let mut out = if let Some(branches) = branches {
            let typed = |branch: &Value| {
                Value::from_iter(
                    schema
                        .get("type")
                        .map(|kind| ("type".into(), kind.clone()))
                        .into_iter()
                        .chain(branch.as_object().cloned().unwrap_or_default()),
                )
            };
            json!({"anyOf": branches.iter().map(|branch| self.schema(&typed(branch), depth + 1)).collect::<Result<Vec<_>, _>>()?})
        } else if let Some(part) = only_part {
            self.schema(part, depth + 1)?
        } else {
            self.typed(schema, fields, depth)?
        };
        if let Some(own) = schema["description"].as_str() {
            out["description"] =
                format!("{own} {}", out["description"].as_str().unwrap_or_default()).trim().into();
        }
        Ok(out)
    }

    /// One alternative for each of the schema's types.
    fn typed(&mut self, schema: &Value, fields: Fields, depth: usize) -> Result<Value, String> {
        let options = schema["enum"]
            .as_array()
            .cloned()
            .or_else(|| schema.get("const").map(|only| vec![only.clone()]));
        let mut forms = Vec::new();
        if let Some(options) = options {
            for kind in ["string", "number", "boolean", "null"] {
                let is_kind = |option: &&Value| {
                    [
                        (option.is_string(), "string"),
                        (option.is_number(), "number"),
                        (option.is_boolean(), "boolean"),
                        (option.is_null(), "null"),
                    ]
                    .contains(&(true, kind))
                };
                let own: Vec<&Value> = options.iter().filter(is_kind).collect();
                forms.extend((!own.is_empty()).then(|| self.one_of(kind, &own)));
            }
        } else {
            if !fields.properties.is_empty() && fields.vary && self.provider == Provider::OpenAi {
                forms.push(self.as_text(schema, "object")?);
            } else if !fields.properties.is_empty() {
                forms.push(self.object(fields, depth)?);
            } else if has_type(schema, "object") {
                forms.push(self.as_text(schema, "object")?);
            }
            if has_type(schema, "array") {
                let is_free = schema["items"] == json!({}) || schema.get("prefixItems").is_some();
                forms.push(if is_free {
                    self.as_text(schema, "array")?
                } else {
                    json!({"type": "array", "items": self.schema(&schema["items"], depth + 1)?})
                });
            }
            let scalars = ["string", "integer", "number", "boolean", "null"]
                .into_iter()
                .filter(|kind| has_type(schema, kind));
            forms.extend(scalars.map(|kind| json!({"type": kind})));
        }
        let mut out = match forms.len() {
            0 => return Err("it takes a value of any type, which strict mode cannot say".into()),
            1 => forms.swap_remove(0),
            _ => json!({"anyOf": forms}),
        };
        self.add_rules(schema, &mut out);
        Ok(out)
    }

    fn one_of(&mut self, kind: &str, options: &[&Value]) -> Value {
        if kind == "null" {
            return json!({"type": kind});
        }
        let length = |option: &&Value| {
            option.as_str().map_or_else(|| option.to_string().len(), |it| it.chars().count())
        };
        let characters: usize = options.iter().map(length).sum();
        let is_past_limits = self.enum_values + options.len() > MAX_ENUM_VALUES
            || self.characters + characters > MAX_CHARACTERS
            || (options.len() > LARGE_ENUM.0 && characters > LARGE_ENUM.1);
        if self.provider == Provider::OpenAi && is_past_limits {
            let description =
                format!("One of {} values: {}.", options.len(), list(options, EXAMPLES_SHOWN));
            return json!({"type": kind, "description": description});
        }
        self.enum_values += options.len();
        self.characters += characters;
        json!({"type": kind, "enum": options})
    }

    fn as_text(&self, schema: &Value, kind: &str) -> Result<Value, String> {
        self.needs_repair(&format!("a free-form {kind}"))?;
        match has_type(schema, kind) && !has_type(schema, "string") {
            true => Ok(
                json!({"type": "string", "description": format!("A JSON {kind}, written as text.")}),
            ),
            false => Err(format!("its free-form {kind} could not be told from text")),
        }
    }

    fn add_rules(&self, schema: &Value, out: &mut Value) {
        let is_same_type = out.get("type").is_some() && out["type"] == schema["type"];
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let is_supported = match keyword.as_str() {
                "format" => FORMATS.iter().any(|format| value == format),
                "pattern" => value.as_str().is_some_and(is_simple_pattern),
                bound if BOUNDS.contains(&bound) => self.provider == Provider::OpenAi,
                other if ONLY_IN_WORDS.contains(&other) => false,
                _ => continue,
            };
            if is_supported && is_same_type {
                out[keyword] = value.clone();
            } else {
                append(out, &format!("({keyword}: {value})"));
            }
        }
    }
}

/// Whether it does without groups that start with `(?`, word boundaries and back-references.
fn is_simple_pattern(pattern: &str) -> bool {
    let unescaped = pattern.replace("\\\\", "");
    let mut escapes = unescaped.split('\\').skip(1);
    !unescaped.contains("(?")
        && !escapes.any(|rest| rest.starts_with(|c| matches!(c, 'b' | 'B' | 'k' | '1'..='9')))
}

fn or_null(mut schema: Value) -> Value {
    let (null, description) = (
        json!({"type": "null"}),
        schema.as_object_mut().and_then(|keywords| keywords.shift_remove("description")),
    );
    let mut forms = schema["anyOf"].as_array().cloned().unwrap_or_else(|| vec![schema]);
    forms.extend((!forms.contains(&null)).then_some(null));
    Value::from_iter(
        [("anyOf", forms.into())].into_iter().chain(description.map(|text| ("description", text))),
    )
}
