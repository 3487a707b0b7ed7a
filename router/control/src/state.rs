//! What every handler and background task can reach.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use skillway_pipeline::Pipeline;
use skillway_pipeline::call::CallLog;
use skillway_pipeline::outcome::{Code, Failure};
use skillway_registry::Registry;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::fleet_view::FleetView;
use crate::search::SearchIndex;
use crate::settings::Settings;

/// Searches, listings and comparisons at once. Each takes a thread.
const MAX_BLOCKING_TASKS: usize = 128;

pub struct RouterState {
    /// Tells this run of this router from all others.
    pub id: String,
    pub pipeline: Arc<Pipeline>,
    pub registry: Registry,
    pub settings: Arc<Settings>,
    pub log: Option<CallLog>,
    /// Where the call log can be read back from.
    pub log_path: Option<PathBuf>,
    /// Set when the console is on another port than calls.
    pub call_port: std::sync::OnceLock<u16>,
    pub search_index: SearchIndex,
    pub closing: CancellationToken,
    /// Digests of the feedback that has been counted.
    pub counted_feedback: moka::sync::Cache<String, ()>,
    pub fleet_view: Arc<FleetView>,
    pub(crate) is_registry_full: AtomicBool,
    blocking_tasks: Arc<Semaphore>,
}

impl RouterState {
    pub fn new(
        pipeline: Arc<Pipeline>,
        registry: Registry,
        settings: Arc<Settings>,
        search_index: SearchIndex,
    ) -> Self {
        let id = pipeline.store.router_id().to_owned();
        let fleet_view = FleetView::new(pipeline.clone(), registry.clone());
        let counted_feedback = moka::sync::Cache::builder()
            .max_capacity(100_000)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .build();
        Self {
            id,
            pipeline,
            registry,
            settings,
            log: None,
            log_path: None,
            search_index,
            closing: CancellationToken::new(),
            counted_feedback,
            fleet_view,
            is_registry_full: AtomicBool::new(false),
            call_port: Default::default(),
            blocking_tasks: Semaphore::new(MAX_BLOCKING_TASKS).into(),
        }
    }

    /// Runs `work` where it cannot hold up calls: with a large catalog or log it can take seconds.
    pub(crate) async fn off_the_call_path<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if !self.pipeline.routing.is_loaded() {
            return Err(Failure::overloaded(
                "this router has not been able to read the registry yet",
            ));
        }
        let slot = self
            .blocking_tasks
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::overloaded("too many listings and searches are under way"))?;
        let shared = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            work(&shared)
        })
        .await;
        done.map_err(|error| Failure::new(Code::Unavailable, error.to_string()))
    }
}
