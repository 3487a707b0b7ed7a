//! `idempotency` and `approval`, compiled.

use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{digest_by_value, sha256};
use crate::model::{Approval, Idempotency, KeyOwner, KeyParts, Spec};
use crate::{BadPath, Contract, Expression, Problem, Scope, Template, json, references};

const DAY_MS: u64 = 86_400_000;

/// How a call's idempotency key is derived from its arguments.
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyRule {
    /// In order of their text. For all the arguments, that is the one path `$.input`.
    paths: Vec<(String, Template)>,
    /// How long a key lasts after its call.
    pub window: Duration,
    /// Whether all owners share the keys.
    pub is_per_skill: bool,
}

impl KeyRule {
    /// `None` if it has no `key`.
    pub fn new(idempotency: &Idempotency) -> Result<Option<Self>, BadPath> {
        let Some(key) = &idempotency.key else { return Ok(None) };
        let mut paths = key.paths().to_vec();
        paths.sort();
        if paths.is_empty() {
            paths.push("$.input".into());
        }
        let compile = |path: String| Template::path(&path).map(|template| (path, template));
        Ok(Some(Self {
            paths: paths.into_iter().map(compile).collect::<Result<_, _>>()?,
            window: Duration::from_millis(idempotency.window_ms.unwrap_or(DAY_MS)),
            is_per_skill: idempotency.per == KeyOwner::Skill,
        }))
    }

    /// A digest of the paths and their values. The error is the argument that has no value.
    pub fn derive(&self, scope: &Scope) -> Result<String, &str> {
        let mut parts = Vec::new();
        for (path, template) in &self.paths {
            // Calls that all lack the value would otherwise be taken for one order.
            let has_value = |text: &&str| !["null", "[]"].contains(text);
            let found = template.render_in(scope).ok().flatten();
            let value = found.as_ref().map(|it| it.get()).filter(has_value);
            let digest = value.and_then(|text| digest_by_value(text.as_bytes()).ok());
            parts.extend([path.clone(), digest.ok_or(argument_at(path))?]);
        }
        Ok(sha256(&parts.iter().map(String::as_bytes).collect::<Vec<_>>()))
    }

    /// What the key is made of, such as `order_id`.
    pub fn describe(&self) -> String {
        let names: Vec<&str> = self.paths.iter().map(|(path, _)| argument_at(path)).collect();
        names.join(" and ")
    }
}

fn argument_at(path: &str) -> &str {
    match path {
        "$.input" => KeyParts::ARGUMENTS,
        _ => path.strip_prefix("$.input.").unwrap_or(path),
    }
}

/// When a call needs approval.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct ApprovalRule {
    when: Option<Expression>,
    /// With none, an admin approves.
    pub scope: Option<String>,
    /// How long a call waits for an answer.
    pub expires_after: Duration,
}

impl ApprovalRule {
    /// The error is that of its condition.
    pub fn new(approval: &Approval) -> Result<Self, String> {
        Ok(Self {
            when: approval.when.as_deref().map(Expression::new).transpose()?,
            scope: approval.scope.clone(),
            expires_after: Duration::from_millis(approval.expires_ms.unwrap_or(DAY_MS)),
        })
    }

    /// Why this call needs approval, if it does. A condition that cannot be evaluated is a reason.
    pub fn reason(&self, scope: &Scope) -> Option<String> {
        let Some(when) = &self.when else { return Some("every call needs approval".into()) };
        match when.is_true(scope) {
            Ok(is_true) => is_true.then(|| when.source().into()),
            Err(cause) => Some(cause),
        }
    }
}

/// Reads a guard from somewhere else, such as a config file, as if it were a contract's `key`.
pub fn spec_with(key: &str, guard: Value) -> Result<Spec, String> {
    let document = serde_json::json!({"name": "guarded", "version": "1", key: guard});
    let contract = Contract::from_value(document).map_err(|error| error.to_string())?;
    Ok(contract.spec().clone())
}

/// What `guard`, as the `key` of the contract `document`, reads that the skill does not take.
pub fn flaws_against(mut document: Value, key: &str, guard: Value) -> Vec<String> {
    document[key] = guard;
    let findings = match Contract::from_value(document) {
        Ok(contract) => references::missing_fields(&contract, &[]),
        Err(error) => return vec![error.to_string()],
    };
    let is_the_guards = |problem: &Problem| problem.path.starts_with(&format!("/{key}/"));
    let all = findings.problems.into_iter().chain(findings.warnings);
    all.filter(is_the_guards).map(|problem| problem.message).collect()
}

/// `arguments` with the defaults that the skill will take for those that are left out.
pub fn with_defaults(contract: &Contract, arguments: &[u8]) -> Option<Box<RawValue>> {
    let schema = contract.spec().input_schema.as_deref()?;
    let mut found = Vec::new();
    find_defaults(schema, schema, &json::parse(arguments).ok()?, &[], &mut found);
    let edits: Vec<json::Edit> =
        found.iter().map(|(path, text)| (&path[..], Some(&text[..]))).collect();
    json::edit(serde_json::from_slice(arguments).ok()?, &edits).ok()
}

fn find_defaults(
    root: &Value,
    schema: &Value,
    value: &Value,
    path: &[String],
    found: &mut Vec<(Vec<String>, String)>,
) {
    let target = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    let schema = target.unwrap_or(schema);
    let path_to = |name: String| [path, &[name]].concat();
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        if item.is_object() {
            find_defaults(root, &schema["items"], item, &path_to(index.to_string()), found);
        }
    }
    let Some(members) = value.as_object() else { return };
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        match members.get(name) {
            Some(member) => find_defaults(root, property, member, &path_to(name.clone()), found),
            None if property["default"].is_null() => {}
            None => found.push((path_to(name.clone()), property["default"].to_string())),
        }
    }
}
