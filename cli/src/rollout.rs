//! `skillway rollout`.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde_json::{Value, json};
use skillway_contracts::text::list;
use skillway_control::api::releases::{
    self as api, AutoPlan, AutoSettings, Differences, History, Move, NewOverrides, OverridesSet,
    Rollout, RolloutReport,
};
use skillway_registry::{Event, RolloutState};

use crate::output::{count, or_blank, say, table};
use crate::remote::Remote;
use crate::{Verdict, consumer, units};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a share of sessions to another version, once its consumers have agreed
    Start(Start),
    /// Change the canary's share; it then waits for you, even if it was automatic
    Set {
        #[command(flatten)]
        skill: Skill,
        #[command(flatten)]
        share: Share,
    },
    /// Make the canary the stable version
    Promote(Decision),
    /// End the canary, or undo the last promotion
    Rollback(Decision),
    /// Copy a share of a read skill's calls to another version, to see how its answers differ; 0 stops
    Shadow {
        #[command(flatten)]
        skill: Skill,
        /// The version to copy them to
        #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION")]
        to: Option<String>,
        #[command(flatten)]
        share: Share,
    },
    /// Put settings in force on every router, such as '{"timeout_ms": 5000}'; null removes them
    Override {
        #[command(flatten)]
        skill: Skill,
        /// As under [skills."ID"] in a router's configuration
        #[arg(value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
        settings: Value,
    },
    /// Show how the rollout stands
    Status(Skill),
    /// Show who did what to a skill's releases, and why
    History(Skill),
}

#[derive(clap::Args)]
pub(crate) struct Skill {
    /// The skill's id or alias
    id: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub(crate) struct Share {
    /// The share of sessions
    #[arg(long, env = "SKILLWAY_PERCENT", value_name = "N", value_parser = clap::value_parser!(u8).range(..=100))]
    percent: u8,
}

#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Ask consumers even if the change is compatible
    #[arg(long, env = "SKILLWAY_ASK", value_parser = BoolishValueParser::new())]
    pub(crate) ask: bool,
    /// Go ahead without consumers' consent; the reason is recorded
    #[arg(long = "override", env = "SKILLWAY_OVERRIDE", value_name = "REASON")]
    pub(crate) overriding: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("pace").args(["percent", "auto"]).required(true))]
pub(crate) struct Start {
    #[command(flatten)]
    skill: Skill,
    /// The version to try
    #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION")]
    to: String,
    /// The canary's share of sessions
    #[arg(long, env = "SKILLWAY_PERCENT", value_name = "N", value_parser = clap::value_parser!(u8).range(..=100))]
    percent: Option<u8>,
    /// Let the routers raise the share, and promote or roll back, by what they measure
    #[arg(long, env = "SKILLWAY_AUTO", value_parser = BoolishValueParser::new())]
    auto: bool,
    /// With --auto: the shares to pass through [default: 5,25,50]
    #[arg(
        long,
        env = "SKILLWAY_STEPS",
        value_name = "N,N",
        value_delimiter = ',',
        conflicts_with = "percent"
    )]
    steps: Option<Vec<u8>>,
    /// With --auto: the calls that each side needs in a step [default: 500]
    #[arg(long, env = "SKILLWAY_MIN_CALLS", value_name = "N", conflicts_with = "percent")]
    min_calls: Option<u64>,
    /// With --auto: the least time in a step [default: 1m]
    #[arg(long, env = "SKILLWAY_STEP_TIME", value_name = "TIME", value_parser = units::duration, conflicts_with = "percent")]
    step_time: Option<Duration>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct Decision {
    #[command(flatten)]
    skill: Skill,
    /// Go ahead even if the version that will be stable has no instance
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    /// Why, for the history
    #[arg(long, env = "SKILLWAY_REASON", default_value = "", hide_default_value = true)]
    reason: String,
}

