//! The sockets, and what is served on them.

mod catalog;
mod discovery;
mod grpc;
mod guard;
mod http;
mod mcp;
mod port;
mod rollouts;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use skillway_registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::call::{Call, CallLog, Failure, Outcome, ProgressSink};
use crate::pipeline::Pipeline;
use crate::{Error, Options};
pub(crate) use discovery::{Embeddings, Finder};
use port::{Port, Role};

/// Time for the last replies to leave. It is bounded because a silent connection never closes.
const GOODBYE: Duration = Duration::from_secs(1);

/// Searches and tool lists at once. Each takes a thread.
const MAX_LISTINGS: usize = 128;

/// What every handler can reach.
pub(crate) struct Shared {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) log: Option<CallLog>,
    registry: Registry,
    finder: Finder,
    listings: Arc<Semaphore>,
    closing: CancellationToken,
}

impl Shared {
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        registry: Registry,
        log: Option<CallLog>,
        finder: Finder,
    ) -> Self {
        Self {
            pipeline,
            log,
            registry,
            finder,
            listings: Semaphore::new(MAX_LISTINGS).into(),
            closing: CancellationToken::new(),
        }
    }

    /// Takes a call from a door into the pipeline. `arguments` may take a while to arrive, or fail to.
    async fn call(
        &self,
        door: &'static str,
        skill: &str,
        headers: &::http::HeaderMap,
        arguments: impl Future<Output = Result<bytes::Bytes, Failure>>,
        progress: Option<ProgressSink>,
    ) -> Outcome {
        let mut call = Call::new(door, skill, headers, self.log.clone());
        call.progress = progress;
        let options = call.options.read(headers);
        match arguments.await.map(|arguments| call.arguments = arguments).and(options) {
            Ok(()) => self.pipeline.call(call).await,
            Err(failure) => call.finish(Err(failure)),
        }
    }
}

pub(crate) struct Doors {
    pub(crate) address: SocketAddr,
    pub(crate) admin_address: SocketAddr,
    shared: Arc<Shared>,
    connections: TaskTracker,
    close_on_drop: DropGuard,
}

impl Doors {
    pub(crate) async fn open(shared: Arc<Shared>, options: &Options) -> Result<Self, Error> {
        let (close_on_drop, connections) =
            (shared.closing.clone().drop_guard(), TaskTracker::new());
        let open = async |address: &str, role: Role| {
            let cannot = |error: std::io::Error| {
                Error::Setup(format!("cannot listen on {address}: {error}"))
            };
            let listener = TcpListener::bind(address).await.map_err(cannot)?;
            let bound = listener.local_addr().map_err(cannot)?;
            if !bound.ip().is_loopback() && !options.allow_anonymous {
                let risk = format!("anyone who can reach {bound} could call every skill");
                return Err(Error::Setup(format!(
                    "{risk}; listen on loopback, or pass --allow-anonymous"
                )));
            }
            let guard = guard::Guard::new(bound, options.config.allowed_hosts.clone());
            connections.spawn(
                Port::new(shared.clone(), role, guard)?.serve(listener, connections.clone()),
            );
            Ok(bound)
        };
        let address = open(
            &options.listen,
            if options.admin_listen.is_some() { Role::Calls } else { Role::Everything },
        )
        .await?;
        let admin_address = match &options.admin_listen {
            Some(admin) => open(admin, Role::Admin).await?,
            None => address,
        };
        Ok(Self { address, admin_address, shared, connections, close_on_drop })
    }

    pub(crate) async fn close(self, within: Duration) {
        drop(self.close_on_drop);
        let work = &self.shared.pipeline.work;
        self.connections.close();
        work.close();
        let drained = async {
            // A request that crossed the goodbye on its connection still counts as accepted.
            loop {
                work.wait().await;
                tokio::select! {
                    () = self.connections.wait() => {}
                    () = sleep(GOODBYE) => {}
                }
                if work.is_empty() {
                    return;
                }
            }
        };
        if timeout(within, drained).await.is_err() {
            tracing::warn!("stopping with {} requests still running", work.len());
        }
    }
}
