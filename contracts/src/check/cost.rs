//! Spots the schemas and values whose errors are too costly to list.
//!
//! The validator explains a failed union by explaining every branch. Where the branches lead back to the
//! union, a mistake a few hundred bytes deep would take minutes.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

pub(super) fn is_deeper(value: &Value, levels: usize) -> bool {
    let mut inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|members| members.values()));
    inner.any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}

/// Every value of `keyword` at any depth.
fn collect<'a>(schema: &'a Value, keyword: &str, found: &mut Vec<&'a Value>) {
    found.extend(schema.as_object().and_then(|members| members.get(keyword)));
    let inner = schema
        .as_array()
        .into_iter()
        .flatten()
        .chain(schema.as_object().into_iter().flat_map(|members| members.values()));
    inner.for_each(|inner| collect(inner, keyword, found));
}

fn all<'a>(schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    keywords.iter().for_each(|keyword| collect(schema, keyword, &mut found));
    found
}

/// Errs towards yes.
pub(super) fn has_recursive_unions(root: &Value) -> bool {
    if all(root, &["anyOf", "oneOf"]).is_empty() {
        return false;
    }
    let references = |schema| {
        all(schema, &["$ref", "$dynamicRef", "$recursiveRef"])
            .into_iter()
            .filter_map(Value::as_str)
            .collect::<HashSet<_>>()
    };
    let mut leads_to = HashMap::new();
    for reference in references(root) {
        match reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer)) {
            Some(target) => leads_to.insert(reference, references(target)),
            None => return true,
        };
    }
    // Whatever cannot be peeled off from the leaves inward is part of a cycle.
    loop {
        let open: HashSet<&str> = leads_to.keys().copied().collect();
        leads_to.retain(|_, targets| !targets.is_disjoint(&open));
        if leads_to.len() == open.len() {
            return !open.is_empty();
        }
    }
}
