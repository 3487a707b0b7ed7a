//! `GET /v1/fleet`: every skill's health and traffic, trouble first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Skill, SkillVersion, Table};
use skillway_registry::OffSwitch;

use crate::api::console::{Departure, Fleet, FleetRouter, FleetSkill, FleetVersion, Page, Traffic};
use crate::api::status::{Condition, Trouble};
use crate::catalog;
use crate::fleet_view::{Rates, RouterReport, Routers};
use crate::health;
use crate::refusal::Reply;
use crate::releases::report;
use crate::routes::extract::{App, Parameters, Who};
use crate::routes::status;
use crate::state::RouterState;

const MAX_PROBLEMS_IN_A_LIST: usize = 10;
const MAX_PROBLEMS_OF_ONE_SKILL: usize = 1000;

/// What is cheap to know of every skill. Only those on the page are described in full.
struct Row {
    id: String,
    /// `None` if it could not be published.
    skill: Option<Arc<Skill>>,
    state: Condition,
    problems: Vec<Trouble>,
    rates: Rates,
}

fn traffic(rates: &Rates) -> Traffic {
    Traffic {
        calls_per_second: rates.calls,
        faults_per_second: rates.faults,
        fallbacks_per_second: rates.fallbacks,
        degraded_per_second: rates.degraded,
        p95_ms: rates.latency.p95_ms(),
        recent: rates.recent,
        recent_indirect: rates.recent_indirect,
    }
}

fn describe_version(version: &Arc<SkillVersion>, problems: &[Trouble]) -> FleetVersion {
    let is_its_breaker = |it: &&Trouble| {
        it.last_fault_ms.is_some()
            && it.version == version.number
            && it.build == version.build_label()
    };
    let instances_with_open_breakers: HashSet<_> =
        problems.iter().filter(is_its_breaker).map(|it| &it.instance).collect();
    FleetVersion {
        version: version.number.clone(),
        build: version.build_label(),
        instances: version.replicas.len(),
        breakers_open: instances_with_open_breakers.len(),
        flow: version.published.is_flow,
    }
}

fn off_switch(skill: &Skill, caller: &Caller) -> Option<OffSwitch> {
    let mut switch = OffSwitch::clone(skill.disabled.as_ref()?);
    if !caller.admin {
        switch.reason.clear();
        switch.by.clear();
    }
    Some(switch)
}

impl Row {
    fn is_disabled(&self) -> bool {
        self.skill.as_ref().is_some_and(|skill| skill.disabled.is_some())
    }
}

fn describe(mut row: Row, caller: &Caller, max_problems: usize) -> FleetSkill {
    if !caller.admin {
        for problem in &mut row.problems {
            problem.routers.clear();
            problem.callers.clear();
        }
    }
    let skill = row.skill.as_deref();
    let stable = skill.and_then(|skill| skill.stable_version());
    FleetSkill {
        id: row.id,
        published: skill.is_some(),
        state: row.state,
        versions: skill
            .iter()
            .flat_map(|skill| skill.current_versions())
            .map(|version| describe_version(version, &row.problems))
            .collect(),
        problems: row.problems.into_iter().take(max_problems).collect(),
        rollout: row.skill.as_ref().map(report::of_skill),
        qos: stable.map(|it| it.published.document()["qos"].clone()).unwrap_or_default(),
        traffic: traffic(&row.rates),
        disabled: skill.and_then(|skill| off_switch(skill, caller)),
    }
}

fn rows(shared: &RouterState, table: &Table, caller: &Caller, routers: &Routers) -> Vec<Row> {
    let mut rates = routers.rates();
    let mut unwell: HashMap<_, _> = routers
        .unwell(&shared.fleet_view, table)
        .into_iter()
        .map(|it| (it.id.clone(), it))
        .collect();
    let published = table.each().filter(|skill| catalog::may_see(shared, caller, skill));
    let unpublished =
        table.refused.keys().filter(|id| caller.admin && table.find(id.as_str()).is_none());
    let row = |id: String| {
        let unwell = unwell.remove(&id);
        Row {
            skill: table.find(&id).cloned(),
            state: unwell.as_ref().map_or(Condition::Healthy, |it| it.state),
            problems: unwell.map(|it| it.problems).unwrap_or_default(),
            rates: rates.remove(&id).unwrap_or_default(),
            id,
        }
    };
    published.map(|skill| &skill.id).chain(unpublished).map(ToString::to_string).map(row).collect()
}

