//! Messages as lines on a child's standard input and output.

use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use super::inbox::Inbox;
use super::lines::Lines;

pub(super) async fn read(output: ChildStdout, inbox: Arc<Inbox>) {
    let mut lines = Lines::new(BufReader::new(output));
    while let Ok(Some(line)) = lines.next(&inbox).await {
        inbox.take(&line);
    }
    inbox.close("it closed its output");
}

/// One task writes them all, so that a request which is dropped never leaves half a line.
pub(super) async fn write(
    mut input: ChildStdin,
    mut messages: mpsc::Receiver<Value>,
    inbox: Arc<Inbox>,
) {
    while let Some(message) = messages.recv().await {
        if input.write_all(format!("{message}\n").as_bytes()).await.is_err() {
            return inbox.close("it closed its input");
        }
    }
}
