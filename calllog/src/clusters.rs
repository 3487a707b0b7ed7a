//! Groups failures by skill, error and the pattern of their message.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use skillway_contracts::json::sha256;
use skillway_contracts::text::clip;

use crate::Line;

/// Past this many, the smaller half is dropped. A cluster that belongs in a top ten is never among them.
const MAX_CLUSTERS: usize = 4000;
/// How many calls back feedback, or a switch to another skill, can still be tied to a call.
const MAX_RECENT: usize = 50_000;
const TREND_PARTS: usize = 12;
/// The most spans of time that one cluster keeps counts for.
const MAX_SPANS: usize = 256;

/// Whose mistake a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The model asked for a skill that is not there, or not the one for the job.
    WrongSkill,
    /// The skill was right, and what was sent to it was not.
    WrongArguments,
    /// The skill, its worker or its backend.
    SkillFault,
    /// Keys, permissions, rate limits, approvals and the off switch.
    Access,
}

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
    /// Whose mistake it is.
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

/// What a [`Miner`] found.
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Mined {
    /// All calls.
    pub calls: u64,
    /// Those that failed or fell back, and those that feedback called the wrong skill.
    pub failures: u64,
    /// The largest first.
    pub clusters: Vec<Cluster>,
}

/// Skill, error and pattern.
type Key = (String, String, String);

#[derive(Default)]
struct Gathered {
    count: u64,
    /// How often the session went on to succeed with another skill, without mending this call.
    abandoned: u64,
    /// By `second >> coarseness`.
    spans: BTreeMap<i64, u64>,
    coarseness: u32,
    example: (Timestamp, String),
}

/// A map that forgets its oldest entries.
struct Recent<T> {
    entries: HashMap<u64, T>,
    order: VecDeque<u64>,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> Recent<T> {
    fn insert(&mut self, key: u64, value: T) {
        self.entries.insert(key, value);
        self.order.push_back(key);
        if let Some(oldest) =
            (self.order.len() > MAX_RECENT).then(|| self.order.pop_front()).flatten()
        {
            self.entries.remove(&oldest);
        }
    }
}

/// Takes lines oldest first, in bounded memory.
#[derive(Default)]
pub struct Miner {
    gathered: HashMap<Key, Gathered>,
    calls: u64,
    failures: u64,
    span: Option<(i64, i64)>,
    hasher: RandomState,
    /// By call id, the skill and the user's words.
    succeeded: Recent<(String, Option<String>)>,
    /// By session, its last call if that had bad arguments.
    refused: Recent<Key>,
}

/// Quoted text and words with digits or slashes are values; the rest is the message's own.
fn pattern(message: &str) -> String {
    let message = clip(message, 400);
    let (mut shape, mut rest) = (String::new(), &*message);
    while let Some(first) = rest.chars().next() {
        let is_apart = |c: char| c.is_whitespace() || ",;:()[]{}=\"".contains(c);
        let quoted = rest
            .strip_prefix(['"', '\''])
            .map(|inner| inner.find(first).map_or(rest.len(), |end| end + 2));
        let (word, after) = rest
            .split_at(quoted.unwrap_or_else(|| {
                rest.find(is_apart).unwrap_or(rest.len()).max(first.len_utf8())
            }));
        let is_value =
            quoted.is_some() || word.contains(|c: char| c.is_ascii_digit() || "/@".contains(c));
        shape += if is_value {
            "*"
        } else if first.is_whitespace() {
            " "
        } else {
            word
        };
        rest = after;
    }
    clip(&shape, 160).into()
}

fn cause(error: &str, gathered: &Gathered) -> Cause {
    match error {
        "skill_not_found" | "version_not_found" | "wrong_skill" => Cause::WrongSkill,
        "invalid_parameters" if gathered.abandoned * 2 > gathered.count => Cause::WrongSkill,
        "unauthenticated" | "permission_denied" | "rate_limited" | "call_denied"
        | "skill_disabled" => Cause::Access,
        "execution_failed" | "invalid_result" | "outcome_unknown" | "unavailable" | "timeout"
        | "cancelled" | "fallback" => Cause::SkillFault,
        // A skill's own error is its considered answer to what it was sent.
        _ => Cause::WrongArguments,
    }
}

impl Miner {
    /// Counts one line.
    pub fn add(&mut self, mut line: Line) {
        let second = line.time.as_second();
        if let Some(feedback) = line.feedback.take() {
            let call = feedback
                .call_id
                .as_ref()
                .and_then(|id| self.succeeded.entries.get(&self.hasher.hash_one(id)));
            if let Some((skill, intent)) = call
                .cloned()
                .or(feedback.skill.map(|skill| (skill, None)))
                .filter(|_| feedback.right_skill == Some(false))
            {
                let example = serde_json::json!({"time": line.time, "call_id": feedback.call_id, "caller": line.caller, "skill": skill, "intent": intent});
                line.text = example.to_string();
                self.gather(
                    (
                        skill,
                        "wrong_skill".into(),
                        "feedback says that it was not the right skill".into(),
                    ),
                    line,
                );
            }
            return;
        }
        // It has not failed, and has another line for how it ended.
        if line.error.as_deref() == Some("call_pending") {
            return;
        }
        self.calls += 1;
        self.span = Some(
            self.span
                .map_or((second, second), |(first, last)| (first.min(second), last.max(second))),
        );
        let session =
            line.session.as_ref().map(|session| self.hasher.hash_one((&line.caller, session)));
        let before = session.and_then(|session| self.refused.entries.remove(&session));
        if line.ok && line.path.as_deref() == Some("fallback") {
            // Its caller was answered, but the skill that was asked has failed all the same.
            return self
                .gather((line.skill.clone(), "fallback".into(), pattern(&line.reason)), line);
        }
        if line.ok {
            if let Some(gathered) =
                before.filter(|key| key.0 != line.skill).and_then(|key| self.gathered.get_mut(&key))
            {
                gathered.abandoned += 1;
            }
            return self.succeeded.insert(
                self.hasher.hash_one(&line.call_id),
                (line.skill, line.intent.map(|words| clip(&words, 300).into())),
            );
        }
        let key = (
            line.skill.clone(),
            line.error.clone().unwrap_or_default(),
            pattern(line.detail.as_deref().unwrap_or_default()),
        );
        if let Some(session) = session.filter(|_| key.1 == "invalid_parameters") {
            self.refused.insert(session, key.clone());
        }
        self.gather(key, line);
    }

