//! What a contract means, apart from how a library has chosen to write its schemas.

use serde_json::{Map, Value};

use crate::keywords::{ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS};
use crate::{Contract, json};

/// These say nothing to a caller that the names beside them do not.
const DECORATIONS: [&str; 2] = ["title", "$comment"];
/// Lists whose order decides nothing.
const SETS: [&str; 6] = ["required", "enum", "type", "allOf", "anyOf", "oneOf"];
/// Their schemas describe the same value as the one that holds them, or may do so through a reference.
const IN_PLACE: [&str; 10] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "$defs",
    "definitions",
];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// With any of these, where a schema stands can change what it does.
const POSITIONAL: [&str; 4] = ["\"$id\"", "\"$anchor\"", "\"$dynamic", "\"$recursive"];
const MAX_DEPTH: usize = 40;
const MAX_INLINED: usize = 2000;

impl Contract {
    /// Like [`Contract::digest`], and the same whatever the schemas' titles, the order of their sets, or
    /// the names of their definitions. It may come to ignore more, so compare only two of one release, or
    /// treat a difference as "not known".
    pub fn meaning(&self) -> String {
        let mut document = self.to_value();
        for key in ["input_schema", "output_schema"] {
            if let Some(schema) = document.get_mut(key) {
                *schema = normalised(schema);
            }
        }
        json::digest_by_value(document.to_string().as_bytes())
            .unwrap_or_else(|_| self.digest().into())
    }
}

fn normalised(root: &Value) -> Value {
    let text = root.to_string();
    let may_inline = !POSITIONAL.iter().any(|keyword| text.contains(keyword));
    let mut rewriter = Rewriter {
        root,
        inlines_left: if may_inline { MAX_INLINED } else { 0 },
        is_cut_short: false,
    };
    let inlined = rewriter.schema(root, 0, false);
    if may_inline && !rewriter.is_cut_short {
        return inlined;
    }
    // It refers to itself, or is too large to be written out, so its references stay.
    Rewriter { root, inlines_left: 0, is_cut_short: true }.schema(root, 0, false)
}

struct Rewriter<'a> {
    root: &'a Value,
    inlines_left: usize,
    /// Some reference has not been replaced by its target.
    is_cut_short: bool,
}

impl Rewriter<'_> {
    /// With `is_beside_fields`, a schema around it may declare fields of the same value.
    fn schema(&mut self, schema: &Value, depth: usize, is_beside_fields: bool) -> Value {
        let Some(keywords) = schema.as_object() else { return schema.clone() };
        let is_beside_fields = is_beside_fields || may_declare_fields(schema);
        let mut plain = Map::new();
        for (keyword, value) in keywords {
            let is_written_out = DEFINITIONS.contains(&keyword.as_str()) && !self.is_cut_short;
            if !DECORATIONS.contains(&keyword.as_str()) && !is_written_out {
                let stays_beside = is_beside_fields && IN_PLACE.contains(&keyword.as_str());
                plain.insert(
                    keyword.clone(),
                    self.value_of(keyword, value, depth + 1, stays_beside),
                );
            }
        }
        if let Some(target) = self.target_of(schema, depth) {
            plain.shift_remove("$ref");
            if let Some(all) =
                plain.entry("allOf").or_insert(Value::Array(Vec::new())).as_array_mut()
            {
                all.push(target);
            }
        }
        simplify(&mut plain);
        // Beside declared fields it does mean something, since it keeps the router from refusing others.
        if !is_beside_fields && plain.get("additionalProperties") == Some(&Value::Bool(true)) {
            plain.shift_remove("additionalProperties");
        }
        plain.into()
    }

    fn value_of(
        &mut self,
        keyword: &str,
        value: &Value,
        depth: usize,
        is_beside_fields: bool,
    ) -> Value {
        match value {
            Value::Object(_) if ONE_SCHEMA.contains(&keyword) => {
                self.schema(value, depth, is_beside_fields)
            }
            Value::Object(schemas)
                if SCHEMA_MAPS.contains(&keyword) || DEFINITIONS.contains(&keyword) =>
            {
                schemas
                    .iter()
                    .map(|(name, schema)| {
                        (name.clone(), self.schema(schema, depth, is_beside_fields))
                    })
                    .collect()
            }
            Value::Array(schemas) if SCHEMA_LISTS.contains(&keyword) || keyword == "items" => {
                schemas.iter().map(|schema| self.schema(schema, depth, is_beside_fields)).collect()
            }
            _ => {
                // Such as `dependencies`, whose schemas are left as they are.
                self.is_cut_short |= keyword != "$ref" && value.to_string().contains("\"$ref\"");
                value.clone()
            }
        }
    }

    fn target_of(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let reference = schema.get("$ref")?.as_str()?;
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| depth < MAX_DEPTH && self.inlines_left > 0) else {
            self.is_cut_short = true;
            return None;
        };
        self.inlines_left -= 1;
        Some(self.schema(target, depth + 1, true))
    }
}

