//! Groups the failures of one skill and one error by the pattern of their messages.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use skillway_contracts::json::sha256;

use crate::cause::Cause;
use crate::pattern::Pattern;

const TREND_PARTS: usize = 12;
/// The most spans of time that one cluster keeps counts for.
const MAX_SPANS: usize = 256;
/// This many messages that differ in the same few words are one message, and those words are values.
const VARIANTS_OF_ONE_MESSAGE: usize = 4;
/// Of one skill's error. Further ones share one cluster.
const MAX_PATTERNS: usize = 50;

/// Failures that are alike.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Cluster {
    /// The same in every run, whatever its rank.
    pub id: String,
    /// As the callers named it, if there is no such skill.
    pub skill: String,
    /// The error's code.
    pub error: String,
    /// The message, with `*` for what varies.
    pub pattern: String,
    /// Whose doing most of them are.
    pub cause: Cause,
    /// How many there were.
    pub count: u64,
    /// Its counts in equal parts of the time that the calls cover, oldest first.
    pub history: Vec<u64>,
    /// `new`, `rising`, `steady`, `falling` or `gone`: the second half of that time against the first.
    pub trend: &'static str,
    /// The newest one's line of the log.
    pub example: Value,
}

/// A cluster while it grows.
#[derive(Default)]
pub(crate) struct Gathered {
    pattern: Pattern,
    pub(crate) count: u64,
    causes: BTreeMap<Cause, u64>,
    /// By `second >> coarseness`.
    spans: BTreeMap<i64, u64>,
    coarseness: u32,
    pub(crate) newest: Timestamp,
    example: String,
}

impl Gathered {
    pub(crate) fn of_one(pattern: Pattern, cause: Cause, time: Timestamp, line: String) -> Self {
        Self {
            pattern,
            count: 1,
            causes: [(cause, 1)].into(),
            spans: [(time.as_second(), 1)].into(),
            coarseness: 0,
            newest: time,
            example: line,
        }
    }

    fn coarsen(&mut self) {
        self.coarseness += 1;
        for (span, count) in std::mem::take(&mut self.spans) {
            *self.spans.entry(span >> 1).or_default() += count;
        }
    }

    fn absorb(&mut self, other: Self) {
        self.pattern.widen(&other.pattern);
        self.count += other.count;
        for (cause, count) in other.causes {
            *self.causes.entry(cause).or_default() += count;
        }
        for (span, count) in other.spans {
            *self.spans.entry(span << other.coarseness >> self.coarseness).or_default() += count;
        }
        while self.spans.len() > MAX_SPANS {
            self.coarsen();
        }
        if other.newest >= self.newest {
            self.newest = other.newest;
            self.example = other.example;
        }
    }

    fn history(&self, seconds: &RangeInclusive<i64>) -> Vec<u64> {
        let mut history = vec![0; TREND_PARTS];
        for (span, count) in &self.spans {
            let offset = ((span << self.coarseness) - seconds.start()).max(0);
            let part = offset * TREND_PARTS as i64 / (seconds.end() - seconds.start() + 1);
            history[(part as usize).min(TREND_PARTS - 1)] += count;
        }
        history
    }

    /// `seconds` is the time that all calls cover.
    pub(crate) fn finish(
        &self,
        skill: &str,
        error: &str,
        seconds: &RangeInclusive<i64>,
    ) -> Cluster {
        let history = self.history(seconds);
        let (early, late) = history.split_at(TREND_PARTS / 2);
        let trend = match (early.iter().sum::<u64>(), late.iter().sum::<u64>()) {
            _ if self.count < 4 || seconds.end() - seconds.start() < TREND_PARTS as i64 => "steady",
            (0, _) => "new",
            (_, 0) => "gone",
            (early, late) if late > early * 3 / 2 + 2 => "rising",
            (early, late) if early > late * 3 / 2 + 2 => "falling",
            _ => "steady",
        };
        let pattern = self.pattern.text();
        // The pattern of a skill's own error depends on which messages were seen.
        let telling_part = if is_a_skills_own(error) { "" } else { &pattern };
        Cluster {
            id: sha256(&[skill, error, telling_part].map(str::as_bytes))[..8].into(),
            skill: skill.into(),
            error: error.into(),
            pattern,
            cause: self
                .causes
                .iter()
                .max_by_key(|(_, count)| **count)
                .map_or(Cause::Declined, |(cause, _)| *cause),
            count: self.count,
            history,
            trend,
            example: serde_json::from_str(self.example.trim_start_matches('\u{feff}'))
                .unwrap_or_default(),
        }
    }
}

/// Such a code says by itself what went wrong, whatever the message. The others cover many things.
fn is_a_skills_own(error: &str) -> bool {
    let general = ["tool_error", "cancelled", "fallback", "degraded", "wrong_skill"];
    ![skillway_contracts::RESERVED_ERRORS, skillway_contracts::GUARD_ERRORS, &general]
        .iter()
        .any(|codes| codes.contains(&error))
}

/// The clusters of one skill and one error.
#[derive(Default)]
pub(crate) struct Group(pub(crate) Vec<Gathered>);

impl Group {
    pub(crate) fn add(&mut self, error: &str, mut new: Gathered) {
        let is_home =
            |known: &Gathered| is_a_skills_own(error) || known.pattern.covers(&new.pattern);
        if let Some(known) = self.0.iter_mut().find(|known| is_home(known)) {
            return known.absorb(new);
        }
        let differences = Vec::from_iter(
            self.0.iter().map(|known| known.pattern.slight_difference(&new.pattern)),
        );
        let count_of =
            |places: &Option<Vec<usize>>| differences.iter().filter(|it| *it == places).count();
        let varying = differences
            .iter()
            .find(|places| places.is_some() && count_of(places) + 1 >= VARIANTS_OF_ONE_MESSAGE);
        if let Some(varying) = varying {
            for index in (0..self.0.len()).rev().filter(|index| differences[*index] == *varying) {
                new.absorb(self.0.remove(index));
            }
        } else if self.0.len() >= MAX_PATTERNS {
            new.pattern = Pattern::any();
            if let Some(rest) = self.0.iter_mut().find(|known| known.pattern == new.pattern) {
                return rest.absorb(new);
            }
        }
        self.0.push(new);
    }

    /// Notes that one failure with this `pattern` turned out to be a wrong choice of skill.
    pub(crate) fn blame_the_choice(&mut self, pattern: &Pattern) {
        if let Some(known) = self.0.iter_mut().find(|known| known.pattern.covers(pattern)) {
            known
                .causes
                .entry(Cause::WrongArguments)
                .and_modify(|count| *count = count.saturating_sub(1));
            *known.causes.entry(Cause::WrongSkill).or_default() += 1;
        }
    }
}
