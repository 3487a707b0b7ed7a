//! `GET /v1/fleet`: every skill's health and traffic, trouble first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use skillway_pipeline::fleet::BreakerState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Skill, SkillVersion, Table};
use skillway_registry::OffSwitch;

use crate::api::console::{Fleet, FleetSkill, FleetVersion, Page, Traffic};
use crate::api::status::{Condition, Trouble};
use crate::catalog;
use crate::live_traffic::Rates;
use crate::observe::health;
use crate::refusal::Reply;
use crate::releases::report;
use crate::routes::extract::{App, Parameters, Who};
use crate::routes::status;
use crate::state::RouterState;

const MAX_PROBLEMS: usize = 10;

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
        p95_ms: rates.latency.p95_ms(),
    }
}

fn describe_version(version: &Arc<SkillVersion>) -> FleetVersion {
    let breakers = version.replicas.iter().map(|replica| replica.report().breaker);
    FleetVersion {
        version: version.number.clone(),
        build: version.build_label(),
        instances: version.replicas.len(),
        breakers_open: breakers.filter(|breaker| *breaker != BreakerState::Closed).count(),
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

fn describe(row: Row, caller: &Caller) -> FleetSkill {
    let skill = row.skill.as_deref();
    let stable = skill.and_then(|skill| skill.stable_version());
    FleetSkill {
        id: row.id,
        published: skill.is_some(),
        state: row.state,
        problems: row.problems.into_iter().take(MAX_PROBLEMS).collect(),
        versions: skill
            .iter()
            .flat_map(|skill| skill.current_versions())
            .map(describe_version)
            .collect(),
        rollout: row.skill.as_ref().map(report::of_skill),
        qos: stable.map(|it| it.published.document()["qos"].clone()).unwrap_or_default(),
        traffic: traffic(&row.rates),
        disabled: skill.and_then(|skill| off_switch(skill, caller)),
    }
}

fn rows(
    shared: &RouterState,
    table: &Table,
    caller: &Caller,
    mut rates: BTreeMap<String, Rates>,
) -> Vec<Row> {
    let mut unwell: HashMap<_, _> =
        health::unwell(table).into_iter().map(|it| (it.id.clone(), it)).collect();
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

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<Page>,
) -> Reply<Fleet> {
    let (rates, routers) = shared.live_traffic.take().await;
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let mut rows = rows(shared, &table, &caller, rates);
        let mut all_rates = Rates::default();
        for row in &rows {
            all_rates.add(&row.rates);
        }
        let count = |state| rows.iter().filter(|row| row.state == state).count();
        let summary = Fleet {
            registry: status::of_registry(shared),
            config_error: shared.settings.error.lock().clone().filter(|_| caller.admin),
            routers,
            instances: health::count_instances(&table),
            total: rows.len(),
            traffic: traffic(&all_rates),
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
                Reverse(row.rates.faults > 0.0),
                Reverse(row.rates.calls > 0.0),
                row.id.clone(),
            )
        });
        Fleet {
            matching: rows.len(),
            skills: page.of(rows).map(|row| describe(row, &caller)).collect(),
            ..summary
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}
