//! `skillway rollout`.

use clap::builder::BoolishValueParser;
use serde_json::{Value, json};

use crate::Verdict;
use crate::output::{count, items, plain, say};
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a share of sessions to another version
    Start {
        #[command(flatten)]
        skill: Skill,
        /// The version to try
        #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION")]
        to: String,
        #[command(flatten)]
        share: Share,
    },
    /// Change the canary's share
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
    /// Show how the rollout stands
    Status(Skill),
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
    /// The canary's share of sessions
    #[arg(long, env = "SKILLWAY_PERCENT", value_name = "N", value_parser = clap::value_parser!(u8).range(..=100))]
    percent: u8,
}

#[derive(clap::Args)]
pub(crate) struct Decision {
    #[command(flatten)]
    skill: Skill,
    /// Go ahead even if the version that will be stable has no instance
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        let (skill, change) = match self {
            Self::Start { skill, to, share } => {
                (skill, Some(("start", json!({"to": to, "percent": share.percent}))))
            }
            Self::Set { skill, share } => (skill, Some(("set", json!({"percent": share.percent})))),
            Self::Promote(Decision { skill, force }) => {
                (skill, Some(("promote", json!({"force": force}))))
            }
            Self::Rollback(Decision { skill, force }) => {
                (skill, Some(("rollback", json!({"force": force}))))
            }
            Self::Status(skill) => (skill, None),
        };
        let client = skill.remote.client()?;
        let report = match change {
            Some((action, body)) => client.move_rollout(&skill.id, action, &body).await,
            None => client.rollout(&skill.id).await,
        };
        skill.remote.show(report, |report| say(describe(report)))
    }
}

pub(crate) fn describe(report: &Value) -> String {
    let side = |name: &str| {
        format!(
            "{} ({})",
            plain(&report[name]),
            count(&report[format!("{name}_instances")], "instance")
        )
    };
    let state = match report["state"].as_str() {
        Some("running") if report["canary_instances"] == 0 => {
            format!(
                "{}% will go to {} once it has an instance",
                report["percent"],
                plain(&report["canary"])
            )
        }
        Some("running") => format!("{}% goes to {}", report["percent"], side("canary")),
        Some("promoted") => format!("promoted from {}", plain(&report["previous"])),
        Some("rolled_back") => format!(
            "rolled back from {}",
            items(&report["rolled_back"]).last().map(plain).unwrap_or_default()
        ),
        _ => "no rollout".into(),
    };
    format!("{}: stable is {}; {state}", plain(&report["skill"]), side("stable"))
}
