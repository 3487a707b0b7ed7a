//! Values that fit a schema, drawn from a fixed seed and mostly from near its limits.

use jsonschema::{Draft, ValidatorMap};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

use super::enforced::{reachable, target};
use crate::json::escape;

const TRIES: usize = 12;
const MAX_DEPTH: usize = 12;
const MAX_PARTS: usize = 64;
/// The longest string or array that is made.
const MAX_LENGTH: usize = 70_000;
/// Values that one request may make, members included.
const FUEL: usize = 200_000;
const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "null", "object", "array"];
const FORMATS: [(&str, &str); 12] = [
    ("date", "2026-01-31"),
    ("date-time", "2026-01-31T12:00:00Z"),
    ("time", "12:00:00Z"),
    ("duration", "P1D"),
    ("email", "a@example.com"),
    ("idn-email", "a@example.com"),
    ("uri", "https://example.com/"),
    ("iri", "https://example.com/"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
    ("json-pointer", "/a"),
];

pub(super) struct Sampler<'a> {
    root: &'a Value,
    validators: Option<ValidatorMap>,
    rng: SmallRng,
    /// The schemas whose limits, names and patterns are worth trying.
    hints: Vec<&'a Value>,
    is_least: bool,
    fuel: usize,
}

type Parts<'a> = [(String, &'a Value)];

fn all<'a>(parts: &Parts<'a>, keyword: &str) -> Vec<&'a Value> {
    parts.iter().filter_map(|(_, schema)| schema.get(keyword)).collect()
}

