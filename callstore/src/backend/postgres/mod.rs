//! Records in PostgreSQL 14 or later. Every time that matters is read from the server's own clock.

mod history;
mod pool;
mod schema;
mod tls;
mod url;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use history::HistoryTable;
use pool::{Parameter, Pool, column};
use serde_json::Value;
use tokio::time::sleep;
use tokio_postgres::types::Type;
pub use url::PostgresUrl;

use super::{Backend, Expect, Found, Limits, OVERDUE_AFTER};
use crate::record::{Record, Waiting};
use crate::{Error, Options, as_ms};

/// Large answers take at worst 16 GiB.
const LIMITS: Limits = Limits {
    keys: 10_000_000,
    small_answer_bytes: 32 << 10,
    answer_bytes: 17 << 20,
    result_bytes: 17 << 20,
    large_answer_places: 65_536,
};
const PATIENCE: Duration = Duration::from_secs(3);
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(20);
/// A router that has not checked in for this long is presumed dead.
const PRESENT_FOR: Duration = Duration::from_secs(6);
/// The kind of record that says so. Statements name it too.
const PRESENCE: &str = "routers";
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const SWEEP_ROWS: usize = 1000;
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

pub(crate) struct Postgres {
    /// The pools are apart so that none of these kinds of work can hold up another.
    calls: Pool,
    upkeep: Pool,
    background: Pool,
    searches: Pool,
    router: String,
    history_lifetime: Duration,
    is_migrated: AtomicBool,
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::Away(format!("a stored record cannot be read, at column {}", error.column()))
}

impl Postgres {
    pub(crate) fn new(url: &PostgresUrl, router: &str, options: &Options) -> Self {
        Self {
            calls: Pool::new(url, options.max_connections, PATIENCE),
            upkeep: Pool::new(url, 1, PATIENCE),
            background: Pool::new(url, 2, BACKGROUND_PATIENCE),
            searches: Pool::new(url, 2, BACKGROUND_PATIENCE),
            router: router.into(),
            history_lifetime: options.history_lifetime,
            is_migrated: AtomicBool::new(false),
        }
    }

    pub(crate) fn history(&self) -> HistoryTable {
        HistoryTable { writes: self.background.clone(), searches: self.searches.clone() }
    }

    async fn migrate_and_check_in(&self) -> Result<String, Error> {
        let rows = match self.identity().await {
            Ok(rows) if self.is_migrated.load(Relaxed) => rows,
            _ => {
                // It fails within the shorter patience if the server is away.
                self.upkeep.query("SELECT 1", &[]).await?;
                schema::migrate(&self.background).await?;
                self.is_migrated.store(true, Relaxed);
                self.identity().await?
            }
        };
        let row =
            rows.first().ok_or_else(|| Error::Away("the table skillway_store is empty".into()))?;
        schema::check_version(&self.upkeep, column(row, 0)?)?;
        let present = Value::Object(Default::default());
        self.write_shared(PRESENCE, &self.router, &present, Expect::Anything, Some(PRESENT_FOR))
            .await?;
        column(row, 1)
    }

    async fn identity(&self) -> Result<Vec<tokio_postgres::Row>, Error> {
        self.upkeep.query("SELECT version, id::text FROM skillway_store", &[]).await
    }

    /// Runs a statement whose first nine parameters are a record's, and says whether it changed a row.
    async fn write(
        &self,
        statement: &str,
        key: &str,
        record: &Record,
        keep_for: Duration,
        more: &[Parameter<'_>],
    ) -> Result<bool, Error> {
        let router = (!record.done).then_some(&record.router);
        let due_ms = as_ms(record.time_left() + OVERDUE_AFTER);
        let expires_ms = as_ms(record.time_left() + keep_for);
        let text = serde_json::to_string(record).map_err(unreadable)?;
        let is_open = record.is_open();
        let waiting = record.waiting.as_ref().map(|waiting| serde_json::json!(waiting).to_string());
        let parameters: [Parameter; 9] = [
            (&key, Type::TEXT),
            (&record.holder, Type::TEXT),
            (&record.sequence, Type::INT8),
            (&router, Type::TEXT),
            (&due_ms, Type::INT8),
            (&expires_ms, Type::INT8),
            (&text, Type::TEXT),
            (&is_open, Type::BOOL),
            (&waiting, Type::TEXT),
        ];
        Ok(!self.calls.query(statement, &[&parameters, more].concat()).await?.is_empty())
    }

    /// Returns whether there may be more.
    async fn sweep(&self, table: &str, time_column: &str, age: Duration) -> Result<bool, Error> {
        let statement = format!(
            "DELETE FROM {table} WHERE ctid = ANY (ARRAY (
                 SELECT ctid FROM {table} WHERE {time_column} < now() - $1 * interval '1 ms'
                 ORDER BY {time_column} LIMIT {SWEEP_ROWS} FOR UPDATE SKIP LOCKED
             )) RETURNING 1"
        );
        Ok(self.background.query(&statement, &[(&as_ms(age), Type::INT8)]).await?.len()
            == SWEEP_ROWS)
    }
}

#[async_trait::async_trait]
impl Backend for Postgres {
    fn label(&self) -> String {
        self.calls.label().into()
    }

    fn limits(&self) -> Limits {
        LIMITS
    }

    async fn check_in(&self) -> Result<String, Error> {
        self.migrate_and_check_in().await.inspect_err(|_| {
            self.calls.close_idle_connections();
            self.background.close_idle_connections();
            self.searches.close_idle_connections();
        })
    }

