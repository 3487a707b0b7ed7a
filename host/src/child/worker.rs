//! Runs a child that speaks the worker protocol, and passes calls to it.
//!
//! Calls come through the host, so that a folder needs one port however many children it has, and a
//! child can be replaced without routers noticing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use skillway_contracts::{Contract, Lock, SkillId, json, parse_version};
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::skill_worker_progress_client::SkillWorkerProgressClient;
use skillway_proto::v1::{self as wire, Status};
use skillway_proto::{DRAINING, MAX_MESSAGE_BYTES, NOT_ANSWERING};
use skillway_worker::{Call, Health, Skill, SkillError};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};

use super::{Launch, Process};
use crate::environment::Secrets;
use crate::unit::{HEALTH_EVERY, Provided, Reporter};

const PROBE_EVERY: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for `cargo run` to build a program first.
const START_WITHIN: Duration = Duration::from_secs(900);
/// A child that is silent for this long, with no call to work on, is started again.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const DRAIN: Duration = Duration::from_secs(32);

/// A skill's id and version, as the child knows them.
type Name = (String, String);

#[derive(Clone)]
struct Connection {
    client: SkillWorkerClient<Channel>,
    streaming: SkillWorkerProgressClient<Channel>,
    channel: Channel,
    authorization: AsciiMetadataValue,
}

/// What the skills of one unit share, from one run of its child to the next.
struct Shared {
    reporter: Reporter,
    folder: std::path::PathBuf,
    connection: Mutex<Option<Connection>>,
    /// `None` while the child does not answer.
    health: Mutex<Option<HashMap<Name, wire::Health>>>,
    calls: TaskTracker,
    /// Of this run of the child.
    has_had_calls: AtomicBool,
}

pub(crate) async fn run(name: String, launch: Launch, reporter: Reporter) {
    let shared = Arc::new(Shared {
        reporter: reporter.clone(),
        folder: launch.folder.clone(),
        connection: Mutex::default(),
        health: Mutex::default(),
        calls: TaskTracker::new(),
        has_had_calls: AtomicBool::new(false),
    });
    reporter
        .supervise(|| async {
            run_once(&name, &launch, &shared).await.unwrap_or_else(|reason| reason)
        })
        .await;
}

/// From below the ports that the system hands out, so that nothing gets it while the child starts.
fn unused_address() -> Option<String> {
    let try_one = || {
        let port = 10_000 + getrandom::u32().ok()? % 10_000;
        std::net::TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok()
    };
    (0..100).find_map(|_| try_one()).map(|address| address.to_string())
}

async fn run_once(name: &str, launch: &Launch, shared: &Arc<Shared>) -> Result<String, String> {
    let text = |error: &dyn std::fmt::Display| error.to_string();
    let address = unused_address().ok_or("no port is free")?;
    // Keeps other local users out.
    let token = format!(
        "{:016x}{:016x}",
        getrandom::u64().map_err(|e| text(&e))?,
        getrandom::u64().map_err(|e| text(&e))?
    );
    let settings = [
        ("SKILLWAY_LISTEN", address.as_str()),
        ("SKILLWAY_WORKER_TOKEN", &token),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("PYTHONUNBUFFERED", "1"),
    ];
    shared.has_had_calls.store(false, Ordering::SeqCst);
    let mut process = Process::spawn(name, launch, &settings, false, &mut Secrets::default())?;
    shared.reporter.waiting("starting; it does not serve on SKILLWAY_LISTEN yet");

    let channel =
        Endpoint::from_shared(format!("http://{address}")).map_err(|e| text(&e))?.connect_lazy();
    let streaming = SkillWorkerProgressClient::new(channel.clone())
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let client =
        SkillWorkerClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let connection = Connection {
        client,
        streaming,
        channel,
        authorization: format!("Bearer {token}").parse().map_err(|e| text(&e))?,
    };
    let reason = tokio::select! {
        reason = process.ended(&shared.has_had_calls) => reason,
        reason = watch(connection, shared) => reason,
        () = shared.reporter.stop.cancelled() => String::new(),
    };
    shared.connection.lock().take();
    process.stop(DRAIN).await;
    Ok(reason)
}

