//! The worker protocol, spoken to a child over gRPC.

use skillway_proto::MAX_MESSAGE_BYTES;
use skillway_proto::v1 as wire;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::skill_worker_progress_client::SkillWorkerProgressClient;
use skillway_worker::Call;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};

use super::LinkError;

pub(super) struct Grpc {
    client: SkillWorkerClient<Channel>,
    streaming: SkillWorkerProgressClient<Channel>,
    channel: Channel,
    authorization: AsciiMetadataValue,
}

impl Grpc {
    pub(super) fn new(address: &str, token: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect_lazy();
        Ok(Self {
            client: SkillWorkerClient::new(channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            streaming: SkillWorkerProgressClient::new(channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            channel,
            authorization: format!("Bearer {token}").parse()?,
        })
    }

    pub(super) async fn describe(&self) -> Result<wire::DescribeResponse, LinkError> {
        let request = self.request(wire::DescribeRequest {}, Default::default());
        Ok(self.client.clone().describe(request).await?.into_inner())
    }

    pub(super) async fn probe(&self) -> Result<wire::ProbeResponse, LinkError> {
        let request = self.request(wire::ProbeRequest::default(), Default::default());
        Ok(self.client.clone().probe(request).await?.into_inner())
    }

    fn request<T>(&self, message: T, headers: http::HeaderMap) -> tonic::Request<T> {
        let mut metadata = MetadataMap::from_headers(headers);
        metadata.insert("authorization", self.authorization.clone());
        tonic::Request::from_parts(metadata, Default::default(), message)
    }

    pub(super) async fn invoke(
        &self,
        message: wire::InvokeRequest,
        call: &Call,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let request = |message| {
            let mut request = self.request(message, call.trace_headers());
            call.time_left().into_iter().for_each(|left| request.set_timeout(left));
            request
        };
        if call.wants_progress() {
            let reply = self.streaming.clone().invoke(request(message.clone())).await;
            match reply.map(tonic::Response::into_inner) {
                Err(status)
                    if status.code() == tonic::Code::Unimplemented
                        && self.lacks_progress_method().await => {}
                Err(status) => return Err(status.into()),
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
        Ok(self.client.clone().invoke(request(message)).await?.into_inner())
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
}

impl From<tonic::Status> for LinkError {
    fn from(status: tonic::Status) -> Self {
        let mut causes =
            std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
        if causes.any(|cause| cause.is::<tonic::ConnectError>()) {
            Self::NeverSent
        } else {
            Self::Broken(status.message().into())
        }
    }
}
