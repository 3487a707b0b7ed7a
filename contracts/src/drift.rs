//! Changes of meaning that a schema misses, found by giving two versions the same calls.
//!
//! Only places, forms and counts are kept, never values, so a report can be stored and shared.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::clip;

const MAX_PLACES: usize = 200;
const MAX_KINDS_PER_PLACE: usize = 4;
const DATES: [(&str, &str); 7] = [
    ("%Y-%m-%d", "YYYY-MM-DD"),
    ("%d/%m/%Y", "DD/MM/YYYY"),
    ("%m/%d/%Y", "MM/DD/YYYY"),
    ("%Y/%m/%d", "YYYY/MM/DD"),
    ("%d.%m.%Y", "DD.MM.YYYY"),
    ("%d-%m-%Y", "DD-MM-YYYY"),
    ("%Y%m%d", "YYYYMMDD"),
];

/// A call's result, or the code of its error.
pub type Answer = Result<Value, String>;

/// What has differed so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drift {
    compared: u64,
    /// Places that differ between two runs of the old version.
    noisy: BTreeSet<String>,
    /// By place and description, the calls that showed it.
    seen: BTreeMap<String, BTreeMap<String, u64>>,
}

/// One way in which the new version answers differently.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// A place in the result, such as `result.days[].date`.
    #[serde(rename = "where")]
    pub place: String,
    /// How it differs.
    pub message: String,
    /// How many calls showed it.
    pub calls: u64,
}

impl Drift {
    /// Takes the answers to one call: two from the old version and one from the new.
    pub fn observe(&mut self, old: &Answer, old_again: &Answer, new: &Answer) {
        let mut other = Self { compared: 1, ..Self::default() };
        other.noisy = differences(old, old_again).into_iter().map(|(place, _)| place).collect();
        for (place, message) in differences(old, new) {
            other.seen.entry(place).or_default().insert(message, 1);
        }
        // An old version that failed once says nothing about the fields of its results.
        if other.noisy.remove("outcome") {
            return;
        }
        self.merge(&other);
    }

    /// Adds what another observer saw.
    pub fn merge(&mut self, other: &Self) {
        self.compared += other.compared;
        let room = MAX_PLACES.saturating_sub(self.noisy.len());
        self.noisy.extend(other.noisy.iter().take(room).cloned());
        for (place, kinds) in &other.seen {
            if self.seen.len() < MAX_PLACES || self.seen.contains_key(place) {
                let known = self.seen.entry(place.clone()).or_default();
                for (message, calls) in kinds {
                    if known.len() < MAX_KINDS_PER_PLACE || known.contains_key(message) {
                        *known.entry(message.clone()).or_default() += calls;
                    }
                }
            }
        }
    }

    /// How many calls were compared.
    pub fn compared(&self) -> u64 {
        self.compared
    }

    /// The places that are left out, because the old version does not agree with itself there.
    pub fn ignored(&self) -> Vec<&str> {
        self.noisy.iter().map(String::as_str).collect()
    }

    /// The most frequent first.
    pub fn findings(&self) -> Vec<Finding> {
        let is_under = |place: &str, noisy: &String| {
            place
                .strip_prefix(noisy.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let steady = self
            .seen
            .iter()
            .filter(|(place, _)| !self.noisy.iter().any(|noisy| is_under(place, noisy)));
        let mut findings: Vec<Finding> = steady
            .flat_map(|(place, kinds)| {
                kinds.iter().map(|(message, calls)| Finding {
                    place: place.clone(),
                    message: message.clone(),
                    calls: *calls,
                })
            })
            .collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.calls));
        findings
    }
}

fn differences(old: &Answer, new: &Answer) -> Vec<(String, String)> {
    let (mut found, name) =
        (Vec::new(), |answer: &Answer| answer.as_ref().err().cloned().unwrap_or("a result".into()));
    match (old, new) {
        (Ok(old), Ok(new)) => compare("result", old, new, &mut found),
        _ if old != new => {
            found.push(("outcome".into(), format!("was {}, and is now {}", name(old), name(new))))
        }
        _ => {}
    }
    found
}