impl Connection {
    fn request<T>(&self, message: T, headers: http::HeaderMap) -> tonic::Request<T> {
        let mut metadata = MetadataMap::from_headers(headers);
        metadata.insert("authorization", self.authorization.clone());
        tonic::Request::from_parts(metadata, Default::default(), message)
    }

    async fn invoke(
        &mut self,
        name: &Name,
        call: &Call,
    ) -> Result<wire::InvokeResponse, tonic::Status> {
        let request = |connection: &Self| {
            let (skill, version) = name.clone();
            // The host keeps the answer for recall, so the child need not.
            let attempt_id = String::new();
            let mut request = connection.request(
                wire::InvokeRequest { skill, version, attempt_id, ..call.request().clone() },
                call.trace_headers(),
            );
            call.time_left().into_iter().for_each(|left| request.set_timeout(left));
            request
        };
        if call.wants_progress() {
            match self.streaming.invoke(request(self)).await.map(tonic::Response::into_inner) {
                Err(status)
                    if status.code() == tonic::Code::Unimplemented
                        && self.lacks_progress_method().await => {}
                Err(status) => return Err(status),
                Ok(mut messages) => loop {
                    match messages.message().await?.unwrap_or_default() {
                        wire::InvokeResponse { progress: Some(report), .. } => {
                            call.progress(report.done, Some(report.total), &report.message)
                        }
                        answer => return Ok(answer),
                    }
                },
            }
        }
        self.client.invoke(request(self)).await.map(tonic::Response::into_inner)
    }

    /// A skill may pass on its backend's UNIMPLEMENTED after it has run. It cannot for a request that
    /// never reaches it.
    async fn lacks_progress_method(&self) -> bool {
        let method =
            http::uri::PathAndQuery::from_static("/skillway.v1.SkillWorkerProgress/Invoke");
        let request = self.request(skillway_proto::Undecodable(1), Default::default());
        let codec = tonic_prost::ProstCodec::<_, wire::InvokeResponse>::default();
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.is_ok()
            && client
                .unary(request, method, codec)
                .await
                .is_err_and(|it| it.code() == tonic::Code::Unimplemented)
    }

    async fn probe(&self) -> Option<HashMap<Name, wire::Health>> {
        let request = self.request(wire::ProbeRequest::default(), Default::default());
        let reports = timeout(PROBE_TIMEOUT, self.client.clone().probe(request))
            .await
            .ok()?
            .ok()?
            .into_inner()
            .health;
        Some(
            reports
                .into_iter()
                .map(|health| ((health.skill.clone(), health.version.clone()), health))
                .collect(),
        )
    }
}

/// Waits for the child to serve, and then follows its health. Returns only if it cannot be used.
async fn watch(connection: Connection, shared: &Arc<Shared>) -> String {
    let started = Instant::now();
    let contracts = loop {
        let request = connection.request(wire::DescribeRequest {}, Default::default());
        match timeout(PROBE_TIMEOUT, connection.client.clone().describe(request)).await {
            Ok(Ok(description)) => break description.into_inner().contracts,
            _ if started.elapsed() > START_WITHIN => {
                return format!("it did not serve in {} s", START_WITHIN.as_secs());
            }
            _ => {
                sleep(Duration::from_millis(25).max(started.elapsed() / 50).min(PROBE_EVERY)).await
            }
        }
    };
    let mut provided = Vec::new();
    let mut refused = Vec::new();
    for text in &contracts {
        let document = match json::parse(text) {
            Ok(document) => document,
            Err(error) => return format!("it describes a contract that is not JSON: {error}"),
        };
        match Contract::check_integers(&String::from_utf8_lossy(text), &document) {
            Ok(()) => provided.push(provide(document, shared)),
            Err(error) => refused.push((id_in(&document), error.to_string())),
        }
    }
    let health = connection.probe().await;
    (*shared.health.lock(), *shared.connection.lock()) = (health, Some(connection.clone()));
    shared.reporter.provide(provided, refused);
    let mut excused_at = Instant::now();
    while excused_at.elapsed() < MAX_SILENCE {
        sleep(PROBE_EVERY).await;
        let health = connection.probe().await;
        if health.is_some() || !shared.calls.is_empty() {
            excused_at = Instant::now();
        }
        *shared.health.lock() = health;
    }
    "it has stopped answering".into()
}

