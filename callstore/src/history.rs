//! The whole fleet's calls, as lines of the call log that can be searched.

use std::sync::Arc;

use crate::Error;
use crate::backend::postgres::HistoryTable;
use crate::connection::Connection;
pub use crate::lines::{Cursor, Entry, Filter};

#[derive(Clone)]
pub struct History {
    pub(crate) table: HistoryTable,
    pub(crate) connection: Arc<Connection>,
}

impl History {
    /// Whether its tables are there and its store answers.
    pub fn is_up(&self) -> bool {
        self.connection.contact().is_ok()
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
        self.connection.first_contact().await?;
        self.table.find(filter, limit).await
    }
}
