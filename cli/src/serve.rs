//! `skillway router` and `skillway dev`, and what `skillway worker` shares with them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use skillway_host::Attachment;
use skillway_registry::{PublishOptions, Registry};
use skillway_router::Config;
use skillway_tls::Files;
use skillway_worker::EtcdAccess;
use tokio::time::{Instant, timeout, timeout_at};

use crate::Verdict;
use crate::hosting::{FolderFlags, Hosting};
use crate::output::note;

/// A router opens once its own workers are published, so that its first caller finds them.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct WorkerTls {
    /// Use TLS to workers, trusting these PEM certificates
    #[arg(long, env = "SKILLWAY_WORKER_CA", value_name = "FILE")]
    worker_ca: Option<PathBuf>,
    /// A certificate to present to workers
    #[arg(long, env = "SKILLWAY_WORKER_CERT", value_name = "FILE")]
    worker_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SKILLWAY_WORKER_KEY", value_name = "FILE")]
    worker_key: Option<PathBuf>,
}

impl WorkerTls {
    pub(crate) fn files(&self) -> Files {
        Files::new(self.worker_cert.clone(), self.worker_key.clone(), self.worker_ca.clone())
    }
}

/// What `router` and `dev` have in common.
#[derive(clap::Args)]
struct RouterFlags {
    /// Where to serve HTTP and gRPC; port 0 picks a free one
    #[arg(long, env = "SKILLWAY_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    listen: String,
    /// Serve admin routes and metrics here instead
    #[arg(long, env = "SKILLWAY_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<String>,
    /// Route to a worker directly; may be repeated
    #[arg(long, env = "SKILLWAY_WORKER", value_name = "HOST:PORT", value_delimiter = ',')]
    worker: Vec<String>,
    /// A TOML file of callers, overrides and alerts; it is read again when it changes
    #[arg(long, env = "SKILLWAY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Append a JSON line for every call; - is standard output
    #[arg(long, env = "SKILLWAY_CALL_LOG", value_name = "FILE")]
    call_log: Option<PathBuf>,
    /// Probe an instance first if what is known of it is older than this; 0 probes before every call
    #[arg(long, env = "SKILLWAY_PROBE_MAX_AGE_MS", value_name = "N", default_value_t = 1000)]
    probe_max_age_ms: u64,
    /// The secret to present to workers
    #[arg(long, env = "SKILLWAY_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    worker_token: Option<String>,
    /// Serve TLS with this PEM certificate chain; it is read again when it changes
    #[arg(long, env = "SKILLWAY_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SKILLWAY_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Know callers by client certificates from these authorities
    #[arg(long, env = "SKILLWAY_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// With no callers configured, take calls from anyone, even off loopback; admin routes stay on loopback
    #[arg(long, env = "SKILLWAY_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,
    /// How long accepted calls may take to finish after SIGTERM
    #[arg(long, env = "SKILLWAY_DRAIN_MS", value_name = "MS", default_value_t = 35_000)]
    drain_ms: u64,
}

impl RouterFlags {
    fn options(&self) -> anyhow::Result<skillway_router::Options> {
        let mut options = skillway_router::Options::default();
        options.listen.clone_from(&self.listen);
        options.admin_listen.clone_from(&self.admin_listen);
        options.call_log.clone_from(&self.call_log);
        options.worker_token.clone_from(&self.worker_token);
        options.allow_anonymous = self.allow_anonymous;
        options.tls =
            Files::new(self.tls_cert.clone(), self.tls_key.clone(), self.tls_client_ca.clone());
        options.probe_max_age = Duration::from_millis(self.probe_max_age_ms);
        options.drain = Duration::from_millis(self.drain_ms);
        options.config =
            self.config.as_deref().map(Config::from_file).transpose()?.unwrap_or_default();
        Ok(options)
    }

    /// Routes until `until` completes, and then drains.
    async fn route(
        &self,
        registry: Registry,
        options: skillway_router::Options,
        sandbox_token: Option<&str>,
        until: impl Future<Output = ()>,
    ) -> Verdict {
        // The usual soft limit of 1,024 is far below the router's own.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard.min(1 << 20), hard));
        let _attached = attach_all(
            &self.worker,
            self.worker_token.as_deref(),
            &options.worker_tls,
            &registry,
            &PublishOptions::default(),
        )
        .await?;
        let scheme = if self.tls_cert.is_some() { "https" } else { "http" };

        let router = skillway_router::Router::start(registry, options).await?;
        let _ = timeout(PUBLISH_PATIENCE, router.ready()).await;
        if self.admin_listen.is_some() {
            note(format_args!("admin routes at {scheme}://{}", router.admin_address()));
        }
        if let Some(token) = sandbox_token.filter(|_| router.admin_address().ip().is_loopback()) {
            note(format_args!("console at {scheme}://{}/#token={token}", router.admin_address()));
        }
        note(format_args!("router listening on {scheme}://{}", router.address()));
        until.await;
        router.drain().await;
        // Not withdrawn: other routers on the same etcd may have come to rely on these workers.
        Ok(true)
    }
}

