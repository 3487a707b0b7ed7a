//! Publishes a worker that is already running. Calls do not pass through here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::Contract;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::{self as wire};
use skillway_registry::{Build, Health, Offering, Publication, PublishOptions, Registry, Status};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

const POLL_EVERY: Duration = Duration::from_millis(500);
const DESCRIBE_EVERY: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(3);
/// After this long without an answer the worker is unregistered, as if it had held a lease itself.
const GONE_AFTER: Duration = Duration::from_secs(6);
const MAX_DESCRIPTION_BYTES: usize = 64 << 20;

/// An address or token that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadAttachment(&'static str);

/// A worker that is being watched and published.
pub struct Attachment {
    address: String,
    offerings: watch::Receiver<Vec<Offering>>,
    publication: watch::Receiver<Arc<Publication>>,
    watching: AbortOnDropHandle<()>,
}

impl Attachment {
    fn publication(&self) -> Arc<Publication> {
        self.publication.borrow().clone()
    }

    /// Completes once what the worker first offered, which may be nothing, is in the registry.
    pub async fn published(&self) {
        self.publication().published().await;
    }

    /// Why routers cannot call all of the worker's skills. `None` once they can.
    pub fn unpublished(&self) -> Option<String> {
        let offerings = self.offerings.borrow();
        if offerings.iter().all(|it| it.health.reason == skillway_proto::NOT_ANSWERING) {
            return Some(format!(
                "the worker at {} is not answering, or has no skills",
                self.address
            ));
        }
        self.publication().obstacle(&Vec::from_iter(offerings.iter().map(|it| it.contract.clone())))
    }

    /// Removes the worker from the registry. The worker itself runs on.
    pub async fn withdraw(self) {
        self.watching.abort();
        self.publication().withdraw().await;
    }
}

/// Publishes the worker at `address` (`HOST:PORT`), now or as soon as it answers.
pub async fn attach(
    address: &str,
    token: Option<&str>,
    tls: Option<skillway_tls::Client>,
    registry: &Registry,
) -> Result<Attachment, BadAttachment> {
    attach_as(PublishOptions::default(), address, token, tls, registry).await
}

/// The same with options. Unless they name a build, it is published as the one that it says it runs.
pub async fn attach_as(
    mut options: PublishOptions,
    address: &str,
    token: Option<&str>,
    tls: Option<skillway_tls::Client>,
    registry: &Registry,
) -> Result<Attachment, BadAttachment> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .ok()
        .filter(|_| skillway_proto::is_address(address));
    let endpoint = endpoint.ok_or(BadAttachment("a worker's address must be HOST:PORT"))?;
    let authorization = token.map(|token| format!("Bearer {token}").parse()).transpose();
    let authorization =
        authorization.map_err(|_| BadAttachment("the worker token must be printable ASCII"))?;
    let mut watcher = Watcher {
        address: address.into(),
        endpoint: endpoint.connect_timeout(TIMEOUT).timeout(TIMEOUT),
        authorization,
        tls,
        known: None,
        build: None,
    };
    let (offerings, offerings_seen) = watch::channel(watcher.poll().await.unwrap_or_default());
    let follows_the_workers_build = options.build.is_none();
    options.build = options.build.or(watcher.build.clone());
    let first = registry.publish(address.into(), offerings_seen.clone(), options.clone());
    let (publication, publication_seen) = watch::channel(Arc::new(first));
    let publishing = Publishing {
        registry: registry.clone(),
        options,
        follows_the_workers_build,
        offerings,
        publication,
    };
    Ok(Attachment {
        address: address.into(),
        offerings: offerings_seen,
        publication: publication_seen,
        watching: AbortOnDropHandle::new(tokio::spawn(watcher.run(publishing))),
    })
}

struct Publishing {
    registry: Registry,
    options: PublishOptions,
    follows_the_workers_build: bool,
    offerings: watch::Sender<Vec<Offering>>,
    publication: watch::Sender<Arc<Publication>>,
}

impl Publishing {
    /// Another build at the same address is another instance, and its skills must never pass for the old one's.
    async fn update(&mut self, address: &str, build: &Option<Build>, offerings: Vec<Offering>) {
        if self.follows_the_workers_build && self.options.build != *build {
            let outdated = self.publication.borrow().clone();
            outdated.withdraw().await;
            self.options.build = build.clone();
            self.offerings.send_replace(offerings);
            let next = self.registry.publish(
                address.into(),
                self.offerings.subscribe(),
                self.options.clone(),
            );
            self.publication.send_replace(Arc::new(next));
        } else if *self.offerings.borrow() != offerings {
            self.offerings.send_replace(offerings);
        }
    }
}

struct Watcher {
    address: String,
    endpoint: Endpoint,
    authorization: Option<AsciiMetadataValue>,
    tls: Option<skillway_tls::Client>,
    /// Forgotten after any failure, since another program may answer next.
    known: Option<Known>,
    /// What it last said that it runs.
    build: Option<Build>,
}

struct Known {
    client: SkillWorkerClient<Channel>,
    description: wire::DescribeResponse,
    contracts: Vec<Contract>,
    /// The ids and versions in the last probe's reply. When they change, so may the contracts have.
    reported: Vec<(String, String)>,
    described_at: Option<Instant>,
}

