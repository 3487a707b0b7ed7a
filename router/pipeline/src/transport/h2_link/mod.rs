//! gRPC to a worker, straight on HTTP/2.
//!
//! A `write` may go elsewhere only if it provably never reached this worker. tonic's channel folds
//! that into a status code, while h2 reports it exactly, so this speaks h2 itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use h2::client::SendRequest;
use http::header::{AUTHORIZATION, CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue, Uri};
use parking_lot::Mutex;
use prost::Message;
use skillway_proto::{MAX_FRAME_BYTES, STREAMED_BYTES, Undecodable, v1 as wire};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::frames::{Frames, RequestBody};
use super::read_to_end::ReadToEnd;
use super::shared_stream::SharedStream;
use super::{Link, LinkError};
use crate::transport::ProgressSink;
use crate::transport::write_coalescing::CoalescingSocket;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The router keeps the deadline. The worker's copy is later, so that the two do not race.
const DEADLINE_SLACK: Duration = Duration::from_millis(100);

type Connecting = Shared<BoxFuture<'static, Result<Connection, LinkError>>>;

pub struct H2Link {
    address: String,
    /// `None` if the address is not one.
    methods: Option<Methods>,
    authorization: Option<HeaderValue>,
    tls: Option<skillway_tls::Client>,
    connection: Mutex<Option<Connecting>>,
    /// What its last answer to a probe said.
    offers_shared_stream: AtomicBool,
}

struct Methods {
    probe: Uri,
    invoke: Uri,
    invoke_with_progress: Uri,
    stream: Uri,
    recall: Uri,
}

#[derive(Clone)]
struct Connection {
    requests: SendRequest<Bytes>,
    /// It takes no more requests.
    spent: Arc<AtomicBool>,
    /// Each request under way holds a clone.
    streams: Arc<()>,
    shared_stream: Arc<OnceLock<Arc<SharedStream>>>,
}

impl H2Link {
    pub fn new(
        address: &str,
        authorization: Option<HeaderValue>,
        tls: Option<skillway_tls::Client>,
    ) -> Self {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let uri = |method: &str| format!("{scheme}://{address}/skillway.v1.{method}").parse().ok();
        let methods = || {
            Some(Methods {
                probe: uri("SkillWorker/Probe")?,
                invoke: uri("SkillWorker/Invoke")?,
                invoke_with_progress: uri("SkillWorkerProgress/Invoke")?,
                stream: uri("SkillWorkerStream/Invoke")?,
                recall: uri("SkillWorkerRecall/Recall")?,
            })
        };
        let methods = methods().filter(|_| skillway_proto::is_address(address));

        Self {
            address: address.into(),
            methods,
            authorization,
            tls,
            connection: Mutex::default(),
            offers_shared_stream: AtomicBool::new(false),
        }
    }

    fn methods(&self) -> Result<&Methods, LinkError> {
        self.methods
            .as_ref()
            .ok_or_else(|| LinkError::Unreachable("its address is not HOST:PORT".into()))
    }

    /// The open connection, or the one attempt to make it that all waiting requests share.
    fn connection(&self) -> Connecting {
        let mut current = self.connection.lock();
        let is_usable = |connecting: &&Connecting| connecting.peek().is_none_or(is_open);
        if let Some(connecting) = current.as_ref().filter(is_usable) {
            return connecting.clone();
        }
        let connecting = connect(self.address.clone(), self.tls.clone()).boxed().shared();
        // It goes on when a short probe gives up, so that a distant worker is reached by the next.
        tokio::spawn(connecting.clone());
        current.insert(connecting).clone()
    }

    /// Past a worker's limit on streams, h2 would queue requests, so that a slow skill held up the
    /// others and the probes. A new connection is opened instead, and the full one ends with its calls.
    async fn connection_with_room(&self) -> Result<Connection, LinkError> {
        for _ in 0..8 {
            let connection = self.connection().await?;
            // One clone is the link's own.
            let has_room = Arc::strong_count(&connection.streams) - 1
                <= connection.requests.current_max_send_streams();
            if has_room && !connection.spent.load(Relaxed) {
                return Ok(connection);
            }
            connection.spent.store(true, Relaxed);
        }
        Err(LinkError::NeverSent("it allows too few streams".into()))
    }

