//! The worker protocol, spoken to one run of a child.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use skillway_proto::MAX_MESSAGE_BYTES;
use skillway_proto::v1 as wire;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::skill_worker_progress_client::SkillWorkerProgressClient;
use skillway_worker::{Call, SkillError};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A skill's id and version, as the child knows them.
pub(super) type Name = (String, String);

#[derive(Clone)]
pub(super) struct Connection {
    client: SkillWorkerClient<Channel>,
    streaming: SkillWorkerProgressClient<Channel>,
    channel: Channel,
    authorization: AsciiMetadataValue,
    pub(super) calls: TaskTracker,
    pub(super) has_had_calls: Arc<AtomicBool>,
    /// Set at each answer, and cleared before each probe.
    pub(super) has_answered: Arc<AtomicBool>,
}

impl Connection {
    pub(super) fn new(address: &str, token: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect_lazy();
        Ok(Self {
            client: SkillWorkerClient::new(channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            streaming: SkillWorkerProgressClient::new(channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            channel,
            authorization: format!("Bearer {token}").parse()?,
            calls: TaskTracker::new(),
            has_had_calls: Arc::default(),
            has_answered: Arc::default(),
        })
    }

    pub(super) async fn describe(&self) -> Option<wire::DescribeResponse> {
        let request = self.request(wire::DescribeRequest {}, Default::default());
        let reply = timeout(PROBE_TIMEOUT, self.client.clone().describe(request)).await;
        Some(reply.ok()?.ok()?.into_inner())
    }

    fn request<T>(&self, message: T, headers: http::HeaderMap) -> tonic::Request<T> {
        let mut metadata = MetadataMap::from_headers(headers);
        metadata.insert("authorization", self.authorization.clone());
        tonic::Request::from_parts(metadata, Default::default(), message)
    }

    pub(super) async fn invoke(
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

    pub(super) async fn probe(&self) -> Option<HashMap<Name, wire::Health>> {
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

pub(super) fn lost(status: tonic::Status) -> SkillError {
    let mut causes =
        std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
    match causes.any(|cause| cause.is::<tonic::ConnectError>()) {
        true => SkillError::fault("its process is not running").not_started(),
        false => {
            SkillError::fault(format!("its process failed during the call: {}", status.message()))
        }
    }
}
