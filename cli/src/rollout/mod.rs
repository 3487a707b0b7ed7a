//! `skillway rollout`.

mod print;
mod wait;

use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
pub(crate) use print::{describe, print_drift};
use print::{print_history, print_report};
use serde_json::{Value, json};
use skillway_control::api::releases::{AutoPlan, AutoSettings, Move, NewOverrides, OverridesSet};

use crate::output::say;
use crate::remote::Remote;
use crate::{Verdict, units};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a share of sessions to another version or build, once its consumers have agreed
    Start(Start),
    /// Change the canary's share; it then waits for you, even if it was automatic
    Set {
        #[command(flatten)]
        mover: Mover,
        #[command(flatten)]
        share: Share,
    },
    /// Make the canary stable
    Promote(Decision),
    /// End the canary, or undo the last promotion
    Rollback(Decision),
    /// Copy a share of a read skill's calls to another version, to see how its answers differ; 0 stops
    Shadow {
        #[command(flatten)]
        mover: Mover,
        /// The version to copy them to
        #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION")]
        to: Option<String>,
        #[command(flatten)]
        share: Share,
    },
    /// Put settings in force on every router, such as '{"timeout_ms": 5000}'; null removes them
    Override {
        /// The skill's id or alias
        id: String,
        /// As under [skills."ID"] in a router's configuration
        #[arg(value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
        settings: Value,
        #[command(flatten)]
        seen: Seen,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show how the rollout stands
    Status {
        #[command(flatten)]
        released: Released,
        /// Wait for the verdict; exit with 0 if the canary is promoted or fit to be, and otherwise with 1
        #[arg(long, env = "SKILLWAY_WAIT", value_parser = BoolishValueParser::new())]
        wait: bool,
        /// With --wait: give up after this long, and exit with 2
        #[arg(long, env = "SKILLWAY_TIMEOUT", value_name = "TIME", value_parser = units::duration)]
        timeout: Option<Duration>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show who did what to its releases, and why
    History {
        #[command(flatten)]
        released: Released,
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(clap::Args)]
pub(crate) struct Released {
    /// The skill's id or alias
    #[arg(required_unless_present = "deployment")]
    id: Option<String>,
    /// A deployment, in place of a skill
    #[arg(long, env = "SKILLWAY_DEPLOYMENT", value_name = "NAME")]
    deployment: Option<String>,
}

pub(crate) enum Name<'a> {
    Skill(&'a str),
    Deployment(&'a str),
}

impl Released {
    /// A skill comes first, since the deployment may be from a variable that is set for a whole pipeline.
    pub(crate) fn name(&self) -> anyhow::Result<Name<'_>> {
        let deployment = self.deployment.as_deref().filter(|name| !name.is_empty());
        self.id
            .as_deref()
            .map(Name::Skill)
            .or(deployment.map(Name::Deployment))
            .context("name a skill, or a --deployment")
    }

    fn path(&self) -> anyhow::Result<Vec<&str>> {
        Ok(match self.name()? {
            Name::Skill(id) => vec!["v1", "admin", "rollouts", id],
            Name::Deployment(name) => vec!["v1", "admin", "deployments", name],
        })
    }

    fn history_path(&self) -> anyhow::Result<Vec<&str>> {
        Ok(match self.name()? {
            Name::Skill(id) => vec!["v1", "admin", "history", id],
            Name::Deployment(name) => vec!["v1", "admin", "deployments", name, "history"],
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Seen {
    /// Refuse if the release has changed since this revision, which status --json gives
    #[arg(long, env = "SKILLWAY_REVISION", value_name = "N")]
    pub(crate) revision: Option<i64>,
}

#[derive(clap::Args)]
pub(crate) struct Mover {
    #[command(flatten)]
    released: Released,
    #[command(flatten)]
    seen: Seen,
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
    mover: Mover,
    /// The version or build to try
    #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION|BUILD")]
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
    /// Go ahead even if the build has failed to load some of stable's skills
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct Decision {
    #[command(flatten)]
    mover: Mover,
    /// Go ahead even if what will be stable has no instance, or has failed to load some skills
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    /// Why, for the history
    #[arg(long, env = "SKILLWAY_REASON", default_value = "", hide_default_value = true)]
    reason: String,
}

impl Mover {
    /// A rollout that is held has not begun, which a script must be able to tell.
    async fn make(self, action: &str, body: Move) -> Verdict {
        let path = [&self.released.path()?[..], &[action]].concat();
        let reply = self
            .remote
            .client()?
            .post(&path, &json!(Move { revision: self.seen.revision, ..body }))
            .await;
        let report = self.remote.report(reply, print_report)?;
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
            force: self.force,
            ask: self.consent.ask,
            r#override: self.consent.overriding,
            ..Move::default()
        };
        self.mover.make("start", start).await
    }
}

impl Decision {
    async fn run(self, action: &str) -> Verdict {
        self.mover
            .make(action, Move { force: self.force, reason: self.reason, ..Move::default() })
            .await
    }
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Start(start) => start.run().await,
            Self::Set { mover, share } => {
                mover.make("set", Move { percent: Some(share.percent), ..Move::default() }).await
            }
            Self::Promote(decision) => decision.run("promote").await,
            Self::Rollback(decision) => decision.run("rollback").await,
            Self::Shadow { mover, to, share } => {
                mover
                    .make("shadow", Move { to, percent: Some(share.percent), ..Move::default() })
                    .await
            }
            Self::Override { id, settings, seen, remote } => {
                let body = json!(NewOverrides {
                    overrides: settings,
                    revision: seen.revision,
                    reason: String::new()
                });
                let reply = remote.client()?.post(&["v1", "admin", "overrides", &id], &body).await;
                remote.show(reply, |set: &OverridesSet| {
                    say(format_args!("{}: the overrides are {}", set.skill, set.overrides))
                })
            }
            Self::Status { released, wait: true, timeout, remote } => {
                wait::for_verdict(&remote, &released.path()?, timeout).await
            }
            Self::Status { released, remote, .. } => {
                remote.show(remote.client()?.get(&released.path()?, &[]).await, print_report)
            }
            Self::History { released, remote } => remote
                .show(remote.client()?.get(&released.history_path()?, &[]).await, print_history),
        }
    }
}
