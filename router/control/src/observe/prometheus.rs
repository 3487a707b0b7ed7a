//! `/metrics`. Labels come from the catalog alone, and a version has series only once it has been called.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skillway_pipeline::counters::latency::BOUNDS_MS;
use skillway_pipeline::counters::meter::OUTCOMES;
use skillway_pipeline::counters::{Latency, Reading, UNROUTED};
use skillway_pipeline::fleet::BreakerState;
use skillway_pipeline::quota::QuotaReading;
use skillway_pipeline::table::Skill;

use crate::api::status::Condition;
use crate::health;
use crate::state::RouterState;

struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP skillway_{name} {help}\n# TYPE skillway_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl std::fmt::Display) {
        let _ = writeln!(self.0, "skillway_{name}{{{labels}}} {value}");
    }

    fn single(&mut self, name: &str, help: &str, value: impl std::fmt::Display) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        let _ = writeln!(self.0, "skillway_{name} {value}");
    }

    fn store(&mut self, shared: &RouterState) {
        let store = shared.pipeline.store.status();
        let has_disk_error = shared.registry.disk_error().is_some();
        let is_registry_full = shared.is_registry_full.load(Relaxed) || has_disk_error;
        let dropped = shared.log.as_ref().map_or(0, |log| log.dropped_from_history());
        self.single(
            "registry_full",
            "Whether etcd has raised its NOSPACE alarm, or the state file takes no writes.",
            u8::from(is_registry_full),
        );
        self.single(
            "store_up",
            "Whether this router can store calls.",
            u8::from(store.up && !has_disk_error),
        );
        self.single(
            "store_full",
            "Whether the store answers but takes no writes.",
            u8::from(store.full),
        );
        self.single("store_keys", "Idempotency keys that the fleet holds.", store.keys);
        self.single("store_max_keys", "The most that it may hold.", store.max_keys);
        self.single(
            "store_shares_nearly_full",
            "Shares of the store that are four fifths used.",
            store.nearly_full.len(),
        );
        self.single("history_dropped_total", "Calls that the history could not take.", dropped);
    }

    fn quotas(&mut self, quotas: &[QuotaReading]) {
        self.family("quota_share_per_second", "gauge", "This router's share of a quota.");
        for quota in quotas {
            self.sample(
                "quota_share_per_second",
                &format!("quota=\"{}\"", quota.name),
                quota.per_second,
            );
        }
        self.family("quota_refused_total", "counter", "Attempts that got no turn in time.");
        for quota in quotas {
            self.sample("quota_refused_total", &format!("quota=\"{}\"", quota.name), quota.refused);
        }
    }

    fn calls(&mut self, readings: &[(String, Reading)]) {
        self.family(
            "calls_total",
            "counter",
            "Calls, by the path that answered or by their error.",
        );
        for (labels, reading) in readings {
            for (outcome, count) in
                OUTCOMES.iter().zip(reading.outcomes).filter(|(_, count)| *count > 0)
            {
                self.sample("calls_total", &format!("{labels},outcome=\"{outcome}\""), count);
            }
        }
        self.family("slow_calls_total", "counter", "Calls that took longer than the promised p95.");
        for (labels, reading) in readings {
            self.sample("slow_calls_total", labels, reading.slow);
        }
        self.family(
            "result_mismatches_total",
            "counter",
            "Results that were passed on although they did not fit their schema.",
        );
        for (labels, reading) in readings.iter().filter(|(_, reading)| reading.mismatched > 0) {
            self.sample("result_mismatches_total", labels, reading.mismatched);
        }
        self.family(
            "call_duration_seconds",
            "histogram",
            "Time from a call's arrival to its answer.",
        );
        for (labels, Reading { latency, micros, .. }) in readings {
            self.histogram("call_duration_seconds", labels, latency, *micros as f64 / 1e6);
        }
    }

    fn histogram(&mut self, name: &str, labels: &str, counts: &Latency, total_seconds: f64) {
        let bounds = BOUNDS_MS.iter().map(|ms| (*ms as f64 / 1e3).to_string());
        let mut total = 0;
        for (bucket, bound) in bounds.chain(["+Inf".into()]).enumerate() {
            total += counts.0.get(bucket).unwrap_or(&0);
            self.sample(&format!("{name}_bucket"), &format!("{labels},le=\"{bound}\""), total);
        }
        self.sample(&format!("{name}_sum"), labels, total_seconds);
        self.sample(&format!("{name}_count"), labels, total);
    }

    /// A skill has these once one of its calls has waited or been refused.
    fn queues(&mut self, skills: &[&Arc<Skill>]) {
        let read = |skill: &&Arc<Skill>| {
            let labels = format!("skill=\"{}\"", skill.id);
            Some((labels, Arc::clone(skill), skill.counters.queue.counts()?))
        };
        let queues: Vec<_> = skills.iter().filter_map(read).collect();
        self.family("queue_length", "gauge", "Calls that wait for an instance.");
        for (labels, skill, _) in &queues {
            self.sample("queue_length", labels, skill.counters.queue.length());
        }
        self.family("queue_wait_seconds", "histogram", "Time that calls waited for an instance.");
        for (labels, _, counts) in &queues {
            let total_seconds = counts.total_wait.as_secs_f64();
            self.histogram("queue_wait_seconds", labels, &counts.waits, total_seconds);
        }
        self.family(
            "concurrency_limit",
            "gauge",
            "The calls that this router now sends a skill's instances at once.",
        );
        for (labels, skill, _) in &queues {
            let replicas = skill.versions.iter().flat_map(|version| &version.replicas);
            let limit: u64 = replicas.map(|it| u64::from(it.report().concurrency_limit)).sum();
            self.sample("concurrency_limit", labels, limit);
        }
        self.family("overload_refusals_total", "counter", "Calls refused for overload, by cause.");
        for (labels, _, counts) in &queues {
            for (cause, count) in &counts.refusals {
                let labels = format!("{labels},cause=\"{}\"", cause.name());
                self.sample("overload_refusals_total", &labels, count);
            }
        }
    }
}

