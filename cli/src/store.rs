//! `skillway store`.

use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_control::api::status::{StoreSwitched, SwitchStore};

use crate::Verdict;
use crate::output::say;
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Move the fleet to the store of the router that --router names
    ///
    /// First start that router with the new --store. Keys in the old store are read until they expire.
    /// Routers with another store refuse calls that have a key, and go on serving the rest.
    Switch {
        /// Give up the keys in the old store, so that their calls could run again
        #[arg(long, env = "SKILLWAY_FORGET_OLD", value_parser = BoolishValueParser::new())]
        forget_old: bool,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        let Self::Switch { forget_old, remote } = self;
        let body = json!(SwitchStore { forget_old });
        let reply = remote.client()?.post(&["v1", "admin", "store", "switch"], &body).await;
        remote.show(reply, |switched: &StoreSwitched| {
            let StoreSwitched { from, to, changed, .. } = switched;
            if forget_old && from == to {
                return say(format_args!("The fleet keeps its calls in {to}. All keys that are not there now are given up."));
            }
            if !changed {
                return say(format_args!(
                    "The fleet keeps its calls in {to} already. To move it, name a router that has the new --store."
                ));
            }
            let old_keys = if forget_old { "are given up" } else { "are read until they expire" };
            say(format_args!("The fleet now keeps its calls in {to}. The keys in {from} {old_keys}."));
            say("Routers with another store now refuse calls that have a key, so replace them.");
        })
    }
}
