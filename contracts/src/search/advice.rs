//! What would make a model pick the wrong skill, or none.

use std::collections::{HashMap, HashSet};

use super::Index;
use super::words::terms;
use crate::Contract;

const TRIGGERS: [&str; 8] =
    ["when", "use this", "use it", "use to", "if the user", "if you", "用于", "时使用"];
/// The share of their words that two skills must have in common.
const TOO_ALIKE: f32 = 0.7;

fn purpose(contract: &Contract) -> String {
    let spec = contract.spec();
    spec.description
        .iter()
        .chain(&spec.when_to_use)
        .chain(&spec.examples)
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

/// For each of `contracts`, in order, warnings about how it will read to a model.
pub fn warnings(contracts: &[&Contract]) -> Vec<Vec<String>> {
    let (mut index, mut words) = (Index::default(), HashMap::new());
    for contract in contracts {
        index.insert(contract.id(), &serde_json::json!({"description": purpose(contract)}));
        words
            .insert(contract.id().clone(), HashSet::<String>::from_iter(terms(&purpose(contract))));
    }
    let warn = |contract: &&Contract| {
        let (spec, id, text) = (contract.spec(), contract.id(), purpose(contract));
        let has_trigger = spec.when_to_use.is_some()
            || !spec.examples.is_empty()
            || TRIGGERS.iter().any(|phrase| text.to_lowercase().contains(phrase));
        let silent = (!has_trigger).then(|| {
            "nothing tells a model when to pick it; add when_to_use or examples".to_owned()
        });
        let is_alike = |other: &HashSet<String>| {
            words[id].intersection(other).count() as f32
                >= TOO_ALIKE * words[id].union(other).count() as f32
        };
        let twin = index
            .search(&text, 3, |other| other != id)
            .into_iter()
            .find(|(other, _)| is_alike(&words[other]));
        silent
            .into_iter()
            .chain(twin.map(|(other, _)| {
                format!("a model could confuse it with {other}; say in each what sets it apart")
            }))
            .collect()
    };
    contracts.iter().map(warn).collect()
}
