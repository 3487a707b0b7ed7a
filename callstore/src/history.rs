//! The whole fleet's calls, as lines of the call log that can be searched.

use std::sync::Arc;

use crate::Error;
use crate::backend::postgres::HistoryTable;
pub use crate::history_entry::{Cursor, Entry, Filter, is_troubled};
use crate::monitored::MonitoredStore;

#[derive(Clone)]
pub struct History {
    pub(crate) table: HistoryTable,
    pub(crate) store: Arc<MonitoredStore>,
}

impl History {
    /// Whether its tables are there and its store answers.
    pub fn is_up(&self) -> bool {
        self.store.contact().is_ok()
    }

    pub async fn append(&self, entries: &[Entry]) -> Result<(), Error> {
        self.table.append(entries).await
    }

    /// Newest first.
    pub async fn find(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<(Cursor, String)>, Error> {
        self.store.first_contact().await?;
        self.table.find(filter, limit).await
    }
}
