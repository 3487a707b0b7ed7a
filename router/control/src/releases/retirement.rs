//! What stands in the way of retiring a version.

use std::collections::BTreeSet;
use std::sync::Arc;

use skillway_contracts::text::list;
use skillway_contracts::{Contract, Selector, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Skill, Table};
use skillway_registry::Label;

use super::usage;
use crate::refusal::Refusal;
use crate::state::RouterState;

/// A version is in use for this long after a call asked for it.
const IN_USE_MS: i64 = 7 * 86_400_000;

fn in_use(skill: &Skill, version: &Version, how: &str, hint: &'static str) -> Refusal {
    Refusal::conflict(format!("{} {version} is in use: {how}", skill.id), hint)
}

fn is_only_version(skill: &Skill, version: &Version) -> bool {
    skill.versions.iter().all(|it| it.number == *version)
}

/// What `--force` passes over: recent callers, and the contracts that name it.
pub(crate) async fn check_nobody_asks_for(
    shared: &Arc<RouterState>,
    retirer: &Caller,
    skill: &Arc<Skill>,
    version: &Version,
) -> Result<(), Refusal> {
    let is_last = is_only_version(skill, version);
    let last_asked_ms =
        |it: &usage::Use| it.pinned_ms.get(version).copied().max(is_last.then_some(it.unpinned_ms));
    let callers = usage::of(shared, skill).await?.callers;
    let recent: Vec<&String> = callers
        .iter()
        // Whoever retires it has usually just replayed calls against it.
        .filter(|(name, _)| **name != retirer.name || retirer.is_anonymous())
        .filter(|(_, it)| last_asked_ms(it) > Some(now_ms() - IN_USE_MS))
        .map(|(name, _)| name)
        .collect();
    if !recent.is_empty() {
        let how = format!("{} asked for it in the last 7 days", list(recent, 10));
        let hint =
            "Wait until they have moved on, which a deprecation asks of them, or pass --force.";
        return Err(in_use(skill, version, &how, hint));
    }

    let table = shared.pipeline.routing.table.load_full();
    let retiring = skill.clone();
    let number = version.clone();
    let dependents =
        shared.off_the_call_path(move |_| dependents(&table, &retiring, &number)).await?;
    if !dependents.is_empty() {
        let how = format!("{} depends on it", list(dependents, 10));
        return Err(in_use(skill, version, &how, "Retire those first, or pass --force."));
    }
    Ok(())
}

/// The flows and fallbacks that can reach no other version of the skill.
fn dependents(table: &Table, skill: &Skill, version: &Version) -> Vec<String> {
    let needs_it = |name: &str, selector: &Option<String>| {
        let selector = selector.as_deref().and_then(|text| Selector::parse(text).ok());
        let numbers = skill.versions.iter().map(|it| &it.number);
        let reachable: BTreeSet<_> = numbers
            .filter(|number| selector.as_ref().is_none_or(|it| it.matches(number)))
            .collect();
        table.find(name).is_some_and(|named| named.id == skill.id)
            && reachable.into_iter().eq([version])
    };
    let depends = |contract: &Contract| {
        let spec = contract.spec();
        let backups =
            spec.fallback.iter().filter_map(|entry| Some((entry.skill.as_ref()?, &entry.version)));
        let steps =
            spec.flow.iter().flat_map(|flow| &flow.steps).map(|step| (&step.skill, &step.version));
        backups.chain(steps).any(|(name, selector)| needs_it(name, selector))
    };
    table
        .each()
        .filter(|other| other.id != skill.id)
        .flat_map(|other| &other.versions)
        .map(|it| &it.published.stored)
        // Spares parsing the many contracts that name no skill.
        .filter(|stored| stored.text.get().contains("\"skill\""))
        .filter_map(|stored| stored.parse().ok())
        .filter(depends)
        .map(|contract| format!("{} {}", contract.id(), contract.version()))
        .collect()
}

/// What not even `--force` passes over.
pub(crate) fn check_it_has_no_role(skill: &Skill, version: &Version) -> Result<(), Refusal> {
    let has_workers = skill
        .versions
        .iter()
        .any(|it| it.number == *version && it.is_live() && !it.published.is_flow);
    let is_stable = skill.is_in_catalog()
        && skill.stable() == version
        && (!is_only_version(skill, version) || has_workers);
    let is_it = |label: &Label| skill.labelled(label, None).is_some_and(|it| it.number == *version);
    let mut graces =
        skill.routing_release().into_iter().flat_map(|release| release.graces.values());
    let role = if is_stable || skill.stand_in().is_some_and(|it| it.version.number == *version) {
        "it takes the calls that name no version"
    } else if skill.canary().is_some_and(|it| is_it(&it.version)) {
        "it is the canary"
    } else if graces.any(|grace| is_it(&grace.version)) {
        "a consumer has been given grace on it"
    } else {
        return Ok(());
    };
    Err(in_use(skill, version, role, "See skillway rollout status."))
}
