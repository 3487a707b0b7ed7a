//! The gRPC door, with the health and reflection services that standard tools look for.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use prost::Message;
use skillway_contracts::Problem;
use skillway_control::body;
use skillway_control::refusal::bad_request;
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_pipeline::outcome::{Answer, Content, Decision, Executed, Failure, Meta, Path};
use skillway_proto::{DESCRIPTORS, v1 as wire};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tower::ServiceExt;

use crate::{Error, doors};

pub(crate) const CALL_PATH: &str = "/skillway.v1.SkillRouter/Call";
const GET_RESULT_PATH: &str = "/skillway.v1.SkillRouter/GetResult";
const CANCEL_PATH: &str = "/skillway.v1.SkillRouter/Cancel";
/// Each with its summary.
pub(crate) const METHODS: [(&str, &str); 3] = [
    (CALL_PATH, "Call a skill"),
    (GET_RESULT_PATH, "What a pending call has answered"),
    (CANCEL_PATH, "Withdraw or cancel a pending call"),
];
/// An error travels in headers, in base64, and many clients refuse more than 8 KiB of those.
const MAX_ERROR_BYTES: usize = 4000;

pub(crate) fn is_for_us<B>(request: &http::Request<B>) -> bool {
    // Every gRPC service has a dot in its name, and the only HTTP routes that do begin with it.
    request.version() == http::Version::HTTP_2
        && request
            .uri()
            .path()
            .split('/')
            .nth(1)
            .is_some_and(|service| service.contains('.') && !service.starts_with('.'))
}

/// Health and reflection, which are open to anyone.
pub(crate) struct Utilities(Routes);

impl Utilities {
    pub(crate) fn new(shared: Arc<RouterState>) -> Result<Self, Error> {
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
                .run_until_cancelled(watched.pipeline.routing.loaded())
                .await
                .is_some()
            {
                report(ServingStatus::Serving).await;
                watched.closing.cancelled().await;
                report(ServingStatus::NotServing).await;
            }
        });
        Ok(Self(others))
    }

    pub(crate) async fn handle(&self, request: http::Request<Incoming>) -> Response {
        self.0.clone().oneshot(request).await.into_response()
    }
}

pub(crate) fn refusal(failure: &Failure) -> Response {
    status(failure).into_http()
}

/// The answer that gRPC asks for, if `frame` is compressed.
fn refuse_compressed(headers: &HeaderMap, frame: &[u8]) -> Option<Response> {
    if !frame.starts_with(&[1]) {
        return None;
    }
    let status = if headers.get("grpc-encoding").is_some_and(|name| name != "identity") {
        tonic::Status::unimplemented("this router takes no compressed messages")
    } else {
        tonic::Status::internal("the message is marked as compressed, but has no grpc-encoding")
    };
    let mut response: Response = status.into_http();
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
    Some(response)
}

fn decode<M: Message + Default>(frame: &Bytes) -> Result<M, Failure> {
    match frame.first_chunk() {
        Some(&[0, a, b, c, d]) if u32::from_be_bytes([a, b, c, d]) as usize == frame.len() - 5 => {
            M::decode(frame.slice(5..)).map_err(|error| {
                bad_request(format!("the message is not this method's request: {error}"))
            })
        }
        _ => Err(bad_request("the body must be one gRPC message")),
    }
}

/// Framed here and not by tonic, so that its body falls under the same limits as any other.
pub(crate) async fn call(
    shared: &RouterState,
    caller: Result<Arc<Caller>, Failure>,
    headers: &HeaderMap,
    body: Incoming,
) -> Response {
    let frame = match &caller {
        Ok(_) => body::read(body, body::MAX_ENVELOPE_BYTES).await,
        Err(failure) => Err(failure.clone()),
    };
    if let Some(refusal) = frame.as_ref().ok().and_then(|frame| refuse_compressed(headers, frame)) {
        return refusal;
    }
    let request = frame.and_then(|frame| decode::<wire::CallRequest>(&frame));
    let caller = caller.unwrap_or_else(|_| Caller::anonymous(false));
    let call = doors::begin(
        shared,
        "grpc",
        request.as_ref().map_or("", |request| &request.skill),
        headers,
        caller,
    );
    match doors::run(shared, call, headers, ready(request.map(|request| request.arguments))).await {
        Ok(answer) => skillway_offload::compute(answer.result.len(), || success(answer)).await,
        Err(failure) => refusal(&failure),
    }
}

pub(crate) fn is_about_a_stored_call(path: &str) -> bool {
    [GET_RESULT_PATH, CANCEL_PATH].contains(&path)
}

