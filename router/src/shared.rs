//! What every handler and background task can reach.

use std::path::PathBuf;
use std::sync::Arc;

use skillway_registry::Registry;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::call::{CallLog, Code, Failure};
use crate::config::Settings;
use crate::doors::Finder;
use crate::pipeline::Pipeline;

/// Searches, listings and comparisons at once. Each takes a thread.
const MAX_ERRANDS: usize = 128;

pub(crate) struct Shared {
    /// Tells this run of this router from all others.
    pub(crate) id: String,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) registry: Registry,
    pub(crate) settings: Arc<Settings>,
    pub(crate) log: Option<CallLog>,
    /// Where the call log can be read back from.
    pub(crate) log_path: Option<PathBuf>,
    /// Set when the console is on another port than calls.
    pub(crate) call_port: std::sync::OnceLock<u16>,
    pub(crate) finder: Finder,
    pub(crate) closing: CancellationToken,
    /// Digests of the feedback that has been counted.
    pub(crate) heard: moka::sync::Cache<String, ()>,
    pub(crate) pulse: crate::observe::pulse::Pulse,
    errands: Arc<Semaphore>,
}

impl Shared {
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        registry: Registry,
        settings: Arc<Settings>,
        finder: Finder,
    ) -> Self {
        let id =
            format!("{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
        let (log, log_path, closing, pulse) = Default::default();
        let heard = moka::sync::Cache::builder()
            .max_capacity(100_000)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .build();
        Self {
            id,
            pipeline,
            registry,
            settings,
            log,
            log_path,
            finder,
            closing,
            heard,
            pulse,
            call_port: Default::default(),
            errands: Semaphore::new(MAX_ERRANDS).into(),
        }
    }

    /// Runs `work` where it cannot hold up calls: with a large catalog or log it can take seconds.
    pub(crate) async fn off_the_call_path<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if !self.pipeline.current.is_loaded() {
            return Err(Failure::overloaded(
                "this router has not been able to read the registry yet",
            ));
        }
        let slot = self
            .errands
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::overloaded("too many listings and searches are under way"))?;
        let shared = self.clone();
        let done = tokio::task::spawn_blocking(move || (work(&shared), slot).0).await;
        done.map_err(|error| Failure::new(Code::Unavailable, error.to_string()))
    }
}

pub(crate) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
