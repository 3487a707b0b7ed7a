//! Makes a usable JSON Schema of one that another program has got wrong.
//!
//! What is plainly meant is respelled, and any other unsound rule is dropped. That only loosens the schema,
//! and the tool still checks its own arguments.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};
use skillway_contracts::Contract;
use skillway_contracts::keywords::{ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS, subschemas_mut};
use skillway_contracts::text::clip;

const TYPES: [(&str, &[&str]); 7] = [
    ("string", &["str", "text", "file", "date", "datetime"]),
    ("integer", &["int", "long", "int32", "int64"]),
    ("number", &["float", "double", "decimal"]),
    ("boolean", &["bool"]),
    ("object", &["dict", "map"]),
    ("array", &["list"]),
    ("null", &["none"]),
];
const COUNTS: [&str; 8] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "minContains",
    "maxContains",
];
/// These say where a schema stands or which draft it is in, and after the repairs it is plain 2020-12.
const POSITIONAL: [&str; 5] = ["$schema", "$id", "id", "$recursiveAnchor", "$recursiveRef"];

/// Whether a contract can have `schema` as it is.
pub(crate) fn is_usable(schema: &Value) -> bool {
    let document = json!({"name": "trial", "version": "1", "input_schema": schema});
    Contract::from_value(document).is_ok_and(|contract| contract.compile().is_ok())
}

/// Whether reading has rounded a value that is sent or compared.
pub(crate) fn has_rounded_value(schema: &Value) -> bool {
    match schema {
        Value::Object(members) => members
            .iter()
            .any(|(key, value)| is_rounded_under(key, value) || has_rounded_value(value)),
        Value::Array(items) => items.iter().any(has_rounded_value),
        _ => false,
    }
}

pub(crate) fn is_rounded_under(keyword: &str, value: &Value) -> bool {
    let is_rounded = |it: &Value| {
        it.is_f64() && it.as_f64().is_some_and(|number| number.abs() >= i64::MAX as f64)
    };
    ["enum", "const", "default"].contains(&keyword)
        && (is_rounded(value) || value.as_array().is_some_and(|all| all.iter().any(is_rounded)))
}

/// Returns what was assumed, in words.
pub(crate) fn repair(schema: &mut Value) -> BTreeSet<String> {
    let mut repairer = Repairer { original: schema.clone(), assumed: BTreeSet::new() };
    repairer.schema(schema);
    if repairer.assumed.is_empty() && *schema != repairer.original {
        repairer.assumed.insert("it is read as JSON Schema 2020-12".into());
    }
    repairer.assumed
}

struct Repairer {
    /// What references are looked up in.
    original: Value,
    assumed: BTreeSet<String>,
}

fn type_meant_by(name: &Value) -> Option<&'static str> {
    let name = name.as_str()?.to_lowercase();
    TYPES
        .iter()
        .find(|(proper, others)| *proper == name || others.contains(&name.as_str()))
        .map(|it| it.0)
}

fn is_schema(value: &Value) -> bool {
    value.is_object() || value.is_boolean()
}

impl Repairer {
    fn assume(&mut self, what: impl Into<String>) {
        self.assumed.insert(what.into());
    }

    fn schema(&mut self, schema: &mut Value) {
        if !is_schema(schema) {
            self.assume("a schema that is no object stands for its type, or for any value");
            *schema = type_meant_by(schema).map_or(json!({}), |name| json!({"type": name}));
        }
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.retain(|keyword, _| !POSITIONAL.contains(&keyword.as_str()));
        self.respell_type(keywords);
        self.respell_required(keywords);
        self.respell_older_drafts(keywords);
        keywords.retain(|keyword, value| {
            let is_sound = self.is_sound(keyword, value);
            if !is_sound {
                self.assume(format!("{keyword} {} is left out", clip(&value.to_string(), 60)));
            }
            is_sound
        });
        subschemas_mut(keywords).for_each(|inner| self.schema(inner));
    }

