//! `skillway list`, `skillway search` and `skillway status`.

use skillway_contracts::Lock;
use skillway_contracts::text::{self, clip};
use skillway_control::api::catalog::{SearchResult, SearchResults, SkillList, SkillSummary};
use skillway_control::api::disabled::DisabledSkills;
use skillway_control::api::status::{FleetStatus, Trouble, Unwell};

use crate::output::{count, or_blank, say, table, word};
use crate::remote::Remote;
use crate::{Verdict, rollout};

/// Rows for one skill, so that a large fleet's trouble still fits a screen. `--json` has them all.
const MAX_PROBLEMS_SHOWN: usize = 5;

pub(crate) async fn list(remote: &Remote) -> Verdict {
    let row = |skill: &SkillSummary| {
        let versions: Vec<String> =
            skill.versions.iter().map(|it| format!("{} ({})", it.version, it.instances)).collect();
        [skill.id.clone(), skill.alias.clone(), skill.stable.to_string(), versions.join(", ")]
    };
    remote.show(remote.client()?.skills().await, |list: &SkillList| {
        if list.skills.is_empty() {
            say("No skills yet. Serve some with `skillway dev DIR` or `skillway worker DIR --etcd URLS`.");
        } else {
            table(["SKILL", "ALIAS", "STABLE", "VERSIONS (INSTANCES)"], list.skills.iter().map(row));
        }
    })
}

#[derive(clap::Args)]
pub(crate) struct Search {
    /// What the skill should do, in any words
    #[arg(required = true)]
    words: Vec<String>,
    /// The most skills to show
    #[arg(long, env = "SKILLWAY_LIMIT", value_name = "N", default_value_t = 5)]
    limit: usize,
    #[command(flatten)]
    remote: Remote,
}

impl Search {
    pub(crate) async fn run(self) -> Verdict {
        let row = |found: &SearchResult| {
            let first_line = found.description.as_deref().and_then(|text| text.lines().next());
            [
                found.id.clone(),
                format!("{:?}", found.score),
                clip(first_line.unwrap_or_default(), 80).into(),
            ]
        };
        let reply = self.remote.client()?.search(&self.words.join(" "), self.limit).await;
        self.remote.show(reply, |found: &SearchResults| {
            if found.results.is_empty() {
                say("No skill has any of those words. `skillway list` shows them all.");
            } else {
                table(["SKILL", "SCORE", "DESCRIPTION"], found.results.iter().map(row));
            }
        })
    }
}

pub(crate) async fn status(remote: &Remote) -> Verdict {
    remote.show(remote.client()?.status().await, print_status)
}

fn print_status(status: &FleetStatus) {
    let FleetStatus { registry, unwell, .. } = status;
    let store_trouble = store_trouble(status);
    let is_all_else_well = store_trouble.is_empty()
        && registry.up
        && status.disabled.is_empty()
        && status.guard_flaws.is_empty();
    let summary = match (unwell.len(), is_all_else_well) {
        (0, true) => "all well".into(),
        (0, false) => "none unwell, but see below".into(),
        (count, _) => format!("{count} unwell"),
    };
    say(format_args!(
        "{} on {}, {summary}.",
        count(status.skills, "skill"),
        count(status.instances, "instance")
    ));
    if !registry.up {
        let table = match registry.table_age_ms {
            Some(ms) => format!("Routing by a table that is {} s old", ms / 1000),
            None => "No routing table yet".into(),
        };
        say(format_args!("{table}: {}", or_blank(&registry.error)));
    }
    store_trouble.iter().for_each(say);
    if let Some(previous) = status.store.as_ref().and_then(|store| store.previous.as_ref()) {
        say(format_args!("Keys in {previous} are still read, until they have expired."));
    }
    if let Some(flaw) = &status.config_error {
        say(format_args!("Keeping the old configuration: {flaw}"));
    }
    for running in &status.rollouts {
        say(rollout::describe(running));
    }
    print_guards(status);
    if !unwell.is_empty() {
        say("");
        table(["STATE", "SKILL", "VERSION", "INSTANCE", "WHY"], unwell.iter().flat_map(rows));
    }
}

fn print_guards(status: &FleetStatus) {
    for DisabledSkills { pattern, switch, skills } in &status.disabled {
        let origin = switch.since.map(|since| format!(" by {} at {since}", switch.by));
        say(format_args!(
            "Disabled: {pattern} ({}){}: {}",
            count(skills.len(), "skill"),
            or_blank(&origin),
            switch.reason
        ));
    }
    for router in &status.routers_without_off_switch {
        say(format_args!(
            "The router {router} is of a release that serves disabled skills. Stop it."
        ));
    }
    for flaw in &status.guard_flaws {
        say(format_args!("A guard in the config file may not hold: {flaw}"));
    }
    if status.awaiting_approval > 0 {
        say(format_args!(
            "Waiting for approval: {}. See skillway approvals list.",
            count(status.awaiting_approval, "call")
        ));
    }
    if !status.writes_without_idempotency.is_empty() {
        say(format_args!(
            "Writes with no idempotency, which an agent's retry can run again: {}.",
            text::list(&status.writes_without_idempotency, MAX_PROBLEMS_SHOWN)
        ));
    }
}

fn store_trouble(status: &FleetStatus) -> Vec<String> {
    let mut lines = Vec::new();
    if status.registry.full {
        lines.push(format!("{}.", skillway_registry::Error::Full));
    }
    if let Some(store) = &status.store {
        lines.extend(
            store.error.iter().map(|error| format!("Calls with a key are refused: {error}")),
        );
        lines.extend(store.older_routers.iter().map(|router| {
 format!("The router {router} is of a release that ignores this store, so a key could run twice. Stop it.")
}));
        lines.extend(store.nearly_full.iter().map(|share| format!("Nearly full: {share}.")));
    }
    lines
}

fn rows(skill: &Unwell) -> Vec<[String; 5]> {
    let row = |problem: &Trouble| {
        // What could not be loaded has no version of its own.
        let version = Some(&problem.version).filter(|version| **version != Lock::UNVERSIONED);
        let reason = problem.reason.replace('\n', " ");
        [
            word(skill.state),
            skill.id.clone(),
            or_blank(&version),
            or_blank(&problem.instance),
            reason,
        ]
    };
    let mut rows: Vec<_> = skill.problems.iter().take(MAX_PROBLEMS_SHOWN).map(row).collect();
    if skill.problems.len() > rows.len() {
        let more = format!("and {} more", skill.problems.len() - rows.len());
        rows.push([word(skill.state), skill.id.clone(), String::new(), String::new(), more]);
    }
    rows
}
