//! Keeps a folder's units running, and serves what they provide.
//!
//! No step of a reload waits for a set time. A unit serves until its replacement has come up, a version
//! until its successor is published, and a program runs until no served skill or running call needs it.

mod changes;
mod hand_over;
mod inventory;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::Contract;
use skillway_worker::Serving;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::folder::{self, Definition, LockFile, NewVersions, Origin};
use crate::unit::{Provided, Reporter, State};
use crate::{child, mcp};
use changes::Changes;
use hand_over::HandOver;
pub use inventory::Inventory;
use inventory::{Gathering, Served};

/// Polling also works on the mounted and network folders that send no change events.
const RELOAD_EVERY: Duration = Duration::from_millis(250);

/// How to host a folder.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HostOptions {
    /// Follow changes to its files. The edits of a skill then share one version.
    pub reload: bool,
    /// The Python to run its files with, in place of the usual choice.
    pub python: Option<String>,
    /// Leave `skills.lock` as it is, and serve no skill that it lacks.
    pub locked: bool,
    /// No call will be made, so programs need not open their pools and connections.
    pub only_describe: bool,
    /// Start nothing but these Python files, and leave `skills.lock` as it is.
    pub only_python_files: Option<Vec<PathBuf>>,
    /// Variables of this process that the folder's programs must not inherit, besides `SKILLWAY_*`.
    pub withheld_variables: Option<Arc<dyn WithheldVariables>>,
}

impl HostOptions {
    fn new_versions(&self) -> NewVersions {
        if self.locked {
            NewVersions::Refused
        } else if self.only_python_files.is_some() {
            NewVersions::Unrecorded
        } else if self.reload {
            NewVersions::Provisional(Default::default())
        } else {
            NewVersions::Recorded
        }
    }

    fn wants(&self, file: &Path, definition: &Result<Definition, String>) -> bool {
        let Some(wanted) = &self.only_python_files else { return true };
        match definition {
            // It may complete a function's contract.
            Ok(Definition::Contract(it)) => !it.needs_no_code(),
            _ => wanted.iter().any(|it| std::path::absolute(it).is_ok_and(|it| it == file)),
        }
    }
}

/// It is asked whenever a program or server is added, since a router's config file can change.
pub trait WithheldVariables: std::fmt::Debug + Send + Sync {
    /// Their names.
    fn names(&self) -> Vec<String>;
}

/// A folder whose programs and servers are running. Dropping it tells them all to end.
pub struct Host {
    root: PathBuf,
    options: HostOptions,
    changes: Changes,
    units: BTreeMap<Origin, Unit>,
    /// Units whose replacement has not come up yet, and which serve until it has.
    outgoing: BTreeMap<Origin, Unit>,
    /// Units that a save has started, and that have not come up yet.
    saved: BTreeSet<Origin>,
    /// `only_python_files` has left out something that may provide skills.
    has_skipped_a_program: bool,
    hand_over: HandOver,
    unreadable: BTreeMap<Origin, String>,
    lock: LockFile,
    changed: Arc<Notify>,
    tasks: TaskTracker,
    /// Every unit's own token is a child of this one.
    stop: DropGuard,
}

struct Unit {
    definition: Definition,
    state: Arc<parking_lot::Mutex<State>>,
    /// For a contract file, what it serves by itself. Kept, because an HTTP skill remembers its sources' health.
    served: Option<Served>,
    /// Its program ends with the last clone.
    running: Arc<DropGuard>,
}

impl Unit {
    /// What it provides, as skills that keep its program running.
    fn provides(&self) -> Option<Vec<Provided>> {
        let keeping_it_running = |provided: Provided| {
            let bind = provided.bind.clone();
            let running = self.running.clone();
            let bind = move |contract: &Contract| {
                let running = running.clone();
                bind(contract).guard(move |_| {
                    let _held = &running;
                    std::future::ready(Ok(()))
                })
            };
            Provided { bind: Arc::new(bind), ..provided }
        };
        let provides = self.state.lock().provides.clone()?;
        Some(provides.into_iter().map(keeping_it_running).collect())
    }

    /// Why a program's contract has become unsound in a save. That must no more take it down than a syntax error.
    fn breaks_a_skill_of(&self, old: &Self) -> Option<String> {
        if !matches!(self.definition, Definition::Program(..)) {
            return None;
        }
        let before = old.provides()?;
        self.provides()?.iter().find_map(|provided| {
            let flaw = provided.flaw()?;
            let was_sound = before.iter().any(|it| it.id() == provided.id() && it.flaw().is_none());
            was_sound.then(|| format!("{}: {flaw}", provided.id()))
        })
    }
}

