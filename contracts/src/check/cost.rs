//! Spots the schemas and values whose errors are too costly to list.
//!
//! The validator explains a failed union by explaining every branch. Where the branches lead back to the
//! union, a mistake a few hundred bytes deep would take minutes.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::json::inside;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// Every value of `keyword` at any depth.
fn collect<'a>(schema: &'a Value, keyword: &str, found: &mut Vec<&'a Value>) {
    found.extend(schema.as_object().and_then(|members| members.get(keyword)));
    inside(schema).for_each(|inner| collect(inner, keyword, found));
}

pub(super) fn all<'a>(schema: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut found = Vec::new();
    keywords.iter().for_each(|keyword| collect(schema, keyword, &mut found));
    found
}

/// Errs towards yes.
pub(super) fn has_recursive_unions(root: &Value) -> bool {
    if all(root, &["anyOf", "oneOf", "allOf", "if", "dependentSchemas"]).is_empty() {
        return false;
    }
    let references = |schema| {
        all(schema, &REFERENCES).into_iter().filter_map(Value::as_str).collect::<HashSet<_>>()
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

const MAX_FAN_OUT: u64 = 10_000;
const MAX_CHAIN: u32 = 48;
const MAX_NAMESAKES: usize = 32;

/// Why a schema asks too much of one value: branches that share references multiply, and each link of
/// a chain takes stack.
pub(super) fn excess(root: &Value) -> Option<String> {
    let (mut known, mut places) = (HashMap::new(), Places { root, named: HashMap::new() });
    places.learn(root);
    if all(root, &REFERENCES).into_iter().any(|it| places.targets(it).len() > MAX_NAMESAKES) {
        return Some(format!("refers to a name that more than {MAX_NAMESAKES} subschemas have"));
    }
    let targets = all(root, &REFERENCES).into_iter().flat_map(|it| places.targets(it));
    targets.chain([root]).find_map(|schema| match reach(&places, schema, 0, &mut known) {
        (count, _) if count > MAX_FAN_OUT => {
            Some(format!("would check one value against more than {MAX_FAN_OUT} subschemas"))
        }
        (_, links) if links > MAX_CHAIN => {
            Some(format!("has a chain of more than {MAX_CHAIN} references and branches"))
        }
        _ => None,
    })
}

/// Where references may lead. Names are matched by their last segment, and every match is counted.
struct Places<'a> {
    root: &'a Value,
    named: HashMap<&'a str, Vec<&'a Value>>,
}

fn last_segment(name: &str) -> &str {
    name.trim_end_matches('#').rsplit(['/', '#']).next().unwrap_or(name)
}

impl<'a> Places<'a> {
    fn learn(&mut self, schema: &'a Value) {
        let names = ["$id", "id", "$anchor", "$dynamicAnchor"].map(|key| schema[key].as_str());
        for name in names.into_iter().flatten() {
            self.named.entry(last_segment(name)).or_default().push(schema);
        }
        inside(schema).for_each(|inner| self.learn(inner));
    }

    fn targets(&self, reference: &Value) -> Vec<&'a Value> {
        let Some(reference) = reference.as_str() else { return Vec::new() };
        let named = |name| self.named.get(last_segment(name)).into_iter().flatten().copied();
        match reference.split_once('#').filter(|(_, it)| it.is_empty() || it.starts_with('/')) {
            Some(("", pointer)) => self.root.pointer(pointer).into_iter().collect(),
            Some((base, pointer)) => named(base).filter_map(|it| it.pointer(pointer)).collect(),
            None => named(reference).collect(),
        }
    }
}

/// The subschemas that apply to the same value as `schema`, and the longest chain among them.
fn reach(
    places: &Places,
    schema: &Value,
    depth: u32,
    known: &mut HashMap<*const Value, (u64, u32)>,
) -> (u64, u32) {
    let key = std::ptr::from_ref(schema);
    if let Some(found) = known.get(&key).copied().or((depth > MAX_CHAIN).then_some((1, 0))) {
        return found;
    }
    // Stands while its own parts are counted, which ends a cycle.
    known.insert(key, (1, 0));
    let listed = ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten();
    let single =
        ["not", "if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
    let referred = REFERENCES.iter().flat_map(|keyword| places.targets(&schema[keyword]));
    let parts = listed.chain(single).chain(referred);
    let found = parts
        .map(|part| reach(places, part, depth + 1, known))
        .fold((1u64, 0), |(count, links), part| {
            (count.saturating_add(part.0), links.max(part.1 + 1))
        });
    known.insert(key, found);
    found
}
