//! Reads calls one by one, and keeps the clusters of their failures.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use skillway_contracts::text::clip;

use crate::cause::cause_of;
use crate::clusters::{Cluster, Gathered, Group};
use crate::pattern::Pattern;
use crate::{Feedback, Line};

/// Past this many, the smaller half is dropped. A cluster that belongs in a top ten is never among them.
const MAX_CLUSTERS: usize = 4000;
/// How many calls back feedback, or a switch to another skill, can still be tied to a call.
const MAX_RECENT: usize = 50_000;

/// What a [`Miner`] found.
#[derive(Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Mined {
    /// All calls.
    pub calls: u64,
    /// Those that failed, fell back or got a degraded answer, and those that feedback called the wrong skill.
    pub failures: u64,
    /// Those of `failures` that are in none of `clusters`.
    pub other_failures: u64,
    /// The time of the oldest call that was read.
    #[schemars(with = "Option<String>")]
    pub first_call: Option<Timestamp>,
    /// The time of the newest.
    #[schemars(with = "Option<String>")]
    pub last_call: Option<Timestamp>,
    /// The largest first.
    pub clusters: Vec<Cluster>,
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
        if self.order.len() > MAX_RECENT
            && let Some(oldest) = self.order.pop_front()
        {
            self.entries.remove(&oldest);
        }
    }
}

/// Takes lines oldest first, in bounded memory.
#[derive(Default)]
pub struct Miner {
    /// By skill and error.
    groups: HashMap<(String, String), Group>,
    cluster_count: usize,
    calls: u64,
    failures: u64,
    first_call: Option<Timestamp>,
    last_call: Option<Timestamp>,
    hasher: RandomState,
    /// By call id, the skill and the user's words.
    succeeded: Recent<(String, Option<String>)>,
    /// By session, the skill and message of its last call, if that had bad arguments.
    refused: Recent<(String, String)>,
}

impl Miner {
    /// Counts one line.
    pub fn add(&mut self, mut line: Line) {
        if let Some(feedback) = line.feedback.take() {
            return self.add_feedback(feedback, line);
        }
        // It has not failed, and has another line for how it ended.
        if line.error.as_deref() == Some("call_pending") {
            return;
        }
        self.calls += 1;
        self.first_call = Some(self.first_call.map_or(line.time, |first| first.min(line.time)));
        self.last_call = self.last_call.max(Some(line.time));
        let session =
            line.session.as_ref().map(|session| self.hasher.hash_one((&line.caller, session)));
        let refused_before = session.and_then(|session| self.refused.entries.remove(&session));
        if !line.ok {
            let error = line.error.clone().unwrap_or_default();
            let message = clip(line.detail.as_deref().unwrap_or_default(), 400).into_owned();
            if let Some(session) = session.filter(|_| error == "invalid_parameters") {
                self.refused.insert(session, (line.skill.clone(), message.clone()));
            }
            return self.gather(error, &message, line);
        }
        // The session went on to succeed with another skill, without mending that call.
        if let Some((skill, message)) = refused_before.filter(|(skill, _)| *skill != line.skill)
            && let Some(group) = self.groups.get_mut(&(skill, "invalid_parameters".into()))
        {
            group.blame_the_choice(&Pattern::of(&message));
        }
        let intent = line.intent.as_deref().map(|words| clip(words, 300).into());
        self.succeeded.insert(self.hasher.hash_one(&line.call_id), (line.skill.clone(), intent));
        // Its caller was answered, but the skill that was asked has failed all the same, in whole or in part.
        if let Some(path) = line.path.clone().filter(|path| path != "healthy") {
            self.gather(path, &line.reason.clone(), line);
        }
    }

