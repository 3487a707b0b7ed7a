//! Holds callers' answers against what the workers really did.

use std::collections::HashSet;

use serde_json::Value;

use crate::support::worker::Ledger;

/// Fails unless each entry is in the ledger at most once, and is there exactly if its answer said so.
pub(crate) fn audit<'a>(book: &Ledger, answers: impl IntoIterator<Item = (&'a String, &'a Value)>) {
    let entries = book.entries();
    let distinct: HashSet<&String> = entries.iter().collect();
    let mut missing = 0;
    let mut denied = 0;
    for (entry, reply) in answers {
        let is_said_not_to_have_run = reply["executed"] == "no" || reply["error"] == "unreachable";
        missing += usize::from(reply["ok"] == true && !distinct.contains(entry));
        denied += usize::from(is_said_not_to_have_run && distinct.contains(entry));
    }
    let duplicates = entries.len() - distinct.len();
    println!(
        "  ledger: {} entries, {duplicates} duplicates, {missing} answered ok but absent, {denied} said not to have run but present",
        entries.len()
    );
    assert_eq!((duplicates, missing, denied), (0, 0, 0));
}
