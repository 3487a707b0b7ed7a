//! What is wrong with a document, in words that stay short whatever the input.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::tokens;
use crate::text::clip;

const MAX_LISTED: usize = 20;
const MAX_MESSAGE_BYTES: usize = 400;
const MAX_PATH_BYTES: usize = 200;

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// Where, as a JSON Pointer.
    pub path: String,
    /// A sentence that names the place and the expected form.
    pub message: String,
    /// What to do about this kind of problem, where there is more to say than "fix it".
    #[serde(skip)]
    pub(crate) advice: Option<&'static str>,
}

impl Problem {
    /// A problem at `path`.
    pub fn new(path: &str, message: impl AsRef<str>) -> Self {
        let message = clip(message.as_ref(), MAX_MESSAGE_BYTES).into();
        Self { path: clip(path, MAX_PATH_BYTES).into(), message, advice: None }
    }

    /// A sentence whose subject is the place: `items[0].name`, or `whole` for the root.
    pub(crate) fn about(path: &str, whole: &str, predicate: impl fmt::Display) -> Self {
        let mut place = String::new();
        for token in tokens(path) {
            let token = clip(&token, 60);
            if token.parse::<usize>().is_ok() {
                place += &format!("[{token}]");
            } else if token.is_empty()
                || token.contains(|c: char| c.is_whitespace() || c.is_control())
            {
                place += &format!("[{token:?}]");
            } else {
                place += &format!("{}{token}", if place.is_empty() { "" } else { "." });
            }
        }
        Self::new(
            path,
            format!(
                "{} {predicate}",
                if path.is_empty() { whole.into() } else { clip(&place, 120) }
            ),
        )
    }

    pub(crate) fn advising(self, advice: &'static str) -> Self {
        Self { advice: Some(advice), ..self }
    }
}

/// Everything that is wrong with some arguments or a result: 1 to 20 problems, and a count of the rest.
#[derive(Clone, Debug)]
pub struct Problems {
    listed: Vec<Problem>,
    more: usize,
}

impl Problems {
    pub(crate) fn unless_empty(found: Vec<Problem>) -> Result<(), Self> {
        let mut problems = Self { listed: Vec::new(), more: 0 };
        for problem in found {
            if problems.listed.len() == MAX_LISTED {
                problems.more += 1;
            } else if !problems.listed.contains(&problem) {
                problems.listed.push(problem);
            }
        }
        if problems.listed.is_empty() { Ok(()) } else { Err(problems) }
    }

    pub(crate) fn unreadable(whole: &str, error: &serde_json::Error) -> Self {
        if error.to_string().starts_with("recursion limit") {
            let problem = Problem::about("", whole, "may be nested at most 127 levels deep");
            return Self { listed: vec![problem.advising("Send a flatter value.")], more: 0 };
        }
        if error.to_string().starts_with("it may hold") {
            let problem = Problem::about("", whole, format_args!("cannot be taken: {error}"));
            return Self { listed: vec![problem.advising("Send less in one call.")], more: 0 };
        }
        let problem = Problem::about("", whole, format_args!("must be JSON: {error}"));
        Self {
            listed: vec![problem.advising("Send one complete JSON value, with each key once.")],
            more: 0,
        }
    }

    pub(crate) fn too_deep(whole: &str) -> Self {
        if super::pattern::ran_out() {
            let problem = Problem::about(
                "",
                whole,
                "cannot be taken: its strings are too costly to match against their patterns",
            );
            return Self {
                listed: vec![problem.advising("Send fewer or shorter strings.")],
                more: 0,
            };
        }
        let problem = Problem::about(
            "",
            whole,
            "must fit the schema; at this size or depth, the place is not worked out",
        );
        Self { listed: vec![problem.advising("Check the innermost parts against the schema, or send them alone to see what is wrong.")], more: 0 }
    }

    /// The problems.
    pub fn list(&self) -> &[Problem] {
        &self.listed
    }

    /// What a model should do next.
    pub fn hint(&self) -> &'static str {
        match &self.listed[..] {
            [Problem { advice: Some(advice), .. }] => advice,
            [_] => "Correct that argument and call again.",
            _ => "Correct every listed problem and call again.",
        }
    }
}

impl std::error::Error for Problems {}

/// The first few problems, as one line.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<&str> =
            self.listed.iter().take(3).map(|problem| problem.message.as_str()).collect();
        f.write_str(&shown.join(". "))?;
        match self.listed.len() - shown.len() + self.more {
            0 => Ok(()),
            rest => write!(f, " (and {rest} more)"),
        }
    }
}
