//! Changes to the arguments that are accepted and the results that are promised.

use serde_json::Value;

use super::enforced::{Document, losable, reachable};
use super::gaps::{Cause, Finder, Gap};
use super::sample::Sampler;
use super::{Change, Kind};
use crate::model::Validation;
use crate::{Checker, Contract};

type Side<'a> = (&'a Contract, &'a Checker);

fn takes_as_sent(checker: &Checker, value: &Value) -> bool {
    checker.arguments(value.to_string().as_bytes()).is_ok_and(|checked| checked.rewritten.is_none())
}

/// Why a caller of this version could never get `value`, if that is so.
fn never_gives((contract, checker): Side, value: &Value) -> Option<String> {
    let mut lost = losable(contract);
    lost.retain(|field| value.get(field).is_none());
    match checker.result(value.to_string().as_bytes(), &lost) {
        Ok(checked) => {
            checked.filled.first().map(|filled| format!("{filled} would have been filled"))
        }
        Err(problems) => Some(problems.to_string()),
    }
}

pub(super) fn changes(old: Side, new: Side) -> Vec<Change> {
    let refusal = |value: &Value| {
        new.1.arguments(value.to_string().as_bytes()).err().map(|it| it.to_string())
    };
    let (was, is) = (Document::arguments(old.0), Document::arguments(new.0));
    let mut changes = losses(
        &was,
        &is,
        "arguments",
        |value| refusal(value).filter(|_| takes_as_sent(old.1, value)),
        |cause| match cause {
            Cause::Undeclared => "is no longer accepted",
            Cause::Required => "is now required",
            _ => "accepts less",
        },
    );
    gains(&is, &was, "arguments", &mut changes, |cause| match cause {
        Cause::Undeclared => (Kind::NonBreaking, "is a new optional input"),
        Cause::Required => (Kind::NonBreaking, "is no longer required"),
        _ => (Kind::NonBreaking, "accepts more"),
    });
    if (old.0.spec().validation, new.0.spec().validation)
        == (Validation::Assisted, Validation::Schema)
    {
        // Whatever is valid is repaired from its own JSON text, so one valid value makes a witness.
        let texts = Sampler::new(&was.closed, was.draft, &[]).many("", 20).into_iter();
        let witness = texts.map(|value| Value::from(value.to_string())).find(|text| {
            old.1.arguments(text.to_string().as_bytes()).is_ok() && refusal(text).is_some()
        });
        let kind = if witness.is_some() { Kind::Breaking } else { Kind::Unknown };
        changes.push(Change {
            witness,
            ..Change::new(kind, "validation", "arguments are no longer repaired")
        });
    }

    let (gave, gives) = (Document::results(old.0), Document::results(new.0));
    let surprise =
        |value: &Value| never_gives(old, value).filter(|_| never_gives(new, value).is_none());
    changes.extend(losses(&gives, &gave, "result", surprise, |cause| match cause {
        Cause::Undeclared => "is new, and the old schema ruled out other fields",
        Cause::Required => "may now be missing",
        Cause::Described => "is no longer described",
        _ => "may hold values that it could not",
    }));
    if !losable(old.0).is_empty()
        && changes
            .iter()
            .all(|change| !change.place.starts_with("result") || change.kind != Kind::Breaking)
    {
        // A healthy answer was promised its capabilities' fields too.
        let flaw = |checker: &Checker, value: &Value| {
            checker.result(value.to_string().as_bytes(), &[]).err()
        };
        let surprise = |value: &Value| {
            flaw(old.1, value).filter(|_| flaw(new.1, value).is_none()).map(|it| it.to_string())
        };
        let lost = losses(
            &Document::healthy_results(new.0),
            &Document::healthy_results(old.0),
            "result",
            surprise,
            |_| "may now be missing from a healthy answer",
        );
        changes.extend(lost.into_iter().filter(|change| change.kind == Kind::Breaking));
    }
    gains(&gave, &gives, "result", &mut changes, |cause| match cause {
        Cause::Undeclared => (Kind::Behavioural, "is no longer returned"),
        Cause::Described => (Kind::NonBreaking, "is a new output field"),
        Cause::Required => (Kind::NonBreaking, "is now always there"),
        _ => (Kind::NonBreaking, "is promised more narrowly"),
    });
    let (before, after) = (old.0.to_value(), new.0.to_value());
    for key in ["input_schema", "output_schema"] {
        changes.extend(wording(&before[key], &after[key], key));
    }
    changes
}

/// `confirm` gives the real check's complaint about a value, if the value is a witness.
fn losses(
    from: &Document,
    to: &Document,
    root: &str,
    confirm: impl Fn(&Value) -> Option<String>,
    describe: fn(Cause) -> &'static str,
) -> Vec<Change> {
    let judge = |Gap { place, cause, suspects }| {
        let place = format!("{root}{place}");
        match suspects.into_iter().find_map(|value| Some((confirm(&value)?, value))) {
            Some((why, witness)) => {
                let message = match cause {
                    Cause::Values | Cause::Described => format!("{} ({why})", describe(cause)),
                    _ => describe(cause).into(),
                };
                Change { witness: Some(witness), ..Change::new(Kind::Breaking, place, message) }
            }
            None => Change::new(
                Kind::Unknown,
                place,
                "changed, with neither a proof that this is safe nor a value that breaks",
            ),
        }
    };
    let mut finder = Finder::new(from, to, true);
    let changes: Vec<Change> = finder.by_parts().into_iter().map(judge).collect();
    if changes.is_empty() || changes.iter().any(|change| change.kind == Kind::Breaking) {
        return changes;
    }
    match finder.as_a_whole().map(judge) {
        Some(change) if change.kind == Kind::Unknown => changes,
        decided => Vec::from_iter(decided),
    }
}

/// Adds what differs in the harmless direction, at places that are not reported already.
fn gains(
    from: &Document,
    to: &Document,
    root: &str,
    changes: &mut Vec<Change>,
    describe: fn(Cause) -> (Kind, &'static str),
) {
    let mut gaps = Finder::new(from, to, false).by_parts();
    gaps.sort_by_key(|gap| gap.cause == Cause::Required);
    for gap in gaps {
        let (place, (kind, message)) = (format!("{root}{}", gap.place), describe(gap.cause));
        if changes.iter().all(|change| change.place != place) {
            changes.push(Change::new(kind, place, message));
        }
    }
}

/// A model reads descriptions, and a skill applies defaults, though neither decides what is valid.
fn wording(old: &Value, new: &Value, root: &str) -> Vec<Change> {
    let mut changes = Vec::new();
    for (at, was) in reachable(old, vec![String::new()]).into_iter().rev() {
        let Some(is) = new.pointer(&at) else { continue };
        for keyword in ["description", "title", "default", "examples", "deprecated", "format"] {
            let is_enforced = keyword == "format" && root == "input_schema";
            if was[keyword] != is[keyword] && !is_enforced {
                changes.push(Change::new(
                    Kind::Behavioural,
                    format!("{root}{at}"),
                    format!("its {keyword} changed"),
                ));
            }
        }
    }
    changes
}
