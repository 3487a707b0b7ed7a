//! Changes to everything in a contract but its schemas.

use super::{Change, Kind};
use crate::Contract;
use crate::model::{Qos, ResultCheck, Share, Validation};
use crate::text::clip;

/// Keys whose every change leaves the same calls valid.
const BEHAVIOURAL: [(&str, &str); 11] = [
    ("description", "a model may pick the skill at other times"),
    ("when_to_use", "a model may pick the skill at other times"),
    ("examples", "search may find the skill by other words"),
    ("degraded", "degraded answers may differ"),
    ("fallback", "answers during an outage may differ"),
    ("timeout_ms", "calls have another deadline"),
    ("retry_policy", "calls are repeated differently"),
    ("replicas", "calls are spread differently"),
    ("endpoints", "answers may come from another source"),
    ("flow", "other steps may run"),
    ("max_result_bytes", "results are cut elsewhere over MCP"),
];

/// Keys that break callers when they come or change, with what callers then meet.
const GUARDS: [(&str, &str); 3] = [
    ("idempotency", "a call may be replayed or refused that would have run"),
    ("approval", "a call may be answered as pending"),
    ("job", "a call may be answered as pending"),
];

/// Each promise, and whether less of it is better.
fn qos(qos: &Qos) -> [(&'static str, Option<f64>, bool); 6] {
    let share = |share: &Option<Share>| {
        share.as_ref().and_then(Share::fraction).map(|it| (it * 1e9).round() / 1e9)
    };
    [
        ("p95_latency_ms", qos.p95_latency_ms, true),
        ("availability", share(&qos.availability), false),
        ("max_error_rate", share(&qos.max_error_rate), true),
        ("min_throughput_rps", qos.min_throughput_rps, false),
        ("max_memory_mb", qos.max_memory_mb, true),
        ("max_cpu", qos.max_cpu, true),
    ]
}

pub(super) fn changes(old: &Contract, new: &Contract) -> Vec<Change> {
    use Kind::{Behavioural, Breaking, NonBreaking};
    let (was, is, mut changes) = (old.spec(), new.spec(), Vec::new());
    if old.id() != new.id() {
        let kind = if new.former_ids().contains(old.id()) { NonBreaking } else { Breaking };
        changes.push(Change::new(kind, "name", format!("{} is now {}", old.id(), new.id())));
    }
    match (was.internal, is.internal) {
        (false, true) => {
            changes.push(Change::new(Breaking, "internal", "only flows and fallbacks reach it now"))
        }
        (true, false) => {
            changes.push(Change::new(NonBreaking, "internal", "callers can reach it now"))
        }
        _ => {}
    }
    if old.effect() != new.effect() {
        let kind = if new.effect() > old.effect() { Breaking } else { Behavioural };
        let message = format!("{:?} is now {:?}", old.effect(), new.effect()).to_lowercase();
        changes.push(Change::new(kind, "effect", message));
    }
    if (was.validation, is.validation) == (Validation::Schema, Validation::Assisted) {
        changes.push(Change::new(Behavioural, "validation", "arguments are now repaired"));
    }

    if was.result_check != is.result_check {
        changes.push(match is.result_check {
            ResultCheck::Report => {
                Change::new(Breaking, "result_check", "results may not fit output_schema now")
            }
            ResultCheck::Enforce => Change::new(
                Behavioural,
                "result_check",
                "a result that does not fit is now a fault",
            ),
        });
    }

    let mut lists =
        |place: &str, names: fn(&Contract) -> Vec<String>, [if_added, if_removed]: [Kind; 2]| {
            for (has, lacks, kind, verb) in
                [(new, old, if_added, "added"), (old, new, if_removed, "removed")]
            {
                let only = names(has).into_iter().filter(|name| !names(lacks).contains(name));
                changes.extend(only.map(|name| {
                    Change::new(kind, place, format!("{:?} was {verb}", clip(&name, 120)))
                }));
            }
        };
    let (offered, demanded) = ([NonBreaking, Breaking], [Breaking, NonBreaking]);
    lists("errors", |it| it.spec().errors.keys().cloned().collect(), offered);
    lists("capabilities", |it| it.spec().capabilities.clone(), offered);
    lists(
        "semantics",
        |it| it.spec().semantics.iter().map(|it| it.promise.clone()).collect(),
        offered,
    );
    lists("formerly", |it| it.former_ids().iter().map(ToString::to_string).collect(), offered);
    lists("permissions.scopes", |it| it.spec().permissions.scopes.clone(), demanded);
    lists(
        "permissions.paths",
        |it| {
            it.spec()
                .permissions
                .paths
                .iter()
                .map(|(path, root)| format!("{path} under {root}"))
                .collect()
        },
        demanded,
    );
    lists("injected", |it| it.spec().injected.clone(), demanded);

    for ((name, before, less_is_better), (_, after, _)) in
        qos(&was.qos).into_iter().zip(qos(&is.qos))
    {
        let (kind, message) = match (before, after) {
            (None, Some(after)) => (NonBreaking, format!("{after} is now promised")),
            (Some(before), None) => (Breaking, format!("{before} is no longer promised")),
            (Some(before), Some(after)) if before != after => {
                let kind = if (after < before) == less_is_better { NonBreaking } else { Breaking };
                (kind, format!("{before} is now {after}"))
            }
            _ => continue,
        };
        changes.push(Change::new(kind, format!("qos.{name}"), message));
    }

    let (before, after) = (old.to_value(), new.to_value());
    for code in was.errors.keys().filter(|code| is.errors.contains_key(*code)) {
        if before["errors"][code] != after["errors"][code] {
            changes.push(Change::new(Behavioural, format!("errors.{code}"), "its wording changed"));
        }
    }
    for (key, effect) in GUARDS.into_iter().filter(|(key, _)| before[key] != after[key]) {
        changes.push(match (before[key].is_null(), after[key].is_null()) {
            (_, true) => Change::new(Behavioural, key, "was removed"),
            (true, _) => Change::new(Breaking, key, format!("is new, so {effect}")),
            _ => Change::new(Breaking, key, format!("changed, so {effect}")),
        });
    }
    for (key, effect) in BEHAVIOURAL.into_iter().filter(|(key, _)| before[key] != after[key]) {
        changes.push(Change::new(Behavioural, key, format!("changed, so {effect}")));
    }
    changes
}
