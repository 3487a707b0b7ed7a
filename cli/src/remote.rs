//! The flags of every command that talks to a router.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_client::{Client, Error};
use skillway_control::api::calls::ErrorBody;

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
        Ok(self.token.iter().map(|token| token.trim()).fold(client, Client::token))
    }

    /// For the commands that work on files unless a router is named.
    pub(crate) fn is_named(&self) -> bool {
        self.router.is_some()
    }
}

/// For the commands that make or follow a call.
#[derive(clap::Args)]
pub(crate) struct ForUser {
    /// Act for this user; the caller needs acts_for_users
    #[arg(long, env = "SKILLWAY_ACT_FOR", value_name = "USER")]
    user: Option<String>,
}

impl ForUser {
    pub(crate) fn apply(&self, client: Client) -> Result<Client, skillway_client::Error> {
        match &self.user {
            Some(user) => client.for_user(user),
            None => Ok(client),
        }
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

    /// Prints a report, as JSON or by `print`, and returns it. If the router refused, it prints why.
    pub(crate) fn report<T: DeserializeOwned>(
        &self,
        reply: Result<Value, Error>,
        print: impl FnOnce(&T),
    ) -> anyhow::Result<Option<T>> {
        self.report_text(reply.map(|body| body.to_string()), print)
    }

    /// The same from the reply's own text, in which long integers have all their digits.
    pub(crate) fn report_text<T: DeserializeOwned>(
        &self,
        reply: Result<String, Error>,
        print: impl FnOnce(&T),
    ) -> anyhow::Result<Option<T>> {
        let body = match reply {
            Ok(body) => body,
            Err(error) => return self.refused(error).map(|()| None),
        };
        let report = serde_json::from_str(&body).context("cannot read the router's answer")?;
        if self.json {
            output::data(body);
        } else {
            print(&report);
        }
        Ok(Some(report))
    }

    /// The same, for a command that has succeeded if there is a report.
    pub(crate) fn show<T: DeserializeOwned>(
        &self,
        reply: Result<Value, Error>,
        print: impl FnOnce(&T),
    ) -> Verdict {
        Ok(self.report(reply, print)?.is_some())
    }

    /// Prints a refusal, and passes any other error on.
    pub(crate) fn refused(&self, error: Error) -> anyhow::Result<()> {
        let as_sent = error.to_string();
        let Error::Refused { error, detail, hint } = error else { return Err(explain(error)) };
        let message = hint_for_a_person(&error).map_or(as_sent, |hint| format!("{detail}. {hint}"));
        if self.json {
            output::data(json!(ErrorBody { ok: false, error, detail, hint }));
        }
        output::note(message);
        Ok(())
    }
}

/// The router's own hints for these errors speak to a model, or of HTTP.
pub(crate) fn hint_for_a_person(error: &str) -> Option<&'static str> {
    match error {
        "unauthenticated" => Some("Pass a valid key with --token, or set SKILLWAY_TOKEN."),
        "permission_denied" => {
            Some("Pass the key of a caller that may, with --token or SKILLWAY_TOKEN.")
        }
        _ => None,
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
