//! One suite for both stores. PostgreSQL is a real server, started for each test.

mod claims;
mod postgres;
mod switching;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::value::{RawValue, to_raw_value};
use skillway_registry::Registry;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{CallStore, Claim, FEATURE, Options, Owner, PostgresUrl, Ticket};

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < Duration::from_secs(45), "gave up waiting until {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

struct Database {
    server: Child,
    url: String,
    _folder: TempDir,
}

impl Database {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres-for-tests"))
                .arg(folder.path())
                .args([&port.to_string(), "-c", "fsync=off"])
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
        let url = format!("postgres://postgres@127.0.0.1:{port}/postgres");
        let answers = async || tokio_postgres::connect(&url, tokio_postgres::NoTls).await.is_ok();
        until("PostgreSQL answers (scripts/setup installs it)", answers).await;
        Self { server, url, _folder: folder }
    }

    fn url(&self) -> PostgresUrl {
        self.url.parse().unwrap()
    }

    async fn client(&self) -> tokio_postgres::Client {
        let (client, connection) =
            tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    async fn count(&self, table: &str) -> i64 {
        self.client()
            .await
            .query_one(&format!("SELECT count(*) FROM {table}"), &[])
            .await
            .unwrap()
            .get(0)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.server.id() as i32), Signal::SIGQUIT);
        let _ = self.server.wait();
    }
}

struct Fleet {
    registry: Registry,
    database: Option<Database>,
}

/// Dropping it is its death.
struct Router {
    store: Arc<CallStore>,
    _running: AbortOnDropHandle<()>,
}

impl std::ops::Deref for Router {
    type Target = CallStore;

    fn deref(&self) -> &CallStore {
        &self.store
    }
}

impl Router {
    async fn start(registry: &Registry, options: Options) -> Self {
        let store =
            CallStore::new(registry, registry.announce_router("test", &[FEATURE]), &options);
        let running = AbortOnDropHandle::new(tokio::spawn(store.clone().run()));
        store.started().await;
        Self { store, _running: running }
    }

    async fn try_key(&self, key: &str) -> Claim {
        self.claim(&ticket(key)).await.unwrap()
    }

    /// Runs a call whose answer is `answer`.
    async fn complete(&self, ticket: Ticket, answer: &str) -> crate::Finished {
        let claim = self.claim(&ticket).await.unwrap();
        assert!(matches!(claim, Claim::Won), "{claim:?}");
        self.finish(&ticket, &json_text(answer)).await.unwrap()
    }

    async fn answer_of(&self, key: &str) -> String {
        match self.try_key(key).await {
            Claim::Answered(answer) => serde_json::from_str(answer.get()).unwrap(),
            other => panic!("{other:?}"),
        }
    }
}

impl Fleet {
    fn on_the_registry() -> Self {
        Self { registry: Registry::embedded(None).unwrap(), database: None }
    }

    async fn on_postgres() -> Self {
        Self { database: Some(Database::start().await), ..Self::on_the_registry() }
    }

    async fn router(&self) -> Router {
        self.router_with(Options::default()).await
    }

    async fn router_with(&self, options: Options) -> Router {
        let postgres = self.database.as_ref().map(Database::url);
        Router::start(&self.registry, Options { postgres, ..options }).await
    }
}

fn json_text(text: &str) -> Box<RawValue> {
    to_raw_value(text).unwrap()
}

/// A new call's.
fn ticket(key: &str) -> Ticket {
    ticket_of(Owner::default(), key, "arguments")
}

fn ticket_of(owner: Owner, key: &str, arguments: &str) -> Ticket {
    let call_id = format!("{:032x}", fastrand::u128(..));
    Ticket::new(key, &call_id, owner, arguments, Duration::from_secs(60))
}