    fn head(&self, uri: &Uri, mut headers: HeaderMap) -> http::Request<()> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let mut request = http::Request::new(());
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = uri.clone();
        *request.headers_mut() = headers;
        request
    }

    /// The open connection's shared stream. The first call to ask for it starts it, and goes the usual way.
    fn shared_stream(&self) -> Option<Arc<SharedStream>> {
        let methods = self.methods.as_ref().filter(|_| self.offers_shared_stream.load(Relaxed))?;
        let current = self.connection.lock();
        let connection = current.as_ref()?.peek().filter(|made| is_open(made))?.as_ref().ok()?;
        let open = || {
            let spent = connection.spent.clone();
            let stream = connection.streams.clone();
            let on_end = move || {
                spent.store(true, Relaxed);
                drop(stream);
            };
            SharedStream::open(
                connection.requests.clone(),
                self.head(&methods.stream, HeaderMap::new()),
                on_end,
            )
        };
        Some(connection.shared_stream.get_or_init(open).clone())
    }

    /// A stream of its own, which is what every worker serves.
    async fn invoke_alone(
        &self,
        request: wire::InvokeRequest,
        mut headers: HeaderMap,
        time_left: Duration,
        progress: Option<&ProgressSink>,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let timeout = format!("{}m", time_left.as_millis());
        headers.extend(
            HeaderValue::try_from(timeout)
                .ok()
                .map(|value| (http::HeaderName::from_static("grpc-timeout"), value)),
        );
        if let Some(progress) = progress {
            let is_report = |message: &wire::InvokeResponse| {
                let Some(report) = &message.progress else { return false };
                let _ = progress.try_send(report.clone());
                true
            };
            let method = &self.methods()?.invoke_with_progress;
            let outcome = self.invoke_method(method, headers.clone(), &request, is_report).await;
            let lacks_method = match &outcome {
                Err(LinkError::Status(Code::Unimplemented, _)) => self
                    .control_request(method, 1)
                    .await
                    .is_some_and(|(code, _)| code == Code::Unimplemented),
                _ => false,
            };
            if !lacks_method {
                return outcome;
            }
        }
        self.invoke_method(&self.methods()?.invoke, headers, &request, |_| false).await
    }

    async fn invoke_method(
        &self,
        method: &Uri,
        headers: HeaderMap,
        request: &wire::InvokeRequest,
        is_interim: impl Fn(&wire::InvokeResponse) -> bool,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let outcome =
            self.request(method, headers, RequestBody::of_call(request), is_interim).await;
        let Err(LinkError::Status(code @ (Code::ResourceExhausted | Code::OutOfRange), message)) =
            &outcome
        else {
            return outcome;
        };
        // gRPC libraries name the size that they refuse, which spares other errors a large request.
        let size = request.encoded_len();
        if message.contains(&size.to_string())
            && self.control_request(method, size).await == Some((*code, message.clone()))
        {
            return Err(LinkError::TooLarge(message.clone()));
        }
        outcome
    }

    /// The status that `method` gives to `size` bytes that no skill can be started with.
    ///
    /// A status may come from the worker's gRPC library, before any skill ran, or be passed on from
    /// the skill's own backend. Only getting it again for these bytes proves the former.
    async fn control_request(&self, method: &Uri, size: usize) -> Option<(Code, String)> {
        let reply: Result<wire::InvokeResponse, LinkError> = self
            .request(method, HeaderMap::new(), RequestBody::of(&Undecodable(size)), |_| false)
            .await;
        match reply {
            Err(LinkError::Status(code, message)) => Some((code, message)),
            _ => None,
        }
    }

    /// The reply is the last message that `is_interim` does not take.
    async fn request<R: Message + Default>(
        &self,
        uri: &Uri,
        headers: HeaderMap,
        body: RequestBody,
        is_interim: impl Fn(&R) -> bool,
    ) -> Result<R, LinkError> {
        let request = self.head(uri, headers);
        let mut reply = None;
        let take =
            |message: Bytes| reply = R::decode(message).ok().filter(|message| !is_interim(message));
        exchange(self.connection_with_room().await?, request, body, take).await?;
        reply.ok_or_else(LinkError::garbled)
    }
}

fn is_open(made: &Result<Connection, LinkError>) -> bool {
    made.as_ref().is_ok_and(|connection| !connection.spent.load(Relaxed))
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

async fn connect(
    address: String,
    tls: Option<skillway_tls::Client>,
) -> Result<Connection, LinkError> {
    let connect = async {
        let socket = TcpStream::connect(&address).await?;
        socket.set_nodelay(true)?;
        let socket = ReadToEnd::new(socket);
        let socket: Box<dyn Socket> = match tls {
            Some(tls) => Box::new(tls.connect(&address, socket).await?),
            None => Box::new(socket),
        };
        let mut settings = h2::client::Builder::new();
        settings
            .initial_window_size(2 << 20)
            .initial_connection_window_size(16 << 20)
            .max_frame_size(MAX_FRAME_BYTES)
            .enable_push(false);
        // Cancelling is routine here, and replies that cross a cancellation must not end the connection.
        settings.max_concurrent_reset_streams(10_000).max_local_error_reset_streams(None);
        let (socket, coalescer) = CoalescingSocket::pair(socket);
        let (requests, mut driver) = settings.handshake(socket).await?;
        let mut pings = driver.ping_pong().ok_or("no ping handle")?;
        let spent = Arc::new(AtomicBool::new(false));
        let ended = spent.clone();
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = coalescer.drive(driver).await;
            ended.store(true, Relaxed);
        }));
        // The kernel accepts connections for a process that is frozen or about to exit. A write sent
        // into such a one could never be accounted for.
        pings.ping(h2::Ping::opaque()).await?;
        drop(driver.detach());
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Connection {
            requests,
            spent,
            streams: Arc::default(),
            shared_stream: Arc::default(),
        })
    };
    match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
        Ok(made) => {
            made.map_err(|error| LinkError::Unreachable(format!("cannot connect: {error}")))
        }
        Err(_) => Err(LinkError::NeverSent("connecting timed out".into())),
    }
}

