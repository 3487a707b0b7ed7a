//! The fleet as all of its routers see it.
//!
//! Each router samples its own traffic and health all the time. It shares that through the registry only while
//! a console is looking. Otherwise it writes only who it is, once for each lease.

mod departures;
mod health;
mod report;
mod sampler;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use departures::Departures;
use parking_lot::Mutex;
pub(crate) use report::{Identity, Rates, RouterReport};
pub use sampler::keep_sampling;
use serde::{Deserialize, Serialize};
use skillway_pipeline::Pipeline;
use skillway_pipeline::call::call_id_prefix;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Table;
use skillway_registry::{Error, Registry, Shelf};

use crate::api::console::Departure;
use crate::api::status::Unwell;
use crate::registry_reads::unless_away;

const WATCHED_FOR_MS: i64 = 60_000;
/// Long enough for a late write and for clocks that differ a little.
const STALE_MS: i64 = 8000;

/// A console's request to all routers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Watching {
    until_ms: i64,
    /// The replicas that some router has an open breaker for.
    in_doubt: BTreeSet<String>,
}

fn watching(registry: &Registry) -> Shelf<'_, Watching> {
    registry.shelf("watching")
}

fn reports(registry: &Registry) -> Shelf<'_, RouterReport> {
    registry.shelf("pulse")
}

pub struct FleetView {
    pipeline: Arc<Pipeline>,
    registry: Registry,
    identity: OnceLock<Identity>,
    /// What this router last asked of the fleet.
    asked: Mutex<Watching>,
    own_report: Mutex<RouterReport>,
    first_seen: Mutex<health::FirstSeen>,
    departures: Mutex<Departures>,
}

/// The routers that are alive, each by its id with its last report.
pub(crate) struct Routers {
    own_id: String,
    pub(crate) reports: BTreeMap<String, RouterReport>,
}

impl RouterReport {
    pub(crate) fn is_fresh(&self) -> bool {
        self.at_ms > now_ms() - STALE_MS
    }
}

impl FleetView {
    pub(crate) fn new(pipeline: Arc<Pipeline>, registry: Registry) -> Arc<Self> {
        Arc::new(Self {
            pipeline,
            registry,
            identity: OnceLock::new(),
            asked: Mutex::default(),
            own_report: Mutex::default(),
            first_seen: Mutex::default(),
            departures: Mutex::default(),
        })
    }

    fn router_id(&self) -> &str {
        self.pipeline.store.router_id()
    }

    /// Once the router listens. `console_address` is the `HOST:PORT` at which people can reach it.
    pub fn introduce(&self, scheme: &str, console_address: String, has_call_log: bool) {
        self.identity.get_or_init(|| Identity {
            console_url: format!("{scheme}://{console_address}/"),
            name: console_address,
            version: env!("CARGO_PKG_VERSION").into(),
            started_ms: now_ms(),
            call_id_prefix: call_id_prefix(),
            has_call_log,
        });
    }

    /// Newest first.
    pub(crate) fn departures(&self) -> Vec<Departure> {
        self.departures.lock().recent()
    }
}

impl Routers {
    /// While the registry is away, that is only this one.
    pub(crate) async fn read(view: &FleetView) -> Self {
        let registry = &view.registry;
        let reading = async {
            let names = registry.router_names().await?;
            let mut written = reports(registry).all().await?;
            let with_report = |(id, name): (String, String)| {
                let mut report = written.remove(&id).unwrap_or_default();
                if report.identity.name.is_empty() {
                    report.identity.name = if name.is_empty() { id.clone() } else { name };
                }
                (id, report)
            };
            Ok::<BTreeMap<_, _>, Error>(names.into_iter().map(with_report).collect())
        };
        let mut reports = unless_away(&view.pipeline, reading).await.unwrap_or_default();
        let identity = view.identity.get().cloned().unwrap_or_default();
        reports.insert(
            view.router_id().to_owned(),
            RouterReport { identity, ..view.own_report.lock().clone() },
        );
        Self { own_id: view.router_id().to_owned(), reports }
    }

    /// The same, and has all routers go on reporting for a while.
    pub(crate) async fn watch(view: &Arc<FleetView>) -> Self {
        let routers = Self::read(view).await;
        let wanted = Watching {
            until_ms: now_ms() + WATCHED_FOR_MS,
            in_doubt: health::in_doubt(routers.fresh()),
        };
        let asked = view.asked.lock().clone();
        if asked.until_ms < wanted.until_ms - WATCHED_FOR_MS / 2
            || asked.in_doubt != wanted.in_doubt
        {
            *view.asked.lock() = wanted.clone();
            let view = view.clone();
            tokio::spawn(async move {
                let shelf = watching(&view.registry);
                if unless_away(&view.pipeline, shelf.put("console", Some(&wanted))).await.is_none()
                {
                    // The next look asks again, and this router is still watched meanwhile.
                    view.asked.lock().until_ms = now_ms() + WATCHED_FOR_MS / 2;
                }
            });
        }
        routers
    }

    pub(crate) fn is_own(&self, id: &str) -> bool {
        id == self.own_id
    }

    pub(crate) fn fresh(&self) -> impl Iterator<Item = &RouterReport> {
        self.reports.values().filter(|report| report.is_fresh())
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &RouterReport> {
        self.reports.iter().filter(|(id, _)| !self.is_own(id)).map(|(_, report)| report)
    }

    /// By skill, summed over the routers.
    pub(crate) fn rates(&self) -> BTreeMap<String, Rates> {
        let mut sums = BTreeMap::<String, Rates>::new();
        for (id, rates) in self.fresh().flat_map(|report| &report.skills) {
            sums.entry(id.clone()).or_default().add(rates);
        }
        sums
    }

    /// Worst first: what this router sees now, with what the others have reported.
    pub(crate) fn unwell(&self, view: &FleetView, table: &Table) -> Vec<Unwell> {
        let mut own = self.reports[&self.own_id].clone();
        own.unwell = view.first_seen.lock().examine(table);
        let mut all = vec![&own];
        all.extend(self.others().filter(|report| report.is_fresh()));
        health::merge(table, &all, &self.rates())
    }
}
