//! The places where one schema may accept a value that another refuses.
//!
//! Plain objects and arrays are taken apart here, so that each change has a place of its own. The rest
//! is left to the set algebra of `jsonschema`.

use std::cell::OnceCell;
use std::collections::HashSet;

use jsonschema::canonical::{Containment, Satisfiability};
use jsonschema::{Draft, ValidatorMap};
use serde_json::{Map, Value, json};

use super::enforced::{Document, reachable, target};
use super::sample::Sampler;
use crate::check::options;
use crate::json::escape;
use crate::model::Validation;

const MAX_DEPTH: usize = 32;
/// Past this many places that differ, the rest are compared as a whole.
const MAX_GAPS: usize = 100;
const SUSPECTS: usize = 40;
const MAX_WITNESS_BYTES: usize = 1 << 20;
/// Each keyword that constrains a value.
const ASSERTIONS: [&str; 45] = [
    "type",
    "enum",
    "const",
    "properties",
    "required",
    "additionalProperties",
    "patternProperties",
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "minItems",
    "maxItems",
    "uniqueItems",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "contains",
    "items",
    "$ref",
    "if",
    "then",
    "else",
    "additionalItems",
    "prefixItems",
    "minContains",
    "maxContains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedProperties",
    "unevaluatedItems",
    "$dynamicRef",
    "$recursiveRef",
    "contentEncoding",
    "contentMediaType",
];
/// How many of them, from the start, mean the same in every draft from 6 on.
const PORTABLE: usize = 29;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// The second schema does not know this field, and refuses such fields.
    Undeclared,
    /// Only the second schema requires this field.
    Required,
    /// Only the second schema describes this field.
    Described,
    /// Only the first does.
    Undescribed,
    Values,
}

pub(super) struct Gap {
    /// As in `.items[].name`.
    pub(super) place: String,
    pub(super) cause: Cause,
    /// Values that may well show it. Only the real checks can say.
    pub(super) suspects: Vec<Value>,
}

pub(super) struct Finder<'a> {
    from: &'a Document,
    to: &'a Document,
    /// The one under which both can be read, if any.
    draft: Option<Draft>,
    sampler: Option<Sampler<'a>>,
    /// Those of `to`.
    validators: OnceCell<Option<ValidatorMap>>,
    /// Pairs that are being compared further up, and so may be assumed to hold.
    open: Vec<(String, String)>,
    /// Pairs that were compared already, and whose gaps are reported at another place.
    closed: HashSet<(String, String)>,
    found: usize,
}

fn assertions(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    ASSERTIONS.iter().filter_map(|keyword| Some((*keyword, schema.get(keyword)?)))
}

fn has_only(schema: &Value, keywords: &[&str]) -> bool {
    schema.is_object() && assertions(schema).all(|(keyword, _)| keywords.contains(&keyword))
}

fn is_portable(document: &Document) -> bool {
    let is_plain = |(_, schema): &(String, &Value)| {
        (schema.get("$ref").is_none() || has_only(schema, &["$ref"]))
            && !schema["items"].is_array()
            && ASSERTIONS[PORTABLE..].iter().all(|keyword| schema.get(keyword).is_none())
    };
    document.draft != Draft::Draft4
        && reachable(&document.closed, vec![String::new()]).iter().all(is_plain)
}

/// Steps over schemas that only refer to another.
fn resolve(root: &Value, mut at: String) -> (String, &Value) {
    for _ in 0..MAX_DEPTH {
        let schema = root.pointer(&at).unwrap_or(&Value::Null);
        match target(schema).filter(|_| has_only(schema, &["$ref"])) {
            Some(next) if root.pointer(&next).is_some() => at = next,
            _ => break,
        }
    }
    let schema = root.pointer(&at).unwrap_or(&Value::Null);
    (at, schema)
}

impl<'a> Finder<'a> {
    /// Without `wants_suspects` it only finds the places.
    pub(super) fn new(from: &'a Document, to: &'a Document, wants_suspects: bool) -> Self {
        let is_shared = from.draft == to.draft || (is_portable(from) && is_portable(to));
        let sampler = wants_suspects.then(|| Sampler::new(&from.closed, from.draft, &[&to.closed]));
        let (validators, open, closed, found) = Default::default();
        Self {
            from,
            to,
            draft: is_shared.then_some(to.draft),
            sampler,
            validators,
            open,
            closed,
            found,
        }
    }

