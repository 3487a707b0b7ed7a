//! What can be known about flows before they run.

use serde_json::Value;

use crate::{Contract, SkillId};

/// How deeply flows may call flows.
pub const MAX_DEPTH: usize = 8;
/// The most steps that one call may come to, those of inner flows included.
pub const MAX_STEPS: usize = 256;

/// Whether `name`, as a step would write it, means `skill`.
pub(crate) fn names(name: &str, skill: &SkillId) -> bool {
    name == skill.as_str() || name == skill.alias()
}

/// For each path in a template, its first name and the one after that, where they are plain names.
pub(crate) fn references(template: &Value) -> Vec<(&str, Option<&str>)> {
    fn name(text: &str) -> Option<(&str, &str)> {
        let quoted = ["['", "[\""]
            .into_iter()
            .find_map(|opening| text.strip_prefix(opening)?.split_once(&opening[1..]));
        let dotted = || {
            text.strip_prefix('.')
                .map(|rest| rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())))
        };
        quoted
            .map(|(name, rest)| (name, rest.trim_start_matches(']')))
            .or_else(dotted)
            .filter(|(name, _)| !["", "*"].contains(name))
    }
    match template {
        Value::String(path) if path.starts_with("$.") => name(&path[1..])
            .map(|(root, rest)| (root, name(rest).map(|found| found.0)))
            .into_iter()
            .collect(),
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(members) => members.values().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

/// Why `flow` cannot run among `others`: a cycle, or too much nesting. Skills that are not among them
/// are taken to be plain ones; the router checks again with all that it knows.
pub fn flaw(flow: &Contract, others: &[&Contract]) -> Option<String> {
    walk(flow, others, &mut Vec::new(), &mut 0).err()
}

fn walk<'a>(
    flow: &'a Contract,
    others: &[&'a Contract],
    trail: &mut Vec<&'a SkillId>,
    steps: &mut usize,
) -> Result<(), String> {
    let Some(own) = &flow.spec().flow else { return Ok(()) };
    enter(trail, flow.id())?;
    for step in &own.steps {
        count_step(steps)?;
        let selector = step.version.as_deref().and_then(|text| crate::Selector::parse(text).ok());
        let fits = |other: &&&Contract| {
            names(&step.skill, other.id())
                && selector.as_ref().is_none_or(|s| s.matches(other.version()))
        };
        others.iter().filter(fits).try_for_each(|inner| walk(inner, others, trail, steps))?;
    }
    trail.pop();
    Ok(())
}

/// Adds a flow to the `trail` of those that lead to it, unless that makes a cycle or goes too deep.
pub fn enter<T: PartialEq + std::fmt::Display>(trail: &mut Vec<T>, flow: T) -> Result<(), String> {
    let is_cycle = trail.contains(&flow);
    trail.push(flow);
    let chain = || trail.iter().map(ToString::to_string).collect::<Vec<_>>().join(" > ");
    match (is_cycle, trail.len() > MAX_DEPTH) {
        (true, _) => Err(format!("flows call each other in a cycle: {}", chain())),
        (_, true) => Err(format!("flows nest deeper than {MAX_DEPTH}: {}", chain())),
        _ => Ok(()),
    }
}

/// Counts one more step, unless that is too many.
pub fn count_step(steps: &mut usize) -> Result<(), String> {
    *steps += 1;
    if *steps > MAX_STEPS {
        Err(format!("with its inner flows it has over {MAX_STEPS} steps"))
    } else {
        Ok(())
    }
}
