//! What routers follow, as a stream of changes.

use crate::follower::{Difference, Follower};
use crate::records::decode;
use crate::{Error, Key, OffSwitches, Record, Registry, keys, off_switches};

/// One difference.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "most changes are the large kind")]
pub enum Change {
    /// A record is new or has changed.
    Put(Record),
    /// A record was seen to be deleted, by someone or by its lease.
    Deleted(Key),
    /// A record is missing from a fresh list. The registry may have lost its data.
    Vanished(Key),
    /// The off switches have changed. With `None`, their record is gone.
    OffSwitches(Option<OffSwitches>),
}

/// What happened next.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// With these changes, which may be none, the follower is up to date. Comes every few seconds.
    Current(Changes),
    /// The registry is not answering. The feed keeps trying.
    Away(Error),
}

/// Each is read only as it is taken. A whole list of them would need more memory than the table that it makes.
#[derive(Debug)]
pub struct Changes(std::vec::IntoIter<Difference>);

impl Iterator for Changes {
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        self.0.find_map(read)
    }
}

/// The contracts, releases, offers and off switches, and then each change to them.
pub struct Feed(Follower);

impl Registry {
    /// Starts following.
    pub fn feed(&self) -> Feed {
        Feed(Follower::new(self.store.clone(), keys::DOMAINS))
    }
}

impl Feed {
    /// Waits for the next update.
    pub async fn next(&mut self) -> Update {
        match self.0.next().await {
            Ok(differences) => Update::Current(Changes(differences.into_iter())),
            Err(error) => Update::Away(error),
        }
    }
}

fn read(difference: Difference) -> Option<Change> {
    let change = match difference {
        Difference::Put(entry) if entry.key == off_switches::KEY => {
            decode(&entry).map(|switches| Change::OffSwitches(Some(switches)))
        }
        Difference::Deleted(key) | Difference::Vanished(key) if key == off_switches::KEY => {
            Ok(Change::OffSwitches(None))
        }
        Difference::Put(entry) => Record::read(Key::parse(&entry.key)?, &entry).map(Change::Put),
        Difference::Deleted(key) => Ok(Change::Deleted(Key::parse(&key)?)),
        Difference::Vanished(key) => Ok(Change::Vanished(Key::parse(&key)?)),
    };
    // One bad record must not cost anyone the rest.
    change.inspect_err(|error| tracing::warn!("{error}")).ok()
}
