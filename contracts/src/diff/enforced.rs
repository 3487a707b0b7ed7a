//! A contract's rules as plain JSON Schema, so that set algebra applies to them.

use std::collections::HashSet;

use jsonschema::Draft;
use jsonschema::canonical::{CanonicalSchema, Satisfiability};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::Contract;
use crate::check::draft_of;
use crate::json::escape;
use crate::model::Validation;

/// Keywords whose schemas apply to the same value as their parent.
const IN_PLACE: [&str; 8] =
    ["allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas", "dependencies"];
/// Keywords whose schemas apply to a member of the value.
const MEMBERS: [&str; 7] = [
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "items",
    "prefixItems",
    "additionalItems",
];
const OTHERS: [&str; 7] = [
    "not",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "contentSchema",
    "$defs",
    "definitions",
];
const BY_NAME: [&str; 6] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];

pub(super) struct Document {
    pub(super) draft: Draft,
    /// Formats that are not asserted are gone, and objects that refuse undeclared fields say so.
    pub(super) closed: Value,
    /// Places at and under which `closed` accepts more than is enforced, because which fields count as
    /// declared there depends on the value.
    loose: Vec<String>,
}

fn under(schema: &Value, at: &str, keywords: &[&str]) -> Vec<String> {
    let of = |keyword: &&str| match &schema[keyword] {
        Value::Object(all) if BY_NAME.contains(keyword) => {
            all.keys().map(|name| format!("{at}/{keyword}/{}", escape(name))).collect()
        }
        Value::Array(all) => (0..all.len()).map(|n| format!("{at}/{keyword}/{n}")).collect(),
        Value::Object(_) => vec![format!("{at}/{keyword}")],
        _ => Vec::new(),
    };
    keywords.iter().flat_map(of).collect()
}

/// Where a `$ref` leads, if it is a plain pointer.
pub(super) fn target(schema: &Value) -> Option<String> {
    let pointer = schema["$ref"].as_str()?.strip_prefix('#')?;
    (pointer.is_empty() || pointer.starts_with('/'))
        .then(|| percent_decode_str(pointer).decode_utf8_lossy().into())
}

/// The schemas at `start`, inside them and behind their references.
pub(super) fn reachable(root: &Value, start: Vec<String>) -> Vec<(String, &Value)> {
    let (mut seen, mut pending, mut found) = (HashSet::new(), start, Vec::new());
    while let Some(at) = pending.pop() {
        if let Some(schema) = root.pointer(&at).filter(|_| seen.insert(at.clone())) {
            pending.extend(under(schema, &at, &[&IN_PLACE[..], &MEMBERS, &OTHERS[..5]].concat()));
            pending.extend(target(schema));
            found.push((at, schema));
        }
    }
    found
}

fn without_required(schema: &mut Value, names: &[String]) {
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| !names.iter().any(|other| name == other));
        if required.is_empty() {
            schema.as_object_mut().map(|keywords| keywords.shift_remove("required"));
        }
    }
}

impl Document {
    fn new(mut closed: Value, asserts_formats: bool) -> Self {
        let places = reachable(&closed, vec![String::new()]).into_iter().map(|(at, _)| at);
        for at in places.filter(|_| !asserts_formats).collect::<Vec<_>>() {
            closed
                .pointer_mut(&at)
                .and_then(Value::as_object_mut)
                .map(|all| all.shift_remove("format"));
        }
        Self { draft: draft_of(&closed).unwrap_or(Draft::Draft202012), closed, loose: Vec::new() }
    }

    /// What a caller may send.
    pub(super) fn arguments(contract: &Contract) -> Self {
        let spec = contract.spec();
        let is_assisted = spec.validation == Validation::Assisted;
        let schema = spec.input_schema.as_deref().cloned().unwrap_or(json!({"type": "object"}));
        let mut document = Self::new(schema, is_assisted);
        if is_assisted {
            document.close();
        }
        if document.closed.is_object() {
            without_required(&mut document.closed, &spec.injected);
            for hidden in &spec.injected {
                document.closed["properties"][hidden] = json!({"not": {}});
            }
        }
        document
    }

    /// What a caller may get, degraded or not.
    pub(super) fn results(contract: &Contract) -> Self {
        let mut schema = contract.spec().output_schema.as_deref().cloned().unwrap_or(json!({}));
        without_required(&mut schema, &losable(contract));
        Self::new(schema, false)
    }

    pub(super) fn healthy_results(contract: &Contract) -> Self {
        Self::new(contract.spec().output_schema.as_deref().cloned().unwrap_or(json!({})), false)
    }

