//! The flags of every command that talks to a router.

use clap::builder::BoolishValueParser;
use serde_json::Value;
use skillway_client::{Client, Error};

use crate::{Verdict, output};

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The router to talk to
    #[arg(
        long,
        env = "SKILLWAY_ROUTER",
        value_name = "URL",
        default_value = "http://127.0.0.1:7400",
        hide_env_values = true
    )]
    router: String,
    /// The key to present to it
    #[arg(long, env = "SKILLWAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Connection {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        Ok(self.token.iter().fold(Client::new(&self.router)?, Client::token))
    }
}

#[derive(clap::Args)]
pub(crate) struct Remote {
    #[command(flatten)]
    connection: Connection,
    /// Print the router's whole answer as JSON
    #[arg(long, env = "SKILLWAY_JSON", value_parser = BoolishValueParser::new())]
    pub(crate) json: bool,
}

impl Remote {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        self.connection.client()
    }

    /// Prints a report, as JSON or by `print`, or else the router's refusal.
    pub(crate) fn show(&self, report: Result<Value, Error>, print: impl FnOnce(&Value)) -> Verdict {
        match report {
            Ok(report) if self.json => output::data(report),
            Ok(report) => print(&report),
            Err(refusal @ Error::Refused { .. }) => {
                if let (Error::Refused { error, detail, hint }, true) = (&refusal, self.json) {
                    output::data(
                        serde_json::json!({"ok": false, "error": error, "detail": detail, "hint": hint}),
                    );
                }
                output::note(refusal);
                return Ok(false);
            }
            Err(error) => return Err(explain(error)),
        }
        Ok(true)
    }
}

pub(crate) fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Unreachable { .. } => {
            anyhow::anyhow!("{error}. Start one with `skillway dev`, or name one with --router")
        }
        other => other.into(),
    }
}
