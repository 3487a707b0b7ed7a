//! The embedded store's file, `registry.redb`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redb::{Database, ReadableTable, TableDefinition, WriteTransaction};

use super::{LeaseId, Op};
use crate::{Error, now_ms};

const FORMAT: u32 = 1;
const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
/// Each key's lease (0 for none) and value.
const ENTRIES: TableDefinition<&str, (i64, &[u8])> = TableDefinition::new("entries");
/// When each lease ends, in Unix milliseconds.
const LEASES: TableDefinition<i64, i64> = TableDefinition::new("leases");

/// Why the file takes no writes. It can be read without waiting for one.
pub(super) type DiskHealth = Arc<Mutex<Option<String>>>;

pub(super) struct Disk {
    path: PathBuf,
    /// `None` after a failed write, since redb takes no more until it is opened again.
    database: Option<Database>,
    pub(super) error: DiskHealth,
}

/// What the file held.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) entries: Vec<Op>,
    /// With the time that each has left.
    pub(super) leases: Vec<(LeaseId, Duration)>,
}

impl Disk {
    pub(super) fn open(folder: &Path) -> Result<(Self, Saved), Error> {
        let path = folder.join("registry.redb");
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::Setup(format!("cannot use {}: {cause}", path.display()))
        };
        std::fs::create_dir_all(folder).map_err(|error| unusable(&error))?;
        let database = Database::create(&path).map_err(|error| unusable(&error))?;
        let format = transact(&database, |txn| {
            let mut meta = txn.open_table(META)?;
            let format = meta.get("format")?.map_or(FORMAT, |stored| stored.value());
            meta.insert("format", format)?;
            Ok(format)
        });
        match format.map_err(|error| unusable(&error))? {
            FORMAT => {
                let saved = transact(&database, load).map_err(|error| unusable(&error))?;
                Ok((Self { path, database: Some(database), error: Arc::default() }, saved))
            }
            other => Err(unusable(&format_args!(
                "it has format {other}, and this release reads {FORMAT}; upgrade"
            ))),
        }
    }

    fn write(
        &mut self,
        work: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<(), Error> {
        if let Some(database) = &self.database {
            let Err(error) = transact(database, work) else { return Ok(()) };
            tracing::error!(%error, "cannot write {}", self.path.display());
            *self.error.lock() = Some(error.to_string());
            self.database = None;
        }
        Err(Error::Away(self.error.lock().clone().unwrap_or_default()))
    }

    /// Opens the file again after a failed write, if it takes one now. Returns whether it is usable.
    pub(super) fn recover(&mut self) -> bool {
        if self.database.is_none()
            && let Ok(database) = Database::open(&self.path)
            && probe(&database).is_ok()
        {
            tracing::info!("{} takes writes again", self.path.display());
            *self.error.lock() = None;
            self.database = Some(database);
        }
        self.database.is_some()
    }

    pub(super) fn apply(&mut self, ops: &[Op]) -> Result<(), Error> {
        self.write(|txn| {
            let mut entries = txn.open_table(ENTRIES)?;
            for op in ops {
                match op {
                    Op::Put { key, value, lease } => {
                        entries.insert(key.as_str(), (lease.unwrap_or(0), &value[..]))?
                    }
                    Op::Delete(key) => entries.remove(key.as_str())?,
                };
            }
            Ok(())
        })
    }

    /// Records a new lease, or with no `ttl` forgets one.
    pub(super) fn set_lease(&mut self, id: LeaseId, ttl: Option<Duration>) -> Result<(), Error> {
        self.write(|txn| {
            let mut leases = txn.open_table(LEASES)?;
            match ttl {
                Some(ttl) => leases.insert(id, now_ms().saturating_add(ttl.as_millis() as i64))?,
                None => leases.remove(id)?,
            };
            Ok(())
        })
    }
}

/// A small write could fit into free pages while the disk is still full.
fn probe(database: &Database) -> Result<(), redb::Error> {
    const PROBE: TableDefinition<u8, &[u8]> = TableDefinition::new("probe");
    transact(database, |txn| {
        Ok(txn.open_table(PROBE)?.insert(0, &vec![1; 1 << 19][..]).map(drop)?)
    })?;
    transact(database, |txn| Ok(txn.delete_table(PROBE).map(drop)?))
}

fn transact<T>(
    database: &Database,
    work: impl FnOnce(&WriteTransaction) -> Result<T, redb::Error>,
) -> Result<T, redb::Error> {
    let txn = database.begin_write()?;
    let outcome = work(&txn)?;
    txn.commit()?;
    Ok(outcome)
}

fn load(txn: &WriteTransaction) -> Result<Saved, redb::Error> {
    let mut saved = Saved::default();
    for row in txn.open_table(LEASES)?.iter()? {
        let (id, ends) = row?;
        saved.leases.push((
            id.value(),
            Duration::from_millis((ends.value() - now_ms()).max(0).unsigned_abs()),
        ));
    }
    for row in txn.open_table(ENTRIES)?.iter()? {
        let (key, stored) = row?;
        let (lease, value) = stored.value();
        saved.entries.push(Op::put(
            key.value(),
            value.to_vec().into(),
            (lease != 0).then_some(lease),
        ));
    }
    Ok(saved)
}
