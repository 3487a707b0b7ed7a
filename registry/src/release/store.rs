//! Storing a release, and in the same transaction the history of how it came about.

use super::{Event, Release};
use crate::store::{Condition, Op};
use crate::{Error, Key, Registry, ReleaseId, records};

/// Entries that are kept for one release.
const MAX_HISTORY: usize = 1000;
/// What fits in a transaction beside the release.
const MAX_EVENTS_AT_ONCE: usize = 100;

impl Registry {
    /// A release's history, oldest first.
    pub async fn history(&self, id: &ReleaseId) -> Result<Vec<Event>, Error> {
        Ok(self.shelf::<Event>("history").under(&id.folder()).await?.into_values().collect())
    }

    async fn trim_history(&self, id: &ReleaseId) -> Result<(), Error> {
        let prefix = self.shelf::<Event>("history").key(&format!("{}/", id.folder()));
        if self.store.count(&prefix).await? as usize > MAX_HISTORY + MAX_EVENTS_AT_ONCE {
            let oldest = self.store.list(&prefix).await?.0.into_iter().take(MAX_EVENTS_AT_ONCE);
            self.store
                .commit(Vec::new(), oldest.map(|entry| Op::Delete(entry.key)).collect())
                .await?;
        }
        Ok(())
    }

    /// Changes a release by compare-and-swap. `change` sees the stored record, and runs again
    /// if someone else wrote first. Returning the record as it was writes nothing.
    pub async fn update_release<E: From<Error>>(
        &self,
        id: &ReleaseId,
        mut change: impl FnMut(Option<Release>) -> Result<Release, E>,
    ) -> Result<Release, E> {
        let key = Key::Release(id.clone()).to_string();
        let mut written = None;
        for _ in 0..20 {
            let entry = self.store.get(&key).await?;
            let stored: Option<Release> = entry.as_ref().map(records::decode).transpose()?;
            // A commit that was resent after its reply was lost reports a conflict with itself.
            if let Some(ours) = written.take().filter(|ours| stored.as_ref() == Some(ours)) {
                return Ok(ours);
            }
            let mut next = change(stored.clone())?;
            let events = std::mem::take(&mut next.events);
            next.last_event = events.last().cloned().or(next.last_event);
            if stored.as_ref() == Some(&next) {
                return Ok(next);
            }
            let history = self.shelf::<Event>("history");
            let record = |event: &Event| {
                let key =
                    history.key(&format!("{}/{:020}", id.folder(), event.time.as_millisecond()));
                Op::put(&key, records::encode(event), None)
            };
            let mut puts: Vec<Op> =
                events.iter().rev().take(MAX_EVENTS_AT_ONCE).map(record).collect();
            puts.push(Op::put(&key, records::encode(&next), None));
            if self.store.commit(vec![Condition::unchanged(&key, entry.as_ref())], puts).await? {
                if !events.is_empty() {
                    let _ = self.trim_history(id).await;
                }
                return Ok(next);
            }
            written = Some(next);
        }
        Err(Error::Away("the release keeps being changed by others".into()).into())
    }

    /// Puts back a release that the registry has lost, unless it now holds a later decision.
    pub async fn restore_release(&self, id: &ReleaseId, known: &Release) -> Result<(), Error> {
        let later = |stored: Option<Release>| {
            Ok(stored.filter(|stored| !known.supersedes(stored)).unwrap_or(known.clone()))
        };
        self.update_release(id, later).await.map(drop)
    }
}
