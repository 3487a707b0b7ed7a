//! The router: one pipeline behind doors for HTTP, gRPC and MCP.

mod config;
mod doors;
mod listener;
mod log_file;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use config::Config;
use http::HeaderValue;
use listener::{CallThreads, Listeners};
use log_file::LogFile;
pub use skillway_control::routes::Sandbox;
use skillway_control::search::{Embeddings, SearchIndex};
use skillway_control::settings::Settings;
use skillway_control::state::RouterState;
use skillway_control::{observe, releases};
use skillway_pipeline::Pipeline;
use skillway_pipeline::call::CallLog;
use skillway_pipeline::transport::{Connector, H2Link};
use skillway_registry::Registry;
use tokio_util::task::AbortOnDropHandle;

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
    /// Lets a router with no callers listen off loopback, though never for admin routes.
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
    /// This router's certificate, and the CA of clients that have one.
    pub tls: skillway_tls::Files,
    /// The CA of workers, and the certificate to present to them.
    pub worker_tls: skillway_tls::Files,
    /// What runs the console's uploads. Only for development.
    pub sandbox: Option<Sandbox>,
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
            tls: Default::default(),
            worker_tls: Default::default(),
            sandbox: None,
        }
    }
}

/// A running router. Dropping it stops it without a drain.
pub struct Router {
    listeners: Listeners,
    shared: Arc<RouterState>,
    drain: Duration,
    _tasks: Vec<AbortOnDropHandle<()>>,
    _call_threads: Arc<CallThreads>,
}

impl Router {
    /// Starts listening. It does not wait for the registry; see [`Router::ready`].
    pub async fn start(registry: Registry, options: Options) -> Result<Self, Error> {
        let token = options.worker_token.as_deref().filter(|token| !token.is_empty());
        let authorization =
            token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut authorization = authorization
            .map_err(|_| Error::Setup("the worker token must be printable ASCII".into()))?;
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        let tls = skillway_tls::Client::new(&options.worker_tls).map_err(Error::Setup)?;
        let connector: Connector = Arc::new(move |address| {
            Box::new(H2Link::new(address, authorization.clone(), tls.clone()))
        });
        let settings = Settings::new(options.config.0.clone()).map_err(Error::Setup)?;
        let (pipeline, following) = Pipeline::start(
            &registry,
            options.probe_max_age,
            settings.config.subscribe(),
            connector,
        );

        let embeddings = options
            .config
            .0
            .embeddings
            .as_ref()
            .map(Embeddings::new)
            .transpose()
            .map_err(Error::Setup)?;
        let mut shared = RouterState::new(
            pipeline.clone(),
            registry,
            settings.clone(),
            SearchIndex::new(embeddings.clone()),
        );
        shared.log = match &options.call_log {
            Some(path) if path.as_os_str() == "-" => Some(CallLog::start(std::io::stdout())),
            Some(path) => {
                let cannot =
                    |error| Error::Setup(format!("cannot open {}: {error}", path.display()));
                let file = LogFile::open(path, &options.config.0.call_log).map_err(cannot)?;
                shared.log_path = Some(std::path::absolute(path).map_err(cannot)?);
                Some(CallLog::start(file))
            }
            None => None,
        };
        let shared = Arc::new(shared);
        let call_threads = CallThreads::start()
            .map_err(|error| Error::Setup(format!("cannot start a thread: {error}")))?;
        let listeners = Listeners::open(shared.clone(), &call_threads, &options).await?;
        let tasks = [
            tokio::spawn(settings.follow()),
            tokio::spawn(observe::alerts::watch(shared.clone())),
            tokio::spawn(shared.live_traffic.clone().keep_sampling(pipeline.routing.clone())),
            tokio::spawn(releases::rollout_controller::run(shared.clone())),
            tokio::spawn(releases::usage::keep_sharing(shared.clone())),
        ];
        let embedding =
            embeddings.map(|embeddings| tokio::spawn(embeddings.follow(pipeline.routing.clone())));
        let _tasks = tasks
            .into_iter()
            .chain(embedding)
            .map(AbortOnDropHandle::new)
            .chain([following])
            .collect();
        Ok(Self { listeners, shared, drain: options.drain, _tasks, _call_threads: call_threads })
    }

    /// Where it takes calls.
    pub fn address(&self) -> SocketAddr {
        self.listeners.address
    }

    /// Where its admin routes are.
    pub fn admin_address(&self) -> SocketAddr {
        self.listeners.admin_address
    }

    /// Completes once it has read the registry.
    pub async fn ready(&self) {
        self.shared.pipeline.routing.loaded().await;
    }

    /// Takes no more connections, finishes the calls that it has accepted, and stops.
    pub async fn drain(self) {
        let give_up = tokio::time::Instant::now() + self.drain;
        self.listeners.close(self.drain).await;
        let _ = tokio::time::timeout_at(give_up, self.shared.pipeline.settled()).await;
        let _ = tokio::time::timeout(
            Duration::from_secs(1),
            releases::usage::flush(&self.shared, true),
        )
        .await;
        if let Some(log) = &self.shared.log {
            log.flush().await;
        }
    }
}
