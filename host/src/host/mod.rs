//! Keeps a folder's units running, and gathers what they provide.

mod inventory;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::folder::{self, Definition, Listing, LockFile, Origin};
use crate::unit::{Reporter, State};
use crate::{child, mcp};
pub use inventory::Inventory;
use inventory::{Gathering, Served};

/// Polling also works on the mounted and network folders that send no change events.
const RELOAD_EVERY: Duration = Duration::from_millis(250);
/// Saving empties a file, or moves it away, for a moment. It is believed only after this many looks.
const MAX_DOUBTS: u32 = 4;
/// A call that met a replaced program in its drain would have routers take the whole folder for leaving.
const LINGER: Duration = Duration::from_secs(2);

/// How to host a folder.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HostOptions {
    /// Follow changes to its files.
    pub reload: bool,
    /// The Python to run its files with, in place of the usual choice.
    pub python: Option<String>,
}

/// A folder whose programs and servers are running. Dropping it tells them all to end.
pub struct Host {
    root: PathBuf,
    options: HostOptions,
    listing: Listing,
    doubts: u32,
    units: BTreeMap<Origin, Unit>,
    /// Units whose replacement has not come up yet, and which serve until it has.
    outgoing: BTreeMap<Origin, Unit>,
    /// Units that are no longer in the inventory, but may still be in the one that is being served.
    retired: Vec<Unit>,
    unreadable: BTreeMap<Origin, String>,
    lock: LockFile,
    changed: Arc<Notify>,
    tasks: TaskTracker,
}

struct Unit {
    definition: Definition,
    state: Arc<parking_lot::Mutex<State>>,
    /// For a contract file, what it serves by itself. Kept, because an HTTP skill remembers its sources' health.
    served: Option<Served>,
    _stop: DropGuard,
}

impl Host {
    /// Reads the folder and starts what it holds, without waiting for any of it.
    pub fn start(root: &Path, options: HostOptions) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let (listing, lock) = (folder::list(&root)?, LockFile::new(&root));
        let (units, outgoing, retired, unreadable, changed, tasks) = Default::default();
        let mut host = Self {
            root,
            options,
            listing,
            doubts: 0,
            units,
            outgoing,
            retired,
            unreadable,
            lock,
            changed,
            tasks,
        };
        host.load();
        Ok(host)
    }

    /// Whether the folder holds nothing that could become a skill.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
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

    /// Waits until [`Host::inventory`] may have changed. Call it once the last one is being served:
    /// two seconds later, the programs that it replaced are told to end.
    pub async fn changed(&mut self) {
        if !self.retired.is_empty() {
            let retired = std::mem::take(&mut self.retired);
            self.tasks.spawn(async move { (tokio::time::sleep(LINGER).await, drop(retired)) });
        }
        while timeout(
            if self.options.reload { RELOAD_EVERY } else { Duration::MAX },
            self.changed.notified(),
        )
        .await
        .is_err()
        {
            let Ok(listing) = folder::list(&self.root) else { continue };
            let has_content = |listing: &Listing, file: &PathBuf| {
                listing.get(file).is_some_and(|stamp| stamp.is_some_and(|(_, bytes)| bytes > 0))
            };
            let is_lost = |file| has_content(&self.listing, file) && !has_content(&listing, file);
            if self.doubts < MAX_DOUBTS && self.listing.keys().any(is_lost) {
                self.doubts += 1;
                continue;
            }
            self.doubts = 0;
            if listing != self.listing {
                self.listing = listing;
                return self.load();
            }
        }
    }

    /// What to serve now.
    pub fn inventory(&mut self) -> Inventory {
        let mut gathering = Gathering::default();
        self.unreadable
            .iter()
            .for_each(|(origin, problem)| gathering.problem(origin.name(), problem));
        for (origin, unit) in &self.units {
            let mut state = unit.state.lock().clone();
            match (&state.provides, self.outgoing.get(origin)) {
                (None, Some(old)) => state.provides.clone_from(&old.state.lock().provides),
                _ => self.retired.extend(self.outgoing.remove(origin)),
            }
            match &unit.definition {
                Definition::Contract(contract) => {
                    gathering.contract(origin.name(), contract, unit.served.clone())
                }
                _ => gathering.unit(origin.name(), state),
            }
        }
        gathering.finish(&mut self.lock)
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
            folder::read(&self.root, &self.listing, self.options.python.as_deref())
        {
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
                    self.outgoing.extend(
                        old.filter(|old| old.state.lock().provides.is_some())
                            .map(|old| (origin.clone(), old)),
                    );
                    self.launch(&origin, definition)
                }
            };
            self.units.insert(origin, unit);
        }
        self.retired.extend(before.into_values());
        self.retired.extend(
            self.outgoing
                .extract_if(.., |origin, _| !self.units.contains_key(origin))
                .map(|(_, unit)| unit),
        );
    }

    fn launch(&self, origin: &Origin, definition: Definition) -> Unit {
        let reporter = Reporter {
            state: Arc::default(),
            changed: self.changed.clone(),
            stop: CancellationToken::new(),
        };
        let (state, _stop, mut served) =
            (reporter.state.clone(), reporter.stop.clone().drop_guard(), None);
        match &definition {
            Definition::Program(launch, _) => {
                drop(self.tasks.spawn(child::run(origin.name(), launch.clone(), reporter)))
            }
            Definition::Mcp(server) => drop(self.tasks.spawn(mcp::run(server.clone(), reporter))),
            Definition::Contract(contract) => {
                (served, state.lock().is_settled) = (Served::by_itself(contract), true)
            }
        }
        Unit { definition, state, served, _stop }
    }
}
