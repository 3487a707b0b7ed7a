//! Turns this router's counters into rates, and into counts of the last five minutes.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use skillway_contracts::{SkillId, Version};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::counters::Reading;
use skillway_pipeline::counters::traffic::CallCounts;
use skillway_pipeline::table::Table;
use skillway_registry::Build;
use tokio::time::Instant;

use super::Rates;

const RECENT: Duration = Duration::from_secs(300);
/// Counts leave the five minutes in steps of this length.
const BUCKET: Duration = Duration::from_secs(30);
/// Whether a skill is failing is judged over this long, so that a pause between calls does not end it.
const LATEST: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Counts {
    direct: CallCounts,
    indirect: CallCounts,
}

struct Bucket {
    began: Instant,
    skills: HashMap<SkillId, Counts>,
}

type Readings = HashMap<(SkillId, Version, Option<Build>), Reading>;

pub(super) struct TrafficSampler {
    sampled_at: Instant,
    /// Oldest first.
    buckets: VecDeque<Bucket>,
    /// One for each sample, oldest first.
    latest: VecDeque<(Instant, HashMap<SkillId, CallCounts>)>,
    failing_since_ms: HashMap<String, i64>,
    /// For latencies, which are read only while a console is looking.
    readings: Option<Readings>,
}

impl Rates {
    fn add_rates(&mut self, counts: &CallCounts, elapsed: Duration) {
        let per_second =
            |count: u64| (count as f64 / elapsed.as_secs_f64() * 100.0).round() / 100.0;
        self.calls += per_second(counts.calls);
        self.faults += per_second(counts.faults);
        self.fallbacks += per_second(counts.fallbacks);
        self.degraded += per_second(counts.degraded);
    }
}

impl TrafficSampler {
    pub(super) fn new() -> Self {
        Self {
            sampled_at: Instant::now(),
            buckets: VecDeque::new(),
            latest: VecDeque::new(),
            failing_since_ms: HashMap::new(),
            readings: None,
        }
    }

    /// Returns the rates of callers' own calls over all skills, and each skill's of all the calls that it got.
    pub(super) fn sample(
        &mut self,
        table: &Table,
        is_watched: bool,
    ) -> (Rates, HashMap<String, Rates>) {
        let now = Instant::now();
        let elapsed =
            (now - std::mem::replace(&mut self.sampled_at, now)).max(Duration::from_millis(1));
        self.buckets.retain(|bucket| now - bucket.began < RECENT + BUCKET);
        let current = self.buckets.pop_back_if(|bucket| now - bucket.began < BUCKET);
        let mut current = current.unwrap_or_else(|| Bucket { began: now, skills: HashMap::new() });

        let mut total = Rates::default();
        let mut skills = HashMap::<String, Rates>::new();
        let mut sampled = HashMap::new();
        for skill in table.all() {
            let direct = skill.counters.direct_traffic.take();
            let indirect = skill.counters.indirect_traffic.take();
            if direct.calls + indirect.calls == 0 {
                continue;
            }
            let kept = current.skills.entry(skill.id.clone()).or_default();
            kept.direct.add(&direct);
            kept.indirect.add(&indirect);
            total.add_rates(&direct, elapsed);
            let rates = skills.entry(skill.id.to_string()).or_default();
            rates.add_rates(&direct, elapsed);
            rates.add_rates(&indirect, elapsed);
            let mut both = direct;
            both.add(&indirect);
            sampled.insert(skill.id.clone(), both);
        }
        self.buckets.push_back(current);
        self.latest.retain(|(sampled_at, _)| now - *sampled_at < LATEST);
        self.latest.push_back((now, sampled));
        self.judge_latest(&mut skills);
        if !is_watched {
            self.readings = None;
            return (total, skills);
        }

        for (id, counts) in self.buckets.iter().flat_map(|bucket| &bucket.skills) {
            total.recent.add(&counts.direct);
            let rates = skills.entry(id.to_string()).or_default();
            rates.recent.add(&counts.direct);
            rates.recent.add(&counts.indirect);
            rates.recent_indirect += counts.indirect.calls;
        }
        for (id, fresh) in self.read_meters(table) {
            total.latency.add(&fresh.latency);
            skills.entry(id.to_string()).or_default().latency.add(&fresh.latency);
        }
        (total, skills)
    }

    fn judge_latest(&mut self, skills: &mut HashMap<String, Rates>) {
        for (id, counts) in self.latest.iter().flat_map(|(_, sampled)| sampled) {
            skills.entry(id.to_string()).or_default().latest.add(counts);
        }
        let before = std::mem::take(&mut self.failing_since_ms);
        for (id, rates) in skills.iter_mut().filter(|(_, rates)| rates.is_failing()) {
            let since_ms = before.get(id).copied().unwrap_or_else(now_ms);
            rates.failing_since_ms = Some(since_ms);
            self.failing_since_ms.insert(id.clone(), since_ms);
        }
    }

    /// What each version's meter has counted since the sample before, if that read them too.
    fn read_meters(&mut self, table: &Table) -> Vec<(SkillId, Reading)> {
        let mut readings = Readings::new();
        for skill in table.all() {
            for version in &skill.versions {
                let key = || (skill.id.clone(), version.number.clone(), version.build.clone());
                readings.extend(version.meter.read().map(|reading| (key(), reading)));
            }
        }
        let mut fresh = Vec::new();
        if let Some(earlier) = &self.readings {
            for (key, reading) in &readings {
                let since = earlier
                    .get(key)
                    .map_or_else(|| reading.clone(), |earlier| reading.since(earlier));
                fresh.extend((since.calls() > 0).then(|| (key.0.clone(), since)));
            }
        }
        self.readings = Some(readings);
        fresh
    }
}
