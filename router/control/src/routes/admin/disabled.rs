//! `/v1/admin/disabled`: the off switch.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_contracts::SkillId;
use skillway_contracts::text::list as in_words;
use skillway_pipeline::OFF_SWITCH_FEATURE;
use skillway_pipeline::clock::{now_ms, time_at};
use skillway_pipeline::config::Pattern;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::Table;
use skillway_registry::OffSwitch;
use tokio::time::timeout;

use crate::api::disabled::{Disable, DisabledList, Switched};
use crate::off_switches;
use crate::refusal::{Refusal, Reply, bad_request};
use crate::routes::extract::{App, JsonBody, Who};
use crate::state::RouterState;

/// All of them are one record, which has to stay within what etcd takes.
const MAX_SWITCHES: usize = 200;
const MAX_TEXT_CHARACTERS: usize = 500;
const TABLE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn list(State(shared): App) -> Json<DisabledList> {
    Json(DisabledList { disabled: off_switches::list(&shared.pipeline.routing.table.load()) })
}

/// A skill's id in place of its alias, so that either finds the switch again.
fn normalised(shared: &RouterState, pattern: &str) -> String {
    shared.pipeline.skill(pattern).map_or_else(|| pattern.into(), |skill| skill.id.to_string())
}

fn check(request: &Disable) -> Result<(), Failure> {
    let texts = [
        ("pattern", Some(&request.pattern)),
        ("reason", Some(&request.reason)),
        ("message", request.message.as_ref()),
    ];
    for (name, text) in texts {
        if text.is_some_and(|text| {
            text.trim().is_empty() || text.chars().count() > MAX_TEXT_CHARACTERS
        }) {
            return Err(bad_request(format!(
                "the {name} must have 1 to {MAX_TEXT_CHARACTERS} characters"
            )));
        }
    }
    Pattern::try_from(request.pattern.clone()).map_err(bad_request)?;
    let sample = request.pattern.replace('*', "x");
    SkillId::parse(&sample)
        .map(drop)
        .map_err(|_| bad_request("no skill's id can match this pattern"))
}

/// Someone who has only seen a model's tool names could take such a switch for one that holds.
fn check_is_no_start_of_aliases(table: &Table, pattern: &str) -> Result<(), Failure> {
    let Some(start) = pattern.strip_suffix('*') else { return Ok(()) };
    match table.each().find(|skill| skill.id.alias().starts_with(start)) {
        Some(meant) if off_switches::matching(table, pattern).is_empty() => {
            Err(bad_request(format!(
                "a pattern with * is the start of an id such as {}, and not of an alias",
                meant.id
            )))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn disable(
    State(shared): App,
    Extension(caller): Who,
    JsonBody(request): JsonBody<Disable>,
) -> Reply<Switched> {
    check(&request)?;
    check_is_no_start_of_aliases(&shared.pipeline.routing.table.load(), &request.pattern)?;
    let behind = shared.registry.routers_without(OFF_SWITCH_FEATURE).await?;
    if !behind.is_empty() {
        return Err(Refusal::not_now(format!(
            "these routers are of a release that would go on serving it, so upgrade or stop them, and wait 6 s: {}",
            behind.join(", ")
        )));
    }
    let pattern = normalised(&shared, &request.pattern);
    let mut switch = OffSwitch::default();
    switch.reason = request.reason;
    switch.message = request.message;
    switch.by = caller.display_name();
    switch.since = Some(time_at(now_ms()));
    let add = |all: &mut BTreeMap<String, OffSwitch>| {
        all.insert(pattern.clone(), switch.clone());
        if all.len() > MAX_SWITCHES {
            return Err(Refusal::not_now(format!(
                "{MAX_SWITCHES} patterns are disabled already; use a wider one"
            )));
        }
        Ok(())
    };
    change(&shared, add).await?;
    tracing::warn!(%pattern, by = %caller.name, reason = %switch.reason, "skills were disabled");
    let skills = off_switches::matching(&shared.pipeline.routing.table.load(), &pattern);
    Ok(Json(Switched { ok: true, pattern, skills, still_disabled: Vec::new() }))
}

pub(crate) async fn enable(
    State(shared): App,
    Extension(caller): Who,
    Path(as_given): Path<String>,
) -> Reply<Switched> {
    let pattern = normalised(&shared, &as_given);
    // A commit that was sent twice finds its own work done.
    let mut was_there = false;
    let remove = |all: &mut BTreeMap<String, OffSwitch>| {
        let count = all.len();
        all.retain(|known, _| normalised(&shared, known) != pattern);
        was_there |= all.len() < count;
        if was_there {
            return Ok(());
        }
        let detail =
            format!("no off switch has this pattern; there are [{}]", in_words(all.keys(), 12));
        Err(Refusal::not_found(
            detail,
            "Give the pattern as it was disabled. One in the config file is lifted there.",
        ))
    };
    change(&shared, remove).await?;
    tracing::info!(%pattern, by = %caller.name, "skills were enabled");
    let table = shared.pipeline.routing.table.load();
    let skills = off_switches::matching(&table, &pattern);
    let still_disabled =
        skills.iter().filter(|id| table.disabled.contains(id.as_str())).cloned().collect();
    Ok(Json(Switched { ok: true, pattern, skills, still_disabled }))
}

/// Returns once this router follows the change, so that the next call to it does too.
async fn change(
    shared: &RouterState,
    edit: impl FnMut(&mut BTreeMap<String, OffSwitch>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let routing = &shared.pipeline.routing;
    let known = routing.table.load().off_switches.clone();
    let stored = shared.registry.update_off_switches(&known, edit).await?;
    let mut updates = routing.freshness.subscribe();
    let caught_up =
        updates.wait_for(|_| routing.table.load().off_switches.changed_ms >= stored.changed_ms);
    let _ = timeout(TABLE_PATIENCE, caught_up).await;
    Ok(())
}
