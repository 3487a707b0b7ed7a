//! A result's schema that every client's validator reads as the router's does, or more loosely.
//!
//! MCP clients refuse a result that fails the listed schema. They assert `format`, which the router does
//! not, match patterns with other engines, and often read any schema as draft 7.

use serde_json::Value;

use super::normal::visit;
use crate::keywords::subschemas_mut;

/// Where a looser schema inside these would make the whole stricter.
const INVERTING: [&str; 7] =
    ["not", "if", "then", "else", "maxContains", "unevaluatedProperties", "unevaluatedItems"];

fn is_disputed(keyword: &str, value: &Value, siblings: &Value) -> bool {
    match keyword {
        "format" | "pattern" | "patternProperties" | "nullable" => true,
        "formatMinimum" | "formatMaximum" | "formatExclusiveMinimum" | "formatExclusiveMaximum" => {
            true
        }
        "multipleOf" => value.is_f64(),
        "additionalProperties" => siblings.get("patternProperties").is_some(),
        "items" => siblings.get("prefixItems").is_some(),
        _ => false,
    }
}

fn disputed_in(schema: &Value) -> Vec<String> {
    let keywords = schema.as_object().into_iter().flatten();
    let disputed = keywords.filter(|(keyword, value)| is_disputed(keyword, value, schema));
    disputed.map(|(keyword, _)| keyword.clone()).collect()
}

fn loosen_all(schema: &mut Value) {
    let disputed = disputed_in(schema);
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords
        .retain(|keyword, _| !disputed.contains(keyword) && !INVERTING.contains(&keyword.as_str()));
    // Two alternatives may now both fit.
    if let Some(alternatives) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(alternatives);
    }
    subschemas_mut(keywords).for_each(loosen_all);
}

pub(super) fn loosen(schema: &mut Value) {
    let mut has_disputed = false;
    visit(schema, &mut |inner| has_disputed |= !disputed_in(inner).is_empty());
    if has_disputed {
        loosen_all(schema);
    }
}
