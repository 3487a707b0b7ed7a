//! A result's schema that every client's validator reads as the router's does, or more loosely.
//!
//! MCP clients refuse a result that fails the listed schema. They assert `format`, which the router does
//! not, match patterns with other engines, and often read any schema as draft 7.

use serde_json::{Map, Value};

use super::normal::visit;
use crate::keywords::subschemas_mut;

/// Where a looser schema inside these would make the whole stricter.
const INVERTING: [&str; 7] =
    ["not", "if", "then", "else", "maxContains", "unevaluatedProperties", "unevaluatedItems"];

/// Whether there was anything to remove.
fn remove_disputed(keywords: &mut Map<String, Value>) -> bool {
    let before = keywords.len();
    let has_patterned_fields = keywords.contains_key("patternProperties");
    let is_tuple = keywords.contains_key("prefixItems");
    keywords.retain(|keyword, value| match keyword.as_str() {
        "format" | "pattern" | "patternProperties" | "nullable" => false,
        "formatMinimum" | "formatMaximum" | "formatExclusiveMinimum" | "formatExclusiveMaximum" => {
            false
        }
        "multipleOf" => !value.is_f64(),
        "additionalProperties" => !has_patterned_fields,
        "items" => !is_tuple,
        _ => true,
    });
    keywords.len() < before
}

fn loosen_all(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    remove_disputed(keywords);
    keywords.retain(|keyword, _| !INVERTING.contains(&keyword.as_str()));
    // Two alternatives may now both fit.
    if let Some(alternatives) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(alternatives);
    }
    subschemas_mut(keywords).for_each(loosen_all);
}

pub(super) fn loosen(schema: &mut Value) {
    let mut has_disputed = false;
    visit(schema, &mut |inner| {
        let own = inner.as_object().into_iter().flatten();
        // Only a number's value matters, so the rest need not be copied.
        let outline = |value: &Value| if value.is_number() { value.clone() } else { Value::Null };
        has_disputed |=
            remove_disputed(&mut own.map(|(key, value)| (key.clone(), outline(value))).collect());
    });
    if has_disputed {
        loosen_all(schema);
    }
}
