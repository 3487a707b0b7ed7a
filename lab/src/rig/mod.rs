//! A router to test through: a running one, or one of its own in front of a folder's workers.

mod process;
mod stage;
mod wire;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use skillway_client::Client;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::{Error, Suite, contract_on, items};
pub(crate) use process::{Footprint, Process};
pub(crate) use stage::Stage;
pub(crate) use wire::Wire;

/// So that one call's faults cannot fail another.
const CLOSED_BREAKERS: &str = "breaker.consecutive_faults = 1000000";

/// How to start a folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The `skillway` binary.
    pub program: PathBuf,
    /// The folder of skills.
    pub dir: PathBuf,
    /// The Python to run its files with.
    pub python: Option<String>,
    /// How long its programs may take to start.
    pub patience: Duration,
    /// Its workers get none of this process's environment.
    pub(crate) is_sealed: bool,
}

impl Setup {
    /// With the usual settings.
    pub fn new(program: PathBuf, dir: &Path) -> Self {
        Self {
            program,
            dir: dir.into(),
            python: None,
            patience: Duration::from_secs(300),
            is_sealed: false,
        }
    }

    fn command(&self, token: &str) -> Command {
        let mut command = Command::new(&self.program);
        let is_kept = |name: &str| {
            if self.is_sealed {
                ["PATH", "LANG", "PYENV_VERSION"].contains(&name)
            } else {
                !name.starts_with("SKILLWAY_")
            }
        };
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_kept(&name.to_string_lossy())));
        command.env("SKILLWAY_WORKER_TOKEN", token).env("SKILLWAY_LISTEN", "127.0.0.1:0");
        command
    }
}

/// A worker, behind an address that outlasts its restarts.
pub(crate) struct Instance {
    pub(crate) process: tokio::sync::Mutex<Process>,
    pub(crate) wire: Wire,
    setup: Setup,
    token: String,
}

/// Everything that it has started ends when it is dropped.
pub struct Rig {
    pub(crate) client: Client,
    pub(crate) instances: Vec<Instance>,
    problems: Vec<String>,
    /// Skills that need a scope or a hidden argument which no scenario file gives.
    barred: Vec<String>,
    /// Its router's one caller, as an entry of the config file.
    caller: Value,
    _router: Option<Router>,
}

struct Router {
    client: Client,
    /// It is let in only if the config file names it.
    approver: Client,
    _process: Process,
    _folder: TempDir,
}

fn secret() -> Result<String, String> {
    let half = || getrandom::u64().map_err(|error| error.to_string());
    Ok(format!("{:016x}{:016x}", half()?, half()?))
}

/// `settings` and `overrides` are lines of it.
fn router_config(callers: &[Value], settings: &str, overrides: &str) -> String {
    let callers = toml(&callers.into());
    format!("callers = {callers}\n{settings}\n[skills.\"*\"]\nrelease = \"follow\"\n{overrides}\n")
}

impl Router {
    async fn start(
        setup: &Setup,
        token: &str,
        config: &str,
        workers: &[&str],
    ) -> Result<Self, Error> {
        let key = secret()?;
        let approver_key = secret()?;
        let folder = TempDir::new()?;
        let file = folder.path().join("router.toml");
        std::fs::write(&file, config)?;
        let mut command = setup.command(token);
        command
            .arg("router")
            .arg("--config")
            .arg(file)
            .env("TESTER_KEY", &key)
            .env("APPROVER_KEY", &approver_key);
        command.args(workers.iter().flat_map(|address| ["--worker", address]));
        let (process, url) =
            Process::start(command, "router listening on ", |_| true, setup.patience).await?;
        let client = Client::new(&url)?.token(key);
        settle(&client, |reason| reason.ends_with("starting")).await?;
        Ok(Self {
            approver: client.clone().token(approver_key),
            client,
            _process: process,
            _folder: folder,
        })
    }
}

