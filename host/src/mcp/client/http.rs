//! Streamable HTTP, and the HTTP+SSE transport that came before it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::Value;
use skillway_proto::MAX_MESSAGE_BYTES;
use tokio::io::AsyncBufRead;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::inbox::Inbox;
use super::lines::{Events, line_feeds_only};
use super::{Failure, STATELESS_REVISION, spawn};
use crate::environment::Secrets;
use crate::oauth::{self, SendError, Sent, Tokens};
use crate::web::{self, Body, cause_of};

const SESSION: &str = "mcp-session-id";
const REVISION: &str = "mcp-protocol-version";
const EVENT_STREAM: &str = "text/event-stream";
/// For a message that nobody waits for, and for the first event of an older server.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Before a stream that has ended early is taken up again, unless the server says.
const RESUME_AFTER: Duration = Duration::from_secs(1);
const MAX_ERROR_BYTES: usize = 64 << 10;

type EventStream = Events<Box<dyn AsyncBufRead + Send + Unpin>>;

/// Where a server is, and how to be let in.
#[derive(Clone)]
pub(in crate::mcp) struct Target {
    pub(in crate::mcp) client: reqwest::Client,
    pub(in crate::mcp) url: Url,
    pub(in crate::mcp) headers: HeaderMap,
    pub(in crate::mcp) tokens: Option<Arc<Tokens>>,
    pub(in crate::mcp) is_said_to_be_sse: bool,
}

pub(super) struct Http {
    target: Target,
    inbox: Arc<Inbox>,
    /// The session's id and revision, which go with every request after `initialize`.
    session: Mutex<HeaderMap>,
    /// On HTTP+SSE: where messages are posted, and the task that reads the answers.
    older_transport: OnceLock<(Url, AbortOnDropHandle<()>)>,
}