async fn exchange(
    connection: Connection,
    request: http::Request<()>,
    RequestBody { start, rest }: RequestBody,
    mut take: impl FnMut(Bytes),
) -> Result<(), LinkError> {
    let Connection { requests, spent, streams: _stream, .. } = connection;
    let note = |error: &h2::Error| {
        if !error.is_reset() {
            spent.store(true, Relaxed);
        }
        format!("the connection failed: {error}")
    };
    let never_sent = |error: h2::Error| LinkError::NeverSent(note(&error));
    let broken = |error: h2::Error| LinkError::Broken(note(&error));

    let (reply, mut stream) = requests
        .ready()
        .await
        .map_err(never_sent)?
        .send_request(request, false)
        .map_err(never_sent)?;
    // If this fails, the reply says why.
    let _ = stream.send_data(start, rest.is_none());
    let _ = rest.map(|rest| stream.send_data(rest, true));
    let (head, mut body) = match reply.await {
        Ok(response) => response.into_parts(),
        Err(error) if was_not_taken_up(&error) => return Err(never_sent(error)),
        Err(error) => return Err(broken(error)),
    };
    if !head.status.is_success() {
        return Err(LinkError::Broken(format!(
            "it answered HTTP {}, and not as a worker would",
            head.status
        )));
    }
    let mut frames = Frames::default();
    while let Some(chunk) = body.data().await.transpose().map_err(broken)? {
        let _ = body.flow_control().release_capacity(chunk.len());
        frames.feed(chunk, &mut take)?;
    }
    let trailers = body.trailers().await.map_err(broken)?.unwrap_or(head.headers);
    if trailers.get("grpc-status").is_none_or(|code| code != "0") {
        // Only these two are used: tonic panics on details that are not base64.
        let kept = ["grpc-status", "grpc-message"].map(http::HeaderName::from_static);
        let kept = kept
            .into_iter()
            .filter_map(|name| Some((name.clone(), trailers.get(name)?.clone())))
            .collect();
        let status = tonic::Status::from_header_map(&kept)
            .unwrap_or_else(|| tonic::Status::unknown("no status"));
        return Err(LinkError::Status(status.code(), status.message().into()));
    }
    Ok(())
}

/// The two ways in which HTTP/2 promises that a stream was not processed. h2 hands a peer's GOAWAY
/// only to the streams past its last id.
fn was_not_taken_up(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

#[async_trait::async_trait]
impl Link for H2Link {
    fn is_connected(&self) -> bool {
        self.connection.lock().as_ref().and_then(Shared::peek).is_some_and(is_open)
    }

    fn disconnect(&self) {
        self.connection.lock().take_if(|connecting| connecting.peek().is_some());
    }

    async fn probe(&self, request: wire::ProbeRequest) -> Result<wire::ProbeResponse, LinkError> {
        let reply: wire::ProbeResponse = self
            .request(&self.methods()?.probe, HeaderMap::new(), RequestBody::of(&request), |_| false)
            .await?;
        self.offers_shared_stream.store(reply.streams, Relaxed);
        Ok(reply)
    }

    async fn recall(&self, attempt_id: &str) -> Result<Option<wire::InvokeResponse>, LinkError> {
        let request = wire::RecallRequest { attempt_id: attempt_id.into(), cancel: false };
        let reply: wire::RecallResponse = self
            .request(&self.methods()?.recall, HeaderMap::new(), RequestBody::of(&request), |_| {
                false
            })
            .await?;
        Ok(reply.answer)
    }

    async fn cancel(&self, attempt_id: &str) {
        let request = wire::RecallRequest { attempt_id: attempt_id.into(), cancel: true };
        if let Ok(methods) = self.methods() {
            let _: Result<wire::RecallResponse, _> = self
                .request(&methods.recall, HeaderMap::new(), RequestBody::of(&request), |_| false)
                .await;
        }
    }

    async fn invoke(
        &self,
        request: wire::InvokeRequest,
        trace: HeaderMap,
        time_left: Duration,
        progress: Option<&ProgressSink>,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let time_left = time_left + DEADLINE_SLACK;
        // A large request would hold up those behind it.
        let is_small = progress.is_none() && request.arguments.len() <= STREAMED_BYTES;
        let request = match is_small.then(|| self.shared_stream()).flatten() {
            Some(shared_stream) => match shared_stream.send(request, &trace, time_left) {
                Ok(pending) => return pending.answer().await,
                Err(request) => request,
            },
            None => request,
        };
        Box::pin(self.invoke_alone(request, trace, time_left, progress)).await
    }
}

#[cfg(test)]
mod tests;
