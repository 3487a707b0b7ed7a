//! The way to one run of a child: the channel if it has taken that up, and otherwise gRPC.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use skillway_proto::v1 as wire;
use skillway_worker::Call;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::LinkError;
use super::channel::Channel;
use super::grpc::Grpc;

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A skill's id and version, as the child knows them.
pub(super) type Name = (String, String);

pub(super) struct Connection {
    grpc: Grpc,
    offered_channel: Option<Channel>,
    pub(super) calls: TaskTracker,
    pub(super) has_had_calls: AtomicBool,
    /// Set at each answer, and cleared before each probe.
    pub(super) has_answered: AtomicBool,
}

impl Connection {
    pub(super) fn new(grpc: Grpc, offered_channel: Option<Channel>) -> Self {
        Self {
            grpc,
            offered_channel,
            calls: TaskTracker::new(),
            has_had_calls: AtomicBool::new(false),
            has_answered: AtomicBool::new(false),
        }
    }

    fn channel(&self) -> Option<&Channel> {
        self.offered_channel.as_ref().filter(|channel| channel.is_taken_up())
    }

    pub(super) async fn describe(&self) -> Option<wire::DescribeResponse> {
        let reply = match self.channel() {
            Some(channel) => timeout(PROBE_TIMEOUT, channel.describe()).await,
            None => timeout(PROBE_TIMEOUT, self.grpc.describe()).await,
        };
        reply.ok()?.ok()
    }

    pub(super) async fn probe(&self) -> Option<HashMap<Name, wire::Health>> {
        let reply = match self.channel() {
            Some(channel) => timeout(PROBE_TIMEOUT, channel.probe()).await,
            None => timeout(PROBE_TIMEOUT, self.grpc.probe()).await,
        };
        let by_name =
            |health: wire::Health| ((health.skill.clone(), health.version.clone()), health);
        Some(reply.ok()?.ok()?.health.into_iter().map(by_name).collect())
    }

    pub(super) async fn invoke(
        &self,
        name: &Name,
        call: &Call,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let (skill, version) = name.clone();
        // The host keeps the answer for recall, so the child need not.
        let attempt_id = String::new();
        let request = wire::InvokeRequest { skill, version, attempt_id, ..call.request().clone() };
        match self.channel() {
            Some(channel) => channel.invoke(request, call).await,
            // Boxed, since its kilobytes would otherwise be moved with every call.
            None => Box::pin(self.grpc.invoke(request, call)).await,
        }
    }
}
