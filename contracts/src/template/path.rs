//! A JSONPath whose cost is known before it runs, since the library cannot be stopped once it does.

use std::collections::HashSet;

use indexmap::IndexSet;
use serde::de::Error as _;
use serde_json::Value;
use serde_json_path::JsonPath;

use super::BadPath;
use crate::json::inside;
use crate::text::clip;

const MAX_BYTES: usize = 500;
/// The parser recurses once per bracket, and takes exponential time on nested filters.
const MAX_NESTING: usize = 6;
/// A path may visit each value of its data this often on average, or else make this many visits in all.
const MAX_VISITS_PER_VALUE: f64 = 16.0;
const FREE_VISITS: f64 = 2_000_000.0;
const BYTES_PER_VISIT: usize = 64;

#[derive(Debug)]
pub(super) struct Path {
    path: JsonPath,
    /// It stands for the list of its matches. Any other names one place, and stands for what is there.
    pub(super) may_match_many: bool,
    fan_out: FanOut,
}

/// What lets a path visit one value more than once.
#[derive(Debug, Default, PartialEq)]
struct FanOut {
    /// The product of the numbers of selectors in the brackets whose selectors may overlap.
    selectors: f64,
    /// Each `..` after the first visits a value once more for each of its ancestors.
    further_descents: i32,
    /// Each query of many places from the root, in a filter, runs again for every value that is filtered.
    repeated_queries: i32,
    /// So does each function that reads through a string from the root.
    repeated_scans: usize,
}

/// Each string becomes a word, which is the same for equal strings. One with an escape becomes `#`, since it
/// may equal any other. Spaces are dropped.
fn without_strings(path: &str) -> String {
    let mut kept = String::new();
    let mut strings = IndexSet::new();
    let mut characters = path.chars();
    while let Some(character) = characters.next() {
        if !['\'', '"'].contains(&character) {
            kept.extend(Some(character).filter(|it| !it.is_ascii_whitespace()));
            continue;
        }
        let mut string = String::new();
        while let Some(inside) = characters.next().filter(|it| *it != character) {
            string.push(inside);
            if inside == '\\' {
                characters.next();
            }
        }
        if string.contains('\\') {
            kept.push('#');
        } else {
            kept += &format!("s{}", strings.insert_full(string).0);
        }
    }
    kept
}

/// Distinct names and indices never select the same value.
fn are_distinct(selectors: &str) -> bool {
    let mut seen = HashSet::new();
    selectors.split(',').all(|it| it.chars().all(|c| c.is_ascii_alphanumeric()) && seen.insert(it))
}

fn may_match_many(query: &str) -> bool {
    query.contains(['*', '?', ':', ',']) || query.contains("..")
}

/// The query that `text` begins with, inside a filter.
fn first_query(text: &str) -> &str {
    let mut depth = 0;
    let is_past_it = |character: char| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        depth < 0 || (depth == 0 && "=!<>&|),".contains(character))
    };
    &text[..text.find(is_past_it).unwrap_or(text.len())]
}

impl FanOut {
    /// Also returns how deep the brackets nest.
    fn of(unquoted: &str) -> (Self, usize) {
        // For each bracket that is open: its kind, where it began, and its selectors so far.
        let mut open: Vec<(char, usize, f64)> = Vec::new();
        let mut nesting = 0;
        let mut selectors = 1.0;
        for (at, character) in unquoted.char_indices() {
            match (character, open.last_mut()) {
                ('[' | '(', _) => open.push((character, at + 1, 1.0)),
                (',', Some(('[', _, count))) => *count += 1.0,
                (']' | ')', _) => {
                    let closed =
                        open.pop().filter(|(_, start, _)| !are_distinct(&unquoted[*start..at]));
                    selectors *= closed.map_or(1.0, |(_, _, count)| count);
                }
                _ => {}
            }
            nesting = nesting.max(open.len());
        }
        let from_root =
            unquoted.match_indices('$').skip(1).map(|(at, _)| first_query(&unquoted[at..]));
        let fan_out = Self {
            selectors,
            further_descents: unquoted.matches("..").skip(1).count() as i32,
            repeated_queries: from_root.filter(|query| may_match_many(query)).count() as i32,
            repeated_scans: ["length($", "match($", "search($"]
                .iter()
                .map(|call| unquoted.matches(call).count())
                .sum(),
        };
        (fan_out, nesting)
    }

    fn is_affordable(&self, data: &Value) -> bool {
        let repeats = self.further_descents + self.repeated_queries > 0 || self.repeated_scans > 0;
        if self.selectors <= MAX_VISITS_PER_VALUE && !repeats {
            return true;
        }
        let values = sum_over_depths(data, 1.0, 0);
        let visits = sum_over_depths(data, 1.0, self.further_descents)
            * self.selectors
            * values.powi(self.repeated_queries)
            * (1 + self.repeated_scans * longest_string(data) / BYTES_PER_VISIT) as f64;
        visits <= FREE_VISITS.max(MAX_VISITS_PER_VALUE * values)
    }
}

/// Each value counts as its depth to the power of `exponent`.
fn sum_over_depths(value: &Value, depth: f64, exponent: i32) -> f64 {
    let of_inner = |inner| sum_over_depths(inner, depth + 1.0, exponent);
    depth.powi(exponent) + inside(value).map(of_inner).sum::<f64>()
}

fn longest_string(value: &Value) -> usize {
    value.as_str().map(str::len).or_else(|| inside(value).map(longest_string).max()).unwrap_or(0)
}

impl Path {
    pub(super) fn new(text: &str) -> Result<Self, BadPath> {
        let bad =
            |cause: String| BadPath(format!("{:?} is not a JSONPath: {cause}", clip(text, 80)));
        let unquoted = without_strings(text);
        let (fan_out, nesting) = FanOut::of(&unquoted);
        if text.len() > MAX_BYTES || nesting > MAX_NESTING {
            return Err(bad(format!(
                "the limits are {MAX_BYTES} bytes and {MAX_NESTING} levels of brackets"
            )));
        }
        let path = JsonPath::parse(text).map_err(|error| bad(error.to_string()))?;
        Ok(Self { path, may_match_many: may_match_many(&unquoted), fan_out })
    }

    pub(super) fn find<'a>(&self, data: &'a Value) -> serde_json::Result<Vec<&'a Value>> {
        if !self.fan_out.is_affordable(data) {
            let path = clip(&self.path.to_string(), 80).into_owned();
            return Err(serde_json::Error::custom(format!(
                "the path {path} could visit each value of so much data more than {MAX_VISITS_PER_VALUE} times"
            )));
        }
        Ok(self.path.query(data).all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_multiplies_a_paths_work_is_found_outside_its_strings() {
        let of = |path| {
            let FanOut { selectors, further_descents, repeated_queries, .. } =
                Path::new(path).unwrap().fan_out;
            (selectors, further_descents, repeated_queries)
        };
        assert_eq!(of("$.rows[?@.id == $.input.id && match(@.name, 'a,b..$')]..id"), (1.0, 0, 0));
        assert_eq!(of(r#"$['it\'s', "a\"'"][0,0,0]"#), (6.0, 0, 0));
        assert_eq!(of("$.rows[0, 1]['a', 'b', 'c']['d', \"d\"]"), (2.0, 0, 0));
        assert_eq!(of("$..a[?@..b]..c"), (1.0, 2, 0));
        assert_eq!(of("$.rows[?count($.rows[*]) > 1]"), (1.0, 0, 1));
    }
}
