//! The JSON Schema keywords that hold other schemas.

use serde_json::{Map, Value};

/// Each has one schema.
pub const ONE_SCHEMA: [&str; 11] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedProperties",
    "unevaluatedItems",
    "additionalItems",
];

/// Each has a list of schemas.
pub const SCHEMA_LISTS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];

/// Each has schemas by name.
pub const SCHEMA_MAPS: [&str; 4] = ["properties", "patternProperties", "dependentSchemas", "$defs"];

/// The schemas directly inside a schema.
pub fn subschemas_mut(keywords: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    keywords.iter_mut().flat_map(|(keyword, value)| -> Vec<&mut Value> {
        let keyword = keyword.as_str();
        if ONE_SCHEMA.contains(&keyword) && !value.is_array() {
            return vec![value];
        }
        match value {
            Value::Array(each) if SCHEMA_LISTS.contains(&keyword) || keyword == "items" => {
                each.iter_mut().collect()
            }
            Value::Object(each) if SCHEMA_MAPS.contains(&keyword) || keyword == "definitions" => {
                each.values_mut().collect()
            }
            _ => Vec::new(),
        }
    })
}
