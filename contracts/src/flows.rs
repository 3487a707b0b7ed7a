//! What can be known about flows before they run.

use crate::{Contract, SkillId};

/// How deeply flows may call flows.
pub const MAX_DEPTH: usize = 8;
/// The most steps that one call may come to, those of inner flows included.
pub const MAX_STEPS: usize = 256;

/// Whether `name`, as a step would write it, means `skill`.
pub(crate) fn names(name: &str, skill: &SkillId) -> bool {
    name == skill.as_str() || name == skill.alias()
}

/// Those of `contracts` that a call to `skill` could reach.
pub(crate) fn called<'a>(
    skill: &str,
    version: Option<&str>,
    contracts: &[&'a Contract],
) -> Vec<&'a Contract> {
    let selector = version.and_then(|text| crate::Selector::parse(text).ok());
    let fits = |other: &&Contract| {
        names(skill, other.id()) && selector.as_ref().is_none_or(|it| it.matches(other.version()))
    };
    contracts.iter().copied().filter(fits).collect()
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
        let undo = step.undo.iter().map(|undo| (&undo.skill, &undo.version));
        for (skill, version) in [(&step.skill, &step.version)].into_iter().chain(undo) {
            count_step(steps)?;
            for inner in called(skill, version.as_deref(), others) {
                walk(inner, others, trail, steps)?;
            }
        }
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
