//! How many of the calls in this router's log a new version would refuse.

use std::collections::BTreeMap;
use std::path::Path;

use skillway_calllog::{Line, newest_first};
use skillway_contracts::Selector;

use super::subject::SkillChange;

const MAX_LOG_BYTES: u64 = 512 << 20;
const MAX_CALLS: usize = 100_000;

/// For each of `consumers`: its calls that passed their check, and of those the ones that now would not.
pub(super) fn would_fail(
    log: &Path,
    changes: &[SkillChange],
    consumers: &[String],
) -> BTreeMap<String, [u64; 2]> {
    let mut counts = BTreeMap::<String, [u64; 2]>::new();
    for SkillChange { skill, new, .. } in changes {
        let skill = skill.id.as_str();
        let compiled = new.as_ref().and_then(|new| new.published.compiled().ok());
        let checker = compiled.as_ref().map(|compiled| &compiled.checker);
        // A pinned call stays where it is.
        let selects_new = |selector: Selector| {
            !matches!(selector, Selector::Exact(_))
                && new.as_ref().is_none_or(|new| selector.matches(&new.number))
        };
        let would_move = |line: &Line| {
            line.requested_version
                .as_deref()
                .is_none_or(|text| Selector::parse(text).is_ok_and(selects_new))
        };
        let lines = newest_first(log, MAX_LOG_BYTES, skill)
            .filter(|line: &Line| line.skill == skill && line.is_replayable() && would_move(line));
        for line in lines.take(MAX_CALLS) {
            // Callers who are not consumers are counted together, which bounds the record.
            let caller = if consumers.contains(&line.caller) { line.caller } else { String::new() };
            let [checked, failing] = counts.entry(caller).or_default();
            *checked += 1;
            *failing += u64::from(
                checker.is_none_or(|it| it.arguments(line.raw_arguments.as_bytes()).is_err()),
            );
        }
    }
    counts
}
