//! The routers that are alive, and what they have last reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Table;
use skillway_registry::Error;

use super::{FleetView, Rates, RouterReport, Watching, merge, reports, watching};
use crate::api::status::{Trouble, Unwell};
use crate::health;
use crate::registry_patience::unless_away;

const WATCHED_FOR_MS: i64 = 60_000;

pub(crate) struct Routers {
    own_id: String,
    /// By the routers' ids.
    pub(crate) reports: BTreeMap<String, RouterReport>,
    /// False if the registry did not say in time which others there are.
    pub(crate) is_complete: bool,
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
        let reports = unless_away(&view.pipeline, reading).await;
        let is_complete = reports.is_some();
        let mut reports = reports.unwrap_or_default();
        let identity = view.identity.get().cloned().unwrap_or_default();
        for report in reports.values_mut() {
            report.identity.adapt_to_reader(&identity);
        }
        reports.insert(
            view.router_id().to_owned(),
            RouterReport { identity, ..view.own_report.lock().clone() },
        );
        Self { own_id: view.router_id().to_owned(), reports, is_complete }
    }

    /// The same, and has all routers go on reporting for a while.
    pub(crate) async fn watch(view: &Arc<FleetView>) -> Self {
        let routers = Self::read(view).await;
        let wanted = Watching {
            until_ms: now_ms() + WATCHED_FOR_MS,
            in_doubt: merge::in_doubt(routers.fresh()),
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
        own.answered_ms = merge::last_answers(table, &merge::in_doubt(self.fresh()));
        let mut all = vec![&own];
        all.extend(self.others().filter(|report| report.is_fresh()));
        let if_closed =
            |id: &str, problem: &Trouble| health::condition_if_closed(table, id, problem);
        merge::merge(table, &all, &self.rates(), &if_closed)
    }
}