impl Skill {
    /// A rollout that is held has not begun, which a script must be able to tell.
    async fn make(self, action: &str, body: Move) -> Verdict {
        let reply = self
            .remote
            .client()?
            .post(&["v1", "admin", "rollouts", &self.id, action], &json!(body))
            .await;
        let report = self.remote.report(reply, print)?;
        Ok(report.is_some_and(|report| action != "start" || report.rollout.held.is_none()))
    }
}

impl Start {
    async fn run(self) -> Verdict {
        let settings = AutoSettings {
            steps: self.steps,
            min_calls: self.min_calls,
            step_ms: self.step_time.map(|time| time.as_millis() as u64),
        };
        let start = Move {
            to: Some(self.to),
            percent: self.percent,
            auto: self.auto.then_some(AutoPlan::Settings(settings)),
            ask: self.consent.ask,
            r#override: self.consent.overriding,
            ..Move::default()
        };
        self.skill.make("start", start).await
    }
}

impl Decision {
    async fn run(self, action: &str) -> Verdict {
        self.skill
            .make(action, Move { force: self.force, reason: self.reason, ..Move::default() })
            .await
    }
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Start(start) => start.run().await,
            Self::Set { skill, share } => {
                skill.make("set", Move { percent: Some(share.percent), ..Move::default() }).await
            }
            Self::Promote(decision) => decision.run("promote").await,
            Self::Rollback(decision) => decision.run("rollback").await,
            Self::Shadow { skill, to, share } => {
                skill
                    .make("shadow", Move { to, percent: Some(share.percent), ..Move::default() })
                    .await
            }
            Self::Override { skill: Skill { id, remote }, settings } => {
                let body = json!(NewOverrides { overrides: settings, reason: String::new() });
                let reply = remote.client()?.post(&["v1", "admin", "overrides", &id], &body).await;
                remote.show(reply, |set: &OverridesSet| {
                    say(format_args!("{}: the overrides are {}", set.skill, set.overrides))
                })
            }
            Self::Status(Skill { id, remote }) => {
                remote.show(remote.client()?.rollout(&id).await, print)
            }
            Self::History(Skill { id, remote }) => remote.show(
                remote.client()?.get(&["v1", "admin", "history", &id], &[]).await,
                print_history,
            ),
        }
    }
}

fn print_history(history: &History) {
    let row = |event: &Event| {
        let Event { time, by, action, version, detail, .. } = event.clone();
        [time.to_string(), by, action, version.to_string(), detail]
    };
    if history.events.is_empty() {
        say("Nothing has been done to its releases yet.");
    } else {
        table(["TIME", "BY", "ACTION", "VERSION", "DETAIL"], history.events.iter().map(row));
    }
}

fn print(report: &RolloutReport) {
    let rollout = &report.rollout;
    say(describe(rollout));
    if let Some(verdict) = &report.verdict
        && (rollout.auto.is_some() || verdict.decision != api::Decision::Hold)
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
    report.reviews.iter().for_each(consumer::print_review);
    if rollout.held.is_some() {
        say(
            "\nConsumers answer with skillway consumer accept, reject or grace. Start it again with --override REASON to go ahead without them.",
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
    format!(
        "{}: stable is {} ({instances}); {}",
        rollout.skill,
        rollout.stable,
        progress_of(rollout)
    )
}

fn progress_of(rollout: &Rollout) -> String {
    if let Some(held) = &rollout.held {
        return format!("{held} is held until its consumers agree, and then starts by itself");
    }
    let percent = or_blank(&rollout.percent);
    let canary = or_blank(&rollout.canary);
    let manner = if rollout.auto.is_some() { ", automatically" } else { "" };
    match (rollout.state, rollout.canary_instances.unwrap_or_default()) {
        (RolloutState::Running, 0) => {
            format!("{percent}% will go to {canary} once it has an instance")
        }
        (RolloutState::Running, instances) => {
            format!("{percent}% goes to {canary} ({}){manner}", count(instances, "instance"))
        }
        (RolloutState::Promoted, _) => format!("promoted from {}", or_blank(&rollout.previous)),
        (RolloutState::RolledBack, _) => {
            format!("rolled back from {}", or_blank(&rollout.rolled_back.last()))
        }
        _ => "no rollout".into(),
    }
}
