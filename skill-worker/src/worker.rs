//! A worker's life: listen, publish, serve, drain.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use futures_util::{FutureExt, StreamExt};
use skillway_contracts::text::clip;
use skillway_contracts::{Contract, SkillId};
use skillway_proto::MAX_MESSAGE_BYTES;
use skillway_proto::v1::skill_worker_progress_server::SkillWorkerProgressServer;
use skillway_proto::v1::skill_worker_recall_server::SkillWorkerRecallServer;
use skillway_proto::v1::skill_worker_server::SkillWorkerServer;
use skillway_proto::v1::skill_worker_stream_server::SkillWorkerStreamServer;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::transport::server::{Server, TcpIncoming};

use crate::catalog::Catalog;
use crate::service::Service;
use crate::{Error, Options, Skill};

/// Time for the last replies to leave. It is bounded because a silent connection never closes.
const GOODBYE: Duration = Duration::from_secs(2);

const MAX_HANDSHAKES: usize = 1024;

/// A set of skills, ready to be served.
#[derive(Default)]
pub struct Worker {
    skills: Vec<Skill>,
}

/// Serves skills to Skillway routers
#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

impl Worker {
    /// A worker with no skills yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a skill.
    pub fn skill(mut self, skill: Skill) -> Self {
        self.skills.push(skill);
        self
    }

    /// Serves as the command line and the environment say, until SIGTERM or Ctrl-C, and then drains.
    pub async fn run(self) -> Result<(), Error> {
        let options = with_its_build(Flags::parse().options)?;
        if let Some((deployment, build)) = options.deployment.as_ref().zip(options.build.as_ref()) {
            // A rollout has to name it.
            eprintln!("this is build {build} of {deployment}");
        }
        let _telemetry = skillway_telemetry::init("skillway-worker");
        let terminated = termination();
        let serving = self.serve(&options).await?;
        eprintln!("worker listening on {}", serving.address());
        terminated.await;
        serving.drain().await;
        Ok(())
    }

    /// Starts serving in the background, and publishing if `options` name an etcd.
    pub async fn serve(self, options: &Options) -> Result<Serving, Error> {
        let options = &with_its_build(options.clone())?;
        let catalog = Arc::new(Catalog::default());
        catalog.replace(self.skills)?;
        let cannot_listen = |error: std::io::Error| Error::Listen {
            address: options.listen.clone(),
            cause: error.to_string(),
        };
        let listener = TcpListener::bind(&options.listen).await.map_err(cannot_listen)?;
        let address = options.address_for(listener.local_addr().map_err(cannot_listen)?)?;

        let running = TaskTracker::new();
        let authorization = options.token().map(|token| format!("Bearer {token}").into());
        let stop = CancellationToken::new();
        let service = Service {
            catalog: catalog.clone(),
            running: running.clone(),
            recent: Arc::default(),
            stopping: stop.clone(),
            authorization,
            deployment: options.deployment.as_deref().unwrap_or_default().into(),
            build: options.build.as_deref().unwrap_or_default().into(),
        };
        let server = Server::builder()
            // Hedging and cancellation reset many streams, which by default closes the connection.
            .http2_max_pending_accept_reset_streams(Some(10_000))
            .http2_max_local_error_reset_streams(None)
            // Routers keep one connection, so the limit that counts is each skill's own.
            .max_concurrent_streams(None)
            .max_frame_size(skillway_proto::MAX_FRAME_BYTES)
            .http2_keepalive_interval(Some(Duration::from_secs(60)))
            .add_service(
                SkillWorkerServer::new(service.clone())
                    .max_decoding_message_size(MAX_MESSAGE_BYTES),
            )
            .add_service(SkillWorkerStreamServer::new(service.clone()))
            .add_service(SkillWorkerRecallServer::new(service.clone()))
            .add_service(
                SkillWorkerProgressServer::new(service)
                    .max_decoding_message_size(MAX_MESSAGE_BYTES),
            );
        let files = skillway_tls::Files::new(
            options.tls_cert.clone(),
            options.tls_key.clone(),
            options.tls_client_ca.clone(),
        );
        let (incoming, stopped) =
            (TcpIncoming::from(listener).with_nodelay(Some(true)), stop.clone().cancelled_owned());
        let server = match skillway_tls::Server::new(&files, true).map_err(Error::Options)? {
            None => server.serve_with_incoming_shutdown(incoming, stopped).boxed(),
            Some(tls) => {
                let mut said = std::collections::HashSet::new();
                // Once for each cause, and not for a check that only connects.
                let mut complain = move |error: &std::io::Error| {
                    if error.kind() == std::io::ErrorKind::InvalidData
                        && said.len() < 32
                        && said.insert(error.to_string())
                    {
                        tracing::warn!("a TLS handshake failed: {error}");
                    }
                };
                let greet = move |socket: std::io::Result<TcpStream>| {
                    let tls = tls.clone();
                    async move { tls.accept(socket?).await }
                };
                server
                    .serve_with_incoming_shutdown(
                        incoming.map(greet).buffer_unordered(MAX_HANDSHAKES).filter(
                            move |greeted| ready(greeted.as_ref().map_err(&mut complain).is_ok()),
                        ),
                        stopped,
                    )
                    .boxed()
            }
        };
        let server = AbortOnDropHandle::new(tokio::spawn(async {
            if let Err(error) = server.await {
                tracing::error!("the worker stopped serving: {error}");
            }
        }));
        let mut serving = Serving {
            address,
            catalog,
            running,
            drain_within: Duration::from_millis(options.drain_ms),
            stop: stop.drop_guard(),
            server,
            #[cfg(feature = "etcd")]
            publication: None,
        };
        if !options.etcd.is_empty() {
            serving.publish_to_etcd(options)?;
        }
        Ok(serving)
    }
}

