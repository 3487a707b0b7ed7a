//! `skillway consumer`.

use std::time::Duration;

use serde_json::json;
use skillway_contracts::text::list;
use skillway_control::api::consumers::{
    ConsumerChanged, ConsumerList, ListedConsumer, Pattern, Registration,
};
use skillway_control::api::reviews::{
    AnswerKind, AnswerTaken, ConsumerStanding, ReviewAnswer, ReviewList, ReviewReport,
};

use crate::output::{or_blank, say, table, word};
use crate::remote::Remote;
use crate::rollout::{Name, Released, Seen};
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
            required = true,
            value_parser = |text: &str| Pattern::try_from(text.to_owned())
        )]
        skills: Vec<Pattern>,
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
    /// Give up a grace period early, and answer no review
    EndGrace(Answer),
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    #[command(flatten)]
    released: Released,
    /// The version or build; needed if you are asked about several
    #[arg(long, env = "SKILLWAY_SKILL_VERSION", visible_alias = "build")]
    version: Option<String>,
    /// For the skill's owner, and the history
    #[arg(long, env = "SKILLWAY_NOTE", default_value = "", hide_default_value = true)]
    note: String,
    /// As an admin, answer for this consumer
    #[arg(long = "as", env = "SKILLWAY_AS", value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    seen: Seen,
    #[command(flatten)]
    remote: Remote,
}

impl Answer {
    async fn give(self, answer: AnswerKind, grace: Option<Duration>) -> Verdict {
        let body = ReviewAnswer {
            answer,
            version: self.version,
            grace_ms: grace.map(|time| time.as_millis() as u64),
            note: self.note,
            revision: self.seen.revision,
            consumer: self.consumer,
        };
        let path = match self.released.name()? {
            Name::Skill(id) => vec!["v1", "reviews", id],
            Name::Deployment(name) => vec!["v1", "deployments", name, "review"],
        };
        let reply = self.remote.client()?.post(&path, &json!(body)).await;
        self.remote.show(reply, |taken: &AnswerTaken| {
            let next = match &taken.waiting_for[..] {
                _ if matches!(answer, AnswerKind::EndGrace) => {
                    "its calls go as everyone's do".into()
                }
                [] if taken.started => "its rollout has started".into(),
                [] => "nobody stands in its way".into(),
                names => format!("it waits for {}", list(names, 10)),
            };
            say(format_args!(
                "{} {}: {} is recorded; {next}",
                or_blank(
                    &taken
                        .deployment
                        .as_ref()
                        .map(|name| format!("{name} build"))
                        .or(taken.skill.clone())
                ),
                or_blank(&taken.version),
                word(answer)
            ));
        })
    }
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Add { name, skills, webhook, webhook_env, secret_env, remote } => {
                let body = json!(Registration { skills, webhook, webhook_env, secret_env });
                let reply =
                    remote.client()?.post(&["v1", "admin", "consumers", &name], &body).await;
                remote.show(reply, |it: &ConsumerChanged| {
                    say(format_args!("{} is registered", it.name))
                })
            }
            Self::Remove { name, remote } => {
                let reply = remote.client()?.delete(&["v1", "admin", "consumers", &name]).await;
                remote.show(reply, |it: &ConsumerChanged| {
                    say(format_args!("{} is no longer registered", it.name))
                })
            }
            Self::List { id, remote } => {
                let query = Vec::from_iter(id.as_deref().map(|id| ("skill", id)));
                remote.show(
                    remote.client()?.get(&["v1", "admin", "consumers"], &query).await,
                    print_consumers,
                )
            }
            Self::Pending(remote) => remote.show(
                remote.client()?.get(&["v1", "reviews"], &[]).await,
                |pending: &ReviewList| {
                    if pending.reviews.is_empty() {
                        say("No release is waiting for you.");
                    }
                    print_reviews(&pending.reviews);
                },
            ),
            Self::Accept(answer) => answer.give(AnswerKind::Accept, None).await,
            Self::Reject(answer) => answer.give(AnswerKind::Reject, None).await,
            Self::EndGrace(answer) => answer.give(AnswerKind::EndGrace, None).await,
            Self::Grace { answer, time } => answer.give(AnswerKind::Grace, Some(time)).await,
        }
    }
}

fn print_consumers(list: &ConsumerList) {
    let row = |consumer: &ListedConsumer| {
        let patterns: Vec<&str> = consumer.skills.iter().map(Pattern::as_str).collect();
        let skills =
            if consumer.registered { patterns.join(", ") } else { "(seen in traffic)".into() };
        let variable = consumer.webhook_env.as_ref().map(|name| format!("${name}"));
        [consumer.name.clone(), skills, variable.unwrap_or(or_blank(&consumer.webhook))]
    };
    if list.consumers.is_empty() {
        say("No consumers yet. Register one with `skillway consumer add`.");
    } else {
        table(["CONSUMER", "SKILLS", "WEBHOOK"], list.consumers.iter().map(row));
    }
}

pub(crate) fn print_reviews(reviews: &[ReviewReport]) {
    let is_same_build = |a: &ReviewReport, b: &ReviewReport| {
        a.deployment.is_some() && (&a.deployment, &a.version) == (&b.deployment, &b.version)
    };
    reviews.chunk_by(is_same_build).for_each(print_review);
}

/// A build's review has a report for each skill, and a version's has one.
fn print_review(reports: &[ReviewReport]) {
    let review = &reports[0];
    let due = or_blank(&review.due);
    let state = if review.released {
        "released by an override".into()
    } else if review.overdue {
        format!("answers were due by {due}")
    } else {
        format!("answers are due by {due}")
    };
    let name =
        review.deployment.as_ref().map_or(review.skill.clone(), |name| format!("{name} build"));
    say(format_args!("\n{name} {} to {}: {state}", review.from, review.version));
    for report in reports {
        if report.deployment.is_some() {
            say(format_args!("{}:", report.skill));
        }
        if let Some(diff) = &report.diff {
            say(contract::diff::text(diff));
        }
    }
    table(
        ["CONSUMER", "ANSWER", "LOGGED CALLS THAT WOULD FAIL", "WEBHOOK", "NOTE"],
        review.consumers.iter().map(standing_row),
    );
}

fn standing_row(standing: &ConsumerStanding) -> [String; 5] {
    let name = standing.name.clone();
    let answer = standing.answer.map_or("none yet".into(), word);
    let Some(private) = standing.private.clone() else {
        return [name, answer, String::new(), String::new(), String::new()];
    };
    let logged = private.logged_calls;
    let calls =
        (logged.checked > 0).then(|| format!("{} of {}", logged.would_fail, logged.checked));
    let told = if private.notice.delivered { "delivered".into() } else { private.notice.error };
    [name, answer, or_blank(&calls), told, private.note]
}
