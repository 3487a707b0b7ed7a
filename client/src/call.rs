//! One call and its reply.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::{Client, Error};

/// A call that has not been sent yet.
#[must_use]
pub struct Call<'a> {
    client: &'a Client,
    request: RequestBuilder,
}

impl<'a> Call<'a> {
    pub(crate) fn new(client: &'a Client, request: RequestBuilder) -> Self {
        Self { client, request }
    }

    /// Adds any header, such as `traceparent`.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }

    /// Takes only these versions: `v1.2.3`, `v1` or a range.
    pub fn version(self, selector: &str) -> Self {
        self.header("x-skill-version", selector)
    }

    /// Keeps a conversation on one side of a canary.
    pub fn session(self, id: &str) -> Self {
        self.header("x-session-id", id)
    }

    /// Takes no answer that lacks `capability`.
    pub fn require(self, capability: &str) -> Self {
        self.header("x-skill-require", capability)
    }

    /// Shortens the deadline.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.header("x-skill-timeout-ms", &timeout.as_millis().to_string())
    }

    /// Makes the call run at most once, however often it is sent.
    pub fn idempotency_key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    /// Continues a failed flow. Send the same arguments, with the `resume_token` of its error.
    pub fn resume(self, token: &str) -> Self {
        self.header("x-skill-resume", token)
    }

    /// Notes in the call log what the user asked for.
    pub fn intent(self, words: &str) -> Self {
        self.header("x-skill-intent", &utf8_percent_encode(words, NON_ALPHANUMERIC).to_string())
    }

    /// Sends it.
    pub async fn send(self) -> Result<Reply, Error> {
        let (status, text, body) = self.client.send(self.request).await?;
        Ok(Reply { status, text, body })
    }
}

/// The router's answer: a result or an error.
#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    text: String,
    body: Value,
}

impl Reply {
    /// Whether there is a result.
    pub fn is_ok(&self) -> bool {
        self.body["ok"] == true
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The whole answer, exactly as it came.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The whole answer, parsed. Integers past 64 bits are rounded here, but not in [`Reply::text`].
    pub fn json(&self) -> &Value {
        &self.body
    }
}