    pub(super) fn is_exact_at(&self, at: &str) -> bool {
        let is_loose = |(place, _): &(String, &Value)| self.loose.contains(place);
        self.loose.is_empty() || !reachable(&self.closed, vec![at.into()]).iter().any(is_loose)
    }

    pub(super) fn canonical(&self, at: &str, draft: Draft) -> Option<CanonicalSchema> {
        let options = jsonschema::canonical::options().with_draft(draft).offline();
        options.should_validate_formats(true).prepare(&self.closed).ok()?.canonicalize_at(at).ok()
    }

    /// Writes out the rule on undeclared fields, wherever one schema alone decides it.
    fn close(&mut self) {
        let (mut seen, mut pending) = (HashSet::new(), vec![String::new()]);
        let (mut closing, mut tangled) = (Vec::new(), Vec::new());
        while let Some(at) = pending.pop() {
            let Some(schema) = self.closed.pointer(&at).filter(|_| seen.insert(at.clone())) else {
                continue;
            };
            let (members, mut shared) =
                (under(schema, &at, &MEMBERS), under(schema, &at, &IN_PLACE));
            shared.extend(target(schema));
            let lists = schema.get("properties").is_some();
            let adds_names = |(_, inner): &(String, &Value)| {
                let mut required = inner["required"].as_array().into_iter().flatten();
                MEMBERS.iter().any(|keyword| inner.get(keyword).is_some())
                    || required.any(|name| {
                        name.as_str().and_then(|name| schema["properties"].get(name)).is_none()
                    })
            };
            let overlaps = lists && schema.get("patternProperties").is_some();
            let is_followed = schema.get("$ref").is_none() || target(schema).is_some();
            let is_alone = !reachable(&self.closed, shared.clone()).iter().any(adds_names);
            if is_alone && is_followed && !overlaps {
                let is_silent = [
                    "additionalProperties",
                    "unevaluatedProperties",
                    "$dynamicRef",
                    "$recursiveRef",
                ]
                .iter()
                .all(|keyword| schema.get(keyword).is_none());
                closing.extend((lists && is_silent).then_some(at));
                pending.extend(members);
            } else if !lists
                && members.is_empty()
                && schema.get("required").is_none()
                && self.are_apart(&at, schema, &shared)
            {
                pending.extend(shared);
            } else {
                tangled.push(at);
            }
        }
        // A definition that is also used in a tangled place, or in a test, must stay as it is.
        let all = reachable(&self.closed, vec![String::new()]);
        let tests =
            all.iter().flat_map(|(at, schema)| under(schema, at, &["not", "if", "contains"]));
        let shared = reachable(&self.closed, tangled.into_iter().chain(tests).collect());
        self.loose = shared
            .into_iter()
            .filter(|(_, schema)| schema.get("properties").is_some())
            .map(|(at, _)| at)
            .collect();
        for at in closing.into_iter().filter(|at| !self.loose.contains(at)) {
            let Some(schema) = self.closed.pointer_mut(&at) else { continue };
            schema["additionalProperties"] = false.into();
            for name in
                schema["required"].as_array().cloned().iter().flatten().filter_map(Value::as_str)
            {
                if schema["properties"].get(name).is_none() {
                    schema["properties"][name] = json!({});
                }
            }
        }
    }

    /// Whether at most one of `branches` can apply to any object or array.
    fn are_apart(&self, at: &str, schema: &Value, branches: &[String]) -> bool {
        let is_all = |keywords: &[&str]| under(schema, at, keywords) == branches;
        if branches.len() == 1 && (is_all(&["allOf"]) || target(schema).is_some()) {
            return true;
        }
        let apart = || {
            let options = jsonschema::canonical::options()
                .with_draft(self.draft)
                .should_validate_formats(true);
            let composite = options.canonicalize(&json!({"type": ["object", "array"]})).ok()?;
            let narrow = |at: &String| self.canonical(at, self.draft)?.intersect(&composite).ok();
            let all: Vec<_> = branches.iter().map(narrow).collect::<Option<_>>()?;
            let mut pairs =
                all.iter().enumerate().flat_map(|(n, a)| all[..n].iter().map(move |b| (a, b)));
            Some(pairs.all(|(a, b)| {
                a.intersect(b).is_ok_and(|both| both.satisfiability() == Satisfiability::No)
            }))
        };
        (is_all(&["anyOf"]) || is_all(&["oneOf"])) && branches.len() <= 32 && apart() == Some(true)
    }
}

/// The result's fields that go with a lost capability.
pub(super) fn losable(contract: &Contract) -> Vec<String> {
    contract.spec().capabilities.iter().flat_map(|name| contract.fields_of(name)).cloned().collect()
}