pub fn page(shared: &RouterState) -> String {
    let routing = &shared.pipeline.routing;
    let mut page = Page(String::new());
    let freshness = routing.freshness.borrow().clone();
    let table = routing.table.load_full();
    let skills = table.skills();
    let unwell = health::unwell(&table);
    let age = freshness.confirmed_at.map_or(f64::NAN, |at| at.elapsed().as_secs_f64());
    page.single(
        "table_age_seconds",
        "Time since the registry last vouched for the routing table.",
        age,
    );
    page.single(
        "registry_up",
        "Whether the router is following the registry.",
        u8::from(freshness.is_up()),
    );
    page.single(
        "config_valid",
        "Whether the configuration file, as it is now, is in force.",
        u8::from(shared.settings.error.lock().is_none()),
    );
    page.store(shared);
    page.quotas(&shared.pipeline.quotas.read());
    page.single("skills", "Skills in the table.", skills.len());
    page.single(
        "skills_disabled",
        "Skills that an off switch or the config file disables.",
        table.disabled.len(),
    );
    page.single(
        "calls_awaiting_approval",
        "The whole fleet's calls that wait for approval.",
        shared.pipeline.waiting.borrow().len(),
    );
    page.single("instances", "Workers in the table.", health::count_instances(table.all()));
    page.single(
        "skills_embedded",
        "Skills that search can match by meaning.",
        shared.search_index.embeddings.as_ref().map_or(0, |it| it.count()),
    );
    page.single(
        "calls_in_flight",
        "Calls that hold one of their skill's slots.",
        skills.iter().map(|skill| skill.counters.in_flight.load(Relaxed)).sum::<u32>(),
    );
    page.single(
        "contracts_compiled_total",
        "Times that a contract was compiled, at its first use or after it had left the cache.",
        shared.pipeline.compiled_contracts.compilations(),
    );
    page.single(
        "call_log_dropped_total",
        "Lines that the call log could not take.",
        shared.log.as_ref().map_or(0, |log| log.dropped()),
    );
    let replicas =
        skills.iter().flat_map(|skill| &skill.versions).flat_map(|version| &version.replicas);
    page.single(
        "breakers_open",
        "Breakers that are open or half open.",
        replicas.filter(|it| it.report().breaker != BreakerState::Closed).count(),
    );
    page.family("skills_unwell", "gauge", "Skills that status lists, by their state.");
    for (state, name) in [
        (Condition::Down, "down"),
        (Condition::Degraded, "degraded"),
        (Condition::Warning, "warning"),
    ] {
        page.sample(
            "skills_unwell",
            &format!("state=\"{name}\""),
            unwell.iter().filter(|it| it.state == state).count(),
        );
    }

    // No id, version or name can hold a quote, a backslash or a line break.
    let labels = |skill: &str, version: &str| format!("skill=\"{skill}\",version=\"{version}\"");
    let mut readings = Vec::from_iter(UNROUTED.read().map(|reading| (labels("", ""), reading)));
    let mut with_unreleased: Vec<_> = table.all().collect();
    with_unreleased.sort_unstable_by_key(|skill| &skill.id);
    page.queues(&with_unreleased);
    for skill in with_unreleased {
        readings.extend(
            skill.counters.meter.read().map(|reading| (labels(skill.id.as_str(), ""), reading)),
        );
        for version in &skill.versions {
            let Some(reading) = version.meter.read() else { continue };
            let mut labels = labels(skill.id.as_str(), &version.number.to_string());
            if let Some(build) = &version.build {
                let _ =
                    write!(labels, ",deployment=\"{}\",build=\"{}\"", build.deployment, build.id);
            }
            readings.push((labels, reading));
        }
    }
    page.calls(&readings);
    page.0
}
