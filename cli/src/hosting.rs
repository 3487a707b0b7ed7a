//! Serving a folder, for `worker` and `dev`, and telling the user what is in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use skillway_contracts::Contract;
use skillway_contracts::text::list;
use skillway_host::{Host, HostOptions};
use skillway_worker::{Options, Serving, Worker};

use crate::output::note;
use crate::saves;

/// Long enough for most programs to start, so that the first caller finds their skills. Slower ones
/// join when they are ready.
const STARTUP_PATIENCE: Duration = Duration::from_secs(3);
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(1);

/// What a folder's programs get for closing their pools, even after a drain that took all of its time.
const TEAR_DOWN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct FolderFlags {
    /// The Python to run the folder's files with; by default its own .venv, the environment that holds this command, or python3
    #[arg(long, env = "SKILLWAY_PYTHON", value_name = "PROGRAM")]
    python: Option<String>,
}

impl FolderFlags {
    /// As a path that holds from any folder.
    pub(crate) fn python(&self) -> Option<String> {
        let from_here = |python: &String| {
            std::path::absolute(python)
                .ok()
                .filter(|_| python.contains('/'))
                .map(|path| path.display().to_string())
        };
        self.python.as_ref().and_then(from_here).or(self.python.clone())
    }

    pub(crate) fn host_options(&self) -> HostOptions {
        let mut options = HostOptions::default();
        options.python = self.python();
        options
    }

    /// The one that would run the files in `dir`, for running others with.
    pub(crate) fn python_for(&self, dir: &Path) -> Option<String> {
        let dir = std::path::absolute(dir).ok()?;
        Some(skillway_host::python_for(&dir, self.python().as_deref()))
    }
}

pub(crate) fn start_host(dir: &Path, options: HostOptions) -> anyhow::Result<Host> {
    let host = Host::start(dir, options);
    host.with_context(|| format!("cannot read {}", dir.display()))
}

pub(crate) fn check_holds_skills(host: &mut Host, dir: &Path) -> anyhow::Result<()> {
    if !host.is_empty() {
        return Ok(());
    }
    for (name, problem) in host.inventory().problems {
        note(format_args!("error: {name}: {problem}"));
    }
    bail!(
        "{} holds no sound contract, Python file with @skill, mcp.json or skills.toml",
        dir.display()
    )
}

pub(crate) struct Hosting {
    pub(crate) host: Host,
    pub(crate) serving: Serving,
    reloads: bool,
    drain_within: Duration,
    /// Everything in the folder has come up or failed once, or a file has been saved.
    has_started: bool,
    contracts: Option<Vec<Contract>>,
    problems: BTreeMap<String, String>,
    starting: String,
}

impl Hosting {
    /// It listens, and the folder's programs start, but no skill is served yet.
    pub(crate) async fn start(
        dir: &Path,
        options: HostOptions,
        worker: &Options,
    ) -> anyhow::Result<Self> {
        let serving = Worker::new().serve(worker).await?;
        let reloads = options.reload;
        let host = start_host(dir, options)?;
        Ok(Self {
            host,
            serving,
            reloads,
            drain_within: Duration::from_millis(worker.drain_ms),
            has_started: false,
            contracts: None,
            problems: BTreeMap::new(),
            starting: String::new(),
        })
    }

    pub(crate) async fn serve_what_has_started(&mut self) {
        self.host.settle(STARTUP_PATIENCE).await;
        self.update().await;
    }

    /// Why the folder is not whole, or routers cannot call all of it. Empty once it is ready.
    pub(crate) fn obstacles(&self) -> Vec<String> {
        let problems = self.problems.iter().map(|(name, problem)| format!("{name}: {problem}"));
        let starting =
            (!self.starting.is_empty()).then(|| format!("waiting for {}", self.starting));
        problems.chain(starting).chain(self.serving.unpublished()).collect()
    }

    /// Waits for a change to the folder or its programs, and serves it.
    pub(crate) async fn serve_next_change(&mut self) {
        self.host.changed(&self.serving).await;
        self.update().await;
    }

    /// Follows the folder until `until` completes.
    pub(crate) async fn follow<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = std::pin::pin!(until);
        loop {
            tokio::select! {
                outcome = &mut until => return outcome,
                () = self.serve_next_change() => {}
            }
        }
    }

    pub(crate) async fn stop(self) {
        let began = Instant::now();
        self.serving.drain().await;
        let time_left = self.drain_within.saturating_sub(began.elapsed());
        // Whatever still runs then is killed as this process ends.
        let _ = tokio::time::timeout(time_left.max(TEAR_DOWN), self.host.stop()).await;
    }

    async fn update(&mut self) {
        let mut inventory = self.host.serve(&self.serving);
        inventory.problems.retain(|name, _| !inventory.starting.contains(name));
        for (name, problem) in inventory
            .problems
            .iter()
            .filter(|(name, problem)| self.problems.get(*name) != Some(problem))
        {
            note(format_args!("error: {name}: {problem}"));
        }
        self.problems = inventory.problems;
        let before = self.contracts.replace(inventory.contracts.clone());
        // A slow program that is still starting must not silence the saves of other files.
        self.has_started |= !inventory.reloaded.is_empty();
        if !(self.reloads && self.has_started) {
            self.tell_of_start(before.as_deref(), &inventory.contracts, &inventory.starting);
        } else if let Some(line) =
            saves::describe(&inventory.reloaded, &before.unwrap_or_default(), &inventory.contracts)
        {
            // Whoever reads the line will call next.
            let handed_over = self.host.finish_hand_over(&self.serving);
            let _ = tokio::time::timeout(PUBLISH_TIMEOUT, handed_over).await;
            note(line);
        }
    }

    fn tell_of_start(
        &mut self,
        before: Option<&[Contract]>,
        now: &[Contract],
        starting: &BTreeSet<String>,
    ) {
        let names = |contracts: &[Contract]| {
            Vec::from_iter(contracts.iter().map(|it| format!("{} {}", it.id(), it.version())))
        };
        if before.map(names) != Some(names(now)) {
            note(if now.is_empty() {
                "no skills yet".into()
            } else {
                format!("serving {}", list(names(now), 10))
            });
        }
        self.has_started = starting.is_empty();
        // `skillway test` reads these two lines, to know when the folder is whole.
        let starting = list(starting, 10);
        if std::mem::replace(&mut self.starting, starting.clone()) != starting {
            note(if starting.is_empty() {
                "all have started".into()
            } else {
                format!("waiting for {starting}")
            });
        }
    }
}