/// Empty if it has no sound one.
fn id_in(document: &Value) -> String {
    let part = |key: &str| document[key].as_str();
    let id = SkillId::new(part("domain").unwrap_or("default"), part("name").unwrap_or_default());
    id.map(|id| id.to_string()).unwrap_or_default()
}

fn provide(document: Value, shared: &Arc<Shared>) -> Provided {
    let version = document["version"]
        .as_str()
        .and_then(|text| parse_version(text).ok())
        .unwrap_or(Lock::UNVERSIONED);
    let (name, shared) = ((id_in(&document), version.to_string()), shared.clone());
    let own_capabilities =
        serde_json::from_value(document["capabilities"].clone()).unwrap_or_default();
    let inner = Arc::new(Inner { shared, name, capabilities: own_capabilities });
    let bind = move |contract: &Contract| {
        let (calls, checks) = (inner.clone(), inner.clone());
        Skill::raw(contract, move |call| calls.clone().forward(call))
            .roots_from(&inner.shared.folder)
            .health(move || std::future::ready(checks.health()))
            .health_every(HEALTH_EVERY)
    };
    Provided::new(document, bind)
}

/// One of the child's skills.
struct Inner {
    shared: Arc<Shared>,
    name: Name,
    capabilities: Vec<String>,
}

impl Inner {
    fn health(&self) -> Health {
        if self.shared.connection.lock().is_none() {
            return Health::unavailable(
                self.shared.reporter.trouble().unwrap_or_else(|| "restarting".into()),
            );
        }
        match self.shared.health.lock().as_ref().map(|all| all.get(&self.name)) {
            Some(Some(health)) => self.translate(health),
            Some(None) => Health::unavailable("its Probe reply leaves out this id and version"),
            None => Health::unavailable(NOT_ANSWERING),
        }
    }

    fn translate(&self, health: &wire::Health) -> Health {
        let lost = self.capabilities.iter().filter(|name| !health.capabilities.contains(name));
        match health.status() {
            Status::Healthy => Health::healthy(),
            Status::Degraded => lost.fold(Health::degraded(&health.reason), Health::without),
            // Routers would take the whole worker for leaving, though only this child is.
            Status::Unavailable if health.reason == DRAINING => Health::unavailable("restarting"),
            Status::Unavailable | Status::Unspecified => Health::unavailable(&health.reason),
        }
    }

    async fn forward(self: Arc<Self>, call: Call) -> Result<Vec<u8>, SkillError> {
        let _running = self.shared.calls.token();
        let Some(mut connection) = self.shared.connection.lock().clone() else {
            call.report(&self.health());
            return Err(SkillError::refusal());
        };
        self.shared.has_had_calls.store(true, Ordering::SeqCst);
        let reply = tokio::select! {
            reply = connection.invoke(&self.name, &call) => reply.map_err(lost)?,
            () = call.cancelled() => return Err(SkillError::fault("cancelled")),
        };
        let refused =
            if let Some(Outcome::Refused(health)) = &reply.outcome { Some(health) } else { None };
        call.report(
            &refused
                .or(reply.health.as_ref())
                .map_or_else(Health::healthy, |health| self.translate(health)),
        );
        match reply.outcome {
            Some(Outcome::Result(result)) => {
                if reply.result_is_content || !reply.content.is_empty() {
                    call.set_content(Some(reply.content.into()));
                }
                Ok(result.into())
            }
            Some(Outcome::Refused(_)) => Err(SkillError::refusal()),
            Some(Outcome::Error(error)) => Err(SkillError::from_wire(error)),
            None => Err(SkillError::fault("its reply has neither a result nor an error")),
        }
    }
}

fn lost(status: tonic::Status) -> SkillError {
    let mut causes =
        std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
    match causes.any(|cause| cause.is::<tonic::ConnectError>()) {
        true => SkillError::fault("its process is not running").not_started(),
        false => {
            SkillError::fault(format!("its process failed during the call: {}", status.message()))
        }
    }
}
