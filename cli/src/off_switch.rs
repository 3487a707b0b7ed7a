//! `skillway disable` and `skillway enable`.

use skillway_contracts::text::list;
use skillway_control::api::disabled::Switched;

use crate::Verdict;
use crate::output::say;
use crate::remote::Remote;

const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Disable {
    /// An id, an alias, or the start of an id followed by *
    pattern: String,
    /// Why, for other operators
    #[arg(long, env = "SKILLWAY_REASON")]
    reason: String,
    /// What callers and their models are told
    #[arg(long, env = "SKILLWAY_MESSAGE")]
    message: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Disable {
    pub(crate) async fn run(self) -> Verdict {
        let reply = self
            .remote
            .client()?
            .disable(&self.pattern, &self.reason, self.message.as_deref())
            .await;
        self.remote.show(reply, |Switched { pattern, skills, .. }| {
            if skills.is_empty() {
                say(format_args!("No skill matches {pattern} now, so check its spelling. One that comes will be disabled."));
            } else {
                say(format_args!("Disabled {}.", list(skills, MAX_NAMED)));
            }
            say(format_args!("To lift it: skillway enable '{pattern}'"));
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Enable {
    /// The pattern, as it was disabled
    pattern: String,
    #[command(flatten)]
    remote: Remote,
}

impl Enable {
    pub(crate) async fn run(self) -> Verdict {
        let reply = self.remote.client()?.enable(&self.pattern).await;
        self.remote.show(reply, |Switched { pattern, still_disabled, .. }| {
            say(format_args!("Lifted the off switch of {pattern}."));
            if !still_disabled.is_empty() {
                say(format_args!(
                    "Another pattern, or the config file, still disables {}.",
                    list(still_disabled, MAX_NAMED)
                ));
            }
        })
    }
}
