//! `skillway consumer`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::output::{items, plain, say, table};
use crate::remote::Remote;
use crate::{Verdict, contract, units};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Give a caller a say in the releases of some skills
    #[command(visible_alias = "register")]
    Add {
        /// The caller's name
        name: String,
        /// Ids, or patterns such as 'order.*'
        #[arg(
            long,
            visible_alias = "skill",
            env = "SKILLWAY_SKILLS",
            value_name = "PATTERNS",
            value_delimiter = ',',
            required = true
        )]
        skills: Vec<String>,
        /// Where to post its notices
        #[arg(long, env = "SKILLWAY_WEBHOOK", value_name = "URL", hide_env_values = true)]
        webhook: Option<String>,
        /// The routers' variable that holds that URL, if it is a secret
        #[arg(long, env = "SKILLWAY_WEBHOOK_ENV", value_name = "NAME")]
        webhook_env: Option<String>,
        /// The routers' variable that holds the secret to sign with [default: SKILLWAY_WEBHOOK_SECRET]
        #[arg(long, env = "SKILLWAY_SECRET_ENV", value_name = "NAME")]
        secret_env: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Undo `add`
    Remove {
        /// The caller's name
        name: String,
        #[command(flatten)]
        remote: Remote,
    },
    /// List the registered consumers, or all of one skill's, with those that traffic has shown
    List {
        /// The skill's id or alias
        id: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Show the releases that you are asked about
    Pending(Remote),
    /// Let a release go ahead
    Accept(Answer),
    /// Hold a release
    Reject(Answer),
    /// Let a release go ahead, but stay on the old version for a time
    Grace {
        #[command(flatten)]
        answer: Answer,
        /// For how long, from when the rollout starts; up to 7d
        #[arg(long = "for", env = "SKILLWAY_FOR", value_name = "TIME", default_value = "7d", value_parser = units::duration)]
        time: Duration,
    },
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// The skill's id or alias
    id: String,
    /// The version, if you are asked about several
    #[arg(long, env = "SKILLWAY_SKILL_VERSION")]
    version: Option<String>,
    /// For the skill's owner, and the history
    #[arg(long, env = "SKILLWAY_NOTE", default_value = "", hide_default_value = true)]
    note: String,
    /// As an admin, answer for this consumer
    #[arg(long = "as", env = "SKILLWAY_AS", value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Answer {
    async fn give(self, answer: &str, grace: Option<Duration>) -> Verdict {
        let body = json!({"answer": answer, "version": self.version, "note": self.note, "consumer": self.consumer, "grace_ms": grace.map(|time| time.as_millis() as u64)});
        self.remote.show(
            self.remote.client()?.post(&["v1", "reviews", &self.id], &body).await,
            |done| {
                let next = match items(&done["waiting_for"]) {
                    [] if done["started"] == true => "its rollout has started".into(),
                    [] => "nobody stands in its way".into(),
                    names => format!(
                        "it waits for {}",
                        skillway_contracts::text::list(names.iter().map(plain), 10)
                    ),
                };
                say(format_args!(
                    "{} {}: {answer} is recorded; {next}",
                    plain(&done["skill"]),
                    plain(&done["version"])
                ));
            },
        )
    }
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Add { name, skills, webhook, webhook_env, secret_env, remote } => {
                let body = json!({"skills": skills, "webhook": webhook, "webhook_env": webhook_env, "secret_env": secret_env});
                remote.show(
                    remote.client()?.post(&["v1", "admin", "consumers", &name], &body).await,
                    |_| say(format_args!("{name} is registered")),
                )
            }
            Self::Remove { name, remote } => remote
                .show(remote.client()?.delete(&["v1", "admin", "consumers", &name]).await, |_| {
                    say(format_args!("{name} is no longer registered"))
                }),
            Self::List { id, remote } => {
                let query = Vec::from_iter(id.as_deref().map(|id| ("skill", id)));
                let row = |it: &Value| {
                    let skills = if it["registered"] == true {
                        items(&it["skills"]).iter().map(plain).collect::<Vec<_>>().join(", ")
                    } else {
                        "(seen in traffic)".into()
                    };
                    [
                        plain(&it["name"]),
                        skills,
                        it["webhook_env"]
                            .as_str()
                            .map_or_else(|| plain(&it["webhook"]), |name| format!("${name}")),
                    ]
                };
                remote.show(
                    remote.client()?.get(&["v1", "admin", "consumers"], &query).await,
                    |report| match items(&report["consumers"]) {
                        [] => say("No consumers yet. Register one with `skillway consumer add`."),
                        consumers => {
                            table(["CONSUMER", "SKILLS", "WEBHOOK"], consumers.iter().map(row))
                        }
                    },
                )
            }
            Self::Pending(remote) => {
                remote.show(remote.client()?.get(&["v1", "reviews"], &[]).await, |report| {
                    match items(&report["reviews"]) {
                        [] => say("No release is waiting for you."),
                        reviews => reviews.iter().for_each(print_review),
                    }
                })
            }
            Self::Accept(answer) => answer.give("accept", None).await,
            Self::Reject(answer) => answer.give("reject", None).await,
            Self::Grace { answer, time } => answer.give("grace", Some(time)).await,
        }
    }
}

pub(crate) fn print_review(review: &Value) {
    let [skill, from, version, due] =
        ["skill", "from", "version", "due"].map(|key| plain(&review[key]));
    let state = match (review["released"] == true, review["overdue"] == true) {
        (true, _) => "released by an override".into(),
        (_, true) => format!("answers were due by {due}"),
        _ => format!("answers are due by {due}"),
    };
    say(format_args!("\n{skill} {from} to {version}: {state}"));
    if let Ok(diff) = serde_json::from_value(review["diff"].clone()) {
        say(contract::diff::text(&diff));
    }
    let row = |it: &Value| {
        let (logged, notice) = (&it["logged_calls"], &it["notice"]);
        let calls = logged["checked"]
            .as_u64()
            .filter(|count| *count > 0)
            .map(|count| format!("{} of {count}", logged["would_fail"]));
        let told =
            if notice["delivered"] == true { "delivered".into() } else { plain(&notice["error"]) };
        [
            plain(&it["name"]),
            it["answer"].as_str().unwrap_or("none yet").into(),
            calls.unwrap_or_default(),
            told,
            plain(&it["note"]),
        ]
    };
    table(
        ["CONSUMER", "ANSWER", "LOGGED CALLS THAT WOULD FAIL", "WEBHOOK", "NOTE"],
        items(&review["consumers"]).iter().map(row),
    );
}