fn build_in(probe: &wire::ProbeResponse) -> Result<Option<Build>, tonic::Status> {
    if probe.deployment.is_empty() {
        return Ok(None);
    }
    let build = Build::new(&probe.deployment, &probe.build);
    build.map(Some).map_err(|error| tonic::Status::invalid_argument(error.to_string()))
}

/// Also says whether this process stood still meanwhile, in which case a timeout proves nothing.
async fn noting_stalls<T>(work: impl Future<Output = T>) -> (T, bool) {
    const LOOK_EVERY: Duration = Duration::from_millis(250);
    let mut work = std::pin::pin!(work);
    let mut has_stalled = false;
    loop {
        let began = Instant::now();
        let finished = tokio::time::timeout(LOOK_EVERY, &mut work).await;
        has_stalled |= began.elapsed() > 4 * LOOK_EVERY;
        if let Ok(output) = finished {
            return (output, has_stalled);
        }
    }
}

impl Watcher {
    async fn run(mut self, mut publishing: Publishing) {
        let (mut misses, mut answered_at) = (0u32, Instant::now());
        loop {
            sleep(POLL_EVERY).await;
            let mut next = publishing.offerings.borrow().clone();
            let (polled, has_stalled) = noting_stalls(self.poll()).await;
            match polled {
                Err(_) if has_stalled => continue,
                Ok(found) => (next, misses, answered_at) = (found, 0, Instant::now()),
                Err(status) => {
                    misses = misses.saturating_add(1);
                    if misses == 2 {
                        tracing::warn!(
                            "the worker at {} is not answering: {:?}{}",
                            self.address,
                            status.message(),
                            if matches!(
                                status.code(),
                                tonic::Code::Unknown
                                    | tonic::Code::Cancelled
                                    | tonic::Code::Internal
                            ) {
                                "; if it serves TLS, see --worker-ca and --worker-cert"
                            } else {
                                ""
                            }
                        );
                        let silent = Health::new(
                            Status::Unavailable,
                            skillway_proto::NOT_ANSWERING,
                            Vec::new(),
                        );
                        next.iter_mut().for_each(|offering| offering.health = silent.clone());
                    }
                    if misses >= 2 && answered_at.elapsed() > GONE_AFTER {
                        next.clear();
                    }
                }
            }
            publishing.update(&self.address, &self.build, next).await;
        }
    }

    fn channel(&self) -> Channel {
        let (Some(tls), address) = (self.tls.clone(), self.address.clone()) else {
            return self.endpoint.connect_lazy();
        };
        self.endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (tls, address) = (tls.clone(), address.clone());
            async move {
                tls.connect(&address, tokio::net::TcpStream::connect(&address).await?)
                    .await
                    .map(hyper_util::rt::TokioIo::new)
            }
        }))
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }

    async fn poll(&mut self) -> Result<Vec<Offering>, tonic::Status> {
        let mut known = self.known.take().unwrap_or_else(|| Known {
            client: SkillWorkerClient::new(self.channel())
                .max_decoding_message_size(MAX_DESCRIPTION_BYTES),
            description: wire::DescribeResponse::default(),
            contracts: Vec::new(),
            reported: Vec::new(),
            described_at: None,
        });
        let probe =
            known.client.probe(self.request(wire::ProbeRequest::default())).await?.into_inner();
        let build = build_in(&probe)?;
        let reports = probe.health;
        let reported: Vec<_> =
            reports.iter().map(|health| (health.skill.clone(), health.version.clone())).collect();
        if reported != known.reported
            || build != self.build
            || known.described_at.is_none_or(|at| at.elapsed() > DESCRIBE_EVERY)
        {
            let description =
                known.client.describe(self.request(wire::DescribeRequest {})).await?.into_inner();
            if description != known.description {
                known.contracts = description
                    .contracts
                    .iter()
                    .enumerate()
                    .filter_map(|(n, text)| self.read(n, text))
                    .collect();
            }
            (known.description, known.reported, known.described_at) =
                (description, reported, Some(Instant::now()));
        }

        let by_name: HashMap<_, _> = reports
            .iter()
            .map(|health| ((health.skill.as_str(), health.version.clone()), health))
            .collect();
        let offering = |contract: &Contract| {
            let health =
                match by_name.get(&(contract.id().as_str(), contract.version().to_string())) {
                    Some(health) if health.status() == wire::Status::Healthy => Health::default(),
                    Some(health) if health.status() == wire::Status::Degraded => {
                        Health::new(Status::Degraded, &health.reason, health.capabilities.clone())
                    }
                    Some(health) => Health::new(Status::Unavailable, &health.reason, Vec::new()),
                    None => Health::new(
                        Status::Unavailable,
                        "its Probe reply leaves out this id and version",
                        Vec::new(),
                    ),
                };
            Offering::new(contract.clone(), health)
        };
        let offerings = known.contracts.iter().map(offering).collect();
        self.build = build;
        self.known = Some(known);
        Ok(offerings)
    }

    fn read(&self, index: usize, text: &[u8]) -> Option<Contract> {
        let sound =
            Contract::from_json(text).and_then(|contract| contract.compile().map(|_| contract));
        sound
            .inspect_err(|error| {
                tracing::error!(
                    "contract {} of the worker at {} is left out: {error}",
                    index + 1,
                    self.address
                )
            })
            .ok()
    }
}
