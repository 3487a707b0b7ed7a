//! A unit is one thing in a folder that provides skills: a contract, a program or an MCP server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use skillway_contracts::{Contract, ContractError, Lock};
use skillway_worker::Skill;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A run that lasted this long was no crash loop, and the pause starts again from the shortest.
const STEADY_AFTER: Duration = Duration::from_secs(10);
/// How often a provided skill's health is copied from its unit to the worker.
pub(crate) const HEALTH_EVERY: Duration = Duration::from_millis(200);

/// A skill whose contract is not final: the folder may add to it, and give it a version.
#[derive(Clone)]
pub(crate) struct Provided {
    pub(crate) document: Value,
    pub(crate) bind: Arc<dyn Fn(&Contract) -> Skill + Send + Sync>,
    /// It could get round scopes, roots or hidden arguments, so it is not served in a domain that has any.
    pub(crate) needs_open_domain: bool,
}

impl Provided {
    pub(crate) fn new(
        document: Value,
        bind: impl Fn(&Contract) -> Skill + Send + Sync + 'static,
    ) -> Self {
        Self { document, bind: Arc::new(bind), needs_open_domain: false }
    }

    pub(crate) fn id(&self) -> String {
        let part = |key: &str| self.document[key].as_str();
        format!("{}.{}", part("domain").unwrap_or("default"), part("name").unwrap_or_default())
    }

    /// With the version that leaves the number to the lock, if it states none.
    pub(crate) fn versioned_document(&self) -> Value {
        let mut document = self.document.clone();
        if let Some(keys) = document.as_object_mut() {
            keys.entry("version").or_insert_with(|| Lock::UNVERSIONED.to_string().into());
        }
        document
    }

    /// Why it is no sound contract as it stands.
    pub(crate) fn flaw(&self) -> Option<ContractError> {
        Contract::from_value(self.versioned_document())
            .and_then(|contract| contract.compile())
            .err()
    }
}

#[derive(Clone, Default)]
pub(crate) struct State {
    /// `None` until it has said. What it said stays through a crash, so that fallbacks still apply.
    pub(crate) provides: Option<Vec<Provided>>,
    pub(crate) trouble: Option<String>,
    /// What it has described and cannot be served as described, by a name, with the reason.
    pub(crate) refused: Vec<(String, String)>,
    /// It has come up or failed at least once.
    pub(crate) is_settled: bool,
}

/// How a unit's task tells the host about itself.
#[derive(Clone)]
pub(crate) struct Reporter {
    pub(crate) state: Arc<Mutex<State>>,
    pub(crate) changed: Arc<Notify>,
    /// The host wants the unit to finish its calls and end.
    pub(crate) stop: CancellationToken,
}

impl Reporter {
    pub(crate) fn provide(&self, skills: Vec<Provided>, refused: Vec<(String, String)>) {
        let documents = |skills: &[Provided]| {
            skills.iter().map(|skill| skill.document.clone()).collect::<Vec<_>>()
        };
        let mut state = self.state.lock();
        if state.trouble.is_some()
            || state.refused != refused
            || state.provides.as_deref().map(documents) != Some(documents(&skills))
        {
            *state = State { provides: Some(skills), trouble: None, refused, is_settled: true };
            self.changed.notify_one();
        }
    }

    /// Says what it is waiting for, unless there is an earlier failure to show.
    pub(crate) fn waiting(&self, what: &str) {
        self.state.lock().trouble.get_or_insert_with(|| what.into());
        self.changed.notify_one();
    }

    /// What it has provided stands, and is served again.
    pub(crate) fn recover(&self) {
        self.state.lock().trouble = None;
        self.changed.notify_one();
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        self.state.lock().trouble.clone()
    }

    pub(crate) fn fail(&self, reason: String) {
        let mut state = self.state.lock();
        (state.trouble, state.is_settled) = (Some(reason), true);
        self.changed.notify_one();
    }

    /// Runs `run` again whenever it ends, with the reason that it returns, until the unit is stopped.
    pub(crate) async fn supervise<F: Future<Output = String>>(&self, run: impl Fn() -> F) {
        let mut pause = FIRST_PAUSE;
        while !self.stop.is_cancelled() {
            let started = Instant::now();
            let reason = run().await;
            if self.stop.is_cancelled() {
                return;
            }
            self.fail(reason);
            if started.elapsed() > STEADY_AFTER {
                pause = FIRST_PAUSE;
            }
            self.stop.run_until_cancelled(sleep(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
