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
use skillway_callstore::{CallStore, PostgresUrl};
pub use skillway_control::routes::Sandbox;
use skillway_control::search::{Embeddings, SearchIndex};
use skillway_control::settings::Settings;
use skillway_control::state::RouterState;
use skillway_control::{fleet_view, observe, releases};
use skillway_pipeline::Pipeline;
use skillway_pipeline::call::{CallLog, HistoryWriter};
use skillway_pipeline::transport::{Connector, H2Link};
use skillway_registry::Registry;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// What this release can follow, which an earlier one would ignore.
const FEATURES: [&str; 3] = [
    skillway_callstore::FEATURE,
    skillway_pipeline::OFF_SWITCH_FEATURE,
    skillway_pipeline::DEPLOYMENTS_FEATURE,
];
/// How long a router waits, at its start, to learn whether it can ever use its store.
const STORE_PATIENCE: Duration = Duration::from_secs(2);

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
    /// A `postgres://` URL of the database for stored calls, history and usage. Without it they stay in the registry.
    pub store: Option<String>,
    /// That of a database which the fleet is leaving.
    pub previous_store: Option<String>,
    /// Gives this fleet tables of its own in those databases. Open the registry in the same namespace.
    pub namespace: Option<String>,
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
            store: None,
            previous_store: None,
            namespace: None,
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
        let store = open_store(&registry, &options)?;
        let (pipeline, following) = Pipeline::start(
            &registry,
            store.clone(),
            options.probe_max_age,
            settings.config.subscribe(),
            connector,
        );

        if options.store.is_some()
            && let Ok(Err(error)) = timeout(STORE_PATIENCE, store.check_usable()).await
        {
            return Err(Error::Setup(error.to_string()));
        }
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
        let untroubled_share =
            options.config.0.history.untroubled_share.map_or(1.0, |share| share.0);
        let history =
            store.history().map(|history| HistoryWriter::new(history.clone(), untroubled_share));
        let (file, path) = open_call_log(&options)?;
        shared.log = CallLog::start(file, history.clone());
        shared.log_path = path;
        let shared = Arc::new(shared);
        let call_threads = CallThreads::start()
            .map_err(|error| Error::Setup(format!("cannot start a thread: {error}")))?;
        let listeners = Listeners::open(shared.clone(), &call_threads, &options).await?;
        let scheme = if options.tls.cert.is_some() { "https" } else { "http" };
        shared.fleet_view.introduce(
            scheme,
            listeners.admin_address,
            &host_name(),
            shared.log_path.is_some(),
        );
        let mut tasks = vec![
            tokio::spawn(settings.follow()),
            tokio::spawn(observe::alerts::watch(shared.clone())),
            tokio::spawn(observe::approval_alerts::announce(shared.clone())),
            tokio::spawn(pipeline.clone().keep_carrying_on(shared.log.clone())),
            tokio::spawn(observe::registry_alarm::watch(shared.clone())),
            tokio::spawn(fleet_view::keep_sampling(shared.fleet_view.clone())),
            tokio::spawn(releases::rollout_controller::run(shared.clone())),
            tokio::spawn(releases::usage::keep_sharing(shared.clone())),
        ];
        tasks.extend(embeddings.map(|it| tokio::spawn(it.follow(pipeline.routing.clone()))));
        tasks.extend(history.map(|it| tokio::spawn(it.keep_sending())));
        let _tasks = tasks.into_iter().map(AbortOnDropHandle::new).chain([following]).collect();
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

    /// Completes once it has read the registry, and has first heard from its store or failed to.
    pub async fn ready(&self) {
        self.shared.pipeline.routing.loaded().await;
        self.shared.pipeline.store.started().await;
    }

    /// Takes no more connections, finishes the calls that it has accepted, and stops.
    pub async fn drain(self) {
        let give_up = tokio::time::Instant::now() + self.drain;
        self.listeners.close(self.drain).await;
        let _ = tokio::time::timeout_at(give_up, self.shared.pipeline.settled()).await;
        let pipeline = &self.shared.pipeline;
        let last_counts = async {
            tokio::join!(
                releases::usage::flush(&self.shared, true),
                pipeline.store.share_counts(),
                pipeline.quotas.give_up_shares()
            )
        };
        let _ = timeout(Duration::from_secs(1), last_counts).await;
        if let Some(log) = &self.shared.log {
            log.flush(Duration::from_secs(10)).await;
        }
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

fn open_store(registry: &Registry, options: &Options) -> Result<Arc<CallStore>, Error> {
    let parse = |flag: &str, url: &Option<String>| {
        let url = url.as_deref().filter(|url| !url.trim().is_empty());
        let url = url.map(str::parse::<PostgresUrl>).transpose();
        let url = url.map_err(|why| Error::Setup(format!("{flag}: {why}")))?;
        Ok::<_, Error>(
            url.map(|url| options.namespace.iter().fold(url, |url, name| url.in_namespace(name))),
        )
    };
    let store_options = skillway_callstore::Options {
        postgres: parse("--store", &options.store)?,
        previous_postgres: parse("--previous-store", &options.previous_store)?,
        ..options.config.0.store_options()
    };
    let name = format!("{} on {}", options.listen, host_name());
    let presence = registry.announce_router(&name, &FEATURES);
    Ok(CallStore::new(registry, presence, &store_options))
}

type LogOutput = Box<dyn std::io::Write + Send>;

/// Where lines go, and the path at which they can be read back.
fn open_call_log(options: &Options) -> Result<(Option<LogOutput>, Option<PathBuf>), Error> {
    let Some(path) = &options.call_log else { return Ok((None, None)) };
    if path.as_os_str() == "-" {
        return Ok((Some(Box::new(std::io::stdout())), None));
    }
    let cannot = |error| Error::Setup(format!("cannot open {}: {error}", path.display()));
    let file = LogFile::open(path, &options.config.0.call_log).map_err(cannot)?;
    Ok((Some(Box::new(file)), Some(std::path::absolute(path).map_err(cannot)?)))
}
