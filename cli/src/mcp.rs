//! `skillway mcp`: a router's MCP door, on standard input and output.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::remote::{Connection, ForUser, explain};
use crate::{Verdict, output};

/// Well past what a router takes, so that its own refusal is the one that a client sees.
const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_REQUESTS: usize = 1024;

#[derive(clap::Args)]
pub(crate) struct Mcp {
    /// With search, offer three tools that find, describe and call skills, in place of the whole list
    #[arg(long, env = "SKILLWAY_MODE", value_parser = ["search"])]
    mode: Option<String>,
    /// List only this domain's skills
    #[arg(long, env = "SKILLWAY_DOMAIN")]
    domain: Option<String>,
    /// List only the skills that fit these words
    #[arg(long, env = "SKILLWAY_QUERY", value_name = "WORDS")]
    query: Option<String>,
    /// List at most this many
    #[arg(long, env = "SKILLWAY_LIMIT", value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    for_user: ForUser,
    #[command(flatten)]
    connection: Connection,
}

fn error(id: &Value, code: i32, message: impl ToString) -> String {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message.to_string()}})
        .to_string()
}

impl Mcp {
    pub(crate) async fn run(self) -> Verdict {
        let filters = [
            ("mode", self.mode),
            ("domain", self.domain),
            ("q", self.query),
            ("limit", self.limit.map(|limit| limit.to_string())),
        ];
        let door = self.for_user.apply(self.connection.client()?)?.mcp(
            &filters
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect::<Vec<_>>(),
        );
        let (replies, mut outgoing) = mpsc::channel::<String>(64);
        let writer = tokio::task::spawn_blocking(move || {
            std::iter::from_fn(|| outgoing.blocking_recv()).for_each(output::data)
        });
        let (mut input, mut revision, mut listener) =
            (BufReader::new(tokio::io::stdin()), None, None);
        // By id, each with whether it would ever end by itself. Dropping one cancels it.
        let mut requests: HashMap<String, (AbortOnDropHandle<()>, bool)> = HashMap::new();
        loop {
            let mut line = Vec::new();
            match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? as u64 {
                0 => break,
                MAX_LINE_BYTES => {
                    anyhow::bail!("a message is over the limit of {MAX_LINE_BYTES} bytes")
                }
                _ if line.trim_ascii().is_empty() => continue,
                _ => requests.retain(|_, (task, _)| !task.is_finished()),
            }
            let Ok(message) = serde_json::from_slice::<Value>(&line) else {
                replies.send(error(&Value::Null, -32700, "that line is not JSON")).await?;
                continue;
            };
            let (door, replies, id) = (door.clone(), replies.clone(), message["id"].clone());
            match message["method"].as_str().unwrap_or_default() {
                "notifications/cancelled" => {
                    drop(requests.remove(&message["params"]["requestId"].to_string()))
                }
                "notifications/initialized" => {
                    listener = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                        loop {
                            let _ = door.listen(&replies).await;
                            tokio::time::sleep(Duration::from_secs(1)).await;
                        }
                    })));
                }
                // The router keeps no state that any other notification or reply could change.
                method if id.is_null() || method.is_empty() => {}
                _ if requests.len() >= MAX_REQUESTS => {
                    replies
                        .send(error(&id, -32603, format!("{MAX_REQUESTS} requests are under way")))
                        .await?
                }
                method => {
                    let agreed: Option<String> =
                        revision.clone().filter(|_| method != "initialize");
                    if method == "initialize" {
                        revision = message["params"]["protocolVersion"]
                            .as_str()
                            .map(|asked| asked.min("2025-11-25").to_owned());
                    }
                    let (key, ends) = (id.to_string(), method != "subscriptions/listen");
                    let task = tokio::spawn(async move {
                        if let Err(failure) = door
                            .send(
                                String::from_utf8_lossy(&line).into(),
                                agreed.as_deref(),
                                &replies,
                            )
                            .await
                        {
                            let _ = replies.send(error(&id, -32603, explain(failure))).await;
                        }
                    });
                    requests.insert(key, (AbortOnDropHandle::new(task), ends));
                }
            }
        }
        // Requests that were piped in all at once are still owed their answers.
        futures_util::future::join_all(
            requests.into_values().filter_map(|(task, ends)| ends.then_some(task)),
        )
        .await;
        drop((listener, replies));
        writer.await?;
        Ok(true)
    }
}