    async fn keep_sweeping(&self) {
        let tables = [
            ("skillway_calls", "expires", Duration::ZERO),
            ("skillway_shared", "expires", Duration::ZERO),
            ("skillway_history", "time", self.history_lifetime),
        ];
        loop {
            let mut has_more = false;
            for (table, time_column, age) in
                tables.iter().filter(|_| self.is_migrated.load(Relaxed))
            {
                // Checking in reports the trouble that would make this fail.
                has_more |= self.sweep(table, time_column, *age).await.unwrap_or(false);
            }
            sleep(if has_more { BETWEEN_BATCHES } else { SWEEP_EVERY }).await;
        }
    }

    async fn get(&self, key: &str) -> Result<Option<Found>, Error> {
        let rows =
            self.calls.query(include_str!("statements/get.sql"), &[(&key, Type::TEXT)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let record: Record = serde_json::from_str(column(row, 0)?).map_err(unreadable)?;
        Ok(Some(Found { is_abandoned: column(row, 1)?, revision: record.sequence, record }))
    }

    async fn insert(
        &self,
        key: &str,
        record: &Record,
        keep_for: Duration,
        generation: i64,
    ) -> Result<bool, Error> {
        self.write(
            include_str!("statements/insert.sql"),
            key,
            record,
            keep_for,
            &[(&generation, Type::INT8)],
        )
        .await
    }

    async fn update(&self, key: &str, record: &Record, keep_for: Duration) -> Result<bool, Error> {
        self.write(include_str!("statements/update.sql"), key, record, keep_for, &[]).await
    }

    async fn take_over(
        &self,
        key: &str,
        seen: &Found,
        record: &Record,
        keep_for: Duration,
    ) -> Result<bool, Error> {
        let as_seen: [Parameter; 2] =
            [(&seen.record.holder, Type::TEXT), (&seen.revision, Type::INT8)];
        self.write(include_str!("statements/take_over.sql"), key, record, keep_for, &as_seen).await
    }

    async fn release(&self, key: &str, holder: &str) -> Result<(), Error> {
        let statement = include_str!("statements/release.sql");
        self.calls.query(statement, &[(&key, Type::TEXT), (&holder, Type::TEXT)]).await.map(drop)
    }

    async fn close(&self, generation: i64) -> Result<(), Error> {
        // The lock waits for the inserts that have already read `closed_to`.
        let script = format!(
            "LOCK TABLE skillway_calls IN SHARE MODE;
             UPDATE skillway_store SET closed_to = greatest(closed_to, {generation});"
        );
        self.background.script(&script).await
    }

    async fn has_records(&self) -> Result<bool, Error> {
        let statement =
            "SELECT 1 FROM skillway_calls WHERE expires >= now() AND record IS NOT NULL LIMIT 1";
        Ok(!self.background.query(statement, &[]).await?.is_empty())
    }

    async fn list_abandoned(&self) -> Result<Vec<String>, Error> {
        let rows = self.calls.query(include_str!("statements/list_abandoned.sql"), &[]).await?;
        rows.iter().map(|row| column(row, 0)).collect()
    }

    async fn list_waiting(&self) -> Result<Vec<Waiting>, Error> {
        let statement = "SELECT waiting FROM skillway_calls WHERE is_open AND waiting IS NOT NULL AND expires >= now()";
        let rows = self.calls.query(statement, &[]).await?;
        let read = |row| serde_json::from_str(column(row, 0)?).map_err(unreadable);
        Ok(rows.iter().map(read).filter_map(super::readable).collect())
    }

    async fn read_shared(&self, kind: &str, name: &str) -> Result<Option<(Value, i64)>, Error> {
        let statement = "SELECT value, revision FROM skillway_shared WHERE kind = $1 AND name = $2 AND expires >= now()";
        let rows = self.calls.query(statement, &[(&kind, Type::TEXT), (&name, Type::TEXT)]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        Ok(Some((serde_json::from_str(column(row, 0)?).map_err(unreadable)?, column(row, 1)?)))
    }

    async fn list_shared(&self, kind: &str) -> Result<BTreeMap<String, Value>, Error> {
        let statement =
            "SELECT name, value FROM skillway_shared WHERE kind = $1 AND expires >= now()";
        let rows = self.calls.query(statement, &[(&kind, Type::TEXT)]).await?;
        let entry =
            |row| Ok((column(row, 0)?, serde_json::from_str(column(row, 1)?).map_err(unreadable)?));
        rows.iter().map(entry).collect()
    }

    async fn write_shared(
        &self,
        kind: &str,
        name: &str,
        value: &Value,
        expect: Expect,
        lifetime: Option<Duration>,
    ) -> Result<bool, Error> {
        let statement = "
            INSERT INTO skillway_shared AS stored (kind, name, value, expires)
            VALUES ($1, $2, $3, coalesce(now() + $4 * interval '1 ms', 'infinity'))
            ON CONFLICT (kind, name) DO UPDATE
            SET value = excluded.value, expires = excluded.expires, revision = stored.revision + 1
            WHERE $5 IS NULL OR stored.revision = $5 OR stored.expires < now()
            RETURNING 1";
        let revision = match expect {
            Expect::Anything => None,
            Expect::Absent => Some(0),
            Expect::Revision(revision) => Some(revision),
        };
        let text = value.to_string();
        let lifetime_ms = lifetime.map(as_ms);
        let parameters: [Parameter; 5] = [
            (&kind, Type::TEXT),
            (&name, Type::TEXT),
            (&text, Type::TEXT),
            (&lifetime_ms, Type::INT8),
            (&revision, Type::INT8),
        ];
        let pool = if kind == PRESENCE { &self.upkeep } else { &self.calls };
        Ok(!pool.query(statement, &parameters).await?.is_empty())
    }
}
