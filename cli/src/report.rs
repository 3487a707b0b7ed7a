//! `skillway list`, `skillway search` and `skillway status`.

use clap::builder::BoolishValueParser;
use skillway_contracts::text::{self, clip};
use skillway_contracts::{Lock, Version};
use skillway_control::api::catalog::{SearchResult, SearchResults, SkillList, SkillSummary};
use skillway_control::api::disabled::DisabledSkills;
use skillway_control::api::status::{Condition, FleetStatus, Trouble, Unreleased, Unwell};
use skillway_registry::Label;

use crate::output::{count, or_blank, say, table, word};
use crate::remote::Remote;
use crate::{Verdict, rollout};

/// Rows for one skill, so that a large fleet's trouble still fits a screen. `--json` has them all.
const MAX_PROBLEMS_SHOWN: usize = 5;
const MAX_UNRELEASED_SHOWN: usize = 20;
const MAX_ASSUMPTIONS_SHOWN: usize = 20;

fn with_build(version: &Version, build: &Option<Label>) -> String {
    // What could not be loaded has no version of its own.
    let version = Some(version.to_string()).filter(|_| *version != Lock::UNVERSIONED);
    let build = build.as_ref().map(|build| format!("build {build}"));
    Vec::from_iter(version.into_iter().chain(build)).join(" ")
}

pub(crate) async fn list(remote: &Remote) -> Verdict {
    let row = |skill: &SkillSummary| {
        let versions: Vec<String> = skill
            .versions
            .iter()
            .map(|it| format!("{} ({})", with_build(&it.version, &it.build), it.instances))
            .collect();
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

#[derive(clap::Args)]
pub(crate) struct Status {
    /// Exit with 1 if a skill is down
    #[arg(long, env = "SKILLWAY_CHECK", value_parser = BoolishValueParser::new())]
    check: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub(crate) async fn run(self) -> Verdict {
        // A router that has never read the registry can call no skill, and knows of none.
        let has_none_down = |status: FleetStatus| {
            status.registry.table_age_ms.is_some()
                && status.unwell.iter().all(|skill| skill.state != Condition::Down)
        };
        let status = self.remote.report(self.remote.client()?.status().await, print_status)?;
        Ok(status.is_some_and(|status| !self.check || has_none_down(status)))
    }
}

fn print_status(status: &FleetStatus) {
    let FleetStatus { registry, unwell, .. } = status;
    let store_trouble = store_trouble(status);
    let is_all_else_well = store_trouble.is_empty()
        && registry.up
        && status.disabled.is_empty()
        && status.routers_without_deployments.is_empty()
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
    print_releases(status);
    print_guards(status);
    print_assumptions(&status.assumptions);
    if !unwell.is_empty() {
        say("");
        table(["STATE", "SKILL", "VERSION", "INSTANCE", "WHY"], unwell.iter().flat_map(rows));
    }
}

fn print_releases(status: &FleetStatus) {
    let of_skills = status.rollouts.iter().filter(|rollout| rollout.deployment.is_none());
    for release in status.deployments.iter().chain(of_skills) {
        say(rollout::describe(release));
    }
    for Unreleased { name, rolled_back, has_problems, command, .. } in
        status.unreleased.iter().take(MAX_UNRELEASED_SHOWN)
    {
        let why = if *rolled_back { ", since it was rolled back" } else { "" };
        let first = if *has_problems { ", first mend what it has failed to load" } else { "" };
        say(format_args!(
            "{name} is published, but takes no traffic{why}. To release it{first}: {command}"
        ));
    }
    if status.unreleased.len() > MAX_UNRELEASED_SHOWN {
        say(format_args!(
            "So are {} more, which --json lists.",
            status.unreleased.len() - MAX_UNRELEASED_SHOWN
        ));
    }
    for router in &status.routers_without_deployments {
        say(format_args!(
            "The router {router} is of a release that cannot call the skills of deployments. Replace it."
        ));
    }
}

fn print_assumptions(assumptions: &[String]) {
    for assumption in assumptions.iter().take(MAX_ASSUMPTIONS_SHOWN) {
        say(format_args!("Assumed for {assumption}"));
    }
    if assumptions.len() > MAX_ASSUMPTIONS_SHOWN {
        say(format_args!(
            "There are {} more assumptions, which --json lists.",
            assumptions.len() - MAX_ASSUMPTIONS_SHOWN
        ));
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
    lines.extend(status.registry.disk_error.iter().map(|error| {
        format!(
            "The state cannot be saved, so calls with a key and all changes are refused: {error}"
        )
    }));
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
        let mut reason = problem.reason.replace('\n', " ");
        reason.extend(problem.remedy.iter().map(|remedy| format!(". {remedy}")));
        let age_s = problem
            .last_fault_ms
            .or(problem.since_ms)
            .map(|ms| (jiff::Timestamp::now().as_millisecond() - ms) / 1000);
        if !problem.callers.is_empty() {
            let callers = problem.callers.join(", ");
            reason += &format!(" (by {callers}, for {} s)", age_s.unwrap_or_default());
        } else if let Some(age_s @ 60..) = age_s {
            let what = if problem.last_fault_ms.is_some() { "last fault" } else { "began" };
            reason += &format!(" ({what} {} min ago)", age_s / 60);
        }
        [
            word(skill.state),
            skill.id.clone(),
            with_build(&problem.version, &problem.build),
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
