//! The last two seconds of calls on all routers. They share them only while a console is looking.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillway_contracts::{SkillId, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::counters::{Latency, Reading};
use skillway_pipeline::table::Routing;
use skillway_registry::{Build, Registry};
use tokio::time::{Instant, sleep, timeout};

const WINDOW: Duration = Duration::from_secs(2);
const WATCHED_FOR_MS: i64 = 60_000;
/// Long enough for a late write and for clocks that differ a little.
const STALE_MS: i64 = 8000;
/// For one router: those with faults first, and then the busiest.
const MAX_SKILLS: usize = 500;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rates {
    /// Each second.
    pub calls: f64,
    pub faults: f64,
    pub latency: Latency,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Window {
    at_ms: i64,
    skills: BTreeMap<String, Rates>,
}

#[derive(Serialize, Deserialize)]
struct Watching {
    until_ms: i64,
}

pub struct LiveTraffic {
    registry: Registry,
    router_id: String,
    watched_until_ms: AtomicI64,
    own: Mutex<Window>,
}

impl Rates {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.faults += other.faults;
        self.latency.add(&other.latency);
    }
}

type Readings = HashMap<(SkillId, Version, Option<Build>), Reading>;

impl LiveTraffic {
    pub fn new(registry: Registry, router_id: String) -> Arc<Self> {
        Arc::new(Self {
            registry,
            router_id,
            watched_until_ms: AtomicI64::new(0),
            own: Mutex::default(),
        })
    }

    /// By skill, and the number of routers that it is summed over. Without the registry, that is this one.
    pub async fn take(&self) -> (BTreeMap<String, Rates>, usize) {
        let now = now_ms();
        let registry = &self.registry;
        let others = async {
            if self.watched_until_ms.load(Relaxed) < now + WATCHED_FOR_MS / 2 {
                self.watched_until_ms.store(now + WATCHED_FOR_MS, Relaxed);
                registry
                    .shelf("watching")
                    .put("console", Some(&Watching { until_ms: now + WATCHED_FOR_MS }))
                    .await
                    .ok()?;
            }
            let shelf = registry.shelf::<Window>("pulse");
            let all = shelf.all().await.ok()?;
            for router in all
                .iter()
                .filter(|(_, it)| it.at_ms < now - WATCHED_FOR_MS)
                .map(|(router, _)| router)
                .take(4)
            {
                shelf.put(router, None).await.ok()?;
            }
            Some(all)
        };
        let mut windows =
            timeout(Duration::from_secs(1), others).await.ok().flatten().unwrap_or_default();
        windows.insert(self.router_id.clone(), self.own.lock().clone());
        windows.retain(|_, window| window.at_ms > now - STALE_MS);
        let mut sums = BTreeMap::<String, Rates>::new();
        for (id, rates) in windows.values().flat_map(|window| &window.skills) {
            sums.entry(id.clone()).or_default().add(rates);
        }
        (sums, windows.len())
    }

    pub async fn keep_sampling(self: Arc<Self>, routing: Arc<Routing>) {
        let registry = &self.registry;
        let mut before: Option<(Instant, Readings)> = None;
        loop {
            sleep(WINDOW).await;
            let is_up = routing.freshness.borrow().is_up();
            if is_up
                && self.watched_until_ms.load(Relaxed) < now_ms() + 2 * WINDOW.as_millis() as i64
                && let Ok(Some(Watching { until_ms })) =
                    registry.shelf("watching").get("console").await
            {
                self.watched_until_ms.fetch_max(until_ms, Relaxed);
            }
            if self.watched_until_ms.load(Relaxed) < now_ms() {
                before = None;
                continue;
            }
            let table = routing.table.load_full();
            let versions = table
                .each()
                .flat_map(|skill| skill.versions.iter().map(move |version| (skill, version)));
            let readings: Readings = versions
                .filter_map(|(skill, it)| {
                    it.meter.read().map(|reading| {
                        ((skill.id.clone(), it.number.clone(), it.build.clone()), reading)
                    })
                })
                .collect();
            let Some((then, earlier)) = before.replace((Instant::now(), readings.clone())) else {
                continue;
            };
            let seconds = then.elapsed().as_secs_f64();
            let mut skills = BTreeMap::<String, Rates>::new();
            for (key, reading) in &readings {
                let fresh = earlier
                    .get(key)
                    .map_or_else(|| reading.clone(), |earlier| reading.since(earlier));
                let per_second = |count: u64| (count as f64 / seconds * 100.0).round() / 100.0;
                let calls = per_second(fresh.calls());
                let faults = per_second(fresh.faults());
                if calls > 0.0 {
                    skills.entry(key.0.to_string()).or_default().add(&Rates {
                        calls,
                        faults,
                        latency: fresh.latency,
                    });
                }
            }
            let mut skills = Vec::from_iter(skills);
            skills.sort_by(|(_, a), (_, b)| {
                b.faults.total_cmp(&a.faults).then(b.calls.total_cmp(&a.calls))
            });
            let window =
                Window { at_ms: now_ms(), skills: skills.into_iter().take(MAX_SKILLS).collect() };
            *self.own.lock() = window.clone();
            if is_up {
                let _ =
                    timeout(WINDOW, registry.shelf("pulse").put(&self.router_id, Some(&window)))
                        .await;
            }
        }
    }
}
