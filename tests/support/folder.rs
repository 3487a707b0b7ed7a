//! A skills folder, and `skillway dev` or `skillway worker` on it.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::etcd::Etcd;
use super::process::{Process, built};
use super::router::Router;
use super::until;

/// A path in the repository.
pub(crate) fn source(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path).display().to_string()
}

/// The Python that `scripts/setup` gave the SDK.
pub(crate) fn python() -> String {
    source(".venv/bin/python")
}

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::Builder::new().prefix("skills ").tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// By renaming, so that no half-written file is ever seen.
    pub(crate) fn write(&self, name: &str, text: impl ToString) -> &Self {
        std::fs::write(self.path(".draft"), text.to_string()).unwrap();
        std::fs::rename(self.path(".draft"), self.path(name)).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    pub(crate) async fn dev(&self) -> Router {
        Router::start("dev", "", |command| {
            _ = command.arg(self.0.path()).env("SKILLWAY_PYTHON", python())
        })
        .await
    }

    pub(crate) fn worker(&self, etcd: &Etcd) -> Process {
        Process::spawn(
            built("skillway")
                .args(["worker", "--etcd", &etcd.urls(), "--python", &python()])
                .arg(self.0.path()),
        )
    }
}

impl Router {
    /// The first answer that is `ok`.
    pub(crate) async fn call_until_ok(&self, skill: &str, arguments: Value) -> Value {
        let mut reply = Value::Null;
        until(&format!("{skill} answers"), async || {
            reply = self.call(skill, arguments.clone()).await;
            reply["ok"] == true
        })
        .await;
        reply
    }

    pub(crate) async fn until_status_has(&self, text: &str) {
        until(&format!("status says {text:?}"), async || {
            self.client.status().await.unwrap().to_string().contains(text)
        })
        .await;
    }
}

/// Zombies count as ended, since a container may have nothing that reaps them.
pub(crate) fn is_running(pid: &Value) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.to_string().trim_matches('"')));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}
