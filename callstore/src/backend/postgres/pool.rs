//! Connections to PostgreSQL, and statements under a deadline.
//!
//! Behind PgBouncer each transaction may get another server connection. So nothing here uses session
//! state, and statements are never prepared by name.

use std::borrow::Cow;
use std::time::Duration;

use deadpool_postgres::{Client, Manager, ManagerConfig, PoolError};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::PostgresUrl;
use super::url::TABLE_PREFIX;
use crate::Error;

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

#[derive(Clone)]
pub(super) struct Pool {
    connections: deadpool_postgres::Pool,
    tls: MakeRustlsConnect,
    label: String,
    table_prefix: Option<String>,
    /// The longest that anything takes, with its wait for a connection.
    patience: Duration,
}

/// A connection that is closed, and not used again, if it is dropped in the middle of its work.
struct InUse<'a> {
    client: Option<Client>,
    pool: &'a Pool,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        let Some(client) = self.client.take().map(Client::take) else { return };
        let tls = self.pool.tls.clone();
        let patience = self.pool.patience;
        // A server that waits for a lock does not see a connection close, and such leftovers would use
        // up all that it allows.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                timeout(patience, client.cancel_token().cancel_query(tls)).await
            });
        }
    }
}

impl Pool {
    pub(super) fn new(url: &PostgresUrl, size: usize, patience: Duration) -> Self {
        let manager =
            Manager::from_config(url.config.clone(), url.tls.clone(), ManagerConfig::default());
        let connections = deadpool_postgres::Pool::builder(manager).max_size(size).build();
        let connections =
            connections.expect("only a pool with timeouts of its own can fail to build");
        Self {
            connections,
            tls: url.tls.clone(),
            label: url.label.clone(),
            table_prefix: url.table_prefix.clone(),
            patience,
        }
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    pub(super) async fn query(
        &self,
        statement: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Error> {
        let statement = self.in_namespace(statement);
        self.with_connection(async |client| client.query_typed(&statement, parameters).await).await
    }

    /// Runs statements that have no parameters, as one transaction.
    pub(super) async fn script(&self, statements: &str) -> Result<(), Error> {
        let statements = self.in_namespace(statements);
        self.with_connection(async |client| client.batch_execute(&statements).await).await
    }

    /// A `search_path` would be session state.
    fn in_namespace<'a>(&self, statement: &'a str) -> Cow<'a, str> {
        self.table_prefix
            .as_ref()
            .map_or(statement.into(), |prefix| statement.replace(TABLE_PREFIX, prefix).into())
    }

    /// After an outage, those that look open may lead nowhere.
    pub(super) fn close_idle_connections(&self) {
        self.connections.retain(|_, _| false);
    }

    async fn connection(&self) -> Result<Client, Error> {
        self.connections.get().await.map_err(|error| match error {
            PoolError::Backend(error) => self.describe(&error),
            other => Error::Away(format!("{}: {other}", self.label)),
        })
    }

    async fn with_connection<T>(
        &self,
        request: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        let work = async {
            let mut in_use = InUse { client: None, pool: self };
            let outcome = request(in_use.client.insert(self.connection().await?)).await;
            in_use.client.take();
            outcome.map_err(|error| self.describe(&error))
        };
        let silence = |_| {
            Error::Away(format!("{} gave no answer in {} s", self.label, self.patience.as_secs()))
        };
        timeout(self.patience, work).await.map_err(silence)?
    }

    /// It leaves out the error's detail, which can quote a row.
    fn describe(&self, error: &tokio_postgres::Error) -> Error {
        let label = &self.label;
        let Some(refusal) = error.as_db_error() else {
            let cause = std::error::Error::source(error)
                .map_or_else(|| error.to_string(), ToString::to_string);
            return Error::Away(format!("{label} cannot be reached: {cause}"));
        };
        let message = refusal.message();
        match *refusal.code() {
            SqlState::DISK_FULL => Error::Full(format!("{label} is full: {message}")),
            SqlState::READ_ONLY_SQL_TRANSACTION => {
                Error::Full(format!("{label} is read-only: {message}"))
            }
            _ => Error::Away(format!("{label} says: {message}")),
        }
    }
}

/// Reads a column without the panic that `Row::get` has for a table that someone has altered.
pub(super) fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
    row: &'a Row,
    index: usize,
) -> Result<T, Error> {
    row.try_get(index)
        .map_err(|error| Error::Away(format!("a table is not as it should be: {error}")))
}
