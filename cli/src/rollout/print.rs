//! Rollouts and their history, in words.

use skillway_contracts::text::list;
use skillway_control::api::releases::{
    BuildReport, Decision, Differences, History, Rollout, RolloutReport,
};
use skillway_registry::{Event, Label, RolloutState};

use crate::consumer;
use crate::output::{count, or_blank, say, table, word};

pub(super) fn print_history(history: &History) {
    let row = |event: &Event| {
        let Event { time, by, action, version, detail, .. } = event.clone();
        [time.to_string(), by, action, version.to_string(), detail]
    };
    if history.events.is_empty() {
        say("Nothing has been done to its releases yet.");
    } else {
        let what = if history.deployment.is_some() { "BUILD" } else { "VERSION" };
        table(["TIME", "BY", "ACTION", what, "DETAIL"], history.events.iter().map(row));
    }
}

pub(super) fn print_report(report: &RolloutReport) {
    let rollout = &report.rollout;
    say(describe(rollout));
    if let Some(verdict) = &report.verdict
        && (rollout.auto.is_some() || verdict.decision != Decision::Hold)
    {
        say(format_args!("  so far: {}", verdict.why));
    } else if let Some(event) = &report.last_event
        && event.by == "router"
        && rollout.canary.is_none()
    {
        say(format_args!("  why: {}", event.detail));
    }
    if let Some(shadow) = &report.shadow {
        say(format_args!("  {} gets copies of {}% of calls:", shadow.version, shadow.percent));
        print_drift(&shadow.drift);
    }
    for grace in &report.graces {
        say(format_args!(
            "  {} stays on {} until {}",
            grace.consumer,
            grace.version,
            or_blank(&grace.until)
        ));
    }
    if let Some(overrides) = &report.overrides {
        say(format_args!("  overrides: {overrides}"));
    }
    print_builds(&report.builds);
    consumer::print_reviews(&report.reviews);
    if rollout.held.is_some() {
        say(
            "\nConsumers answer with skillway consumer accept, reject or grace. Start it again with --override REASON to go ahead without them.",
        );
    }
}

fn print_builds(builds: &[BuildReport]) {
    let row = |build: &BuildReport| {
        let published = build.published.map(|time| format!("{time:.0}"));
        let problem = build.problems.first().map(|problem| problem.replace('\n', " "));
        [
            build.build.to_string(),
            word(build.role).replace('_', " "),
            build.instances.to_string(),
            build.skills.to_string(),
            or_blank(&published),
            or_blank(&problem),
        ]
    };
    if !builds.is_empty() {
        say("");
        table(
            ["BUILD", "ROLE", "INSTANCES", "SKILLS", "PUBLISHED", "PROBLEM"],
            builds.iter().map(row),
        );
    }
}

pub(crate) fn print_drift(drift: &Differences) {
    say(format_args!(
        "  {} compared, {}",
        count(drift.compared, "call"),
        count(drift.findings.len(), "difference")
    ));
    for finding in &drift.findings {
        say(format_args!(
            "  {} {} ({})",
            finding.place,
            finding.message,
            count(finding.calls, "call")
        ));
    }
    if !drift.ignored.is_empty() {
        say(format_args!(
            "  ignored, since the old version varies there too: {}",
            list(&drift.ignored, 10)
        ));
    }
}

pub(crate) fn describe(rollout: &Rollout) -> String {
    let instances = count(rollout.stable_instances, "instance");
    let name = or_blank(&rollout.deployment.as_ref().or(rollout.skill.as_ref()));
    let stable = name_of(rollout, Some(&rollout.stable));
    let stand_in = rollout
        .stand_in
        .as_ref()
        .map(|it| format!(", and {} stands in", name_of(rollout, Some(it))));
    format!(
        "{name}: stable is {stable} ({instances}){}; {}",
        or_blank(&stand_in),
        progress_of(rollout)
    )
}

fn name_of(rollout: &Rollout, label: Option<&Label>) -> String {
    let kind = if rollout.deployment.is_some() { "build " } else { "" };
    format!("{kind}{}", or_blank(&label))
}

fn progress_of(rollout: &Rollout) -> String {
    if rollout.held.is_some() {
        let held = name_of(rollout, rollout.held.as_ref());
        return format!("{held} is held until its consumers agree, and then starts by itself");
    }
    let percent = or_blank(&rollout.percent);
    let canary = name_of(rollout, rollout.canary.as_ref());
    let manner = if rollout.auto.is_some() { ", automatically" } else { "" };
    match (rollout.state, rollout.canary_instances.unwrap_or_default()) {
        (RolloutState::Running, 0) => {
            format!("{percent}% will go to {canary} once it has an instance")
        }
        (RolloutState::Running, instances) => {
            format!("{percent}% goes to {canary} ({}){manner}", count(instances, "instance"))
        }
        (RolloutState::Promoted, _) => {
            format!("promoted from {}", name_of(rollout, rollout.previous.as_ref()))
        }
        (RolloutState::RolledBack, _) => {
            format!("rolled back from {}", name_of(rollout, rollout.rolled_back.last()))
        }
        _ => "no rollout".into(),
    }
}