pub(crate) async fn attach_all(
    addresses: &[String],
    token: Option<&str>,
    tls: &Files,
    registry: &Registry,
    publishing: &PublishOptions,
) -> anyhow::Result<Vec<Attachment>> {
    let tls = skillway_tls::Client::new(tls).map_err(anyhow::Error::msg)?;
    let (mut attached, give_up) = (Vec::new(), Instant::now() + PUBLISH_PATIENCE);
    // One after another, so that where their versions differ, the first one named becomes stable.
    for address in addresses {
        let attachment =
            skillway_host::attach_as(publishing.clone(), address, token, tls.clone(), registry)
                .await?;
        let _ = timeout_at(give_up, attachment.published()).await;
        attached.push(attachment);
    }
    Ok(attached)
}

#[derive(clap::Args)]
pub(crate) struct Router {
    /// The etcd members that hold the registry; without this it is embedded
    #[arg(
        long,
        env = "SKILLWAY_ETCD",
        value_name = "URLS",
        value_delimiter = ',',
        hide_env_values = true
    )]
    etcd: Vec<String>,
    /// Keep the embedded registry in this folder
    #[arg(long, env = "SKILLWAY_STATE", value_name = "DIR", conflicts_with = "etcd")]
    state: Option<PathBuf>,
    /// Keep idempotency keys, history and usage in this PostgreSQL: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, env = "SKILLWAY_STORE", value_name = "URL", hide_env_values = true)]
    store: Option<String>,
    /// The PostgreSQL that the fleet is leaving, to be read until its keys have expired
    #[arg(long, env = "SKILLWAY_PREVIOUS_STORE", value_name = "URL", hide_env_values = true)]
    previous_store: Option<String>,
    #[command(flatten)]
    flags: RouterFlags,
    #[command(flatten)]
    worker_tls: WorkerTls,
    #[command(flatten)]
    etcd_access: EtcdAccess,
}

impl Router {
    pub(crate) async fn run(self) -> Verdict {
        let (_telemetry, terminated) = (skillway_telemetry::init("skillway-router"), termination());
        let registry = if self.etcd.is_empty() {
            Registry::embedded(self.state.as_deref())
        } else {
            self.etcd_access.registry(&self.etcd)
        }?;
        let mut options = self.flags.options()?;
        options.worker_tls = self.worker_tls.files();
        options.namespace = self.etcd_access.namespace().map(String::from);
        options.store = self.store;
        options.previous_store = self.previous_store;
        self.flags.route(registry, options, None, terminated).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Dev {
    /// The folder of skills
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    flags: RouterFlags,
}

impl Dev {
    pub(crate) async fn run(mut self) -> Verdict {
        let secret = || anyhow::Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?));
        // Or any local process could pass by the router, and choose its own hidden arguments.
        self.flags.worker_token =
            self.flags.worker_token.filter(|token| !token.is_empty()).or(Some(secret()?));
        let (_telemetry, terminated) = (skillway_telemetry::init("skillway-dev"), termination());
        let mut options = self.flags.options()?;
        options.config = options.config.following_new_versions();
        // The console reads calls back from the log.
        let scratch = tempfile::tempdir()?;
        options.call_log.get_or_insert_with(|| scratch.path().join("calls.jsonl"));
        let token = secret()?;
        let sandbox =
            skillway_lab::Sandbox::new(std::env::current_exe()?, self.folder.python_for(&self.dir));
        options.sandbox =
            Some(skillway_router::Sandbox::new(token.clone(), move |action, request| {
                sandbox.clone().run(action, request)
            }));
        let mut worker_options = skillway_worker::Options::default();
        worker_options.worker_token.clone_from(&self.flags.worker_token);
        let mut host_options = self.folder.host_options();
        host_options.reload = true;
        host_options.withheld_variables = Some(Arc::new(RoutersSecrets {
            at_start: options.config.secret_variables(),
            config_file: self.flags.config.clone(),
        }));
        let mut hosting = Hosting::start(&self.dir, host_options, &worker_options).await?;
        hosting.serve_what_has_started().await;

        let registry = Registry::embedded(None)?;
        let mut publishing = PublishOptions::default();
        publishing.replace = true;
        hosting.serving.publish(&registry, publishing);
        let _ = timeout(PUBLISH_PATIENCE, hosting.serving.published()).await;

        let verdict =
            hosting.follow(self.flags.route(registry, options, Some(&token), terminated)).await;
        hosting.stop().await;
        verdict
    }
}

/// Completes at SIGTERM or Ctrl-C. What `skillway test` starts also ends when its input closes, so that
/// it cannot outlive a test that is killed.
pub(crate) fn termination() -> impl Future<Output = ()> {
    let (signalled, orphaned) =
        (skillway_worker::termination(), tokio_util::sync::CancellationToken::new());
    if std::env::var_os("SKILLWAY_ENDS_WITH_STDIN").is_some() {
        let guard = orphaned.clone().drop_guard();
        std::thread::spawn(move || {
            (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), drop(guard))
        });
    }
    async move { _ = orphaned.run_until_cancelled(signalled).await }
}

/// The variables that the config file takes secrets from.
#[derive(Debug)]
struct RoutersSecrets {
    at_start: Vec<String>,
    config_file: Option<PathBuf>,
}

impl skillway_host::WithheldVariables for RoutersSecrets {
    fn names(&self) -> Vec<String> {
        let config = self.config_file.as_deref().and_then(|file| Config::from_file(file).ok());
        [self.at_start.clone(), config.unwrap_or_default().secret_variables()].concat()
    }
}
