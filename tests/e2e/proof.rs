//! A gRPC status proves nothing by its words: a worker may pass one on from its own backend.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::stream::Empty;
use prost::Message;
use serde_json::json;
use skillway_proto::v1 as wire;
use skillway_proto::v1::skill_worker_progress_server::{
    SkillWorkerProgress, SkillWorkerProgressServer,
};
use skillway_proto::v1::skill_worker_server::{SkillWorker, SkillWorkerServer};
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

use crate::support::ledger;
use crate::support::router::{Router, http};
use crate::{assert_has, assert_mentions};

/// It writes, and then fails as its backend did.
#[derive(Clone, Default)]
struct Forwarder {
    writes: Arc<AtomicU32>,
}

#[tonic::async_trait]
impl SkillWorker for Forwarder {
    async fn describe(
        &self,
        _: Request<wire::DescribeRequest>,
    ) -> Result<Response<wire::DescribeResponse>, Status> {
        Ok(Response::new(wire::DescribeResponse {
            contracts: vec![ledger(json!({})).to_string().into()],
        }))
    }

    async fn probe(
        &self,
        _: Request<wire::ProbeRequest>,
    ) -> Result<Response<wire::ProbeResponse>, Status> {
        let health = wire::Health {
            skill: "ledger.append".into(),
            version: "1.0.0".into(),
            status: wire::Status::Healthy.into(),
            ..Default::default()
        };
        Ok(Response::new(wire::ProbeResponse { health: vec![health], ..Default::default() }))
    }

    async fn invoke(
        &self,
        request: Request<wire::InvokeRequest>,
    ) -> Result<Response<wire::InvokeResponse>, Status> {
        self.writes.fetch_add(1, SeqCst);
        let size = request.get_ref().encoded_len();
        Err(Status::resource_exhausted(format!("Received message larger than max ({size} vs. 4)")))
    }
}

#[tonic::async_trait]
impl SkillWorkerProgress for Forwarder {
    type InvokeStream = Empty<Result<wire::InvokeResponse, Status>>;

    async fn invoke(
        &self,
        _: Request<wire::InvokeRequest>,
    ) -> Result<Response<Self::InvokeStream>, Status> {
        self.writes.fetch_add(1, SeqCst);
        Err(Status::unimplemented("Method not found!"))
    }
}

async fn router_before(worker: &Forwarder) -> Router {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    let server = Server::builder()
        .add_service(SkillWorkerServer::new(worker.clone()))
        .add_service(SkillWorkerProgressServer::new(worker.clone()));
    tokio::spawn(server.serve_with_incoming(incoming));
    let router =
        Router::start("router", "", |command| _ = command.args(["--worker", &address])).await;
    router.until_healthy("ledger.append", 1).await;
    router
}

#[tokio::test]
async fn a_backends_complaint_about_size_does_not_free_the_key() {
    let worker = Forwarder::default();
    let router = router_before(&worker).await;
    for _ in 0..3 {
        let reply = router.call_with("ledger.append", json!({}), &[("idempotency-key", "k")]).await;
        assert_has(&reply, json!({"error": "outcome_unknown", "executed": "unknown"}));
    }
    assert_eq!(worker.writes.load(SeqCst), 1);
}

#[tokio::test]
async fn a_backends_unimplemented_does_not_get_the_write_sent_again() {
    let worker = Forwarder::default();
    let router = router_before(&worker).await;
    let params = json!({"name": "ledger.append", "arguments": {}, "_meta": {"progressToken": 1}});
    let request = http()
        .post(format!("{}/mcp", router.url))
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .body(
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
                .to_string(),
        );
    assert_mentions(request.send().await.unwrap().text().await.unwrap(), "outcome_unknown");
    assert_eq!(worker.writes.load(SeqCst), 1);
}