impl Host {
    /// Reads the folder and starts what it holds, without waiting for any of it.
    pub fn start(root: &Path, options: HostOptions) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let mut host = Self {
            changes: Changes::since(folder::list(&root)?),
            lock: LockFile::new(&root, options.new_versions()),
            root,
            options,
            units: BTreeMap::new(),
            outgoing: BTreeMap::new(),
            saved: BTreeSet::new(),
            has_skipped_a_program: false,
            hand_over: HandOver::default(),
            unreadable: BTreeMap::new(),
            changed: Arc::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new().drop_guard(),
        };
        host.load();
        host.saved.clear();
        Ok(host)
    }

    /// Whether the folder holds nothing that could become a skill.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// Whether it has given out versions that `skills.lock` could not be made to record.
    pub fn has_unsaved_lock(&self) -> bool {
        self.lock.is_unsaved()
    }

    /// Waits until everything has come up or failed, but for no longer than `patience`.
    pub async fn settle(&self, patience: Duration) {
        let settled = async {
            while !self.units.values().all(|unit| unit.state.lock().is_settled) {
                self.changed.notified().await;
            }
        };
        let _ = timeout(patience, settled).await;
    }

    /// Has `serving` serve what the folder holds now, and returns that.
    pub fn serve(&mut self, serving: &Serving) -> Inventory {
        let mut inventory = self.inventory();
        let skills = self.hand_over.begin(&inventory.contracts, &inventory.skills);
        if let Err(error) = serving.replace(skills) {
            inventory.problems.insert("folder".into(), error.to_string());
        }
        let problems = inventory.problems.iter();
        serving.set_broken(problems.map(|(name, problem)| (name.as_str(), problem.as_str())));
        inventory
    }

    /// Waits until routers can know of what is served, and then stops serving the versions that it replaces.
    pub async fn finish_hand_over(&mut self, serving: &Serving) {
        serving.published().await;
        if self.hand_over.is_under_way() {
            self.hand_over.finish();
            // These very skills were accepted when the hand-over began.
            let _ = serving.replace(self.hand_over.to_serve());
        }
    }

    /// Waits until it is time to call [`Host::serve`] again.
    pub async fn changed(&mut self, serving: &Serving) {
        tokio::select! {
            () = serving.published(), if self.hand_over.is_under_way() => self.hand_over.finish(),
            () = self.units_or_files_changed() => {}
        }
    }

    async fn units_or_files_changed(&mut self) {
        let look_every = if self.options.reload { RELOAD_EVERY } else { Duration::MAX };
        while timeout(look_every, self.changed.notified()).await.is_err() {
            if folder::list(&self.root).is_ok_and(|seen| self.changes.look(seen)) {
                return self.load();
            }
        }
    }

    /// What to serve now.
    pub fn inventory(&mut self) -> Inventory {
        let mut gathering = Gathering::new(self.has_skipped_a_program);
        self.unreadable
            .iter()
            .for_each(|(origin, problem)| gathering.problem(origin.name(), problem));
        let mut reloaded = Vec::new();
        for (origin, unit) in &self.units {
            let mut state = unit.state.lock().clone();
            state.provides = unit.provides();
            if let Some(problem) =
                self.outgoing.get(origin).and_then(|old| unit.breaks_a_skill_of(old))
            {
                state.provides = None;
                state.trouble = Some(problem);
            }
            let is_up =
                state.provides.is_some() || matches!(unit.definition, Definition::Contract(_));
            if is_up && self.saved.remove(origin) {
                reloaded.push(origin.name());
            }
            if state.provides.is_some() {
                self.outgoing.remove(origin);
            } else {
                state.provides = self.outgoing.get(origin).and_then(Unit::provides);
            }
            match &unit.definition {
                Definition::Contract(contract) => {
                    gathering.contract(origin.name(), contract, unit.served.clone())
                }
                _ => gathering.unit(origin.name(), state),
            }
        }
        Inventory { reloaded, ..gathering.finish(&mut self.lock) }
    }

    /// Lets its programs finish their calls, and ends them.
    pub async fn stop(self) {
        let tasks = self.tasks.clone();
        drop(self);
        tasks.close();
        tasks.wait().await;
    }

    fn load(&mut self) {
        let mut before = std::mem::take(&mut self.units);
        self.unreadable.clear();
        for (origin, definition) in
            folder::read(&self.root, &self.changes.listing, self.options.python.as_deref())
        {
            if !self.options.wants(&self.root.join(&origin.file), &definition) {
                self.has_skipped_a_program |= !matches!(definition, Ok(Definition::Contract(_)));
                continue;
            }
            let definition = match definition {
                Ok(definition) => definition,
                Err(problem) => {
                    // A half-typed save takes nothing down.
                    let is_affected = |old: &Origin, _: &mut Unit| {
                        *old == origin || (old.file == origin.file && origin.entry.is_none())
                    };
                    self.units.extend(before.extract_if(.., is_affected));
                    self.unreadable.insert(origin, problem);
                    continue;
                }
            };
            let unit = match before.remove(&origin) {
                Some(same) if same.definition == definition => same,
                old => {
                    // If an earlier unit still serves, `old` never did.
                    let is_replacing = self.outgoing.contains_key(&origin);
                    self.outgoing.extend(
                        old.filter(|old| old.state.lock().provides.is_some() && !is_replacing)
                            .map(|old| (origin.clone(), old)),
                    );
                    self.saved.insert(origin.clone());
                    self.launch(&origin, definition)
                }
            };
            self.units.insert(origin, unit);
        }
        self.outgoing.retain(|origin, _| self.units.contains_key(origin));
    }

    fn launch(&self, origin: &Origin, definition: Definition) -> Unit {
        let reporter = Reporter {
            state: Arc::default(),
            changed: self.changed.clone(),
            stop: self.stop.token().child_token(),
        };
        let state = reporter.state.clone();
        let running = Arc::new(reporter.stop.clone().drop_guard());
        let mut served = None;
        let withheld =
            || self.options.withheld_variables.as_ref().map(|it| it.names()).unwrap_or_default();
        match &definition {
            Definition::Program(program, _) => {
                let mut program = program.clone();
                program.launch.withheld = withheld();
                if self.options.only_describe {
                    program.launch.env.insert("SKILLWAY_ONLY_DESCRIBE".into(), "1".into());
                    program.processes = 1;
                }
                self.tasks.spawn(child::run(origin.name(), program, reporter));
            }
            Definition::Mcp(server) => {
                self.tasks.spawn(mcp::run(server.clone().withholding(withheld()), reporter));
            }
            Definition::Contract(contract) => {
                served = Served::by_itself(contract);
                state.lock().is_settled = true;
            }
        }
        Unit { definition, state, served, running }
    }
}
