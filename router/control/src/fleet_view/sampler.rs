//! The task that takes this router's samples, and shares them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use skillway_pipeline::clock::now_ms;
use tokio::time::sleep;

use super::traffic::TrafficSampler;
use super::{FleetView, Rates, RouterReport, Watching, merge, reports, watching};
use crate::registry_patience::unless_away;

const TICK: Duration = Duration::from_secs(2);
/// With nobody looking, a sample is needed only to date what happens.
const TICKS_BETWEEN_UNWATCHED_SAMPLES: u64 = 3;
/// These keep a report within what etcd takes.
const MAX_SKILLS: usize = 500;
const MAX_UNWELL: usize = 100;
const MAX_PROBLEMS: usize = 1000;

pub async fn keep_sampling(view: Arc<FleetView>) {
    view.pipeline.routing.loaded().await;
    let presence = view.pipeline.store.presence();
    let mut announcements = presence.announcements();
    let mut is_introduced = false;
    let mut traffic = TrafficSampler::new();
    let mut has_news = false;
    for tick in 0.. {
        // So that `status` on another router knows of failing calls, with no console open.
        let request = request_to_watch(&view).await.or(has_news.then(Watching::default));
        if request.is_some() || tick % TICKS_BETWEEN_UNWATCHED_SAMPLES == 0 {
            let sampled = view.clone();
            let asked = request.clone();
            // With a large fleet a sample takes some milliseconds.
            let sampling = tokio::task::spawn_blocking(move || {
                (sample(&sampled, &mut traffic, asked.as_ref()), traffic)
            });
            let Ok(returned) = sampling.await else { return };
            (has_news, traffic) = returned;
        }
        // The report goes with the router's lease, and says who the router is even when nobody looks.
        is_introduced &= !announcements.has_changed().unwrap_or(false);
        announcements.mark_unchanged();
        if request.is_some() || !is_introduced {
            let report = view.own_report.lock().clone();
            let shelf = reports(&view.registry);
            is_introduced =
                unless_away(&view.pipeline, shelf.put_while(presence, view.router_id(), &report))
                    .await
                    .is_some();
        }
        sleep(TICK).await;
    }
}

/// `None` if no console is looking.
async fn request_to_watch(view: &FleetView) -> Option<Watching> {
    let mut request = view.asked.lock().clone();
    if let Some(Some(of_others)) =
        unless_away(&view.pipeline, watching(&view.registry).get("console")).await
    {
        request.until_ms = request.until_ms.max(of_others.until_ms);
        request.in_doubt = of_others.in_doubt;
    }
    (request.until_ms > now_ms()).then_some(request)
}

/// Returns whether this router's calls meet trouble that other routers may not see.
fn sample(view: &FleetView, traffic: &mut TrafficSampler, request: Option<&Watching>) -> bool {
    let table = view.pipeline.routing.table.load_full();
    view.departures.lock().look(&table);
    let mut unwell = view.first_seen.lock().examine(&table);
    let (total, skills) = traffic.sample(&table, request.is_some());
    let has_news = skills.values().any(Rates::is_failing)
        || unwell.iter().flat_map(|skill| &skill.problems).any(merge::is_news);
    let mut report = RouterReport {
        identity: view.identity.get().cloned().unwrap_or_default(),
        ..RouterReport::default()
    };
    if let Some(request) = request {
        let mut skills = Vec::from_iter(skills);
        skills.sort_by_key(|(_, it)| {
            Reverse((it.recent.faults + it.recent.fallbacks, it.recent.calls))
        });
        unwell.truncate(MAX_UNWELL);
        let problems_for_each = MAX_PROBLEMS / unwell.len().max(1);
        for skill in &mut unwell {
            skill
                .problems
                .sort_by_key(|problem| (!merge::is_news(problem), problem.last_fault_ms.is_none()));
            skill.problems.truncate(problems_for_each);
        }
        report.at_ms = now_ms();
        report.total = Some(total);
        report.skills = skills.into_iter().take(MAX_SKILLS).collect();
        report.unwell = unwell;
        report.answered_ms = merge::last_answers(&table, &request.in_doubt);
    }
    *view.own_report.lock() = report;
    has_news
}
