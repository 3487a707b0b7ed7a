//! OpenAPI's schemas into self-contained JSON Schema 2020-12.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use skillway_contracts::keywords::{ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS};

use super::Document;

/// They constrain nothing, and examples are where documents keep things that look like keys.
const DROPPED: [&str; 10] = [
    "$recursiveAnchor",
    "nullable",
    "example",
    "examples",
    "xml",
    "discriminator",
    "externalDocs",
    "$schema",
    "$id",
    "$defs",
];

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
}

impl<'a> Converter<'a> {
    pub(super) fn new(document: &'a Document, direction: Direction) -> Self {
        Self { document, direction, names: IndexMap::new(), within: None }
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
    fn is_absent(&self, property: &Value) -> bool {
        let marker = if self.direction == Direction::Request { "readOnly" } else { "writeOnly" };
        property[marker] == true
            || self.document.resolve(property).is_ok_and(|target| target[marker] == true)
    }

    pub(super) fn convert(&mut self, schema: &Value) -> Value {
        let Some(keywords) = schema.as_object() else {
            return if schema.is_boolean() { schema.clone() } else { json!({}) };
        };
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
                    let travels = |name: &&Value| {
                        name.as_str()
                            .is_some_and(|name| !self.is_absent(&schema["properties"][name]))
                    };
                    names.iter().filter(travels).cloned().collect()
                }
                ("required", _) | ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => {
                    continue;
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
        if schema["nullable"] == true { or_null(out) } else { out.into() }
    }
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
