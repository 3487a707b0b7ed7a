//! Serving a folder, for `worker` and `dev`, and telling the user what is in it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use skillway_contracts::Contract;
use skillway_contracts::text::list;
use skillway_host::{Host, HostOptions};
use skillway_worker::{Options, Serving, Skill, Worker};
use tokio::time::{Instant, sleep_until};

use crate::output::note;

/// Long enough for most programs to start, so that the first caller finds their skills. Slower ones
/// join when they are ready.
const STARTUP_PATIENCE: Duration = Duration::from_secs(3);
/// A version that a new one replaces is served this much longer, while routers learn of the new one.
const OVERLAP: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct FolderFlags {
    /// The Python to run the folder's files with; by default its own .venv, or else python3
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

    /// The one that would run the files in `dir`, for running others with.
    pub(crate) fn python_for(&self, dir: &Path) -> Option<String> {
        let beside =
            std::path::absolute(dir.join(".venv/bin/python")).ok().filter(|python| python.exists());
        self.python().or(beside.map(|python| python.display().to_string()))
    }
}

pub(crate) struct Hosting {
    pub(crate) host: Host,
    pub(crate) serving: Serving,
    /// What is served. A version that has been replaced has the time at which it goes.
    served: Vec<(Contract, Skill, Option<Instant>)>,
    names: Option<Vec<String>>,
    problems: BTreeMap<String, String>,
    starting: String,
}

impl Hosting {
    pub(crate) async fn start(
        dir: &Path,
        flags: &FolderFlags,
        reload: bool,
        worker: &Options,
    ) -> anyhow::Result<Self> {
        let mut options = HostOptions::default();
        (options.reload, options.python) = (reload, flags.python());
        let serving = Worker::new().serve(worker).await?;
        let host =
            Host::start(dir, options).with_context(|| format!("cannot read {}", dir.display()))?;
        let mut hosting = Self {
            host,
            serving,
            served: Vec::new(),
            names: None,
            problems: BTreeMap::new(),
            starting: String::new(),
        };
        hosting.host.settle(STARTUP_PATIENCE).await;
        hosting.update();
        Ok(hosting)
    }

    /// Follows the folder until `until` completes.
    pub(crate) async fn follow<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = std::pin::pin!(until);
        loop {
            let due = self.served.iter().filter_map(|(.., goes)| *goes).min();
            tokio::select! {
                outcome = &mut until => return outcome,
                () = self.host.changed() => self.update(),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.update(),
            }
        }
    }

    pub(crate) async fn stop(self) {
        self.serving.drain().await;
        self.host.stop().await;
    }

    fn serve(&mut self, contracts: &[Contract], skills: Vec<Skill>) {
        let ids: HashSet<_> = contracts.iter().map(Contract::id).collect();
        let versions: HashSet<_> = contracts.iter().map(|it| (it.id(), it.version())).collect();
        let now = Instant::now();
        self.served.retain_mut(|(old, _, goes)| {
            let is_replaced =
                ids.contains(old.id()) && !versions.contains(&(old.id(), old.version()));
            is_replaced && now < *goes.get_or_insert(now + OVERLAP)
        });
        self.served
            .extend(contracts.iter().zip(skills).map(|(it, skill)| (it.clone(), skill, None)));
        let skills = self.served.iter().map(|(_, skill, _)| skill.clone());
        if let Err(error) = self.serving.replace(skills.collect()) {
            note(format_args!("error: {error}"));
        }
    }

    fn update(&mut self) {
        let mut inventory = self.host.inventory();
        self.serve(&inventory.contracts, inventory.skills);
        self.serving.set_broken(
            inventory.problems.iter().map(|(name, problem)| (name.as_str(), problem.as_str())),
        );

        inventory.problems.retain(|name, _| !inventory.starting.contains(name));
        for (name, problem) in inventory
            .problems
            .iter()
            .filter(|(name, problem)| self.problems.get(*name) != Some(problem))
        {
            note(format_args!("error: {name}: {problem}"));
        }
        self.problems = inventory.problems;
        let names: Vec<String> = inventory
            .contracts
            .iter()
            .map(|contract| format!("{} {}", contract.id(), contract.version()))
            .collect();
        if self.names.as_ref() != Some(&names) {
            note(if names.is_empty() {
                "no skills yet".into()
            } else {
                format!("serving {}", list(&names, 10))
            });
        }
        self.names = Some(names);
        // `skillway test` reads these two lines, to know when the folder is whole.
        let starting = list(&inventory.starting, 10);
        if std::mem::replace(&mut self.starting, starting.clone()) != starting {
            note(if starting.is_empty() {
                "all have started".into()
            } else {
                format!("waiting for {starting}")
            });
        }
    }
}