fn compare(place: &str, old: &Value, new: &Value, found: &mut Vec<(String, String)>) {
    let sorted = |items: &[Value]| items.iter().map(Value::to_string).collect::<BTreeSet<_>>();
    let message = match (old, new) {
        _ if old == new || found.len() >= 10 * MAX_PLACES => return,
        (Value::Object(before), Value::Object(after)) => {
            // A field that only the new version has surprises nobody.
            for (name, value) in before {
                let place = format!("{place}.{}", clip(name, 60));
                match after.get(name) {
                    Some(other) => compare(&place, value, other, found),
                    None => found.push((place, "is no longer there".into())),
                }
            }
            return;
        }
        (Value::Array(before), Value::Array(after)) if before.len() != after.len() => {
            format!("has {} items", if after.len() < before.len() { "fewer" } else { "more" })
        }
        (Value::Array(before), Value::Array(after)) if sorted(before) == sorted(after) => {
            "is in another order".into()
        }
        (Value::Array(before), Value::Array(after)) => {
            let place = format!("{place}[]");
            return before
                .iter()
                .zip(after)
                .for_each(|(old, new)| compare(&place, old, new, found));
        }
        (Value::Number(before), Value::Number(after)) => {
            match after.as_f64().zip(before.as_f64()) {
                Some((after, before)) if after == before && (old.is_f64() || new.is_f64()) => {
                    return;
                }
                Some((after, before)) => scale(after / before),
                None => scale(f64::NAN),
            }
        }
        (Value::String(before), Value::String(after)) => text(before, after),
        _ => format!("was {}, and is now {}", kind(old), kind(new))
            .replace("was a boolean, and is now a boolean", "has the opposite value"),
    };
    found.push((place.into(), message));
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

fn scale(ratio: f64) -> String {
    let is_near = |factor: &f64, ratio: f64| (ratio / factor - 1.0).abs() < 1e-6;
    let units = [10.0, 60.0, 100.0, 1000.0, 1024.0, 3600.0, 1e6];
    match (
        units.iter().find(|unit| is_near(unit, ratio)),
        units.iter().find(|unit| is_near(unit, 1.0 / ratio)),
    ) {
        (Some(unit), _) => format!("is {unit} times as large, as if in another unit"),
        (_, Some(unit)) => format!("is {unit} times as small, as if in another unit"),
        _ if ratio == -1.0 => "has the opposite sign".into(),
        _ => "has another value".into(),
    }
}

fn text(old: &str, new: &str) -> String {
    let readings = |text| {
        DATES.iter().filter_map(move |(form, name)| {
            Some((jiff::civil::Date::strptime(form, text).ok()?, *name))
        })
    };
    let respelled = readings(old)
        .find_map(|(day, was)| Some((was, readings(new).find(|other| other.0 == day)?.1)));
    let form = |text: &str| {
        let mut form: Vec<char> = text
            .chars()
            .map(|c| {
                if c.is_numeric() {
                    '9'
                } else if c.is_alphabetic() {
                    'a'
                } else {
                    c
                }
            })
            .collect();
        form.dedup();
        String::from_iter(form)
    };
    match respelled {
        Some((was, is)) => format!("was a date as {was}, and is now {is}"),
        None if old.to_lowercase() == new.to_lowercase() => "differs in case".into(),
        None if old.starts_with(new.trim_end_matches(['.', '…'])) => "is cut short".into(),
        None if form(old) != form(new)
            && form(old).len().max(form(new).len()) <= 24
            && form(old).contains('9') =>
        {
            format!("had the form {}, and now has {}", form(old), form(new))
        }
        None => "has another value".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn changes_of_meaning_are_named_and_noise_is_left_out() {
        let old = |id| {
            Ok(json!({"id": id, "days": [{"on": "2026-12-25"}], "price": 1.5, "tags": [1, 2]}))
        };
        let new = Ok(
            json!({"id": 3, "days": [{"on": "25/12/2026"}], "price": 150, "tags": [2, 1], "more": 1}),
        );
        let mut drift = Drift::default();
        drift.observe(&old(1), &old(1), &new);
        drift.observe(&old(1), &old(2), &new);
        drift.observe(&old(1), &Err("timeout".into()), &new);
        let found: Vec<String> = drift
            .findings()
            .iter()
            .map(|it| format!("{} {} {}", it.calls, it.place, it.message))
            .collect();
        let expected = [
            "2 result.days[].on was a date as YYYY-MM-DD, and is now DD/MM/YYYY",
            "2 result.price is 100 times as large, as if in another unit",
            "2 result.tags is in another order",
        ];
        assert_eq!(
            (found, drift.ignored()),
            (expected.map(String::from).into(), vec!["result.id"])
        );
    }
}