    /// Empty only if `to` is proved to accept all that `from` does.
    pub(super) fn by_parts(&mut self) -> Vec<Gap> {
        self.compare(String::new(), String::new())
    }

    /// The same, for schemas whose parts do not tell.
    pub(super) fn as_a_whole(&mut self) -> Option<Gap> {
        self.by_algebra("", "")
    }

    fn compare(&mut self, a: String, b: String) -> Vec<Gap> {
        let ((a, first), (b, second)) =
            (resolve(&self.from.closed, a), resolve(&self.to.closed, b));
        let pair = (a.clone(), b.clone());
        if self.open.contains(&pair) || self.closed.contains(&pair) || self.are_alike(&a, &b) {
            return Vec::new();
        }
        let may_split =
            self.draft.is_some() && self.open.len() < MAX_DEPTH && self.found < MAX_GAPS;
        let fit = |keywords: &[&str]| {
            may_split
                && has_only(first, keywords)
                && has_only(second, keywords)
                && first["type"] == second["type"]
        };
        let size =
            |schema: &Value, bound: &str| schema[bound].as_f64().map(|size| size.ceil() as u64);
        self.open.push(pair);
        let gaps = if fit(&["type", "properties", "required", "additionalProperties"])
            && (first["type"] == "object" || first.get("type").is_none())
            && (self.to.is_exact_at(&b) || second.get("additionalProperties").is_some())
        {
            self.by_fields((&a, first), (&b, second))
        } else if fit(&["type", "items", "minItems", "maxItems"])
            && size(first, "minItems") >= size(second, "minItems")
            && size(first, "maxItems").unwrap_or(u64::MAX)
                <= size(second, "maxItems").unwrap_or(u64::MAX)
            && first["items"].is_object()
            && second["items"].is_object()
        {
            let length = size(first, "minItems").unwrap_or(1).clamp(1, 1000) as usize;
            let gaps = self.compare(format!("{a}/items"), format!("{b}/items"));
            let in_array = |gap: Gap| Gap {
                place: format!("[]{}", gap.place),
                suspects: (gap.suspects.into_iter())
                    .filter(|item| item.to_string().len() * length <= MAX_WITNESS_BYTES)
                    .map(|item| vec![item; length].into())
                    .collect(),
                ..gap
            };
            gaps.into_iter().map(in_array).collect()
        } else {
            Vec::from_iter(self.by_algebra(&a, &b))
        };
        self.closed.extend(self.open.pop());
        gaps
    }

    fn by_fields(&mut self, (a, first): (&str, &Value), (b, second): (&str, &Value)) -> Vec<Gap> {
        let names = |schema: &Value| -> Vec<String> {
            schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
        };
        let base = self.sampler.as_mut().and_then(|sampler| sampler.least(a));
        let base = base.map(|value| if value.is_object() { value } else { json!({}) });
        let mut gaps = Vec::new();
        for name in second["required"].as_array().into_iter().flatten() {
            if !first["required"].as_array().is_some_and(|all| all.contains(name)) {
                let place = format!(".{}", name.as_str().unwrap_or_default());
                gaps.push(Gap {
                    place,
                    cause: Cause::Required,
                    suspects: Vec::from_iter(base.clone()),
                });
            }
        }
        let mut all: indexmap::IndexSet<String> =
            names(first).into_iter().chain(names(second)).collect();
        let unlisted =
            (1..).map(|n| "other".repeat(n)).find(|name| !all.contains(name)).unwrap_or_default();
        all.insert(unlisted.clone());
        for name in all {
            let of = |at: &str, schema: &Value| match schema["properties"].get(&name) {
                Some(_) => (format!("{at}/properties/{}", escape(&name)), true),
                None => (format!("{at}/additionalProperties"), false),
            };
            let ((inner_a, in_first), (inner_b, in_second)) = (of(a, first), of(b, second));
            let cause = match (in_first, in_second) {
                (_, false) if second["additionalProperties"] == false => Some(Cause::Undeclared),
                (true, false) => Some(Cause::Undescribed),
                (false, true) => Some(Cause::Described),
                _ => None,
            };
            // Several unlisted names share one pair of schemas, and each must be reported.
            self.closed.remove(&(inner_a.clone(), inner_b.clone()));
            for gap in self.compare(inner_a, inner_b) {
                let with = |value: Value| {
                    let mut whole = base.clone()?;
                    whole[&name] = value;
                    Some(whole)
                };
                gaps.push(Gap {
                    place: format!(".{}{}", if name == unlisted { "*" } else { &name }, gap.place),
                    cause: cause.unwrap_or(gap.cause),
                    suspects: gap.suspects.into_iter().filter_map(with).collect(),
                });
            }
        }
        gaps
    }