/// Waits, for up to ten seconds, until `status` gives no reason that `is_passing`.
async fn settle(client: &Client, is_passing: impl Fn(&str) -> bool) -> Result<(), Error> {
    let give_up = Instant::now() + Duration::from_secs(10);
    while Instant::now() < give_up {
        let status = client.status().await?;
        let mut problems =
            items(&status["unwell"]).iter().flat_map(|skill| items(&skill["problems"]));
        if !problems.any(|it| is_passing(it["reason"].as_str().unwrap_or_default())) {
            break;
        }
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Those that the client may see, and would be able to call with more scopes or hidden arguments.
async fn barred_skills(client: &Client) -> Result<Vec<String>, Error> {
    let all = client.get(&["v1", "fleet"], &[("limit", "500")]).await?;
    let callable = client.skills().await?;
    let mut barred = Vec::new();
    for id in items(&all["skills"]).iter().filter_map(|skill| skill["id"].as_str()) {
        if items(&callable["skills"]).iter().any(|it| it["id"] == id) {
            continue;
        }
        if !contract_on(client, id, None).await.is_ok_and(|contract| contract.spec().internal) {
            barred.push(id.into());
        }
    }
    Ok(barred)
}

/// Returns it with its address, once every program of the folder is up or has failed.
async fn start_worker(setup: &Setup, token: &str) -> Result<(Process, String), Error> {
    let mut command = setup.command(token);
    command
        .arg("worker")
        .args(setup.python.iter().flat_map(|python| ["--python", python]))
        .arg("--")
        .arg(&setup.dir);
    let is_up = |output: &str| {
        output
            .lines()
            .rfind(|line| line.starts_with("waiting for ") || *line == "all have started")
            .is_none_or(|line| line == "all have started")
    };
    Process::start(command, "worker listening on ", is_up, setup.patience).await
}

impl Instance {
    pub(crate) async fn restart(&self) -> Result<(), Error> {
        let (process, address) = start_worker(&self.setup, &self.token).await?;
        *self.process.lock().await = process;
        self.wire.lead_to(address);
        Ok(())
    }
}

/// JSON's strings, numbers and booleans are also TOML's.
fn toml(value: &Value) -> String {
    match value {
        Value::Object(members) => format!(
            "{{{}}}",
            members
                .iter()
                .map(|(key, value)| format!("{} = {}", json!(key), toml(value)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(toml).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

impl Rig {
    /// A running fleet.
    pub fn remote(client: Client) -> Self {
        Self {
            client,
            instances: Vec::new(),
            problems: Vec::new(),
            barred: Vec::new(),
            caller: Value::Null,
            _router: None,
        }
    }

    /// One worker, behind a router whose breakers stay closed, so that one scenario cannot fail another.
    pub async fn local(setup: &Setup, suite: &Suite) -> Result<Self, Error> {
        Self::start(setup, suite, 1, "", CLOSED_BREAKERS).await
    }

    /// `settings` and `overrides` are lines of the router's configuration.
    pub(crate) async fn start(
        setup: &Setup,
        suite: &Suite,
        workers: usize,
        settings: &str,
        overrides: &str,
    ) -> Result<Self, Error> {
        let token = secret()?;
        let mut instances = Vec::new();
        let mut problems = Vec::new();
        // One after another, since each may write skills.lock.
        for _ in 0..workers {
            let (process, address) = start_worker(setup, &token).await?;
            problems = process
                .output()
                .lines()
                .filter_map(|line| line.strip_prefix("error: "))
                .map(String::from)
                .collect();
            instances.push(Instance {
                process: process.into(),
                wire: Wire::to(address).await?,
                setup: setup.clone(),
                token: token.clone(),
            });
        }
        let caller = json!({"name": "tester", "key_env": "TESTER_KEY", "admin": true, "scopes": suite.caller.scopes, "inject": suite.caller.inject});
        let addresses = Vec::from_iter(instances.iter().map(|it| it.wire.address.as_str()));
        let router = Router::start(
            setup,
            &token,
            &router_config(std::slice::from_ref(&caller), settings, overrides),
            &addresses,
        )
        .await?;
        let mut rig = Self {
            client: router.client.clone(),
            instances,
            problems,
            barred: Vec::new(),
            caller,
            _router: Some(router),
        };
        rig.barred = barred_skills(&rig.client).await?;
        rig.problems.dedup();
        Ok(rig)
    }

    pub(crate) async fn settle(&self, is_passing: impl Fn(&str) -> bool) -> Result<(), Error> {
        settle(&self.client, is_passing).await
    }

    pub(crate) fn is_local(&self) -> bool {
        !self.instances.is_empty()
    }

    /// What in the folder could not be served.
    pub(crate) fn problems(&self) -> &[String] {
        &self.problems
    }

    pub(crate) fn barred(&self) -> &[String] {
        &self.barred
    }

    /// What the last worker and its children used while `work` ran, if there is one.
    pub(crate) async fn measure(&self, work: impl Future<Output = ()>) -> Option<Footprint> {
        let Some(instance) = self.instances.last() else { return (work.await, None).1 };
        let (mut last, mut work) =
            (instance.process.lock().await.footprint(), std::pin::pin!(work));
        let (mut peak_bytes, mut cpu) = (last.peak_bytes, Duration::ZERO);
        loop {
            let is_done = tokio::time::timeout(Duration::from_millis(100), &mut work).await.is_ok();
            let now = instance.process.lock().await.footprint();
            // Step by step, since the count starts again when a process is replaced.
            (peak_bytes, cpu, last) =
                (peak_bytes.max(now.peak_bytes), cpu + now.cpu.saturating_sub(last.cpu), now);
            if is_done {
                return Some(Footprint { peak_bytes, cpu });
            }
        }
    }
}
