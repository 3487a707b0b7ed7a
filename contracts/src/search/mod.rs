//! Finding a skill by a few words, with no model: BM25 over weighted fields.
//!
//! The index is our own because it has to take one skill in or out without touching the rest, and
//! weigh a name above a parameter's description.

mod advice;
mod words;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::SkillId;
use crate::text::clip;
pub use advice::warnings;
use words::{spelled_out, terms};

/// BM25's usual constants: how soon repeats stop counting, and how much length is held against a text.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.75;
/// Each field's weight, and its typical length in terms. Fixed lengths keep one skill's entry
/// independent of all others.
const NAME: (f32, f32) = (2.0, 4.0);
const PURPOSE: (f32, f32) = (1.0, 14.0);
const EXAMPLES: (f32, f32) = (1.0, 20.0);
const PARAMETER_NAMES: (f32, f32) = (0.7, 6.0);
const PARAMETER_TEXT: (f32, f32) = (0.4, 30.0);
const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_QUERY_BYTES: usize = 2000;

/// Skills, by the words in their contracts.
#[derive(Default)]
pub struct Index {
    /// Each term's slots, and how strongly each has it.
    postings: HashMap<String, Vec<(u32, f32)>>,
    slots: Vec<Option<(SkillId, Vec<String>)>>,
    by_id: HashMap<SkillId, u32>,
    free: Vec<u32>,
}

/// Gathers the names and texts of parameters at any depth. Hidden ones are passed over.
fn parameters(schema: &Value, hidden: &Value, names: &mut String, texts: &mut String) {
    let is_shown = |name: &String| {
        !hidden.as_array().is_some_and(|hidden| hidden.contains(&name.as_str().into()))
    };
    for option in schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(schema.get("description"))
        .filter_map(Value::as_str)
    {
        texts.extend([option, " "]);
    }
    for (name, property) in
        schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| is_shown(name))
    {
        names.extend([name, " "]);
        parameters(property, &Value::Null, names, texts);
    }
    let lists = ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten();
    let definitions = schema["$defs"].as_object().into_iter().flat_map(|all| all.values());
    lists
        .chain(definitions)
        .chain(schema.get("items"))
        .for_each(|inner| parameters(inner, &Value::Null, names, texts));
}

impl Index {
    /// Adds a skill, or replaces it. `contract` is its JSON.
    pub fn insert(&mut self, id: &SkillId, contract: &Value) {
        self.remove(id);
        let text = |key: &str| contract[key].as_str().unwrap_or_default();
        let (mut names, mut texts) = Default::default();
        parameters(&contract["input_schema"], &contract["injected"], &mut names, &mut texts);
        let examples: Vec<&str> = contract["examples"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect();
        let fields = [
            (NAME, id.as_str().trim_start_matches("default.").to_owned()),
            (PURPOSE, format!("{} {}", text("description"), text("when_to_use"))),
            (EXAMPLES, examples.join(" ")),
            (PARAMETER_NAMES, names),
            (PARAMETER_TEXT, texts),
        ];
        let mut frequencies: HashMap<String, f32> = HashMap::new();
        for ((weight, typical), text) in fields {
            let terms = terms(&clip(&text, MAX_FIELD_BYTES));
            let each =
                weight / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * terms.len() as f32 / typical);
            terms.into_iter().for_each(|term| *frequencies.entry(term).or_default() += each);
        }

        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        for (term, frequency) in &frequencies {
            self.postings
                .entry(term.clone())
                .or_default()
                .push((slot, frequency / (SATURATION + frequency)));
        }
        self.slots[slot as usize] = Some((id.clone(), frequencies.into_keys().collect()));
        self.by_id.insert(id.clone(), slot);
    }

    /// Takes a skill out.
    pub fn remove(&mut self, id: &SkillId) {
        let Some(slot) = self.by_id.remove(id) else { return };
        for term in self.slots[slot as usize].take().into_iter().flat_map(|(_, terms)| terms) {
            if let std::collections::hash_map::Entry::Occupied(mut postings) =
                self.postings.entry(term)
            {
                postings.get_mut().retain(|(other, _)| *other != slot);
                if postings.get().is_empty() {
                    postings.remove();
                }
            }
        }
        self.free.push(slot);
    }

    /// Up to `limit` of the skills that `keep` allows and that share a term with `query`, best first.
    pub fn search(
        &self,
        query: &str,
        limit: usize,
        keep: impl Fn(&SkillId) -> bool,
    ) -> Vec<(SkillId, f32)> {
        let mut scores = vec![0.0f32; self.slots.len()];
        for postings in BTreeSet::from_iter(terms(&clip(query, MAX_QUERY_BYTES)))
            .iter()
            .filter_map(|term| self.postings.get(term))
        {
            let rarity = (1.0
                + ((self.by_id.len() - postings.len()) as f32 + 0.5)
                    / (postings.len() as f32 + 0.5))
                .ln();
            postings
                .iter()
                .for_each(|(slot, strength)| scores[*slot as usize] += rarity * strength);
        }
        let scored = self
            .slots
            .iter()
            .zip(scores)
            .filter_map(|(slot, score)| Some((&slot.as_ref()?.0, score)));
        let mut found: Vec<(&SkillId, f32)> =
            scored.filter(|(id, score)| *score > 0.0 && keep(id)).collect();
        let best_first = |a: &(&SkillId, f32), b: &(&SkillId, f32)| {
            b.1.total_cmp(&a.1).then_with(|| a.0.cmp(b.0))
        };
        if limit < found.len() {
            found.select_nth_unstable_by(limit, best_first);
            found.truncate(limit);
        }
        found.sort_unstable_by(best_first);
        found.into_iter().map(|(id, score)| (id.clone(), score)).collect()
    }
}

/// The text of a skill to give an embedding model: the most telling first, since models cut it short.
pub fn passage(id: &SkillId, contract: &Value) -> String {
    let (mut names, mut texts) = Default::default();
    parameters(&contract["input_schema"], &contract["injected"], &mut names, &mut texts);
    let examples = contract["examples"].as_array().into_iter().flatten();
    let purpose = [&contract["description"], &contract["when_to_use"]]
        .into_iter()
        .chain(examples)
        .filter_map(Value::as_str);
    let name = spelled_out(id.as_str().trim_start_matches("default."));
    format!("{name}. {} {}", purpose.collect::<Vec<_>>().join(" "), spelled_out(&names))
}

/// The best `limit` by two kinds of score together. Each kind is scaled to run from 0 to 1 and the two
/// count equally. Unlike ranks, scores keep how far ahead a clear winner is.
pub fn fuse(
    by_words: Vec<(SkillId, f32)>,
    by_meaning: Vec<(SkillId, f32)>,
    limit: usize,
) -> Vec<(SkillId, f32)> {
    let floor = by_meaning.iter().map(|(_, score)| *score).fold(f32::INFINITY, f32::min);
    let mut totals: HashMap<SkillId, f32> = HashMap::new();
    for (scores, floor) in [(by_words, 0.0), (by_meaning, floor)] {
        let span = scores.iter().map(|(_, score)| score - floor).fold(f32::MIN_POSITIVE, f32::max);
        scores
            .into_iter()
            .for_each(|(id, score)| *totals.entry(id).or_default() += (score - floor) / span / 2.0);
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    totals.truncate(limit);
    totals
}