    /// Whether the two say the same, wording apart.
    fn are_alike(&self, a: &str, b: &str) -> bool {
        let outline = |document: &'a Document, at: &str| -> Option<Vec<Value>> {
            let all = reachable(&document.closed, vec![at.into()]);
            let of = |(_, schema): &(String, &Value)| {
                let shallow = |(keyword, value): (&str, &Value)| match value {
                    _ if ["const", "enum", "dependentRequired", "dependencies"]
                        .contains(&keyword) =>
                    {
                        json!([keyword, value])
                    }
                    Value::Object(inner)
                        if ["properties", "patternProperties", "dependentSchemas"]
                            .contains(&keyword) =>
                    {
                        json!([keyword, Vec::from_iter(inner.keys())])
                    }
                    Value::Object(_) => json!([keyword, {}]),
                    Value::Array(inner) if !["type", "required"].contains(&keyword) => {
                        json!([keyword, inner.len()])
                    }
                    _ => json!([keyword, value]),
                };
                let is_dynamic =
                    schema.get("$dynamicRef").or(schema.get("$recursiveRef")).is_some();
                let is_followed = schema.get("$ref").is_none() || target(schema).is_some();
                (is_followed && !is_dynamic).then(|| {
                    json!([
                        *schema == &json!(false),
                        Vec::from_iter(assertions(schema).map(shallow))
                    ])
                })
            };
            all.iter().map(of).collect()
        };
        let first = outline(self.from, a);
        // Two loose schemas are loose alike. An exact one that looks the same accepts more.
        let is_same = self.draft.is_some() && first.is_some() && first == outline(self.to, b);
        is_same && (self.to.is_exact_at(b) || !self.from.is_exact_at(a))
    }

    fn fits(&self, b: &str, value: &Value) -> Option<bool> {
        let build = || options(self.to.draft, Validation::Assisted).build_map(&self.to.closed).ok();
        Some(self.validators.get_or_init(build).as_ref()?.get(&format!("#{b}"))?.is_valid(value))
    }

    /// An `enum` takes `1.0` for `1`, but draft 4 does not call that an integer.
    fn fits_in_any_spelling(&self, b: &str, value: &Value) -> bool {
        let has_one_spelling = self.to.draft != Draft::Draft4
            || !value.to_string().contains(|c: char| c.is_ascii_digit());
        has_one_spelling && self.fits(b, value) == Some(true)
    }

    fn by_algebra(&mut self, a: &str, b: &str) -> Option<Gap> {
        let (first, second) = (self.from.closed.pointer(a), self.to.closed.pointer(b));
        let accepts_all = second.is_none_or(|schema| *schema == true || has_only(schema, &[]));
        if accepts_all || first.is_some_and(|schema| *schema == false) {
            return None;
        }
        let operands = self
            .draft
            .and_then(|draft| self.from.canonical(a, draft).zip(self.to.canonical(b, draft)));
        let lost = operands.as_ref().and_then(|(first, second)| first.subtract(second).ok());
        let listed = first
            .filter(|schema| schema.get("$ref").is_none())
            .and_then(|schema| schema["enum"].as_array());
        let is_covered = listed
            .is_some_and(|all| all.iter().all(|value| self.fits_in_any_spelling(b, value)))
            || lost.as_ref().is_some_and(|lost| lost.satisfiability() == Satisfiability::No)
            || operands.is_some_and(|(first, second)| {
                second.covers(&first).is_ok_and(|is| is == Containment::Yes)
            });
        if is_covered && self.to.is_exact_at(b) {
            return None;
        }
        self.found += 1;
        let mut suspects = Vec::new();
        if let Some(sampler) = &mut self.sampler {
            if let Some(lost) = lost {
                let schema = lost.to_json_schema();
                suspects = Sampler::new(&schema, lost.draft(), &[]).many("", SUSPECTS);
            }
            suspects.extend(sampler.many(a, 5 * SUSPECTS));
            if self.to.is_exact_at(b) {
                suspects.retain(|value| self.fits(b, value) != Some(true));
                suspects.truncate(SUSPECTS / 2);
            }
        }
        Some(Gap { place: String::new(), cause: Cause::Values, suspects })
    }
}
