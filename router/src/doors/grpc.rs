//! The gRPC door, with the health and reflection services that standard tools look for.

use std::future::ready;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use prost::Message;
use skillway_contracts::Problem;
use skillway_proto::v1::skill_router_server::{SkillRouter, SkillRouterServer};
use skillway_proto::{DESCRIPTORS, MAX_ARGUMENT_BYTES, v1 as wire};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tower::ServiceExt;

use super::Shared;
use crate::Error;
use crate::call::{Content, Executed, Failure, Meta, Path};
use crate::pipeline::too_large;

pub(super) const CALL_PATH: &str = "/skillway.v1.SkillRouter/Call";
/// An error travels in headers, in base64, and many clients refuse more than 8 KiB of those.
const MAX_ERROR_BYTES: usize = 4000;

pub(super) fn is_for_us<B>(request: &http::Request<B>) -> bool {
    // Every gRPC service has a dot in its name, and no HTTP route starts with one.
    request.version() == http::Version::HTTP_2
        && request.uri().path().split('/').nth(1).is_some_and(|service| service.contains('.'))
}

pub(super) struct Door {
    shared: Arc<Shared>,
    calls: SkillRouterServer<Service>,
    others: Routes,
}

impl Door {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Self, Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("skillway.v1.SkillRouter")
                .with_service_name("grpc.health.v1.Health")
        };
        let unusable = |error: tonic_reflection::server::Error| Error::Setup(error.to_string());
        let (reporter, health) = tonic_health::server::health_reporter();
        let others = Routes::new(health)
            .add_service(reflection().build_v1().map_err(unusable)?)
            .add_service(reflection().build_v1alpha().map_err(unusable)?);

        let watched = shared.clone();
        tokio::spawn(async move {
            let report = async |status| {
                reporter.set_service_status("", status).await;
                reporter.set_service_status("skillway.v1.SkillRouter", status).await;
            };
            report(ServingStatus::NotServing).await;
            if watched
                .closing
                .run_until_cancelled(watched.pipeline.current.loaded())
                .await
                .is_some()
            {
                report(ServingStatus::Serving).await;
                watched.closing.cancelled().await;
                report(ServingStatus::NotServing).await;
            }
        });
        let calls = SkillRouterServer::new(Service(shared.clone()))
            .max_decoding_message_size(MAX_ARGUMENT_BYTES + (64 << 10));
        Ok(Self { shared, calls, others })
    }

    pub(super) async fn handle(&self, request: http::Request<Incoming>) -> Response {
        if request.uri().path() != CALL_PATH {
            return self.others.clone().oneshot(request).await.into_response();
        }
        let response = self.calls.clone().oneshot(request).await.into_response();
        // tonic refuses an oversized message itself, as OUT_OF_RANGE, which no call ends with.
        if response.headers().get("grpc-status").is_some_and(|code| code == "11")
            && let Err(failure) = self
                .shared
                .call("grpc", "", &http::HeaderMap::new(), ready(Err(too_large())), None)
                .await
        {
            return refusal(&failure);
        }
        response
    }
}

pub(super) fn refusal(failure: &Failure) -> Response {
    status(failure).into_http()
}

struct Service(Arc<Shared>);

#[tonic::async_trait]
impl SkillRouter for Service {
    async fn call(
        &self,
        request: tonic::Request<wire::CallRequest>,
    ) -> Result<tonic::Response<wire::CallResponse>, tonic::Status> {
        let (metadata, _, wire::CallRequest { skill, arguments }) = request.into_parts();
        let outcome =
            self.0.call("grpc", &skill, &metadata.into_headers(), ready(Ok(arguments)), None).await;
        let answer = outcome.map_err(|failure| status(&failure))?;
        let version = answer.meta.version.parse();
        let content = match answer.content {
            Content::Beside(blocks) => blocks.get().to_owned().into(),
            Content::None | Content::InResult => Default::default(),
        };
        let mut response = tonic::Response::new(wire::CallResponse {
            result: answer.result,
            content,
            meta: Some(meta(answer.meta)),
        });
        if let Ok(version) = version {
            response.metadata_mut().insert("x-skill-version", version);
        }
        Ok(response)
    }
}

fn notes(problems: &[Problem]) -> Vec<wire::Note> {
    problems
        .iter()
        .map(|problem| wire::Note { path: problem.path.clone(), message: problem.message.clone() })
        .collect()
}

fn meta(meta: Meta) -> wire::CallMeta {
    let path = match meta.path {
        None => wire::Path::Unspecified,
        Some(Path::Healthy) => wire::Path::Healthy,
        Some(Path::Degraded) => wire::Path::Degraded,
        Some(Path::Fallback) => wire::Path::Fallback,
    };
    wire::CallMeta {
        call_id: meta.call_id,
        skill: meta.skill,
        version: meta.version,
        instance: meta.instance,
        path: path.into(),
        attempts: meta.attempts,
        fallback_used: meta.fallback_used,
        reason: meta.reason,
        missing_capabilities: meta.missing_capabilities,
        repairs: notes(&meta.repairs),
        cache_age_ms: meta.cache_age_ms.unwrap_or(0),
        filled_defaults: meta.filled_defaults,
        replayed: meta.replayed,
    }
}

fn status(failure: &Failure) -> tonic::Status {
    let executed = match failure.executed {
        Executed::No => wire::Executed::No,
        Executed::Unknown => wire::Executed::Unknown,
        Executed::Yes => wire::Executed::Yes,
    };
    let (name, _, code) = failure.error.parts();
    let mut error = wire::CallError {
        error: name.into(),
        detail: failure.detail.clone(),
        hint: failure.hint.clone(),
        retryable: failure.retryable,
        executed: executed.into(),
        problems: notes(&failure.problems),
        meta: Some(meta(failure.meta.clone())),
        retry_after_ms: failure.retry_after_ms.unwrap_or(0),
        failed_step: failure.failed_step.clone().unwrap_or_default(),
        completed_steps: failure.completed_steps.clone().unwrap_or_default(),
        resume_token: failure.resume_token.clone().unwrap_or_default(),
    };
    while error.encoded_len() > MAX_ERROR_BYTES && error.problems.pop().is_some() {}
    let mut status = error.to_status(code);
    if let Some(milliseconds) = failure.retry_after_ms {
        status.metadata_mut().insert("retry-after", milliseconds.div_ceil(1000).into());
    }
    status
}
