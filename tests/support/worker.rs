//! A `lab_worker` process, and the controls that make it misbehave.

use std::process::Command;

use serde_json::{Value, json};
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::{InvokeRequest, InvokeResponse};
use tempfile::NamedTempFile;

use super::etcd::Etcd;
use super::process::{Process, built};

pub(crate) struct Worker {
    pub(crate) process: Process,
    pub(crate) address: String,
    _contracts: NamedTempFile,
}

/// The file that writes append to.
pub(crate) struct Ledger(NamedTempFile);

impl Ledger {
    pub(crate) fn new() -> Self {
        Self(NamedTempFile::new().unwrap())
    }

    pub(crate) fn give_to(&self, command: &mut Command) {
        command.env("LAB_LEDGER", self.0.path());
    }

    pub(crate) fn entries(&self) -> Vec<String> {
        std::fs::read_to_string(self.0.path()).unwrap().lines().map(String::from).collect()
    }
}

impl Worker {
    /// A worker that publishes nowhere.
    pub(crate) async fn start(contracts: &[Value]) -> Self {
        Self::start_with(contracts, |_| {}).await
    }

    pub(crate) async fn on(etcd: &Etcd, contracts: &[Value]) -> Self {
        Self::start_with(contracts, |command| _ = command.args(["--etcd", &etcd.urls()])).await
    }

    pub(crate) async fn writing(etcd: &Etcd, ledger: &Ledger, contracts: &[Value]) -> Self {
        Self::start_with(contracts, |command| {
            ledger.give_to(command.args(["--etcd", &etcd.urls()]))
        })
        .await
    }

    pub(crate) async fn start_with(
        contracts: &[Value],
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let mut worker = Self::spawn(&json!([contracts]), configure);
        worker.address = worker.process.announced("listening on ", 1).await.remove(0);
        worker
    }

    /// Does not wait for it, so `address` is empty.
    pub(crate) fn spawn(instances: &Value, configure: impl FnOnce(&mut Command)) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, instances.to_string()).unwrap();
        let mut command = built("examples/lab_worker");
        configure(command.env("LAB_CONTRACTS", file.path()));
        Self { process: Process::spawn(&mut command), address: String::new(), _contracts: file }
    }

    /// Changes `mode`, `health`, `delay_ms` or `retry_after_ms`. Returns those and the counts.
    pub(crate) async fn set(&self, settings: Value) -> Value {
        match invoke(&self.address, "lab.control", &settings).await.outcome {
            Some(Outcome::Result(state)) => serde_json::from_slice(&state).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    /// `runs`, `running` or `cancelled`.
    pub(crate) async fn count(&self, counter: &str) -> u64 {
        self.set(json!({})).await[counter].as_u64().unwrap()
    }
}

/// Calls a worker directly, as a router that accepts a degraded answer would.
pub(crate) async fn invoke(address: &str, skill: &str, arguments: &Value) -> InvokeResponse {
    try_invoke(address, skill, arguments).await.expect("the worker answers")
}

/// `None` if the worker is gone.
pub(crate) async fn try_invoke(
    address: &str,
    skill: &str,
    arguments: &Value,
) -> Option<InvokeResponse> {
    let request = InvokeRequest {
        skill: skill.into(),
        arguments: arguments.to_string().into(),
        accept_degraded: true,
        ..Default::default()
    };
    let mut client = SkillWorkerClient::connect(format!("http://{address}")).await.ok()?;
    Some(client.invoke(request).await.ok()?.into_inner())
}

pub(crate) async fn set_all(workers: &[Worker], settings: Value) {
    for worker in workers {
        worker.set(settings.clone()).await;
    }
}

pub(crate) async fn total(workers: &[Worker], counter: &str) -> u64 {
    futures_util::future::join_all(workers.iter().map(|worker| worker.count(counter)))
        .await
        .into_iter()
        .sum()
}
