//! A connection to an MCP server.
//!
//! It reads no more of a message than it needs, and passes the rest on as text. rmcp reads each message into
//! types, so that one odd field there loses a whole list of tools, or leaves a call waiting for good.

mod handshake;
mod http;
mod inbox;
mod lines;
mod session;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub(super) use handshake::Introduction;
use http::Http;
pub(super) use http::Target;
pub(super) use inbox::Announcements;
use inbox::Inbox;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use session::Sessions;
use skillway_worker::Call;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(super) const METHOD_NOT_FOUND: i64 = -32601;
const STATELESS_REVISION: &str = "2026-07-28";
/// Messages that wait to be sent.
const OUTBOX: usize = 2048;

/// Why a request has no result.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Failure {
    /// The server has answered with an error.
    Refused { code: i64, message: String },
    /// It, or a proxy before it, has answered with only an HTTP status.
    Status(::http::StatusCode),
    /// It has answered with something that cannot be read.
    Unreadable(String),
    /// It has answered with more than a result may hold.
    TooLong,
    /// The request has certainly not been carried out.
    NotSent(String),
    /// It may have been carried out.
    Lost(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused { message: text, .. } | Self::NotSent(text) | Self::Lost(text) => {
                text.fmt(f)
            }
            Self::Status(status) => write!(f, "it answered HTTP {status}"),
            Self::TooLong => write!(f, "its answer cannot be read: {}", lines::too_long()),
            Self::Unreadable(cause) => write!(f, "its answer cannot be read: {cause}"),
        }
    }
}

pub(super) type Answer = Result<Box<RawValue>, Failure>;

pub(super) struct Request<'a> {
    pub(super) method: &'a str,
    pub(super) params: Value,
    /// The call that is told of its progress.
    pub(super) progress: Option<&'a Call>,
    /// Those that a tool's schema asks for, over HTTP.
    pub(super) headers: Vec<(String, String)>,
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &'a str, params: Value) -> Self {
        Self { method, params, progress: None, headers: Vec::new() }
    }
}

pub(super) struct Client {
    inbox: Arc<Inbox>,
    /// On stdio every message goes here, and over HTTP those that nobody waits for.
    outbox: mpsc::Sender<Value>,
    http: Option<Arc<Http>>,
    next_id: AtomicU64,
    is_stateless: bool,
    /// Held while a session is replaced, so that only one request replaces each.
    sessions: tokio::sync::Mutex<Sessions>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

/// A request that is cancelled at the server if it is dropped unanswered.
struct Pending<'a> {
    client: &'a Client,
    id: u64,
    may_be_cancelled: bool,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if self.client.inbox.forget(self.id) && self.may_be_cancelled {
            let _ = self
                .client
                .outbox
                .try_send(notification("cancelled", json!({"requestId": self.id})));
        }
    }
}

fn notification(name: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params})
}

impl Client {
    fn new(
        inbox: Arc<Inbox>,
        outbox: mpsc::Sender<Value>,
        http: Option<Arc<Http>>,
        tasks: Vec<AbortOnDropHandle<()>>,
    ) -> Self {
        // Unlike small ids, these are not mistaken for a result's own in a message that cannot be parsed.
        // Some servers hold an id in 32 bits.
        let first_id = 100_000_000 + u64::from(getrandom::u32().unwrap_or(0) % 100_000_000);
        Self {
            inbox,
            outbox,
            http,
            next_id: first_id.into(),
            is_stateless: false,
            sessions: Default::default(),
            _tasks: tasks,
        }
    }

    pub(super) fn on_stdio(
        output: ChildStdout,
        input: ChildStdin,
        announcements: Arc<Announcements>,
    ) -> Self {
        let (outbox, outgoing) = mpsc::channel(OUTBOX);
        let inbox = Inbox::new(outbox.clone(), announcements);
        let tasks = vec![
            spawn(stdio::read(output, inbox.clone())),
            spawn(stdio::write(input, outgoing, inbox.clone())),
        ];
        Self::new(inbox, outbox, None, tasks)
    }

    pub(super) fn on_http(target: Target, announcements: Arc<Announcements>) -> Self {
        let (outbox, outgoing) = mpsc::channel(OUTBOX);
        let inbox = Inbox::new(outbox.clone(), announcements);
        let http = Http::new(target, inbox.clone());
        let tasks = vec![spawn(http.clone().post_each(outgoing))];
        Self::new(inbox, outbox, Some(http), tasks)
    }

    /// Completes with the reason, once nothing more can come.
    pub(super) async fn closed(&self) -> String {
        self.inbox.closed().await
    }

    /// Frees the session, for a server that keeps them.
    pub(super) async fn close(&self) {
        self.inbox.close("the connection was closed");
        if let Some(http) = &self.http {
            let _ = tokio::time::timeout(Duration::from_secs(1), http.end_session()).await;
        }
    }

    /// Dropping the future cancels the request.
    async fn request_once(&self, request: &Request<'_>, is_stateless: bool) -> Answer {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let mut message =
            json!({"jsonrpc": "2.0", "id": id, "method": request.method, "params": request.params});
        if request.progress.is_some() {
            message["params"]["_meta"]["progressToken"] = id.into();
        }
        if is_stateless {
            handshake::add_client_context(&mut message["params"]["_meta"]);
        }
        let mut answer = self.inbox.expect(id, request.progress.cloned())?;
        let is_handshake = ["initialize", "server/discover"].contains(&request.method);
        // There, closing the request's own stream is what cancels it.
        let is_cancelled_by_closing = is_stateless && self.http.is_some();
        let mut pending = Pending {
            client: self,
            id,
            may_be_cancelled: !is_handshake && !is_cancelled_by_closing,
        };
        let sent = tokio::select! {
            biased;
            answer = &mut answer => return answer.unwrap_or_else(|_| Err(inbox::ended())),
            sent = self.send(message, &request.headers) => sent,
        };
        if let Err(failure) = sent {
            pending.may_be_cancelled = false;
            return answer.try_recv().unwrap_or(Err(failure));
        }
        answer.await.unwrap_or_else(|_| Err(inbox::ended()))
    }

    /// With no error, the answer has come or may yet.
    async fn send(&self, message: Value, headers: &[(String, String)]) -> Result<(), Failure> {
        match &self.http {
            Some(http) => http.post(&message, headers).await,
            None => self
                .outbox
                .send(message)
                .await
                .map_err(|_| Failure::NotSent("it has closed its input".into())),
        }
    }

    /// Asks for the announcements that do not come by themselves. Never completes.
    pub(super) async fn listen(&self) {
        let wanted = json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true});
        let subscription = Request::new("subscriptions/listen", json!({"notifications": wanted}));
        loop {
            let ending = match &self.http {
                _ if self.is_stateless => self.request(&subscription).await.map(drop),
                Some(http) => http.listen().await,
                None => break,
            };
            match ending {
                Err(Failure::Refused { .. }) => break,
                Err(Failure::Status(status)) if status.is_client_error() => break,
                // The next list finds out what is wrong.
                Err(Failure::NotSent(_)) => self.inbox.announcements.tools.notify_one(),
                _ => {}
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        std::future::pending().await
    }
}
