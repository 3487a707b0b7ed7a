//! Calls at a steady rate, sent whether or not earlier ones have been answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use skillway_client::Client;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::until;

pub(crate) struct Traffic {
    stop: CancellationToken,
    answered: Arc<AtomicUsize>,
    task: JoinHandle<Vec<Sent>>,
}

pub(crate) struct Sent {
    /// Also its `entry` argument.
    pub(crate) entry: String,
    /// The router's answer, or an `error` of `unreachable` or `no_answer`.
    pub(crate) reply: Value,
    /// When it was due, so that a late sender cannot hide a wait.
    pub(crate) due: Instant,
    pub(crate) took: Duration,
}

pub(crate) fn reply_of(sent: Result<skillway_client::Reply, skillway_client::Error>) -> Value {
    match sent {
        Ok(reply) => reply.json().clone(),
        Err(skillway_client::Error::Unreachable { .. }) => {
            json!({"ok": false, "error": "unreachable"})
        }
        Err(error) => json!({"ok": false, "error": "no_answer", "detail": error.to_string()}),
    }
}

/// The answers that were not `ok`.
pub(crate) fn lost(calls: &[Sent]) -> Vec<&Value> {
    calls.iter().map(|call| &call.reply).filter(|reply| reply["ok"] != true).collect()
}

impl Traffic {
    pub(crate) fn start(
        client: &Client,
        skill: &'static str,
        per_second: u32,
        sleep_ms: u64,
    ) -> Self {
        let (client, stop, answered) =
            (client.clone(), CancellationToken::new(), Arc::<AtomicUsize>::default());
        let (stopped, count) = (stop.clone(), answered.clone());
        let task = tokio::spawn(async move {
            let (mut ticks, mut calls) =
                (tokio::time::interval(Duration::from_secs(1) / per_second), JoinSet::new());
            while let Some(due) = stopped.run_until_cancelled(ticks.tick()).await {
                let (client, count, entry) =
                    (client.clone(), count.clone(), format!("{skill}-{}", calls.len()));
                calls.spawn(async move {
                    let reply = reply_of(
                        client
                            .call(skill, json!({"entry": entry, "sleep_ms": sleep_ms}).to_string())
                            .send()
                            .await,
                    );
                    count.fetch_add(1, Relaxed);
                    Sent { entry, reply, due, took: due.elapsed() }
                });
            }
            calls.join_all().await
        });
        Self { stop, answered, task }
    }

    /// Waits until `calls` more have been answered.
    pub(crate) async fn pass(&self, calls: usize) {
        let goal = self.answered.load(Relaxed) + calls;
        until("more calls are answered", async || self.answered.load(Relaxed) >= goal).await;
    }

    pub(crate) async fn finish(self) -> Vec<Sent> {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}
