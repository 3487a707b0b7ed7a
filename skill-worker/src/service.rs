//! The worker's side of the protocol.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use skillway_contracts::text::clip;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_progress_server::SkillWorkerProgress;
use skillway_proto::v1::skill_worker_server::SkillWorker;
use skillway_proto::v1::{self as wire, Status};
use skillway_proto::{MAX_RESULT_BYTES, NOT_SERVED, parse_grpc_timeout};
use skillway_telemetry::Span;
use subtle::ConstantTimeEq;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Request, Response};

use crate::call::State;
use crate::catalog::Catalog;
use crate::error::REFUSAL;
use crate::recall::RecentAnswers;
use crate::{Call, SkillError};

type Reply<T> = Result<Response<T>, tonic::Status>;

/// Reports that the router has not taken yet. Further ones are dropped.
const PROGRESS_BACKLOG: usize = 64;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) running: TaskTracker,
    pub(crate) recent: Arc<RecentAnswers>,
    /// The drain is over, and the server is closing.
    pub(crate) stopping: CancellationToken,
    /// The whole expected `authorization` value.
    pub(crate) authorization: Option<Arc<str>>,
    /// Both are empty outside a deployment.
    pub(crate) deployment: Arc<str>,
    pub(crate) build: Arc<str>,
}

impl Service {
    pub(crate) fn authenticate<T>(&self, request: &Request<T>) -> Result<(), tonic::Status> {
        let Some(expected) = &self.authorization else { return Ok(()) };
        let given =
            request.metadata().get("authorization").map_or(&[][..], |value| value.as_bytes());
        match given.ct_eq(expected.as_bytes()).into() {
            true => Ok(()),
            false => Err(tonic::Status::unauthenticated(
                "the worker token is missing or wrong; set SKILLWAY_WORKER_TOKEN",
            )),
        }
    }
}

fn not_served(skill: String, version: String) -> wire::Health {
    let reason = NOT_SERVED.into();
    wire::Health {
        skill,
        version,
        status: Status::Unavailable.into(),
        reason,
        ..Default::default()
    }
}

fn refuse(health: wire::Health) -> Result<wire::InvokeResponse, tonic::Status> {
    let unwell = (health.status() != Status::Healthy).then(|| health.clone());
    Ok(wire::InvokeResponse {
        outcome: Some(Outcome::Refused(health)),
        health: unwell,
        ..Default::default()
    })
}

fn meets(health: &wire::Health, request: &wire::InvokeRequest) -> bool {
    match health.status() {
        Status::Healthy => true,
        Status::Degraded => {
            request.accept_degraded
                && request
                    .required_capabilities
                    .iter()
                    .all(|name| health.capabilities.contains(name))
        }
        Status::Unavailable | Status::Unspecified => false,
    }
}

#[tonic::async_trait]
impl SkillWorker for Service {
    async fn describe(
        &self,
        request: Request<wire::DescribeRequest>,
    ) -> Reply<wire::DescribeResponse> {
        self.authenticate(&request)?;
        let contracts = self
            .catalog
            .all()
            .iter()
            .map(|served| served.contract.as_json().to_owned().into())
            .collect();
        Ok(Response::new(wire::DescribeResponse { contracts }))
    }

    async fn probe(&self, request: Request<wire::ProbeRequest>) -> Reply<wire::ProbeResponse> {
        self.authenticate(&request)?;
        let wire::ProbeRequest { skill, version } = request.into_inner();
        let health = match self.catalog.find(&skill, &version) {
            Some(served) => vec![self.catalog.report_on(&served)],
            None if skill.is_empty() => {
                self.catalog.all().iter().map(|served| self.catalog.report_on(served)).collect()
            }
            None => vec![not_served(skill, version)],
        };
        Ok(Response::new(wire::ProbeResponse {
            health,
            streams: true,
            deployment: self.deployment.to_string(),
            build: self.build.to_string(),
        }))
    }

