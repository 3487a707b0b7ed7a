//! Holds what a contract reads and sends to the schemas of the skills that it calls.

use serde_json::Value;

use super::{Reading, Sees, may_be_sent, readings};
use crate::json::escape;
use crate::model::Validation;
use crate::scope::Segment;
use crate::text::{list, nearest};
use crate::{Contract, Problem, flows};

/// How many `$ref`s and branches are followed from one schema, since they may form a cycle.
const MAX_FORMS: usize = 64;

/// What [`missing_fields`] has found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// Fields that a closed schema lacks.
    pub problems: Vec<Problem>,
    /// Fields that an open schema does not list, and so probably lacks.
    pub warnings: Vec<Problem>,
}

/// A name that a schema does not list.
struct Gap<'a> {
    name: &'a str,
    listed: Vec<&'a str>,
    is_closed: bool,
}

/// Skills that are not among `others` are not judged.
pub fn missing_fields(contract: &Contract, others: &[&Contract]) -> Findings {
    let mut findings = Findings::default();
    for reading in readings(contract) {
        let about = |what: String| Problem::about(&reading.pointer, "the contract", what);
        if let Some(flaw) = reading.flaw(contract) {
            findings.problems.push(about(flaw));
        } else if let Some((gap, schema)) = gap_for(&reading, contract, others) {
            let advice = match nearest(gap.name, gap.listed.iter().copied(), 1).first() {
                Some(near) => format!("did you mean {near}?"),
                None => format!("it has [{}]", list(&gap.listed, 10)),
            };
            let problem = about(format!(
                "reads {}, but {schema} has no {} there; {advice}",
                reading.reference, gap.name
            ));
            let found = if gap.is_closed { &mut findings.problems } else { &mut findings.warnings };
            found.push(problem);
        }
    }
    findings.problems.extend(undeclared_arguments(contract, others));
    findings
}

/// The gap, and a name for the schema that has it.
fn gap_for<'a>(
    reading: &'a Reading,
    contract: &'a Contract,
    others: &[&'a Contract],
) -> Option<(Gap<'a>, String)> {
    let reference = &reading.reference;
    let (skill, version, segments) = match reading.sees {
        _ if reference.root == "input" => {
            let spec = contract.spec();
            if spec.injected.iter().any(|hidden| Some(hidden.as_str()) == reference.member()) {
                return None;
            }
            let is_assisted = spec.validation == Validation::Assisted;
            let gap = gap_in(spec.input_schema.as_deref()?, &reference.segments, is_assisted)?;
            return Some((gap, "input_schema".into()));
        }
        Sees::Steps { all, .. } => {
            let step = all.iter().find(|step| Some(step.id.as_str()) == reference.member())?;
            (&step.skill, &step.version, &reference.segments[1..])
        }
        Sees::Fallback { entry, .. } => {
            (entry.skill.as_ref()?, &entry.version, &reference.segments[..])
        }
        Sees::Nothing | Sees::Reply => return None,
    };
    // One version that has the field is enough.
    let gap_of = |it: &'a Contract| gap_in(it.spec().output_schema.as_deref()?, segments, false);
    let versions = flows::called(skill, version.as_deref(), others);
    let gaps: Vec<Gap> = versions.into_iter().map(gap_of).collect::<Option<_>>()?;
    let mildest = gaps.into_iter().min_by_key(|gap| gap.is_closed)?;
    Some((mildest, format!("the output_schema of {skill}")))
}

/// `None` if the path may lead somewhere. Under `is_assisted`, an object that lists properties is closed.
fn gap_in<'a>(root: &'a Value, segments: &'a [Segment], is_assisted: bool) -> Option<Gap<'a>> {
    let mut schemas = vec![root];
    for segment in segments {
        let forms = forms_of(root, schemas)?;
        let inner = |form: &&'a Value| match segment {
            Segment::Name(name) => form["properties"].get(name),
            Segment::Index(_) => form.get("items").filter(|_| form.get("prefixItems").is_none()),
        };
        schemas = forms.iter().filter_map(inner).collect();
        if schemas.is_empty() {
            let Segment::Name(name) = segment else { return None };
            return unlisted(name, &forms, is_assisted);
        }
    }
    None
}

/// Every schema that may describe the same value. `None` if they cannot all be known.
fn forms_of<'a>(root: &'a Value, mut pending: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
    let mut forms = Vec::new();
    for _ in 0..MAX_FORMS {
        let Some(schema) = pending.pop() else { return Some(forms) };
        let before = pending.len();
        if let Some(target) = schema["$ref"].as_str() {
            pending.push(root.pointer(target.strip_prefix('#')?)?);
        }
        let branches = ["anyOf", "oneOf", "allOf"].map(|keyword| schema[keyword].as_array());
        pending.extend(branches.into_iter().flatten().flatten());
        let only_points_on = pending.len() > before
            && schema.get("properties").is_none()
            && schema.get("items").is_none();
        if !only_points_on && schema["type"] != "null" {
            forms.push(schema);
        }
    }
    None
}

fn unlisted<'a>(name: &'a str, forms: &[&'a Value], is_assisted: bool) -> Option<Gap<'a>> {
    let mut gap = Gap { name, listed: Vec::new(), is_closed: true };
    for form in forms {
        let is_no_object = form["type"].as_str().is_some_and(|kind| kind != "object");
        if is_no_object {
            continue;
        }
        let others = form.get("additionalProperties").or(form.get("unevaluatedProperties"));
        let invites_others = others.is_some_and(|others| *others != false)
            || ["patternProperties", "if", "dependentSchemas"]
                .iter()
                .any(|it| form.get(it).is_some())
            || form["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        if invites_others {
            return None;
        }
        gap.listed.extend(form["properties"].as_object()?.keys().map(String::as_str));
        gap.is_closed &= is_assisted || others.is_some();
    }
    Some(gap)
}

/// The arguments that a step, an undo or a fallback sends, and that no version of its skill takes.
fn undeclared_arguments(contract: &Contract, others: &[&Contract]) -> Vec<Problem> {
    let spec = contract.spec();
    let mut calls = Vec::new();
    for (index, entry) in spec.fallback.iter().enumerate() {
        if let Some(skill) = &entry.skill {
            calls.push((format!("/fallback/{index}"), skill, &entry.version, &entry.arguments));
        }
    }
    for (index, step) in spec.flow.iter().flat_map(|flow| &flow.steps).enumerate() {
        let pointer = format!("/flow/steps/{index}");
        calls.push((pointer.clone(), &step.skill, &step.version, &step.arguments));
        if let Some(undo) = &step.undo {
            calls.push((format!("{pointer}/undo"), &undo.skill, &undo.version, &undo.arguments));
        }
    }
    let mut problems = Vec::new();
    for (pointer, skill, version, arguments) in calls {
        let versions = flows::called(skill, version.as_deref(), others);
        let sent = arguments.iter().filter_map(Value::as_object).flat_map(|all| all.keys());
        for name in sent.filter(|name| *name != "$expr" && !versions.is_empty()) {
            if !versions.iter().any(|called| may_be_sent(called, name)) {
                let pointer = format!("{pointer}/arguments/{}", escape(name));
                let flaw = format!("is not an argument of {skill}");
                problems.push(Problem::about(&pointer, "the contract", flaw));
            }
        }
    }
    problems
}
