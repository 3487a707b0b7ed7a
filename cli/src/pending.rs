//! `skillway result` and `skillway cancel`.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde_json::Value;
use skillway_control::api::calls::Cancelled;

use crate::output::{plain, say};
use crate::remote::{ForUser, Remote, explain};
use crate::{Verdict, call};

#[derive(clap::Args)]
pub(crate) struct Fetch {
    /// The call's id
    id: String,
    /// If it is still pending, wait until it has ended
    #[arg(long, env = "SKILLWAY_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
    #[command(flatten)]
    for_user: ForUser,
    #[command(flatten)]
    remote: Remote,
}

impl Fetch {
    pub(crate) async fn run(self) -> Verdict {
        let client = self.for_user.apply(self.remote.client()?)?;
        // Asked once without waiting, since a wait would sit out even a wrong address.
        let mut reply = client.result(&self.id, Duration::ZERO).await.map_err(explain)?;
        if self.wait && reply.pending_id().is_some() {
            reply = client.result(&self.id, Duration::MAX).await.map_err(explain)?;
        }
        call::print(&reply, &self.remote)
    }
}

#[derive(clap::Args)]
pub(crate) struct Cancel {
    /// The call's id
    id: String,
    #[command(flatten)]
    for_user: ForUser,
    #[command(flatten)]
    remote: Remote,
}

impl Cancel {
    pub(crate) async fn run(self) -> Verdict {
        let reply = self.for_user.apply(self.remote.client()?)?.cancel(&self.id).await;
        self.remote.show(reply, |answer: &Cancelled| {
            let outcome: Value = serde_json::from_str(answer.outcome.get()).unwrap_or_default();
            let id = &answer.call_id;
            if answer.cancelled {
                say(format_args!("It is stopped: {}.", plain(&outcome["detail"])));
            } else if outcome["state"].is_string() {
                say(format_args!("It has not ended yet. A write that was sent runs its course: skillway result {id} --wait"));
            } else {
                say(format_args!("It has ended without being stopped. To see how: skillway result {id}"));
            }
        })
    }
}
