//! One listening socket, which speaks HTTP/1.1, HTTP/2 and gRPC.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::guard::Guard;
use super::{Shared, grpc, http};
use crate::Error;
use crate::call::{Call, Failure};

const MAX_CONNECTIONS: usize = 10_000;
const MAX_STREAMS_PER_CONNECTION: u32 = 2048;
/// Also how long an HTTP/1.1 connection may idle. Longer than clients' own limits, so that they are
/// the ones to close, and never send a write into a connection that is closing.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Everything,
    Calls,
    Admin,
}

pub(super) struct Port {
    shared: Arc<Shared>,
    guard: Guard,
    http: axum::Router,
    grpc: Option<grpc::Door>,
}

impl Port {
    pub(super) fn new(shared: Arc<Shared>, role: Role, guard: Guard) -> Result<Arc<Self>, Error> {
        let grpc = (role != Role::Admin).then(|| grpc::Door::new(shared.clone())).transpose()?;
        Ok(Arc::new(Self {
            http: http::routes(shared.clone(), role, guard.is_loopback),
            grpc,
            guard,
            shared,
        }))
    }

    pub(super) async fn serve(self: Arc<Self>, listener: TcpListener, connections: TaskTracker) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Some(accepted) = self.shared.closing.run_until_cancelled(listener.accept()).await
        {
            match (accepted, places.clone().try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    let connection = self.clone().converse(socket);
                    connections.spawn(async move { (connection.await, place) });
                }
                (Ok(_), Err(_)) => {
                    tracing::debug!("closed a connection past the limit of {MAX_CONNECTIONS}")
                }
                (Err(error), _) => {
                    // Usually out of file descriptors, which only time can cure.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, socket: TcpStream) {
        let _ = socket.set_nodelay(true);
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        builder
            .http2()
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize);
        let port = self.clone();
        let service = hyper::service::service_fn(move |request| port.clone().handle(request));
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        if self.shared.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn handle(
        self: Arc<Self>,
        request: ::http::Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let _accepted = self.shared.pipeline.work.token();
        let grpc = self.grpc.as_ref().filter(|_| grpc::is_for_us(&request));
        if let Err(failure) = self.guard.check(&request) {
            let failure = self.log_if_a_call(&request, failure);
            return Ok(if grpc.is_some() {
                grpc::refusal(&failure)
            } else {
                failure.into_response()
            });
        }
        match grpc {
            Some(door) => Ok(door.handle(request).await),
            None => self.http.clone().oneshot(request).await,
        }
    }

    fn log_if_a_call(&self, request: &::http::Request<Incoming>, failure: Failure) -> Failure {
        let path = request.uri().path();
        let http = path
            .strip_prefix("/v1/skills/")
            .and_then(|rest| rest.strip_suffix("/call"))
            .map(|skill| ("http", skill));
        let Some((door, skill)) = http.or((path == grpc::CALL_PATH).then_some(("grpc", ""))) else {
            return failure;
        };
        Call::new(door, skill, request.headers(), self.shared.log.clone())
            .finish(Err(failure.clone()))
            .err()
            .unwrap_or(failure)
    }
}