/// MCP's form for text that a header cannot hold as it is.
fn header_value(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    if is_plain && text.trim() == text && !text.starts_with("=?base64?") {
        return text.into();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}

fn broke_off(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::Lost(format!("it broke off: {}", cause_of(error)))
}

fn is_event_stream(reply: &Sent) -> bool {
    web::media_type(&reply.response).is_some_and(|it| it.essence_str() == EVENT_STREAM)
}

/// Returns also what must be hidden in them.
fn events_in(reply: Sent) -> (EventStream, Secrets) {
    let bytes = reply.response.bytes_stream().map_err(std::io::Error::other);
    let bytes = bytes.map_ok(line_feeds_only());
    (Events::new(Box::new(StreamReader::new(Box::pin(bytes)))), reply.secrets)
}

/// Hands the stream's messages to `inbox` until it ends, or `is_done`.
async fn relay(
    events: &mut EventStream,
    secrets: &Secrets,
    inbox: &Inbox,
    is_done: impl Fn() -> bool,
) -> Result<(), Failure> {
    while !is_done()
        && let Some(event) = events.next(inbox).await.map_err(|error| broke_off(&error))?
    {
        if event.name == "message" {
            inbox.take(&secrets.redact(&event.data));
        }
    }
    Ok(())
}

impl Http {
    pub(super) fn new(target: Target, inbox: Arc<Inbox>) -> Arc<Self> {
        Arc::new(Self {
            target,
            inbox,
            session: Mutex::default(),
            older_transport: OnceLock::new(),
        })
    }

    pub(super) fn is_said_to_be_sse(&self) -> bool {
        self.target.is_said_to_be_sse
    }

    pub(super) fn has_session(&self) -> bool {
        self.session.lock().contains_key(SESSION)
    }

    pub(super) fn set_revision(&self, revision: &str) {
        self.session.lock().extend(
            HeaderValue::try_from(revision)
                .ok()
                .map(|it| (http::HeaderName::from_static(REVISION), it)),
        );
    }

    fn request(&self, method: Method, session: &HeaderMap) -> RequestBuilder {
        let url = self.older_transport.get().map_or(&self.target.url, |(url, _)| url);
        let accepted = if method == Method::GET {
            EVENT_STREAM
        } else {
            "application/json, text/event-stream"
        };
        let request = self.target.client.request(method, url.clone());
        request
            .headers(self.target.headers.clone())
            .headers(session.clone())
            .headers(HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accepted))]))
    }

    /// `id` is that of the request, whose own error may come with any status.
    async fn send(&self, request: RequestBuilder, id: Option<u64>) -> Result<Sent, Failure> {
        let sent = oauth::send(self.target.tokens.as_ref(), request, None).await;
        let Sent { response, secrets } = sent.map_err(|error| match error {
            SendError::NoToken(cause) => {
                Failure::NotSent(format!("there is no access token: {cause}"))
            }
            SendError::Http(error) if error.is_connect() => {
                Failure::NotSent(format!("it cannot be reached: {}", cause_of(&error)))
            }
            SendError::Http(error) => broke_off(&error),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(Sent { response, secrets });
        }
        let body = Body::read(response, MAX_ERROR_BYTES).await.ok().flatten();
        let text = body.map(|body| secrets.redact(&body.text())).unwrap_or_default();
        let error: Value = serde_json::from_str(&text).unwrap_or_default();
        if id.is_some() && error["id"].as_u64() == id {
            self.inbox.take(&text);
        }
        Err(Failure::Status(status))
    }

    /// With no error, any answer has been handed to the inbox, or comes on another stream.
    pub(super) async fn post(
        &self,
        message: &Value,
        tool_headers: &[(String, String)],
    ) -> Result<(), Failure> {
        let method = message["method"].as_str().unwrap_or_default();
        let id = message["id"].as_u64().filter(|_| !method.is_empty());
        let session =
            if method == "initialize" { HeaderMap::new() } else { self.session.lock().clone() };
        let mut request = self.request(Method::POST, &session);
        let params = &message["params"];
        if params["_meta"]["io.modelcontextprotocol/protocolVersion"] == STATELESS_REVISION {
            request = request.header(REVISION, STATELESS_REVISION).header("mcp-method", method);
            let name =
                params["name"].as_str().or(params["uri"].as_str()).map(|name| ("mcp-name", name));
            let of_tool = tool_headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            for (name, value) in name.into_iter().chain(of_tool) {
                request = request.header(name, header_value(value));
            }
        }
        let json =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let reply = self.send(request.headers(json).body(message.to_string()), id).await?;
        if method == "initialize" {
            let opened = reply.response.headers().get(SESSION).cloned();
            *self.session.lock() =
                opened.map(|it| (http::HeaderName::from_static(SESSION), it)).into_iter().collect();
        }
        let is_answered_elsewhere =
            self.older_transport.get().is_some() || reply.response.status() == StatusCode::ACCEPTED;
        match id.filter(|_| !is_answered_elsewhere) {
            Some(id) if is_event_stream(&reply) => self.follow_until_answered(reply, id).await,
            Some(_) => Err(self.take_whole(reply).await),
            None => Ok(()),
        }
    }

    /// Returns what went wrong if the body held no answer.
    async fn take_whole(&self, Sent { response, secrets }: Sent) -> Failure {
        match Body::read(response, MAX_MESSAGE_BYTES).await {
            Ok(Some(body)) => {
                self.inbox.take(&secrets.redact(&body.text()));
                let media_type =
                    body.media_type.map_or("untyped".into(), |it| it.essence_str().to_owned());
                Failure::Unreadable(format!("its {media_type} body holds no answer to the request"))
            }
            Ok(None) => Failure::TooLong,
            Err(error) => broke_off(&error),
        }
    }

    /// A server may end the stream early, and expect to be asked for the rest.
    async fn follow_until_answered(&self, mut reply: Sent, id: u64) -> Result<(), Failure> {
        let mut resume_from = None;
        loop {
            let (mut events, secrets) = events_in(reply);
            let ending =
                relay(&mut events, &secrets, &self.inbox, || !self.inbox.is_waiting_for(id)).await;
            if !self.inbox.is_waiting_for(id) {
                // Read to its end, so that the connection can be used again.
                let inbox = self.inbox.clone();
                tokio::spawn(timeout(RESUME_AFTER, async move {
                    relay(&mut events, &secrets, &inbox, || false).await
                }));
                return Ok(());
            }
            let unanswered =
                ending.err().unwrap_or(Failure::Lost("it ended the stream with no answer".into()));
            resume_from = events.last_id.or(resume_from);
            let Some(last_id) = &resume_from else { return Err(unanswered) };
            sleep(events.retry.unwrap_or(RESUME_AFTER).max(RESUME_AFTER / 10)).await;
            let session = self.session.lock().clone();
            let request = self.request(Method::GET, &session).header("last-event-id", last_id);
            // Whatever stops this, the request itself may have been carried out.
            reply =
                self.send(request, None).await.ok().filter(is_event_stream).ok_or(unanswered)?;
        }
    }

    pub(super) async fn post_each(self: Arc<Self>, mut messages: mpsc::Receiver<Value>) {
        while let Some(message) = messages.recv().await {
            let _ = timeout(TIMEOUT, self.post(&message, &[])).await;
        }
    }

    /// Follows the stream of what the server says unasked, until that ends.
    pub(super) async fn listen(&self) -> Result<(), Failure> {
        if self.older_transport.get().is_some() {
            return std::future::pending().await;
        }
        let session = self.session.lock().clone();
        let opened = self.send(self.request(Method::GET, &session), None).await;
        let reply = match opened {
            Ok(reply) if is_event_stream(&reply) => reply,
            Err(failure @ Failure::NotSent(_)) => return Err(failure),
            // It has no such stream, or has lost the session. The next session may have one.
            _ => {
                while *self.session.lock() == session {
                    sleep(RESUME_AFTER).await;
                }
                return Ok(());
            }
        };
        let (mut events, secrets) = events_in(reply);
        relay(&mut events, &secrets, &self.inbox, || false).await
    }

    /// Moves to HTTP+SSE, on which all answers come by one stream. Its first event says where to post.
    pub(super) async fn open_event_stream(&self) -> Result<(), Failure> {
        let no_session = HeaderMap::new();
        let opening = async {
            let reply = self.send(self.request(Method::GET, &no_session), None).await.ok()?;
            let (mut events, secrets) = events_in(Some(reply).filter(is_event_stream)?);
            let first = events.next(&self.inbox).await.ok()?.filter(|it| it.name == "endpoint")?;
            // Credentials must not be taken to another origin.
            let url = self
                .target
                .url
                .join(first.data.trim())
                .ok()
                .filter(|it| it.origin() == self.target.url.origin())?;
            Some((url, events, secrets))
        };
        let opened = timeout(TIMEOUT, opening).await.ok().flatten();
        let (url, mut events, secrets) =
            opened.ok_or(Failure::NotSent("it has no event stream".into()))?;
        let inbox = self.inbox.clone();
        let reading = spawn(async move {
            let _ = relay(&mut events, &secrets, &inbox, || false).await;
            inbox.close("it closed its event stream");
        });
        let _ = self.older_transport.set((url, reading));
        Ok(())
    }

    pub(super) async fn end_session(&self) {
        let session = self.session.lock().clone();
        if session.contains_key(SESSION) {
            let _ = self.send(self.request(Method::DELETE, &session), None).await;
        }
    }
}
