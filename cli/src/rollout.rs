//! `skillway rollout`.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde_json::{Value, json};

use crate::output::{count, items, plain, say, table};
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
    async fn make(self, action: &str, body: Value) -> Verdict {
        let report =
            self.remote.client()?.post(&["v1", "admin", "rollouts", &self.id, action], &body).await;
        let is_held =
            action == "start" && report.as_ref().is_ok_and(|report| !report["held"].is_null());
        Ok(self.remote.show(report, print)? && !is_held)
    }
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Start(Start {
                skill,
                to,
                percent,
                auto,
                steps,
                min_calls,
                step_time,
                consent,
            }) => {
                let mut plan = json!({"steps": steps, "min_calls": min_calls, "step_ms": step_time.map(|time| time.as_millis() as u64)});
                plan.as_object_mut()
                    .into_iter()
                    .for_each(|keys| keys.retain(|_, value| !value.is_null()));
                skill.make("start", json!({"to": to, "percent": percent, "auto": auto.then_some(plan), "ask": consent.ask, "override": consent.overriding})).await
            }
            Self::Set { skill, share } => {
                skill.make("set", json!({"percent": share.percent})).await
            }
            Self::Promote(Decision { skill, force, reason }) => {
                skill.make("promote", json!({"force": force, "reason": reason})).await
            }
            Self::Rollback(Decision { skill, force, reason }) => {
                skill.make("rollback", json!({"force": force, "reason": reason})).await
            }
            Self::Shadow { skill, to, share } => {
                skill.make("shadow", json!({"to": to, "percent": share.percent})).await
            }
            Self::Override { skill: Skill { id, remote }, settings } => {
                let done = remote
                    .client()?
                    .post(&["v1", "admin", "overrides", &id], &json!({"overrides": settings}))
                    .await;
                remote.show(done, |done| {
                    say(format_args!(
                        "{}: the overrides are {}",
                        plain(&done["skill"]),
                        done["overrides"]
                    ))
                })
            }
            Self::Status(Skill { id, remote }) => {
                remote.show(remote.client()?.rollout(&id).await, print)
            }
            Self::History(Skill { id, remote }) => remote.show(
                remote.client()?.get(&["v1", "admin", "history", &id], &[]).await,
                |history| match items(&history["events"]) {
                    [] => say("Nothing has been done to its releases yet."),
                    events => table(
                        ["TIME", "BY", "ACTION", "VERSION", "DETAIL"],
                        events.iter().map(|event| {
                            ["time", "by", "action", "version", "detail"]
                                .map(|key| plain(&event[key]))
                        }),
                    ),
                },
            ),
        }
    }
}

fn print(report: &Value) {
    say(describe(report));
    let is_news = !report["auto"].is_null() || report["verdict"]["decision"] != "hold";
    if let Some(why) = report["verdict"]["why"].as_str().filter(|_| is_news) {
        say(format_args!("  so far: {why}"));
    } else if report["last_event"]["by"] == "router" && report["canary"].is_null() {
        say(format_args!("  why: {}", plain(&report["last_event"]["detail"])));
    }
    let shadow = &report["shadow"];
    if !shadow.is_null() {
        say(format_args!(
            "  {} gets copies of {}% of calls:",
            plain(&shadow["version"]),
            shadow["percent"]
        ));
        print_drift(shadow);
    }
    for grace in items(&report["graces"]) {
        say(format_args!(
            "  {} stays on {} until {}",
            plain(&grace["consumer"]),
            plain(&grace["version"]),
            plain(&grace["until"])
        ));
    }
    if !report["overrides"].is_null() {
        say(format_args!("  overrides: {}", report["overrides"]));
    }
    items(&report["reviews"]).iter().for_each(consumer::print_review);
    if !report["held"].is_null() {
        say(
            "\nConsumers answer with skillway consumer accept, reject or grace. Start it again with --override REASON to go ahead without them.",
        );
    }
}

pub(crate) fn print_drift(drift: &Value) {
    let findings = items(&drift["findings"]);
    say(format_args!(
        "  {} compared, {}",
        count(&drift["compared"], "call"),
        count(&findings.len().into(), "difference")
    ));
    findings.iter().for_each(|it| {
        say(format_args!(
            "  {} {} ({})",
            plain(&it["where"]),
            plain(&it["message"]),
            count(&it["calls"], "call")
        ))
    });
    if let ignored @ [_, ..] = items(&drift["ignored"]) {
        say(format_args!(
            "  ignored, since the old version varies there too: {}",
            skillway_contracts::text::list(ignored.iter().map(plain), 10)
        ));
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
        _ if !report["held"].is_null() => format!(
            "{} is held until its consumers agree, and then starts by itself",
            plain(&report["held"])
        ),
        Some("running") if report["canary_instances"] != 0 && !report["auto"].is_null() => {
            format!("{}% goes to {}, automatically", report["percent"], side("canary"))
        }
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