/// Fills in a build that was left out.
#[cfg(feature = "etcd")]
fn with_its_build(mut options: Options) -> Result<Options, Error> {
    let build = options.named_build(crate::publish::digest_of_program)?;
    options.build = build.map(|build| build.id.into());
    Ok(options)
}

#[cfg(not(feature = "etcd"))]
fn with_its_build(mut options: Options) -> Result<Options, Error> {
    options.deployment = options.deployment.filter(|name| !name.is_empty());
    options.build = options.build.filter(|id| !id.is_empty());
    if options.deployment.is_some() != options.build.is_some() {
        return Err(Error::Options(
            "without the etcd feature, give both --deployment and --build, or neither".into(),
        ));
    }
    Ok(options)
}

/// A worker that is serving. Dropping it stops it without a drain.
pub struct Serving {
    address: String,
    catalog: Arc<Catalog>,
    running: TaskTracker,
    drain_within: Duration,
    stop: DropGuard,
    server: AbortOnDropHandle<()>,
    #[cfg(feature = "etcd")]
    publication: Option<skillway_registry::Publication>,
}

impl Serving {
    /// Where routers can call it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Serves `skills` in place of the present ones. After an error those stay.
    pub fn replace(&self, skills: Vec<Skill>) -> Result<(), Error> {
        self.catalog.replace(skills)
    }

    /// Has `skillway status` show what could not be loaded: for each, a name such as a file's, and why.
    pub fn set_broken<'a>(&self, broken: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let stand_in = |(name, reason): (&str, &str)| {
            let name =
                clip(name, 150).replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
            let id = SkillId::parse(name.trim_matches('.')).ok()?;
            let document =
                serde_json::json!({"domain": id.domain(), "name": id.name(), "version": "0.0.0"});
            Some((Contract::from_value(document).ok()?, clip(reason, 600).into()))
        };
        self.catalog.broken.store(Arc::new(broken.into_iter().filter_map(stand_in).collect()));
        self.catalog.changed.send_replace(());
    }

    /// Publishes to `registry` from now on.
    #[cfg(feature = "etcd")]
    pub fn publish(
        &mut self,
        registry: &skillway_registry::Registry,
        options: skillway_registry::PublishOptions,
    ) {
        self.publication = Some(crate::publish::start(
            self.catalog.clone(),
            registry,
            self.address.clone(),
            options,
        ));
    }

    /// Completes once its present skills are in the registry, or at once if it publishes to none.
    #[cfg(feature = "etcd")]
    pub async fn published(&self) {
        if let Some(publication) = &self.publication {
            publication.published_all(&self.contracts()).await;
        }
    }

    /// Why some of its present skills are not in the registry. `None` if all are, or if it publishes to none.
    #[cfg(feature = "etcd")]
    #[doc(hidden)]
    pub fn unpublished(&self) -> Option<String> {
        self.publication.as_ref()?.obstacle(&self.contracts())
    }

    #[cfg(feature = "etcd")]
    fn contracts(&self) -> Vec<Contract> {
        self.catalog.all().iter().map(|served| served.contract.clone()).collect()
    }

    #[cfg(feature = "etcd")]
    fn publish_to_etcd(&mut self, options: &Options) -> Result<(), Error> {
        let registry = options
            .etcd_access
            .registry(&options.etcd)
            .map_err(|error| Error::Options(error.to_string()))?;
        let mut publishing = skillway_registry::PublishOptions::default();
        publishing.build = options.named_build(crate::publish::digest_of_program)?;
        publishing.lease = options.lease_ms.map(Duration::from_millis);
        self.publish(&registry, publishing);
        Ok(())
    }

    #[cfg(not(feature = "etcd"))]
    fn publish_to_etcd(&mut self, _: &Options) -> Result<(), Error> {
        let advice = "this worker was built without the etcd feature; enable it, or publish with `skillway worker --attach`";
        Err(Error::Options(advice.into()))
    }

    /// Refuses new calls, leaves the registry, lets running calls finish within the limit, and stops.
    /// It answers probes throughout, so that routers keep waiting for those calls.
    pub async fn drain(self) {
        self.catalog.drain();
        self.running.close();
        let withdrawn = async {
            #[cfg(feature = "etcd")]
            if let Some(publication) = self.publication {
                publication.withdraw().await;
            }
        };
        if tokio::join!(timeout(self.drain_within, self.running.wait()), withdrawn).0.is_err() {
            tracing::warn!("stopping with {} calls still running", self.running.len());
        }
        drop(self.stop);
        let _ = timeout(GOODBYE, self.server).await;
    }
}

/// Completes at SIGTERM or Ctrl-C. The signals are caught from this call on, not from the first poll.
#[cfg(unix)]
pub fn termination() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let signals = signal(SignalKind::terminate())
        .and_then(|first| Ok((first, signal(SignalKind::interrupt())?)));
    async {
        let Ok((mut terminate, mut interrupt)) = signals else {
            return std::future::pending().await;
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Completes at Ctrl-C.
#[cfg(not(unix))]
pub async fn termination() {
    let _ = tokio::signal::ctrl_c().await;
}