pub(crate) async fn fetch_or_cancel(
    shared: &RouterState,
    caller: Result<Arc<Caller>, Failure>,
    head: &http::request::Parts,
    body: Incoming,
) -> Result<Response, Failure> {
    let caller = caller?;
    let frame = body::read(body, body::MAX_ENVELOPE_BYTES).await?;
    if let Some(refusal) = refuse_compressed(&head.headers, &frame) {
        return Ok(refusal);
    }
    if head.uri.path() == GET_RESULT_PATH {
        let wire::GetResultRequest { call_id, wait_ms } = decode(&frame)?;
        let wait = Duration::from_millis(wait_ms.into());
        return shared.pipeline.result(&caller, &call_id, wait).await?.outcome.map(success);
    }
    let wire::CancelRequest { call_id } = decode(&frame)?;
    let outcome = match shared.pipeline.cancel(&caller, &call_id).await?.outcome {
        Ok(answer) => wire::cancel_response::Outcome::Answer(call_response(answer)),
        Err(failure) => wire::cancel_response::Outcome::Error(call_error(&failure)),
    };
    Ok(reply(&wire::CancelResponse { outcome: Some(outcome) }))
}

fn call_response(answer: Answer) -> wire::CallResponse {
    let content = match answer.content {
        Content::Beside(blocks) => blocks.get().to_owned().into(),
        Content::None | Content::InResult => Default::default(),
    };
    wire::CallResponse { result: answer.result, content, meta: Some(meta(*answer.meta)) }
}

fn success(answer: Answer) -> Response {
    let version = HeaderValue::try_from(&answer.meta.version);
    let mut response = reply(&call_response(answer));
    response
        .headers_mut()
        .extend(version.ok().map(|version| (HeaderName::from_static("x-skill-version"), version)));
    response
}

fn reply(message: &impl Message) -> Response {
    let trailers = HeaderMap::from_iter([(
        HeaderName::from_static("grpc-status"),
        HeaderValue::from_static("0"),
    )]);
    let mut frame = Vec::new();
    skillway_proto::append_frame(message, &mut frame);
    let frames = [Frame::data(RESULTS.count(frame)), Frame::trailers(trailers)];
    let mut response = Response::new(Body::new(StreamBody::new(futures_util::stream::iter(
        frames.map(Ok::<_, Infallible>),
    ))));
    response
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

fn notes(problems: &[Problem]) -> Vec<wire::Note> {
    problems
        .iter()
        .map(|problem| wire::Note { path: problem.path.clone(), message: problem.message.clone() })
        .collect()
}

fn decision(decision: Decision) -> wire::ApprovalDecision {
    let Decision { skill, verdict, by, time, note } = decision;
    wire::ApprovalDecision {
        skill,
        verdict: verdict.name().into(),
        by,
        time: time.to_string(),
        note,
    }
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
        build: meta.build,
        instance: meta.instance,
        path: path.into(),
        attempts: meta.attempts,
        fallback_used: meta.fallback_used,
        reason: meta.reason,
        missing_capabilities: meta.missing_capabilities,
        repairs: notes(&meta.repairs),
        cache_age_ms: meta.cache_age_ms.unwrap_or(0),
        filled_defaults: meta.filled_defaults,
        mismatches: notes(&meta.mismatches),
        replayed: meta.replayed,
        notice: meta.notice,
        replayed_steps: meta.replayed_steps,
        approvals: meta.approvals.into_iter().map(decision).collect(),
    }
}

fn call_error(failure: &Failure) -> wire::CallError {
    let executed = match failure.executed {
        Executed::No => wire::Executed::No,
        Executed::Unknown => wire::Executed::Unknown,
        Executed::Yes => wire::Executed::Yes,
    };
    wire::CallError {
        error: failure.error.name().into(),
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
        undone_steps: failure.undone_steps.clone().unwrap_or_default(),
        failed_undo: failure.failed_undo.clone().unwrap_or_default(),
        state: failure.state.map(|state| state.name().into()).unwrap_or_default(),
    }
}

fn status(failure: &Failure) -> tonic::Status {
    let mut error = call_error(failure);
    while error.encoded_len() > MAX_ERROR_BYTES && error.problems.pop().is_some() {}
    while error.encoded_len() > MAX_ERROR_BYTES
        && error.meta.as_mut().and_then(|it| it.approvals.pop()).is_some()
    {}
    let mut status = error.to_status(failure.error.parts().2);
    if let Some(milliseconds) = failure.retry_after_ms {
        status.metadata_mut().insert("retry-after", milliseconds.div_ceil(1000).into());
    }
    status
}