impl<'a> Sampler<'a> {
    pub(super) fn new(root: &'a Value, draft: Draft, others: &[&'a Value]) -> Self {
        let options = crate::check::options(draft, crate::model::Validation::Assisted);
        let inside =
            |root: &&'a Value| reachable(root, vec![String::new()]).into_iter().map(|part| part.1);
        let hints = others.iter().chain([&root]).flat_map(inside).collect();
        let (validators, rng) = (options.build_map(root).ok(), SmallRng::seed_from_u64(1));
        Self { root, validators, rng, hints, is_least: false, fuel: 0 }
    }

    /// A value with nothing that it could do without.
    pub(super) fn least(&mut self, at: &str) -> Option<Value> {
        (self.is_least, self.fuel) = (true, FUEL);
        (0..4).find_map(|_| self.fitting(&[at.into()], 0))
    }

    /// Up to `count` different values, shortest first.
    pub(super) fn many(&mut self, at: &str, count: usize) -> Vec<Value> {
        let mut values = Vec::from_iter(self.least(at));
        self.is_least = false;
        for _ in 0..count {
            let value = self.fitting(&[at.into()], 0).filter(|value| !values.contains(value));
            values.extend(value);
        }
        values.sort_by_cached_key(|value| value.to_string().len());
        values
    }

    fn fitting(&mut self, places: &[String], depth: usize) -> Option<Value> {
        for attempt in 0..if depth < 3 { TRIES } else { TRIES / 3 } {
            self.fuel = self.fuel.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
            let parts = self.choose_branches(places);
            let Some(value) = self.draw(&parts, depth, self.is_least && attempt == 0) else {
                continue;
            };
            let fits = |at: &String| {
                let validator = self.validators.as_ref().and_then(|all| all.get(&format!("#{at}")));
                self.root.pointer(at) != Some(&json!(false))
                    && validator.is_none_or(|it| it.is_valid(&value))
            };
            if places.iter().all(fits) {
                return Some(value);
            }
        }
        None
    }

    /// The schemas that a value must fit, given one choice at each fork.
    fn choose_branches(&mut self, places: &[String]) -> Vec<(String, &'a Value)> {
        let (mut pending, mut parts) = (places.to_vec(), Vec::new());
        while let Some(at) = pending.pop().filter(|_| parts.len() < MAX_PARTS) {
            let Some(schema) = self.root.pointer(&at) else { continue };
            let count = |keyword| schema[keyword].as_array().map_or(0, Vec::len);
            pending.extend(target(schema));
            pending.extend((0..count("allOf")).map(|n| format!("{at}/allOf/{n}")));
            for keyword in ["anyOf", "oneOf"].into_iter().filter(|keyword| count(keyword) > 0) {
                pending.push(format!("{at}/{keyword}/{}", self.rng.random_range(..count(keyword))));
            }
            if schema.get("if").is_some() {
                let taken = if self.rng.random() { &["if", "then"][..] } else { &["else"] };
                pending.extend(taken.iter().map(|keyword| format!("{at}/{keyword}")));
            }
            parts.push((at, schema));
        }
        parts
    }

    fn hint(&mut self, keywords: &[&str]) -> Option<&'a Value> {
        let given = |schema: &&'a Value| {
            keywords.iter().filter_map(|keyword| schema.get(keyword)).collect::<Vec<_>>()
        };
        self.hints.iter().flat_map(given).collect::<Vec<_>>().choose(&mut self.rng).copied()
    }

    fn draw(&mut self, parts: &Parts<'a>, depth: usize, is_plain: bool) -> Option<Value> {
        if let Some(only) = all(parts, "const").pop() {
            return Some(only.clone());
        }
        if let Some(options) = all(parts, "enum").pop() {
            return options.as_array()?.choose(&mut self.rng).cloned();
        }
        if !is_plain && self.rng.random_ratio(1, 8) {
            let listed = self.hint(&["enum"]).and_then(|all| all.as_array()?.choose(&mut self.rng));
            if let Some(value) = listed.or_else(|| self.hint(&["const"])) {
                return Some(value.clone());
            }
        }
        let allows = |types: &Value, name: &str| {
            let has = |name: &str| {
                types == name || types.as_array().is_some_and(|all| all.contains(&name.into()))
            };
            has(name) || (name == "integer" && has("number"))
        };
        let mut types = TYPES.to_vec();
        types.retain(|name| all(parts, "type").iter().all(|types| allows(types, name)));
        let is_described =
            !all(parts, "properties").is_empty() || !all(parts, "required").is_empty();
        let kind = match is_described
            && types.contains(&"object")
            && (is_plain || self.rng.random_ratio(3, 4))
        {
            true => "object",
            false if is_plain => types.first()?,
            false => types.choose(&mut self.rng)?,
        };
        Some(match kind {
            "null" => Value::Null,
            "boolean" => self.rng.random::<bool>().into(),
            "string" => self.string(parts, is_plain).into(),
            "array" => self.array(parts, depth, is_plain)?,
            "object" => self.object(parts, depth, is_plain)?,
            _ => self.number(parts, kind == "integer", is_plain),
        })
    }

    fn number(&mut self, parts: &Parts, is_whole: bool, is_plain: bool) -> Value {
        let bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
        let own: Vec<f64> =
            bounds.iter().flat_map(|bound| all(parts, bound)).filter_map(Value::as_f64).collect();
        let near = match self.rng.random_range(0..4) {
            _ if is_plain => own.first().copied().or(Some(1.0)),
            0 if own.len() > 1 => Some(own.iter().sum::<f64>() / own.len() as f64),
            0 | 1 => own.choose(&mut self.rng).copied(),
            2 => self.hint(&bounds).and_then(Value::as_f64),
            _ => [0.0, 7.0, -1000.0, 1e6].choose(&mut self.rng).copied(),
        };
        let steps = if is_plain {
            &[0.0][..]
        } else {
            &[0.0, 0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 0.001, -0.001, 3.0]
        };
        let step = steps.choose(&mut self.rng).copied().unwrap_or_default();
        let factors: Vec<f64> =
            all(parts, "multipleOf").into_iter().filter_map(Value::as_f64).collect();
        let mut number = near.unwrap_or_default() + step;
        if !factors.is_empty() {
            let factor: f64 = factors.iter().product();
            number = ((near.unwrap_or_default() / factor).round() + step.round()) * factor;
        }
        // Draft 4 tells 1.0 from 1, so both are worth trying.
        let is_bare = number.fract() == 0.0 && (is_plain || self.rng.random_ratio(7, 8));
        let is_whole = (is_whole || is_bare) && number.abs() < 9e18;
        if is_whole { (number.round() as i64).into() } else { number.into() }
    }

    fn length(&mut self, parts: &Parts, [least, most]: [&str; 2], is_plain: bool) -> usize {
        let size = |value: &Value| value.as_f64().map(|size| (size as usize).min(MAX_LENGTH));
        let low = all(parts, least).into_iter().filter_map(size).max().unwrap_or(0);
        let high = all(parts, most).into_iter().filter_map(size).min().unwrap_or(MAX_LENGTH);
        let length = match self.rng.random_range(0..6) {
            _ if is_plain => low,
            0 => self.hint(&[least, most]).and_then(size).map_or(low, |limit| limit + 1),
            1 if high < 1000 => high,
            _ => low + self.rng.random_range(..4usize),
        };
        length.min(high).max(low)
    }

    fn string(&mut self, parts: &Parts, is_plain: bool) -> String {
        let format = all(parts, "format").pop();
        if let Some((_, example)) =
            FORMATS.iter().find(|(name, _)| format.is_some_and(|format| format == name))
        {
            return (*example).into();
        }
        let length = self.length(parts, ["minLength", "maxLength"], is_plain).max(is_plain.into());
        let mut pattern = all(parts, "pattern").choose(&mut self.rng).copied();
        if pattern.is_none() && !is_plain && self.rng.random_ratio(1, 3) {
            pattern = self.hint(&["pattern"]);
        }
        let filler = if is_plain {
            "a"
        } else {
            ["a", "a", "Z", "0", "!", "\n"].choose(&mut self.rng).unwrap_or(&"a")
        };
        match pattern.and_then(|pattern| self.matching(pattern.as_str()?, length)) {
            // A pattern need not match the whole string.
            Some(text) if !is_plain && self.rng.random_ratio(1, 3) => {
                let padding = filler.repeat(length.saturating_sub(text.chars().count()).max(1));
                if self.rng.random() { text + &padding } else { padding + &text }
            }
            Some(text) => text,
            None => filler.repeat(length),
        }
    }

    fn matching(&mut self, pattern: &str, length: usize) -> Option<String> {
        // The generator takes no anchors, and would draw its classes from all of Unicode.
        let bare = pattern.replace("[^", "[\0").replace(['^', '$'], "").replace("[\0", "[^");
        let bare = bare.replace("\\d", "[0-9]").replace("\\w", "[a-z]").replace("\\s", "[ ]");
        let regex = rand_regex::Regex::compile(&bare, length.clamp(2, 100) as u32).ok()?;
        (regex.capacity() <= MAX_LENGTH).then(|| self.rng.sample::<String, _>(&regex))
    }

    fn array(&mut self, parts: &Parts, depth: usize, is_plain: bool) -> Option<Value> {
        let mut items: Vec<Value> = Vec::new();
        for index in 0..self.length(parts, ["minItems", "maxItems"], is_plain) {
            let of = |(at, schema): &(String, &Value)| {
                let rest = if schema["items"].is_array() { "additionalItems" } else { "items" };
                let listed = ["prefixItems", "items"]
                    .into_iter()
                    .find(|keyword| schema[keyword].get(index).is_some());
                listed.map_or(format!("{at}/{rest}"), |keyword| format!("{at}/{keyword}/{index}"))
            };
            let mut places: Vec<String> = parts.iter().map(of).collect();
            if index == 0 {
                places.extend(parts.iter().map(|(at, _)| format!("{at}/contains")));
            }
            let repeats =
                all(parts, "uniqueItems").is_empty() && (index > 16 || self.rng.random_ratio(1, 6));
            let earlier = items.last().filter(|_| repeats).cloned();
            self.fuel =
                self.fuel.checked_sub(earlier.as_ref().map_or(0, |item| item.to_string().len()))?;
            match earlier.or_else(|| self.fitting(&places, depth + 1)) {
                Some(item) => items.push(item),
                None => break,
            }
        }
        Some(items.into())
    }

    fn object(&mut self, parts: &Parts, depth: usize, is_plain: bool) -> Option<Value> {
        let keys = |all: &Value| {
            all.as_object().into_iter().flat_map(Map::keys).cloned().collect::<Vec<_>>()
        };
        let required = all(parts, "required").into_iter().filter_map(Value::as_array).flatten();
        let mut names: Vec<String> = required.filter_map(Value::as_str).map(String::from).collect();
        let (needed, wanted) =
            (names.len(), self.length(parts, ["minProperties", "maxProperties"], is_plain));
        let listed: Vec<String> = all(parts, "properties").into_iter().flat_map(keys).collect();
        let extra = if self.is_least { wanted.saturating_sub(needed) } else { wanted };
        for n in 0..extra.min(1000) {
            let name = match self.rng.random_range(0..6) {
                0 => self
                    .hint(&["properties"])
                    .and_then(|all| keys(all).choose(&mut self.rng).cloned()),
                1 => self.hint(&["patternProperties"]).and_then(|all| {
                    let pattern = keys(all).choose(&mut self.rng)?.clone();
                    self.matching(&pattern, 2)
                }),
                2 => None,
                _ => listed.choose(&mut self.rng).cloned(),
            };
            names.push(name.filter(|name| !names.contains(name)).unwrap_or(format!("other{n}")));
        }
        let mut members = Map::new();
        for (index, name) in names.into_iter().enumerate() {
            let of = |(at, schema): &(String, &Value)| {
                let matches = |pattern: &String| {
                    jsonschema::validator_for(&json!({"pattern": pattern}))
                        .is_ok_and(|it| it.is_valid(&name.as_str().into()))
                };
                let patterns = keys(&schema["patternProperties"]).into_iter().filter(matches);
                let mut own: Vec<String> = patterns
                    .map(|pattern| format!("{at}/patternProperties/{}", escape(&pattern)))
                    .collect();
                own.extend(
                    schema["properties"]
                        .get(&name)
                        .map(|_| format!("{at}/properties/{}", escape(&name))),
                );
                if own.is_empty() { vec![format!("{at}/additionalProperties")] } else { own }
            };
            match self.fitting(&parts.iter().flat_map(of).collect::<Vec<_>>(), depth + 1) {
                Some(value) => drop(members.insert(name, value)),
                None if index < needed => return None,
                None => {}
            }
        }
        Some(members.into())
    }
}