fn may_declare_fields(schema: &Value) -> bool {
    let text = schema.to_string();
    ["\"properties\"", "\"patternProperties\"", "\"unevaluatedProperties\"", "\"$ref\""]
        .iter()
        .any(|keyword| text.contains(keyword))
}

/// Picks one of each pair of spellings that libraries have moved between.
fn simplify(schema: &mut Map<String, Value>) {
    let only_wraps = schema
        .keys()
        .all(|key| ["allOf", "description", "default", "examples"].contains(&key.as_str()));
    if only_wraps
        && let Some([Value::Object(inner)]) =
            schema.get("allOf").and_then(Value::as_array).map(Vec::as_slice)
    {
        let mut merged = inner.clone();
        schema.shift_remove("allOf");
        merged.append(schema);
        *schema = merged;
    }
    if let Some(only) = schema.get("const").map(|value| Value::Array(vec![value.clone()]))
        && schema.get("enum").is_none_or(|values| *values == only)
    {
        schema.shift_remove("const");
        schema.insert("enum".into(), only);
    }
    if schema.get("required").and_then(Value::as_array).is_some_and(Vec::is_empty) {
        schema.shift_remove("required");
    }
    for keyword in SETS {
        if let Some(members) = schema.get_mut(keyword).and_then(Value::as_array_mut) {
            members.sort_by_cached_key(|member| {
                json::digest_by_value(member.to_string().as_bytes()).ok()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn meaning(property: &Value) -> String {
        let definitions = json!({
            "City": {"title": "City", "type": "string"},
            "Town": {"type": "string"},
            "Count": {"type": "integer"},
        });
        let schema = json!({"properties": {"title": property}, "$defs": definitions});
        Contract::from_value(json!({"name": "a", "version": "1", "input_schema": schema}))
            .unwrap()
            .meaning()
    }

    #[test]
    fn a_librarys_habits_change_no_meaning() {
        let pairs = [
            [json!({"type": "string", "title": "Title"}), json!({"type": "string"})],
            [json!({"required": ["a", "b"]}), json!({"required": ["b", "a"]})],
            [
                json!({"anyOf": [{"type": "null"}, {"const": 1}]}),
                json!({"anyOf": [{"enum": [1]}, {"type": "null"}]}),
            ],
            [json!({"const": "a", "enum": ["a"]}), json!({"const": "a"})],
            [json!({"type": "object", "additionalProperties": true}), json!({"type": "object"})],
            [json!({"minimum": 1.0, "required": []}), json!({"minimum": 1})],
            [json!({"$ref": "#/$defs/City"}), json!({"$ref": "#/$defs/Town"})],
            [
                json!({"allOf": [{"$ref": "#/$defs/City"}], "default": "x"}),
                json!({"$ref": "#/$defs/City", "default": "x"}),
            ],
            [json!({"items": {"$ref": "#"}, "title": "Tree"}), json!({"items": {"$ref": "#"}})],
        ];
        for [one, other] in pairs {
            assert_eq!(meaning(&one), meaning(&other), "{one} {other}");
        }
    }

    #[test]
    fn whatever_a_caller_could_notice_does() {
        let pairs = [
            [json!({"description": "a"}), json!({"description": "b"})],
            [json!({"properties": {"title": {}}}), json!({"properties": {}})],
            [json!({"default": {"title": "a"}}), json!({"default": {"title": "b"}})],
            [json!({"default": ["a", "b"]}), json!({"default": ["b", "a"]})],
            [
                json!({"prefixItems": [{"const": 1}, {}]}),
                json!({"prefixItems": [{}, {"const": 1}]}),
            ],
            [
                json!({"properties": {"a": {}}, "additionalProperties": true}),
                json!({"properties": {"a": {}}}),
            ],
            [json!({"$ref": "#/$defs/City"}), json!({"$ref": "#/$defs/Count"})],
            [
                json!({"allOf": [{"additionalProperties": true}, {"properties": {"a": {}}}]}),
                json!({"allOf": [{}, {"properties": {"a": {}}}]}),
            ],
        ];
        for [one, other] in pairs {
            assert_ne!(meaning(&one), meaning(&other), "{one} {other}");
        }
    }
}
