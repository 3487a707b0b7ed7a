//! OpenAPI's schemas into self-contained JSON Schema 2020-12.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use skillway_contracts::keywords::{ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS};

use super::Document;
use super::media::is_file;
use crate::schema_repair::is_rounded_under;

/// They constrain nothing, and examples are where documents keep things that look like keys.
const DROPPED: [&str; 11] = [
    "$recursiveAnchor",
    "nullable",
    "collectionFormat",
    "example",
    "examples",
    "xml",
    "discriminator",
    "externalDocs",
    "$schema",
    "$id",
    "$defs",
];

const COMPOSING: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// A definition that refers to itself would otherwise be written out for ever.
const MAX_COPIES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Request,
    Response,
}

/// Converts the schemas of one request or response, and gathers what they refer to.
pub(super) struct Converter<'a> {
    document: &'a Document,
    direction: Direction,
    /// By reference, its name under `$defs`.
    names: IndexMap<String, String>,
    /// Where the definition that is being converted will stand.
    within: Option<String>,
    /// The definitions that have been written out in place of a reference.
    copies: usize,
    pub(super) takes_files: bool,
}

impl<'a> Converter<'a> {
    pub(super) fn new(document: &'a Document, direction: Direction) -> Self {
        Self {
            document,
            direction,
            names: IndexMap::new(),
            within: None,
            copies: 0,
            takes_files: false,
        }
    }

    /// Adds the definitions that the converted schemas need to `root`.
    pub(super) fn finish(mut self, mut root: Value) -> Result<Value, String> {
        let mut definitions = Map::new();
        while let Some((reference, name)) =
            self.names.get_index(definitions.len()).map(|(a, b)| (a.clone(), b.clone()))
        {
            self.within = Some(format!("#/$defs/{name}"));
            definitions.insert(name, self.convert(self.document.lookup(&reference)?));
        }
        if !definitions.is_empty() {
            root["$defs"] = definitions.into();
        }
        Ok(root)
    }

    fn name_for(&mut self, reference: &str) -> String {
        let last = reference
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
        let name = if self.names.values().any(|taken| *taken == last) {
            format!("{last}_{}", self.names.len())
        } else {
            last
        };
        self.names.entry(reference.into()).or_insert(name).clone()
    }

    /// Whether a property never travels in this direction.
    pub(super) fn is_absent(&self, property: &Value) -> bool {
        let marker = if self.direction == Direction::Request { "readOnly" } else { "writeOnly" };
        let is_marked = |schema: &Value| {
            self.document.parts_by(&["allOf"], schema).iter().any(|part| part[marker] == true)
        };
        let are_all_marked = |alternatives: &Vec<Value>| {
            let mut real = alternatives.iter().filter(|it| it["type"] != "null").peekable();
            real.peek().is_some() && real.all(is_marked)
        };
        let parts = self.document.parts_by(&["allOf"], property);
        let mut unions = parts
            .iter()
            .flat_map(|part| [&part["anyOf"], &part["oneOf"]])
            .filter_map(Value::as_array);
        is_marked(property) || unions.any(are_all_marked)
    }