    fn gather(&mut self, key: Key, line: Line) {
        self.failures += 1;
        if self.gathered.len() >= MAX_CLUSTERS {
            let mut by_size: Vec<_> = self.gathered.drain().collect();
            by_size.sort_by_key(|(_, it)| std::cmp::Reverse((it.count, it.example.0)));
            self.gathered.extend(by_size.into_iter().take(MAX_CLUSTERS / 2));
        }
        let gathered = self.gathered.entry(key).or_default();
        gathered.count += 1;
        *gathered.spans.entry(line.time.as_second() >> gathered.coarseness).or_default() += 1;
        while gathered.spans.len() > MAX_SPANS {
            gathered.coarseness += 1;
            for (span, count) in std::mem::take(&mut gathered.spans) {
                *gathered.spans.entry(span >> 1).or_default() += count;
            }
        }
        if line.time >= gathered.example.0 {
            gathered.example = (line.time, line.text);
        }
    }

    /// The `top` largest clusters.
    pub fn finish(self, top: usize) -> Mined {
        let (first, last) = self.span.unwrap_or_default();
        let mut all: Vec<_> = self.gathered.into_iter().collect();
        all.sort_by(|a, b| (b.1.count, &a.0).cmp(&(a.1.count, &b.0)));
        let cluster = |((skill, error, pattern), gathered): (Key, Gathered)| {
            let mut history = vec![0; TREND_PARTS];
            for (span, count) in &gathered.spans {
                let part = ((span << gathered.coarseness) - first).max(0) * TREND_PARTS as i64
                    / (last - first + 1);
                history[(part as usize).min(TREND_PARTS - 1)] += count;
            }
            let [early, late] = [&history[..TREND_PARTS / 2], &history[TREND_PARTS / 2..]]
                .map(|half| half.iter().sum::<u64>());
            let trend = match (early, late) {
                _ if gathered.count < 4 || last - first < TREND_PARTS as i64 => "steady",
                (0, _) => "new",
                (_, 0) => "gone",
                _ if late > early * 3 / 2 + 2 => "rising",
                _ if early > late * 3 / 2 + 2 => "falling",
                _ => "steady",
            };
            let id = sha256(&[&skill, &error, &pattern].map(String::as_bytes))[..8].into();
            let example = serde_json::from_str(gathered.example.1.trim_start_matches('\u{feff}'))
                .unwrap_or_default();
            Cluster {
                id,
                cause: cause(&error, &gathered),
                skill,
                error,
                pattern,
                count: gathered.count,
                history,
                trend,
                example,
            }
        };
        Mined {
            calls: self.calls,
            failures: self.failures,
            clusters: all.into_iter().take(top).map(cluster).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_out_of_a_message() {
        assert_eq!(
            pattern("date must be YYYY-MM-DD; got \"明天 早上\""),
            "date must be YYYY-MM-DD; got *"
        );
        assert_eq!(
            pattern("can't open /srv/a.txt for 'ann' (order A17)"),
            "can't open * for * (order *)"
        );
    }

    #[test]
    fn a_large_cluster_survives_a_flood_of_small_ones() {
        let mut miner = Miner::default();
        for n in 0..3 * MAX_CLUSTERS {
            let skill = if n % 100 == 0 { "often".into() } else { format!("once{n}") };
            miner.add(Line {
                skill,
                time: Timestamp::from_second(n as i64).unwrap(),
                ..Line::default()
            });
            assert!(miner.gathered.len() <= MAX_CLUSTERS);
        }
        let top = &miner.finish(1).clusters[0];
        assert_eq!((top.skill.as_str(), top.count, top.trend), ("often", 120, "steady"));
    }
}
