//! The router: one pipeline behind doors for HTTP, gRPC and MCP.
//!
//! | Module | Job |
//! |---|---|
//! | `doors` | sockets, HTTP, gRPC, MCP, search, reports and rollouts |
//! | `pipeline` | what happens to a call, from its name to its answer |
//! | `table` | the snapshot of skills and versions, and how it follows the registry |
//! | `fleet` | workers as this router sees them: probes, load, breakers, connections |
//! | `call` | a call's options, outcome and line in the log |

mod call;
mod config;
mod doors;
mod fleet;
mod pipeline;
#[cfg(test)]
mod simulation;
mod table;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use skillway_registry::Registry;
use tokio_util::task::AbortOnDropHandle;

use call::{CallLog, LogWriter};
pub use config::Config;
use doors::{Doors, Embeddings, Finder, Shared};
use fleet::{Connector, H2Link, Probing};
use pipeline::Pipeline;
use table::{Builder, Current};

/// Why a router could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, file or address that cannot be used.
    #[error("{0}")]
    Setup(String),
}

/// How to run a router. Start from the default.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Where to take calls.
    pub listen: String,
    /// Moves admin routes and metrics to an address of their own.
    pub admin_listen: Option<String>,
    /// Allows listening off loopback, though never for admin routes.
    pub allow_anonymous: bool,
    /// The secret to present to workers.
    pub worker_token: Option<String>,
    /// Where to append the call log; `-` is standard output.
    pub call_log: Option<PathBuf>,
    /// How old knowledge of an instance may be before a call probes it first.
    pub probe_max_age: Duration,
    /// The longest that a drain waits for calls.
    pub drain: Duration,
    /// The operator's file.
    pub config: Config,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7400".into(),
            admin_listen: None,
            allow_anonymous: false,
            worker_token: None,
            call_log: None,
            probe_max_age: Duration::from_secs(1),
            drain: Duration::from_secs(35),
            config: Config::default(),
        }
    }
}

/// A running router. Dropping it stops it without a drain.
pub struct Router {
    doors: Doors,
    shared: Arc<Shared>,
    drain: Duration,
    _following: AbortOnDropHandle<()>,
    _embedding: Option<AbortOnDropHandle<()>>,
}

impl Router {
    /// Starts listening. It does not wait for the registry; see [`Router::ready`].
    pub async fn start(registry: Registry, options: Options) -> Result<Self, Error> {
        let token = options.worker_token.as_deref().filter(|token| !token.is_empty());
        let authorization =
            token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut authorization = authorization
            .map_err(|_| Error::Setup("the worker token must be printable ASCII".into()))?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let open_log = |path: &PathBuf| {
            LogWriter::open(path)
                .map_err(|error| Error::Setup(format!("cannot open {}: {error}", path.display())))
        };
        let log = options.call_log.as_ref().map(open_log).transpose()?.map(CallLog::start);

        let connector: Connector =
            Arc::new(move |address| Box::new(H2Link::new(address, authorization.clone())));
        let (pipeline, following) = start_pipeline(&registry, &options, connector);
        let embeddings = options.config.embeddings.as_ref().map(Embeddings::new).transpose()?;
        let _embedding = embeddings.clone().map(|embeddings| {
            AbortOnDropHandle::new(tokio::spawn(embeddings.follow(pipeline.current.clone())))
        });
        let shared = Arc::new(Shared::new(pipeline, registry, log, Finder::new(embeddings)));
        let doors = Doors::open(shared.clone(), &options).await?;
        Ok(Self { doors, shared, drain: options.drain, _following: following, _embedding })
    }

    /// Where it takes calls.
    pub fn address(&self) -> SocketAddr {
        self.doors.address
    }

    /// Where its admin routes are.
    pub fn admin_address(&self) -> SocketAddr {
        self.doors.admin_address
    }

    /// Completes once it has read the registry.
    pub async fn ready(&self) {
        self.shared.pipeline.current.loaded().await;
    }

    /// Takes no more connections, finishes the calls that it has accepted, and stops.
    pub async fn drain(self) {
        self.doors.close(self.drain).await;
        if let Some(log) = &self.shared.log {
            log.flush().await;
        }
    }
}

fn start_pipeline(
    registry: &Registry,
    options: &Options,
    connector: Connector,
) -> (Arc<Pipeline>, AbortOnDropHandle<()>) {
    let config = &options.config;
    let timeout = Duration::from_millis(config.probe_timeout_ms.map_or(500, |ms| ms.0));
    let builder = Builder::new(
        config.clone(),
        connector,
        Probing { max_age: options.probe_max_age, timeout },
    );
    let current = Arc::<Current>::default();
    let following = AbortOnDropHandle::new(tokio::spawn(table::follow(
        registry.clone(),
        builder,
        current.clone(),
    )));
    let key_lifetime =
        Duration::from_millis(config.idempotency.ttl_ms.map_or(3_600_000, |ms| ms.0));
    let claims =
        registry.claims(key_lifetime, config.idempotency.max_keys.map_or(100_000, |count| count.0));
    (Arc::new(Pipeline::new(current, claims)), following)
}
