//! The fleet as all of its routers see it.
//!
//! Each router samples its own traffic and health all the time. It shares that through the registry while a
//! console is looking, and while its own calls fail. Otherwise it writes only who it is, once for each lease.

mod departures;
mod merge;
mod report;
mod routers;
mod sampler;
mod traffic;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use departures::Departures;
use parking_lot::Mutex;
pub(crate) use report::{Identity, Rates, RouterReport};
pub(crate) use routers::Routers;
pub use sampler::keep_sampling;
use serde::{Deserialize, Serialize};
use skillway_pipeline::Pipeline;
use skillway_pipeline::call::call_id_prefix;
use skillway_pipeline::clock::now_ms;
use skillway_registry::{Registry, Shelf};

use crate::api::console::Departure;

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
    first_seen: Mutex<merge::FirstSeen>,
    departures: Mutex<Departures>,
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

    /// Once the router listens, with its console at `address`.
    pub fn introduce(&self, scheme: &str, address: SocketAddr, host: &str, has_call_log: bool) {
        // An address that stands for all of the machine's is of no use in a link.
        let console_address = if address.ip().is_unspecified() {
            format!("{host}:{}", address.port())
        } else {
            address.to_string()
        };
        self.identity.get_or_init(|| Identity {
            console_url: format!("{scheme}://{console_address}/"),
            name: console_address,
            host: host.into(),
            is_on_loopback: address.ip().is_loopback(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_ms: now_ms(),
            call_id_prefix: call_id_prefix(),
            has_call_log,
        });
    }

    /// Newest first, each with those of its skills that `is_shown`.
    pub(crate) fn departures(&self, is_shown: impl Fn(&str) -> bool) -> Vec<Departure> {
        self.departures.lock().recent(is_shown)
    }
}
