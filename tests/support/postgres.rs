//! A real PostgreSQL server, which can crash and come back.

use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::free_address;
use super::process::Process;

pub(crate) struct Postgres {
    server: Option<Process>,
    address: String,
    folder: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Self {
        let mut postgres =
            Self { server: None, address: free_address(), folder: TempDir::new().unwrap() };
        postgres.resume().await;
        postgres
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    /// Starts it, and waits until it has recovered.
    pub(crate) async fn resume(&mut self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres-for-tests");
        let (_, port) = self.address.split_once(':').unwrap();
        let server = Process::spawn(Command::new(script).arg(self.folder.path()).arg(port));
        self.server.insert(server).announced("ready to accept connections", 1).await;
    }

    /// All of its processes end at once, without a checkpoint.
    pub(crate) fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.end_with(Signal::SIGQUIT);
        }
    }

    /// The statement's rows, one to a line.
    pub(crate) fn sql(&self, statement: &str) -> String {
        let output = Command::new("psql")
            .args([&self.url(), "--no-psqlrc", "--no-align", "--tuples-only", "-c", statement])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its children and its shared memory behind.
    fn drop(&mut self) {
        self.crash();
    }
}
