//! A connection's life, and the limits that keep slow clients from holding the router.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use skillway_pipeline::identity::certificate_names;
use skillway_pipeline::transport::write_coalescing::CoalescingSocket;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::CallThreads;
use super::port::{Port, is_health_check};

const MAX_CONNECTIONS: usize = 10_000;
/// Past that, so many more get one request each, which is served only if it is a health check.
const MAX_SPARE_CONNECTIONS: usize = 256;
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Longer than clients' own limits, so that they are the ones to close, and never send a write into a
/// connection that is closing.
const MAX_IDLE: Duration = Duration::from_secs(120);
/// How often idleness is looked at. It is also all that is allowed of it when places are running out.
const TICK: Duration = Duration::from_secs(2);
const FULL: &[u8] = b"HTTP/1.1 503 Too Many Connections\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

/// What is known about the other end. Each request that is being handled holds a clone.
#[derive(Default)]
struct Peer {
    /// The names in its certificate.
    certified: Vec<String>,
    was_active: Arc<AtomicBool>,
}

pub(super) async fn accept(
    port: Arc<Port>,
    listener: TcpListener,
    call_threads: Arc<CallThreads>,
    connections: TaskTracker,
) {
    // Half of the file descriptors are left for workers, etcd and the log.
    let descriptors = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE)
        .map_or(u64::MAX, |limits| limits.0);
    let limit = MAX_CONNECTIONS.min((descriptors / 2) as usize);
    let places = Arc::new(Semaphore::new(limit));
    let spare_places = Arc::new(Semaphore::new(MAX_SPARE_CONNECTIONS.min(limit / 4)));
    while let Some(accepted) = port.shared.closing.run_until_cancelled(listener.accept()).await {
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((socket, _)), Ok(place)) => {
                let is_crowded = move || place.semaphore().available_permits() < limit / 10;
                if let Some((core, socket)) = call_threads.least_busy().zip(socket.into_std().ok())
                {
                    let serving = serve_socket(port.clone(), socket, is_crowded);
                    let counted = core.clone();
                    connections.spawn_on(
                        async move {
                            let _counted = counted;
                            serving.await;
                        },
                        &core,
                    );
                }
            }
            (Ok((socket, _)), Err(_))
                if let Ok(place) = spare_places.clone().try_acquire_owned() =>
            {
                let serving = tokio::time::timeout(TICK, serve_health_check(port.clone(), socket));
                connections.spawn(async move {
                    let _place = place;
                    let _ = serving.await;
                });
            }
            (Ok((socket, _)), Err(_)) => {
                let _ =
                    socket.into_std().map(|mut socket| std::io::Write::write(&mut socket, FULL));
            }
            (Err(error), _) => {
                // Usually out of file descriptors, which only time can cure.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn serve_health_check(port: Arc<Port>, socket: TcpStream) {
    let service = hyper::service::service_fn(|request| async {
        if is_health_check(&request) {
            return Ok::<_, Infallible>(port.handle(request, &[]).await);
        }
        let retry_after = [(http::header::RETRY_AFTER, "1")];
        Ok((http::StatusCode::SERVICE_UNAVAILABLE, retry_after).into_response())
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.keep_alive(false).header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES);
    let _ = match &port.tls {
        None => builder.serve_connection(TokioIo::new(socket), service).await,
        Some(tls) => {
            let Ok(stream) = tls.accept(socket).await else { return };
            builder.serve_connection(TokioIo::new(stream), service).await
        }
    };
}

async fn serve_socket(port: Arc<Port>, socket: std::net::TcpStream, is_crowded: impl Fn() -> bool) {
    let Ok(socket) = TcpStream::from_std(socket) else { return };
    let _ = socket.set_nodelay(true);
    let Some(tls) = port.tls.clone() else {
        return serve_http(port, socket, Peer::default(), is_crowded).await;
    };
    match Box::pin(tls.accept(socket)).await {
        Ok(stream) => {
            let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let peer = Peer {
                certified: own.map(|der| certificate_names(der)).unwrap_or_default(),
                ..Peer::default()
            };
            Box::pin(serve_http(port, stream, peer, is_crowded)).await;
        }
        Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
    }
}

async fn answer(
    port: Arc<Port>,
    peer: Arc<Peer>,
    request: http::Request<Incoming>,
) -> Result<Response, Infallible> {
    let response = port.handle(request, &peer.certified).await;
    peer.was_active.store(true, Relaxed);
    if response
        .headers()
        .get(http::header::CONTENT_TYPE)
        .is_none_or(|kind| kind != "text/event-stream")
    {
        return Ok(response);
    }
    // Such a stream sends keep-alives, and is asked for them only while the client reads.
    let was_active = peer.was_active.clone();
    Ok(response.map(|body| Body::new(body.inspect_frame(move |_| was_active.store(true, Relaxed)))))
}

async fn serve_http(
    port: Arc<Port>,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    is_crowded: impl Fn() -> bool,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES);
    builder
        .http2()
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize);
    let closing = port.shared.closing.clone();
    let peer = Arc::new(peer);
    let watched = Arc::downgrade(&peer);
    // Boxed, because spawning would move its kilobytes several times.
    let service = hyper::service::service_fn(move |request| {
        Box::pin(answer(port.clone(), peer.clone(), request))
    });
    let idleness = async {
        let mut since = Instant::now();
        let mut allowed = FIRST_REQUEST_WITHIN;
        while since.elapsed() < if is_crowded() { TICK } else { allowed } {
            sleep(TICK).await;
            let is_busy = watched.strong_count() > 1;
            if watched.upgrade().is_some_and(|peer| peer.was_active.swap(false, Relaxed)) || is_busy
            {
                since = Instant::now();
                allowed = MAX_IDLE;
            }
        }
    };
    let (socket, coalescer) = CoalescingSocket::pair(socket);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    // One future, polled only when it has been woken, so that a busy connection does not pay for it.
    let mut ending =
        futures_util::stream::FuturesUnordered::from_iter([closing.run_until_cancelled(idleness)]);
    tokio::select! {
        biased;
        _ = coalescer.drive(connection.as_mut()) => return,
        _ = futures_util::StreamExt::next(&mut ending) => connection.as_mut().graceful_shutdown(),
    }
    // A request that crossed the goodbye is still answered.
    while tokio::time::timeout(TICK, coalescer.drive(connection.as_mut())).await.is_err()
        && (closing.is_cancelled() || watched.strong_count() > 1)
    {}
}
