//! The small fleet that the demo plays on.

use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use skillway_client::Client;
use skillway_host::{Attachment, Host, HostOptions};
use skillway_registry::{PublishOptions, Registry};
use skillway_router::Router;
use skillway_worker::{Options, Serving, Skill, Worker};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

use crate::output::items;

pub(super) struct Stage {
    pub(super) client: Client,
    pub(super) router: Router,
    pub(super) workers: Vec<WorkerProcess>,
    registry: Registry,
}

pub(super) struct WorkerProcess {
    pub(super) address: String,
    pub(super) child: Child,
    _attachment: Attachment,
}

/// An HTTP skill, whose first source refuses connections and whose second is a real server.
pub(super) struct HttpSkill {
    _serving: Serving,
    _dead_source: TcpSocket,
    _backup_source: AbortOnDropHandle<std::io::Result<()>>,
}

impl Stage {
    pub(super) async fn new() -> anyhow::Result<Self> {
        let registry = Registry::embedded(None)?;
        let mut options = skillway_router::Options::default();
        options.listen = "127.0.0.1:0".into();
        let router = Router::start(registry.clone(), options).await?;
        Ok(Self {
            client: Client::new(&router.address().to_string())?,
            router,
            workers: Vec::new(),
            registry,
        })
    }

    pub(super) async fn start_worker(&mut self, version: &str) -> anyhow::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["demo-worker", version])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().context("cannot start a worker")?;
        let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let address = lines.next_line().await?.context("a worker did not start")?;
        let _attachment = skillway_host::attach(&address, None, None, &self.registry).await?;
        self.until("weather.get", |instances| {
            instances
                .iter()
                .any(|i| i["address"] == address && i["status"] == "healthy")
                .then_some(())
        })
        .await?;
        self.workers.push(WorkerProcess { address, child, _attachment });
        Ok(())
    }

    pub(super) async fn set_uv_feed(&mut self, is_up: bool) -> anyhow::Result<()> {
        for worker in &mut self.workers {
            worker
                .child
                .stdin
                .as_mut()
                .context("no pipe")?
                .write_all(if is_up { b"up\n" } else { b"down\n" })
                .await?;
        }
        let expected = if is_up { "healthy" } else { "degraded" };
        self.until("weather.get", |instances| {
            instances.iter().all(|instance| instance["status"] == expected).then_some(())
        })
        .await
    }

    pub(super) async fn start_http_skill(&self) -> anyhow::Result<HttpSkill> {
        // Bound but not listening, so it refuses connections and nobody else can take the port.
        let dead = TcpSocket::new_v4()?;
        dead.bind(([127, 0, 0, 1], 0).into())?;
        let backup = TcpListener::bind("127.0.0.1:0").await?;
        let endpoints = [dead.local_addr()?, backup.local_addr()?]
            .map(|address| json!({"method": "GET", "url": format!("http://{address}/latest")}));
        let rates =
            axum::routing::get(async || axum::Json(json!({"pair": "EUR/USD", "rate": 1.09})));
        let server = tokio::spawn(
            axum::serve(backup, axum::Router::new().route("/latest", rates)).into_future(),
        );

        let dir = tempfile::tempdir()?;
        let contract =
            json!({"name": "get_exchange_rate", "version": "1.4.0", "endpoints": endpoints});
        std::fs::write(dir.path().join("rates.contract.json"), contract.to_string())?;
        let skills = Host::start(dir.path(), HostOptions::default())?.inventory().skills;
        Ok(HttpSkill {
            _serving: self.serve("get_exchange_rate", skills).await?,
            _dead_source: dead,
            _backup_source: AbortOnDropHandle::new(server),
        })
    }

    /// Serves `skills` from this process, and waits until the router can call `id`.
    pub(super) async fn serve(&self, id: &str, skills: Vec<Skill>) -> anyhow::Result<Serving> {
        let worker = skills.into_iter().fold(Worker::new(), Worker::skill);
        let mut serving = worker.serve(&Options::default()).await?;
        serving.publish(&self.registry, PublishOptions::default());
        self.until(id, |instances| instances.iter().find(|it| it["status"] == "healthy").map(drop))
            .await?;
        Ok(serving)
    }

    /// Asks the router about a skill's instances until `find` finds something in them.
    pub(super) async fn until<T>(
        &self,
        skill: &str,
        find: impl Fn(&[Value]) -> Option<T>,
    ) -> anyhow::Result<T> {
        let poll = async {
            loop {
                let report = self.client.skill(skill).await.unwrap_or_default();
                let instances: Vec<Value> = items(&report["versions"])
                    .iter()
                    .flat_map(|version| items(&version["instances"]))
                    .cloned()
                    .collect();
                if let Some(found) = find(&instances) {
                    return found;
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(15), poll)
            .await
            .with_context(|| format!("{skill} did not reach the expected state"))
    }
}