    fn respell_type(&mut self, keywords: &mut Map<String, Value>) {
        let Some(written) = keywords.get_mut("type") else { return };
        let names = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
        let Some(meant) = names.iter().map(type_meant_by).collect::<Option<BTreeSet<_>>>() else {
            return;
        };
        if meant.len() != names.len() || names.iter().any(|name| !meant.iter().any(|it| name == it))
        {
            let meant = if meant.len() == 1 { json!(meant.first()) } else { json!(meant) };
            self.assume(format!("the type {written} is {meant}"));
            *written = meant;
        }
    }

    fn respell_required(&mut self, keywords: &mut Map<String, Value>) {
        let mut names: Vec<Value> =
            keywords.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        for (name, property) in
            keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
        {
            let Some(property) = property
                .as_object_mut()
                .filter(|it| it.get("required").is_some_and(Value::is_boolean))
            else {
                continue;
            };
            self.assume("required on a property says whether that property is");
            if property.shift_remove("required") == Some(true.into()) {
                names.push(name.as_str().into());
            }
        }
        let mut seen = BTreeSet::new();
        names.retain(|name| name.as_str().is_some_and(|name| seen.insert(name.to_owned())));
        if !names.is_empty() {
            keywords.insert("required".into(), names.into());
        }
    }

    fn respell_older_drafts(&mut self, keywords: &mut Map<String, Value>) {
        for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")]
        {
            let Some(is_exclusive) = keywords.get(exclusive).and_then(Value::as_bool) else {
                continue;
            };
            self.assume(format!("{exclusive} as true or false is about {bound}, as in draft 4"));
            keywords.shift_remove(exclusive);
            if is_exclusive && let Some(limit) = keywords.shift_remove(bound) {
                keywords.insert(exclusive.into(), limit);
            }
        }
        if keywords.get("items").is_some_and(Value::is_array) {
            self.assume("a list under items is a tuple, as in draft 7");
            for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
                if let Some(value) = keywords.shift_remove(old) {
                    keywords.insert(new.into(), value);
                }
            }
        }
    }

    fn is_sound(&self, keyword: &str, value: &Value) -> bool {
        let is_usable_alone = || is_usable(&json!({keyword: value}));
        match keyword {
            _ if is_rounded_under(keyword, value) => false,
            "$ref" => {
                let pointer = value.as_str().and_then(|text| text.strip_prefix('#'));
                let target = pointer.and_then(|it| {
                    self.original.pointer(&percent_decode_str(it).decode_utf8_lossy())
                });
                target.is_some_and(is_schema)
            }
            "patternProperties" => value.as_object().is_some_and(|all| {
                all.keys().all(|pattern| is_usable(&json!({keyword: {pattern: true}})))
            }),
            "type" => match value {
                Value::Array(names) => {
                    !names.is_empty() && names.iter().all(|it| type_meant_by(it).is_some())
                }
                name => type_meant_by(name).is_some(),
            },
            "pattern" | "dependencies" | "dependentRequired" | "$anchor" => is_usable_alone(),
            "required" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
            "enum" | "examples" => value.is_array(),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
            "multipleOf" => value.as_f64().is_some_and(|number| number > 0.0),
            "title" | "description" | "format" | "$comment" | "contentEncoding"
            | "contentMediaType" => value.is_string(),
            "uniqueItems" | "readOnly" | "writeOnly" | "deprecated" => value.is_boolean(),
            _ if COUNTS.contains(&keyword) => value.is_u64(),
            _ if ONE_SCHEMA.contains(&keyword) => {
                is_schema(value) || type_meant_by(value).is_some()
            }
            _ if SCHEMA_LISTS.contains(&keyword) => {
                value.as_array().is_some_and(|all| !all.is_empty())
            }
            _ if SCHEMA_MAPS.contains(&keyword) || keyword == "definitions" => value.is_object(),
            _ => true,
        }
    }
}