    fn add_feedback(&mut self, feedback: Feedback, mut line: Line) {
        let call = feedback
            .call_id
            .as_ref()
            .and_then(|id| self.succeeded.entries.get(&self.hasher.hash_one(id)));
        let about = call.cloned().or(feedback.skill.map(|skill| (skill, None)));
        let Some((skill, intent)) = about.filter(|_| feedback.right_skill == Some(false)) else {
            return;
        };
        let example = serde_json::json!({
            "time": line.time,
            "call_id": feedback.call_id,
            "caller": line.caller,
            "skill": skill,
            "intent": intent,
        });
        line.text = example.to_string();
        line.skill = skill;
        self.gather("wrong_skill".into(), "feedback says that it was not the right skill", line);
    }

    fn gather(&mut self, error: String, message: &str, line: Line) {
        self.failures += 1;
        if self.cluster_count >= MAX_CLUSTERS {
            self.drop_the_smaller_half();
        }
        let cause = cause_of(&error, &line);
        let group = self.groups.entry((line.skill, error.clone())).or_default();
        self.cluster_count -= group.0.len();
        group.add(&error, Gathered::of_one(Pattern::of(message), cause, line.time, line.text));
        self.cluster_count += group.0.len();
    }

    fn drop_the_smaller_half(&mut self) {
        let mut all = Vec::new();
        for (key, group) in self.groups.drain() {
            all.extend(group.0.into_iter().map(|gathered| (key.clone(), gathered)));
        }
        all.sort_by_key(|(_, it)| Reverse((it.count, it.newest)));
        all.truncate(MAX_CLUSTERS / 2);
        self.cluster_count = all.len();
        for (key, gathered) in all {
            self.groups.entry(key).or_default().0.push(gathered);
        }
    }

    /// The `top` largest clusters.
    pub fn finish(self, top: usize) -> Mined {
        let second = |time: Option<Timestamp>| time.unwrap_or_default().as_second();
        let seconds = second(self.first_call)..=second(self.last_call);
        let mut all = Vec::new();
        for (key, group) in &self.groups {
            all.extend(group.0.iter().map(|gathered| (key, gathered)));
        }
        all.sort_by_key(|(key, gathered)| (Reverse(gathered.count), *key));
        let finished =
            all.into_iter().take(top).map(|((skill, error), it)| it.finish(skill, error, &seconds));
        let clusters = Vec::from_iter(finished);
        Mined {
            calls: self.calls,
            failures: self.failures,
            other_failures: self.failures - clusters.iter().map(|it| it.count).sum::<u64>(),
            first_call: self.first_call,
            last_call: self.last_call,
            clusters,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cause;

    fn failure(error: &str, detail: &str) -> Line {
        Line { error: Some(error.into()), detail: Some(detail.into()), ..Line::default() }
    }

    /// Letters alone, which nothing marks as a value.
    fn symbol(number: usize) -> String {
        number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'A')).collect()
    }

    #[test]
    fn messages_that_differ_only_in_a_bare_word_are_one_cluster() {
        let mut miner = Miner::default();
        for number in 0..150 {
            let symbol = symbol(number);
            let raw_arguments = format!(r#"{{"symbol": "{symbol}"}}"#);
            miner.add(Line {
                raw_arguments,
                ..failure("unknown_symbol", &format!("{symbol} is not listed"))
            });
            miner.add(failure(
                "execution_failed",
                &format!("KeyError: no price for {symbol} today"),
            ));
        }
        miner.add(failure("execution_failed", "connection refused"));
        miner.add(failure("execution_failed", "connection reset"));
        let mined = miner.finish(3);
        let seen = Vec::from_iter(
            mined.clusters.iter().map(|it| (it.pattern.as_str(), it.count, it.cause)),
        );
        let expected = [
            ("KeyError: no price for * today", 150, Cause::SkillFault),
            ("* is not listed", 150, Cause::WrongArguments),
            ("connection refused", 1, Cause::SkillFault),
        ];
        assert_eq!((seen, mined.other_failures), (expected.into(), 1));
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
            assert!(miner.cluster_count <= MAX_CLUSTERS);
        }
        let top = &miner.finish(1).clusters[0];
        assert_eq!((top.skill.as_str(), top.count, top.trend), ("often", 120, "steady"));
    }
}