    /// Those that `schema` has by way of anything that it is composed of.
    fn absent_fields(&self, schema: &Value) -> Vec<String> {
        let properties = self
            .document
            .parts_of(schema)
            .into_iter()
            .filter_map(|part| part["properties"].as_object());
        properties
            .flatten()
            .filter(|(_, it)| self.is_absent(it))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(super) fn convert(&mut self, schema: &Value) -> Value {
        self.convert_part(schema, &[])
    }

    /// Whether a definition requires a field that only the schema around its reference marks as absent.
    fn needs_own_copy(&self, target: &Value, absent: &[String]) -> bool {
        if absent.is_empty() {
            return false;
        }
        let absent_anyway = self.absent_fields(target);
        let required = self
            .document
            .parts_of(target)
            .into_iter()
            .filter_map(|part| part["required"].as_array());
        required
            .flatten()
            .any(|name| absent.iter().any(|it| name == it && !absent_anyway.contains(it)))
    }

    /// `absent` are the fields that the schemas around it say never travel.
    fn convert_part(&mut self, schema: &Value, absent: &[String]) -> Value {
        let Some(keywords) = schema.as_object() else {
            return if schema.is_boolean() { schema.clone() } else { json!({}) };
        };
        if self.takes_files && is_file(schema) {
            return file_schema(&schema["description"]);
        }
        let is_composed = COMPOSING.iter().any(|keyword| keywords.contains_key(*keyword));
        let mut absent = absent.to_vec();
        if is_composed || keywords.contains_key("required") {
            absent.extend(self.absent_fields(schema));
        }
        let target =
            schema["$ref"].as_str().and_then(|reference| self.document.lookup(reference).ok());
        if let Some(target) =
            target.filter(|it| self.copies < MAX_COPIES && self.needs_own_copy(it, &absent))
        {
            self.copies += 1;
            return self.convert_part(target, &absent);
        }
        let mut out = Map::new();
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| {
            !keyword.starts_with("x-") && !DROPPED.contains(&keyword.as_str())
        }) {
            let converted = match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => {
                    format!("#/$defs/{}", self.name_for(reference)).into()
                }
                // From an older draft. In a component, authors mean the component by it.
                ("$recursiveRef", _) => {
                    out.extend(self.within.clone().map(|own| ("$ref".into(), own.into())));
                    continue;
                }
                ("required", Value::Array(names)) => {
                    let travels =
                        |name: &&Value| name.is_string() && !absent.iter().any(|it| *name == it);
                    names.iter().filter(travels).cloned().collect()
                }
                ("required", _) | ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => {
                    continue;
                }
                (_, _) if is_rounded_under(keyword, value) => continue,
                // No draft that OpenAPI uses has tuples, so authors mean "any of these" by it.
                ("items", Value::Array(each)) => self.convert(&json!({"anyOf": each})),
                ("type", name) if name == "file" => "string".into(),
                ("type", _) if schema["format"] == "int-or-string" => json!(["string", "integer"]),
                (list, Value::Array(schemas)) if COMPOSING.contains(&list) => {
                    schemas.iter().map(|inner| self.convert_part(inner, &absent)).collect()
                }
                (one, _) if ONE_SCHEMA.contains(&one) => self.convert(value),
                (list, Value::Array(schemas)) if SCHEMA_LISTS.contains(&list) => {
                    schemas.iter().map(|inner| self.convert(inner)).collect()
                }
                (map, Value::Object(schemas)) if SCHEMA_MAPS.contains(&map) => schemas
                    .iter()
                    .map(|(name, inner)| (name.clone(), self.convert(inner)))
                    .collect(),
                _ => value.clone(),
            };
            // Real documents' alternatives overlap, and count on a discriminator that JSON Schema ignores.
            out.insert(
                if keyword == "oneOf" && !keywords.contains_key("anyOf") {
                    "anyOf".into()
                } else {
                    keyword.clone()
                },
                converted,
            );
        }
        for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")]
        {
            if let Some(limit) =
                (schema[exclusive] == true).then(|| out.shift_remove(bound)).flatten()
            {
                out.insert(exclusive.into(), limit);
            }
        }
        if schema["nullable"] == true || schema["x-nullable"] == true {
            or_null(out)
        } else {
            out.into()
        }
    }
}

fn file_schema(description: &Value) -> Value {
    let how = "A file: its text, or an object with text or base64.";
    let string = json!({"type": "string"});
    json!({
        "description": format!("{} {how}", description.as_str().unwrap_or_default()).trim(),
        "anyOf": [
            string,
            {
                "type": "object",
                "properties": {"text": string, "base64": string, "filename": string, "media_type": string},
            },
        ],
    })
}

fn or_null(mut schema: Map<String, Value>) -> Value {
    let is_composed =
        ["$ref", "allOf", "anyOf"].iter().any(|keyword| schema.contains_key(*keyword));
    let Some(Value::String(kind)) = schema.get("type").cloned().filter(|_| !is_composed) else {
        return json!({"anyOf": [schema, {"type": "null"}]});
    };
    schema.insert("type".into(), json!([kind, "null"]));
    if let Some(options) = schema
        .get_mut("enum")
        .and_then(Value::as_array_mut)
        .filter(|options| !options.contains(&Value::Null))
    {
        options.push(Value::Null);
    }
    schema.into()
}
