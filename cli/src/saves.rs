//! The line in which `skillway dev` says what a save has changed.

use skillway_contracts::Contract;
use skillway_contracts::diff::{Change, diff};
use skillway_contracts::text::{clip, list};

const MAX_SKILLS: usize = 5;
const MAX_CHANGES_OF_A_SKILL: usize = 3;
const MAX_BYTES_OF_A_CHANGE: usize = 160;

/// `None` if nothing was `reloaded`, and the contracts are the same.
pub(crate) fn describe(
    reloaded: &[String],
    before: &[Contract],
    now: &[Contract],
) -> Option<String> {
    let is_in = |all: &[Contract], contract: &Contract| {
        all.iter().any(|it| it.digest() == contract.digest())
    };
    let mut outdated = Vec::from_iter(before.iter().filter(|old| !is_in(now, old)));
    let mut changes = Vec::new();
    for new in now.iter().filter(|new| !is_in(before, new)) {
        let index = outdated.iter().position(|old| old.id() == new.id());
        changes.push(match index.map(|index| outdated.remove(index)) {
            Some(old) if old.version() != new.version() => {
                format!("changed {} to {} ({})", name_of(old), new.version(), differences(old, new))
            }
            Some(old) => format!("changed {} ({})", name_of(new), differences(old, new)),
            None => format!("added {}", name_of(new)),
        });
    }
    changes.extend(outdated.into_iter().map(|old| format!("removed {}", name_of(old))));

    let files = list(reloaded, MAX_SKILLS);
    match (reloaded.is_empty(), changes.is_empty()) {
        (true, true) => None,
        (true, false) => Some(joined(&changes, MAX_SKILLS, ", ")),
        (false, true) => Some(format!("reloaded {files}: no contract changed")),
        (false, false) => Some(format!("reloaded {files}: {}", joined(&changes, MAX_SKILLS, ", "))),
    }
}

fn name_of(contract: &Contract) -> String {
    format!("{} {}", contract.id(), contract.version())
}

fn differences(old: &Contract, new: &Contract) -> String {
    let changes = diff(old, new).map(|diff| diff.changes).unwrap_or_default();
    if changes.is_empty() {
        return "only its version or wording".into();
    }
    let describe = |change: &Change| {
        let place = change.place.replace("input_schema/properties/", "arguments.");
        clip(&format!("{place}: {}", change.message), MAX_BYTES_OF_A_CHANGE).into_owned()
    };
    joined(&Vec::from_iter(changes.iter().map(describe)), MAX_CHANGES_OF_A_SKILL, "; ")
}

/// Unlike `list`, it cuts no item short.
fn joined(items: &[String], limit: usize, separator: &str) -> String {
    let (shown, more) = items.split_at(limit.min(items.len()));
    match more.len() {
        0 => shown.join(separator),
        count => format!("{}{separator}and {count} more", shown.join(separator)),
    }
}
