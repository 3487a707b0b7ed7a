//! One call, its reply, and following it while it is pending.

use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{Client, Error, REPORT_TIMEOUT};

/// Short of the idle timeouts of common proxies.
const LONGEST_POLL: Duration = Duration::from_secs(25);
const BETWEEN_POLLS: Duration = Duration::from_millis(250);
/// How long past a call's timeout to wait, so that the router's own error normally comes first.
const GRACE: Duration = Duration::from_secs(2);

/// A call that has not been sent yet.
#[must_use]
pub struct Call<'a> {
    client: &'a Client,
    request: RequestBuilder,
    wait: Option<Duration>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(client: &'a Client, request: RequestBuilder) -> Self {
        Self { client, request, wait: None }
    }

    /// Adds any header, such as `traceparent`.
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }

    /// Takes only these versions: `v1.2.3`, `v1` or a range.
    pub fn version(self, selector: &str) -> Self {
        self.header("x-skill-version", selector)
    }

    /// Takes only this build of the skill's deployment, released or not.
    pub fn build(self, id: &str) -> Self {
        self.header("x-skill-build", id)
    }

    /// Keeps a conversation on one side of a canary.
    pub fn session(self, id: &str) -> Self {
        self.header("x-session-id", id)
    }

    /// Takes no answer that lacks `capability`.
    pub fn require(self, capability: &str) -> Self {
        self.header("x-skill-require", capability)
    }

    /// Shortens the deadline. If the router says nothing, the client gives up two seconds after it.
    pub fn timeout(self, timeout: Duration) -> Self {
        let call = self.header("x-skill-timeout-ms", &timeout.as_millis().to_string());
        Self { request: call.request.timeout(timeout.saturating_add(GRACE)), ..call }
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

    /// Has the router answer at once that the call is pending, and run it in the background.
    pub fn respond_async(self) -> Self {
        self.header("prefer", "respond-async")
    }

    /// If the call is answered as pending, waits for up to `patience` more for it to end.
    pub fn wait(self, patience: Duration) -> Self {
        Self { wait: Some(patience), ..self }
    }

    /// Sends it.
    pub async fn send(self) -> Result<Reply, Error> {
        let reply = Reply::to(self.client, self.request).await?;
        match reply.pending_id().zip(self.wait) {
            // Whatever goes wrong with the waiting, the caller must still learn the id.
            Some((call_id, patience)) => match self.client.result(call_id, patience).await {
                Ok(later) if later.json()["meta"]["call_id"] != "" => Ok(later),
                _ => Ok(reply.out_of_date()),
            },
            None => Ok(reply),
        }
    }
}

impl Client {
    /// What a pending call would have answered, after waiting for up to `patience` for it to end.
    ///
    /// Asking is safe to repeat, so the wait sits out a router that restarts.
    pub async fn result(&self, call_id: &str, patience: Duration) -> Result<Reply, Error> {
        let started = Instant::now();
        loop {
            let wait = patience.saturating_sub(started.elapsed()).min(LONGEST_POLL);
            let mut url = self.url(&["v1", "calls", call_id, "result"]);
            url.query_pairs_mut().append_pair("wait_ms", &wait.as_millis().to_string());
            let request = self.request_to(Method::GET, url).timeout(wait + REPORT_TIMEOUT);
            let reply = Reply::to(self, request).await;
            let is_final = reply.as_ref().is_ok_and(|reply| {
                reply.pending_id().is_none() && !reply.is_an_outage_of_the_store()
            });
            if is_final || started.elapsed() >= patience {
                return reply;
            }
            tokio::time::sleep(BETWEEN_POLLS).await;
        }
    }

    /// `DELETE /v1/calls/{id}`: withdraws or cancels a pending call.
    pub async fn cancel(&self, call_id: &str) -> Result<Value, Error> {
        self.delete(&["v1", "calls", call_id]).await
    }

    /// `GET /v1/approvals`: the oldest of the calls that wait for this caller's approval.
    pub async fn approvals(&self) -> Result<Value, Error> {
        self.get(&["v1", "approvals"], &[]).await
    }

    /// Lets a call that waits for approval run.
    pub async fn approve(&self, call_id: &str, note: &str) -> Result<Value, Error> {
        self.post(&["v1", "approvals", call_id], &json!({"approve": true, "note": note})).await
    }

    /// Ends a call that waits for approval.
    pub async fn deny(&self, call_id: &str, note: &str) -> Result<Value, Error> {
        self.post(&["v1", "approvals", call_id], &json!({"approve": false, "note": note})).await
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
    async fn to(client: &Client, request: RequestBuilder) -> Result<Self, Error> {
        let (status, text, body) = client.send(request).await?;
        Ok(Self { status, text, body })
    }

    /// A pending reply, once the call may have moved on unseen.
    fn out_of_date(mut self) -> Self {
        self.body["detail"] = "the call was pending, and how it stands now cannot be read".into();
        self.body["executed"] = "unknown".into();
        self.text = self.body.to_string();
        self
    }

    /// A stored error has its call's id, and the router's trouble with reading one has none.
    fn is_an_outage_of_the_store(&self) -> bool {
        self.body["error"] == "unavailable" && self.body["meta"]["call_id"] == ""
    }

    /// If the call is pending, the id to give to [`Client::result`].
    pub fn pending_id(&self) -> Option<&str> {
        self.body["meta"]["call_id"].as_str().filter(|_| self.body["state"].is_string())
    }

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
