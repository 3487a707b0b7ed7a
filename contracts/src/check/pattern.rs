//! Bounds the cost of patterns that backtrack.
//!
//! The engine's own limit is for one string, so an array multiplies it. Nor does it count look-around
//! that is tried afresh at every position, which takes time by the square of the string's length.

use std::cell::Cell;
use std::time::{Duration, Instant};

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::json::{JsonText, JsonTextNode, Node};
use jsonschema::{Draft, Keyword, ValidationError, Validator};
use serde_json::{Value, json};

use super::schema::{Options, options_for};
use super::{Problem, cost};
use crate::model::Validation;

const LOOK_AROUND: [&str; 4] = ["(?=", "(?!", "(?<=", "(?<!"];
const MAX_BYTES: usize = 2048;
/// For all such patterns in one check.
const MAX_TIME: Duration = Duration::from_millis(250);

thread_local!(static SPENT: Cell<Duration> = const { Cell::new(Duration::ZERO) });

/// `None` if patterns took too long, after which `check` cannot be trusted.
pub(super) fn within_budget<T>(check: impl FnOnce() -> T) -> Option<T> {
    SPENT.set(Duration::ZERO);
    Some(check()).filter(|_| !ran_out())
}

/// About the last check on this thread.
pub(super) fn ran_out() -> bool {
    SPENT.get() > MAX_TIME
}

struct Bounded {
    pattern: Validator<JsonText>,
    max_bytes: usize,
    is_timed: bool,
}

fn looks_around(pattern: &str) -> bool {
    LOOK_AROUND.iter().any(|opening| pattern.contains(opening))
}

fn backtracks(pattern: &str) -> bool {
    looks_around(pattern)
        || pattern.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9' | b'k']))
}

/// Whether a look-around that can scan far stands anywhere but in a row after the opening `^`. Errs
/// towards yes.
fn is_costly(pattern: &str) -> bool {
    let marked = LOOK_AROUND.iter().fold(pattern.to_owned(), |all, it| all.replace(it, "(\0"));
    let mut parts = marked.split("(\0");
    let mut is_leading = parts.next() == Some("^");
    parts.any(|part| {
        let closed = part.split_once(')').filter(|it| !it.0.contains('(') && !it.0.ends_with('\\'));
        let scans = closed.is_none_or(|(inside, _)| inside.contains(['*', '+', '{']));
        let is_tried_once = is_leading;
        is_leading &= closed.is_some_and(|(_, after)| after.is_empty());
        scans && !is_tried_once
    })
}

impl Bounded {
    fn fits(&self, instance: JsonTextNode) -> bool {
        instance.as_string().is_none_or(|text| text.len() <= self.max_bytes) && !ran_out()
    }

    fn timed<T>(&self, matching: impl FnOnce() -> T) -> T {
        let (started, outcome) = (self.is_timed.then(Instant::now), matching());
        // One match counts for only so much, so that a thread which was merely paused refuses nothing.
        let took = started.map_or(Duration::ZERO, |at| at.elapsed().min(MAX_TIME / 25));
        SPENT.set(SPENT.get() + took);
        outcome
    }
}

impl<'i> Keyword<'i, JsonText> for Bounded {
    fn validate(&self, instance: JsonTextNode<'i>) -> Result<(), ValidationError<'i>> {
        match self.fits(instance) {
            true => {
                self.timed(|| self.pattern.validate(instance)).map_err(ValidationError::to_owned)
            }
            false => Err(ValidationError::custom(format!(
                "is too costly to match against its pattern, so shorten it to {MAX_BYTES} bytes"
            ))),
        }
    }

    fn is_valid(&self, instance: JsonTextNode<'i>) -> bool {
        let Err(error) = self.validate(instance) else { return true };
        // Under `not` or `if`, giving up must not pass for a mismatch.
        if !matches!(error.kind(), Kind::Pattern { .. }) {
            SPENT.set(MAX_TIME * 2);
        }
        false
    }
}

/// `usual`, with the bound if `document` has any pattern that needs it.
pub(super) fn bounded(
    usual: Options<JsonText>,
    document: &Value,
) -> Result<Options<JsonText>, Problem> {
    let for_names =
        cost::all(document, &["patternProperties"]).into_iter().filter_map(Value::as_object);
    if for_names.flat_map(|patterns| patterns.keys()).any(|pattern| is_costly(pattern)) {
        return Err(Problem::new(
            "",
            "has look-around under patternProperties, where one with *, + or {} must come straight after ^",
        ));
    }
    if !cost::all(document, &["pattern"]).into_iter().filter_map(Value::as_str).any(backtracks) {
        return Ok(usual);
    }
    Ok(usual.with_keyword("pattern", |_, pattern, _| {
        let is_timed = pattern.as_str().is_some_and(backtracks);
        let max_bytes =
            if pattern.as_str().is_some_and(is_costly) { MAX_BYTES } else { usize::MAX };
        let pattern = options_for(Draft::Draft202012, Validation::Schema)
            .build(&json!({"pattern": pattern}))?;
        Ok(Box::new(Bounded { pattern, max_bytes, is_timed }))
    }))
}