    async fn invoke(&self, request: Request<wire::InvokeRequest>) -> Reply<wire::InvokeResponse> {
        self.take(request, None).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl SkillWorkerProgress for Service {
    type InvokeStream = BoxStream<'static, Result<wire::InvokeResponse, tonic::Status>>;

    async fn invoke(&self, request: Request<wire::InvokeRequest>) -> Reply<Self::InvokeStream> {
        let (service, (reports, mut reported)) = (self.clone(), mpsc::channel(PROGRESS_BACKLOG));
        let mut running =
            async move { service.take(request, Some(reports)).await }.boxed().into_stream();
        let mut answer = None;
        // The answer goes last, after whatever was reported before it.
        let messages = stream::poll_fn(move |context| {
            if answer.is_none()
                && let Poll::Ready(ready) = running.poll_next_unpin(context)
            {
                answer = Some(ready);
            }
            match (reported.poll_recv(context), &mut answer) {
                (Poll::Ready(progress @ Some(_)), Some(Some(_)) | None) => {
                    Poll::Ready(Some(Ok(wire::InvokeResponse { progress, ..Default::default() })))
                }
                (_, Some(answer)) => Poll::Ready(answer.take()),
                _ => Poll::Pending,
            }
        });
        Ok(Response::new(messages.boxed()))
    }
}

impl Service {
    async fn take(
        &self,
        request: Request<wire::InvokeRequest>,
        progress: Option<mpsc::Sender<wire::Progress>>,
    ) -> Result<wire::InvokeResponse, tonic::Status> {
        self.authenticate(&request)?;
        let (metadata, _, request) = request.into_parts();
        let headers = metadata.into_headers();
        let time_left =
            headers.get("grpc-timeout").and_then(|value| parse_grpc_timeout(value.as_bytes()));
        self.run(request, &headers, time_left, progress).await
    }

    /// Dropping the future cancels the call.
    pub(crate) async fn run(
        &self,
        request: wire::InvokeRequest,
        trace: &http::HeaderMap,
        time_left: Option<Duration>,
        progress: Option<mpsc::Sender<wire::Progress>>,
    ) -> Result<wire::InvokeResponse, tonic::Status> {
        // Counted before the health is read, so that a drain either waits for this call or refuses it.
        let running = self.running.token();
        let Some(skill) = self.catalog.find(&request.skill, &request.version) else {
            return refuse(not_served(request.skill, request.version));
        };
        let health = self.catalog.health_of(&skill);
        if !meets(&health, &request) {
            return refuse((*health).clone());
        }
        let Ok(slot) = skill.slots.clone().try_acquire_owned() else {
            // A refusal that the health does not explain tells the router that this instance is full.
            return refuse((*health).clone());
        };

        let span = Span::serving(&request.skill, trace);
        span.set("gen_ai.tool.call.id", &request.call_id);
        let deadline = time_left.and_then(|left| Instant::now().checked_add(left));
        let may_be_dropped = skill.contract.effect().is_retry_safe();
        let cancel = CancellationToken::new();
        let call = Call(Arc::new(State {
            request,
            skill,
            health,
            reported: None.into(),
            content: Default::default(),
            progress,
            deadline,
            cancel,
            span,
        }));
        if !call.0.request.attempt_id.is_empty() {
            return self.run_for_recall(call, (running, slot)).await;
        }
        let cancel_on_drop = call.0.cancel.clone().drop_guard();
        let work = async move {
            let _held = (running, slot);
            answer(call).await
        };
        let response = match may_be_dropped {
            true => work.await,
            false => tokio::spawn(work)
                .await
                .map_err(|_| tonic::Status::internal("the worker is stopping"))?,
        };
        cancel_on_drop.disarm();
        Ok(response)
    }

    /// Another router may come for the answer, so only the deadline or a router's word cancels this call.
    async fn run_for_recall(
        &self,
        call: Call,
        held: impl Send + 'static,
    ) -> Result<wire::InvokeResponse, tonic::Status> {
        let recent = self.recent.clone();
        let cancelled = recent.begin(&call.0.request.attempt_id);
        let work = async move {
            let _held = held;
            let mut answering = std::pin::pin!(answer(call.clone()));
            let in_time = timeout(call.time_left().unwrap_or(Duration::MAX), &mut answering);
            let response = match cancelled.run_until_cancelled(in_time).await {
                Some(Ok(response)) => response,
                _ => {
                    call.0.cancel.cancel();
                    if call.0.skill.contract.effect().is_retry_safe() {
                        let error =
                            SkillError::fault("the call was cancelled, or ran out of time").0;
                        wire::InvokeResponse {
                            outcome: Some(Outcome::Error(error)),
                            ..Default::default()
                        }
                    } else {
                        answering.await
                    }
                }
            };
            recent.end(&call.0.request.attempt_id, &response);
            response
        };
        tokio::spawn(work).await.map_err(|_| tonic::Status::internal("the worker is stopping"))
    }
}

async fn answer(call: Call) -> wire::InvokeResponse {
    let run = async {
        call.resolved_paths().map_err(SkillError::not_started)?;
        for guard in &call.0.skill.guards {
            guard(call.clone()).await.map_err(SkillError::not_started)?;
        }
        match (call.0.skill.handler)(call.clone()).await? {
            result if result.len() <= MAX_RESULT_BYTES => Ok(result),
            _ => Err(SkillError(wire::SkillError::result_too_large())),
        }
    };
    // The panic's own message goes to stderr. It may hold anything, so the caller is spared it.
    let outcome = AssertUnwindSafe(run)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(SkillError::fault("the skill panicked")));
    let health = call.0.reported.load_full().unwrap_or_else(|| call.0.health.clone());
    let outcome = match outcome {
        Ok(result) => Outcome::Result(result.into()),
        Err(SkillError(error)) if error.code == REFUSAL => Outcome::Refused((*health).clone()),
        Err(SkillError(error)) => {
            call.0.span.fail(&error.code);
            Outcome::Error(wire::SkillError {
                detail: clip(&error.detail, 16 << 10).into(),
                ..error
            })
        }
    };
    let (content, result_is_content) = call
        .0
        .content
        .get()
        .map_or_else(Default::default, |blocks| (blocks.clone(), blocks.is_empty()));
    let health = (health.status() != Status::Healthy).then(|| (*health).clone());
    wire::InvokeResponse {
        outcome: Some(outcome),
        health,
        content,
        result_is_content,
        progress: None,
    }
}
