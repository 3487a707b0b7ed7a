//! Repairs that lose nothing and guess nothing.
//!
//! Each starts from an error that the validator found, so valid arguments can never be touched.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde_json::Value;

use crate::json;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Repair {
    /// A JSON Pointer.
    pub(super) path: String,
    /// The JSON to put there, or `None` to remove the member.
    pub(super) text: Option<String>,
    pub(super) what: &'static str,
}

/// The repairs that would mend `error` in `arguments`, or none if there is no sure way to.
pub(super) fn for_error(error: &ValidationError, arguments: &Value) -> Vec<Repair> {
    let path = error.instance_path().as_str();
    let repair = |text, what| vec![Repair { path: path.into(), text, what }];
    // The error's own copy of the value would be parsed anew for each error.
    match (error.kind(), arguments.pointer(path)) {
        // This one can be about a field that must not be there at all, and those are never dropped.
        (Kind::FalseSchema, _) => Vec::new(),
        (_, Some(Value::Null))
            if path
                .rsplit_once('/')
                .and_then(|(parent, _)| arguments.pointer(parent))
                .is_some_and(Value::is_object) =>
        {
            repair(None, "was null, and is left out")
        }
        (Kind::AnyOf { context } | Kind::OneOfNotValid { context }, _) => {
            for_union(context, arguments)
        }
        (kind, Some(Value::String(text))) => {
            for_text(kind, text).map_or_else(Vec::new, |(text, what)| repair(Some(text), what))
        }
        _ => Vec::new(),
    }
}

/// Only where every branch that can be mended is mended in the same way.
fn for_union(branches: &[Vec<ValidationError>], arguments: &Value) -> Vec<Repair> {
    let mend = |branch: &Vec<ValidationError>| {
        let each: Vec<Vec<Repair>> =
            branch.iter().map(|error| for_error(error, arguments)).collect();
        let all: Vec<Repair> = each.concat();
        let is_mended = |error: &ValidationError| {
            all.iter().any(|repair| repair.path == error.instance_path().as_str())
        };
        branch
            .iter()
            .zip(&each)
            .all(|(error, own)| !own.is_empty() || is_mended(error))
            .then_some(all)
    };
    let mut ways: Vec<Vec<Repair>> = branches.iter().filter_map(mend).collect();
    ways.dedup_by(|a, b| {
        a.iter().map(|r| (&r.path, &r.text)).eq(b.iter().map(|r| (&r.path, &r.text)))
    });
    if ways.len() == 1 { ways.swap_remove(0) } else { Vec::new() }
}

fn for_text(kind: &Kind, text: &str) -> Option<(String, &'static str)> {
    let decoded = || json::parse(text.as_bytes()).ok();
    let one_of = |options: &[Value]| {
        let fold = |text: &str| text.trim().to_lowercase();
        let decoded = decoded().filter(|value| value.is_number() || value.is_boolean());
        let mut alike = options.iter().filter(|option| {
            option
                .as_str()
                .map_or(Some(*option) == decoded.as_ref(), |option| fold(option) == fold(text))
        });
        alike
            .next()
            .filter(|_| alike.next().is_none())
            .map(|option| (option.to_string(), "is spelled as in the list of its values"))
    };
    match kind {
        Kind::Type { kind } => {
            let wanted: Vec<String> = match kind {
                TypeKind::Single(one) => vec![one.to_string()],
                TypeKind::Multiple(set) => set.iter().map(|one| one.to_string()).collect(),
            };
            let (names, what): (&[&str], _) = match decoded()? {
                Value::Number(number) if number.as_f64()?.fract() == 0.0 => {
                    (&["integer", "number"], "was text, and is read as a number")
                }
                Value::Number(_) => (&["number"], "was text, and is read as a number"),
                Value::Bool(_) => (&["boolean"], "was text, and is read as true or false"),
                Value::Object(_) => (&["object"], "was JSON text, and is read as an object"),
                Value::Array(_) => (&["array"], "was JSON text, and is read as an array"),
                Value::Null | Value::String(_) => return None,
            };
            // The text itself is what is passed on, so that a long integer keeps its digits.
            wanted
                .iter()
                .any(|name| names.contains(&name.as_str()))
                .then(|| (text.trim().to_owned(), what))
        }
        Kind::Enum { options } => one_of(options.as_array()?),
        Kind::Constant { expected_value } => one_of(std::slice::from_ref(expected_value)),
        Kind::Format { format } if format == "date" => {
            Some((format!("\"{}\"", date(text)?), "is respelled as YYYY-MM-DD"))
        }
        _ => None,
    }
}

/// A date whose spelling has one reading: the year comes first, or the month is a word.
fn date(text: &str) -> Option<String> {
    let lowered = text.trim().to_lowercase();
    let parts: Vec<&str> = lowered
        .split(|c| "/.-, 年月日년월일".contains(c))
        .filter(|part| !part.is_empty())
        .collect();
    let number = |part: &str, digits: std::ops::RangeInclusive<usize>| {
        part.parse::<u32>().ok().filter(|_| {
            digits.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
        })
    };
    let named = |part: &str| {
        MONTHS
            .iter()
            .position(|month| part.len() >= 3 && month.starts_with(part))
            .map(|index| index as u32 + 1)
    };
    let [a, b, c] = parts[..] else { return None };
    let (year, month, day) = match (number(a, 4..=4), named(a), named(b)) {
        (Some(year), _, month) => (year, month.or_else(|| number(b, 1..=2))?, number(c, 1..=2)?),
        (_, Some(month), _) => (number(c, 4..=4)?, month, number(b, 1..=2)?),
        (_, _, month) => (number(c, 4..=4)?, month?, number(a, 1..=2)?),
    };
    let spelled = format!("{year:04}-{month:02}-{day:02}");
    spelled.parse::<jiff::civil::Date>().is_ok().then_some(spelled)
}
