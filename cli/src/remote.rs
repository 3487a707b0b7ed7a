//! The flags of every command that talks to a router.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use serde_json::Value;
use skillway_client::{Client, Error};

use crate::{Verdict, output};

const USUAL_ROUTER: &str = "http://127.0.0.1:7400";

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The router to talk to [default: http://127.0.0.1:7400]
    #[arg(long, env = "SKILLWAY_ROUTER", value_name = "URL", hide_env_values = true)]
    router: Option<String>,
    /// The key to present to it
    #[arg(long, env = "SKILLWAY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust only these PEM certificates to vouch for the router
    #[arg(long, env = "SKILLWAY_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate to present to it
    #[arg(long, env = "SKILLWAY_CERT", value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "SKILLWAY_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl Connection {
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| {
                    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
                })
                .transpose()
        };
        let identity =
            read(&self.cert)?.zip(read(&self.key)?).map(|(cert, key)| [cert, key].join(&b'\n'));
        let client = Client::with_tls(
            self.router.as_deref().unwrap_or(USUAL_ROUTER),
            read(&self.ca)?.as_deref(),
            identity.as_deref(),
        )?;
        Ok(self.token.iter().fold(client, Client::token))
    }

    /// For the commands that work on files unless a router is named.
    pub(crate) fn is_named(&self) -> bool {
        self.router.is_some()
    }
}

#[derive(clap::Args)]
pub(crate) struct Remote {
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// Print the whole answer as JSON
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