/// A router of release 445ce4d reports no total.
fn total_of(report: &RouterReport) -> Rates {
    report.total.clone().unwrap_or_else(|| sum(report.skills.values()))
}

fn sum<'a>(all: impl Iterator<Item = &'a Rates>) -> Rates {
    let mut sum = Rates::default();
    all.for_each(|rates| sum.add(rates));
    sum
}

/// For an admin, every call counts once. Anyone else gets the sum of the skills that it may see.
fn total_traffic(routers: &Routers, rows: &[Row], caller: &Caller) -> Traffic {
    if caller.admin {
        traffic(&sum(Vec::from_iter(routers.fresh().map(total_of)).iter()))
    } else {
        traffic(&sum(rows.iter().map(|row| &row.rates)))
    }
}

fn router_list(routers: &Routers) -> Vec<FleetRouter> {
    let describe = |(id, report): (&String, &RouterReport)| {
        let identity = Some(&report.identity).filter(|it| !it.version.is_empty());
        FleetRouter {
            name: report.identity.name.clone(),
            is_this_one: routers.is_own(id),
            console_url: identity.map(|it| it.console_url.clone()),
            version: identity.map(|it| it.version.clone()),
            started_ms: identity.map(|it| it.started_ms),
            traffic: report.is_fresh().then(|| traffic(&total_of(report))),
        }
    };
    let mut list = Vec::from_iter(routers.reports.iter().map(describe));
    list.sort_by(|a, b| a.name.cmp(&b.name));
    list
}

fn departures(shared: &RouterState, rows: &[Row], caller: &Caller, page: &Page) -> Vec<Departure> {
    let visible: HashSet<&str> = rows.iter().map(|row| row.id.as_str()).collect();
    shared.fleet_view.departures(|id| {
        (caller.admin || visible.contains(id)) && page.id.as_ref().is_none_or(|only| only == id)
    })
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<Page>,
) -> Reply<Fleet> {
    let routers = Routers::watch(&shared.fleet_view).await;
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let mut rows = rows(shared, &table, &caller, &routers);
        let reporting = routers.fresh().count();
        let visible =
            table.all().filter(|skill| caller.admin || catalog::may_see(shared, &caller, skill));
        let count = |state| rows.iter().filter(|row| row.state == state).count();
        let summary = Fleet {
            registry: status::of_registry(shared),
            config_error: shared.settings.error.lock().clone().filter(|_| caller.admin),
            routers: reporting,
            silent_routers: routers.reports.len() - reporting,
            knows_all_routers: routers.is_complete,
            router_list: if caller.admin { router_list(&routers) } else { Vec::new() },
            instances: health::count_instances(visible),
            departures: departures(shared, &rows, &caller, &page),
            total: rows.len(),
            traffic: total_traffic(&routers, &rows, &caller),
            down: count(Condition::Down),
            degraded: count(Condition::Degraded),
            warning: count(Condition::Warning),
            disabled: rows.iter().filter(|row| row.is_disabled()).count(),
            matching: 0,
            skills: Vec::new(),
        };
        rows.retain(|row| page.finds(&row.id));
        // Not by rate, which would shuffle the rows at every look.
        rows.sort_by_cached_key(|row| {
            (
                Reverse(row.is_disabled()),
                row.state,
                Reverse(row.rates.recent.faults + row.rates.recent.fallbacks > 0),
                Reverse(row.rates.recent.calls > 0),
                row.id.clone(),
            )
        });
        let max_problems =
            if page.id.is_some() { MAX_PROBLEMS_OF_ONE_SKILL } else { MAX_PROBLEMS_IN_A_LIST };
        Fleet {
            matching: rows.len(),
            skills: page.of(rows).map(|row| describe(row, &caller, max_problems)).collect(),
            ..summary
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}
