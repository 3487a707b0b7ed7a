//! A `skillway router` or `skillway dev` process.

use std::process::Command;

use serde_json::Value;
use skillway_client::Client;
use tempfile::TempDir;

use super::etcd::Etcd;
use super::postgres::Postgres;
use super::process::{Process, Ran, built, skillway};
use super::until;
use super::worker::Worker;

pub(crate) struct Router {
    pub(crate) process: Process,
    pub(crate) url: String,
    pub(crate) client: Client,
    folder: TempDir,
}

/// For requests that the client would not make.
pub(crate) fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// From the first line of a Prometheus page that begins with `name`.
pub(super) async fn metric(url: &str, name: &str) -> f64 {
    let text = http().get(format!("{url}/metrics")).send().await.unwrap().text().await.unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

impl Router {
    pub(crate) async fn on(etcd: &Etcd) -> Self {
        Self::start("router", "", |command| _ = command.args(["--etcd", &etcd.urls()])).await
    }

    /// With `store` as its `--store`, and no call log, once it can store calls.
    pub(crate) async fn storing_in(etcd: &Etcd, store: Option<&Postgres>) -> Self {
        let router = Self::start("router", "", |command| {
            command.args(["--etcd", &etcd.urls()]).env_remove("SKILLWAY_CALL_LOG");
            command.envs(store.map(|store| ("SKILLWAY_STORE", store.url())));
        })
        .await;
        router.until_store_is_up(true).await;
        router
    }

    pub(crate) async fn until_store_is_up(&self, is_up: bool) {
        until(&format!("store_up is {is_up}"), async || {
            self.metric("skillway_store_up").await == f64::from(is_up)
        })
        .await;
    }

    /// With an embedded registry and `config`, once all of `workers` are there and well.
    pub(crate) async fn before(workers: &[Worker], config: &str) -> Self {
        let addresses = workers.iter().flat_map(|worker| ["--worker", &worker.address]);
        let router = Self::start("router", config, |command| _ = command.args(addresses)).await;
        router.until_healthy("lab.control", workers.len()).await;
        router
    }

    pub(crate) async fn start(
        subcommand: &str,
        config: &str,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("config.toml"), config).unwrap();
        let mut command = built("skillway");
        command
            .arg(subcommand)
            .env("SKILLWAY_LISTEN", "127.0.0.1:0")
            .env("SKILLWAY_CONFIG", folder.path().join("config.toml"));
        configure(command.env("SKILLWAY_CALL_LOG", folder.path().join("calls.jsonl")));
        let mut process = Process::spawn(&mut command);
        let url = process.announced("router listening on ", 1).await.remove(0);
        Self { process, client: Client::new(&url).unwrap(), url, folder }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    pub(crate) async fn call(&self, skill: &str, arguments: Value) -> Value {
        self.call_with(skill, arguments, &[]).await
    }

    pub(crate) async fn call_with(
        &self,
        skill: &str,
        arguments: Value,
        headers: &[(&str, &str)],
    ) -> Value {
        let call = headers
            .iter()
            .fold(self.client.call(skill, arguments.to_string()), |call, (name, value)| {
                call.header(name, value)
            });
        call.send().await.unwrap().json().clone()
    }

    /// Runs a `skillway` command against this router.
    pub(crate) async fn run(&self, command: &str) -> Ran {
        skillway(&[&command.split(' ').collect::<Vec<_>>()[..], &["--router", &self.url]].concat())
            .await
    }

    /// The instances of all of a skill's versions.
    pub(crate) async fn instances(&self, skill: &str) -> Vec<Value> {
        let report = self.client.skill(skill).await.unwrap_or_default();
        report["versions"]
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|version| version["instances"].as_array().unwrap().clone())
            .collect()
    }

    /// Waits until the skill has exactly `count` instances, each with `key` at `value`.
    pub(crate) async fn until_all(
        &self,
        skill: &str,
        count: usize,
        key: &str,
        value: impl Into<Value>,
    ) {
        let value = value.into();
        until(&format!("{skill} has {count} instances with {key} {value}"), async || {
            let instances = self.instances(skill).await;
            instances.len() == count && instances.iter().all(|instance| instance[key] == value)
        })
        .await;
    }

    pub(crate) async fn until_healthy(&self, skill: &str, count: usize) {
        self.until_all(skill, count, "status", "healthy").await;
    }

    pub(crate) async fn metric(&self, name: &str) -> f64 {
        metric(&self.url, name).await
    }

    pub(crate) fn log_text(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("calls.jsonl")).unwrap()
    }

    /// The call log, once it has `count` lines.
    pub(crate) async fn log(&self, count: usize) -> Vec<Value> {
        until("the call log is written", async || self.log_text().matches('\n').count() >= count)
            .await;
        self.log_text()
            .lines()
            .take(count)
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
