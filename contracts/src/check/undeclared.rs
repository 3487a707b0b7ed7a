//! Finds fields that a schema neither declares nor speaks of.
//!
//! Plain JSON Schema lets them through, and a tool then ignores `dry_run` because it wanted `dryRun`.
//! Adding `unevaluatedProperties` would not do: a nested object described in two `allOf` branches
//! would be closed in each against the other's fields. So the schema is reduced to a graph of
//! shapes, and the value is walked with all the shapes that apply to each place.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use jsonschema::json::{Array, JsonText, JsonTextNode, Node, Object};
use jsonschema::{Draft, ValidationError, Validator, ValidatorMap};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::document::member;
use super::schema::{options, options_for};
use super::{Problem, explain};
use crate::json::escape;
use crate::model::Validation;

const MAX_FOUND: usize = 100;

type Id = usize;

#[derive(Debug, Default)]
struct Shape {
    /// `#/pointer`, the key of this subschema's own validator.
    place: String,
    properties: Option<IndexMap<String, Id>>,
    /// Names that count as declared without a schema: those in `required` and in an `if`.
    named: Vec<String>,
    patterns: Vec<(Validator, Id)>,
    /// The schema rules on other fields itself, or leads somewhere that is not followed here.
    speaks_of_others: bool,
    others: Option<Id>,
    prefix: Vec<Id>,
    items: Option<Id>,
    always: Vec<Id>,
    unions: Vec<Vec<Id>>,
    /// `if`, `then`, `else`.
    condition: Option<(Id, Option<Id>, Option<Id>)>,
    dependent: Vec<(String, Id)>,
}

#[derive(Debug)]
pub(super) struct Shapes {
    shapes: Vec<Shape>,
    /// Built only when there are branches to choose between.
    validators: Option<ValidatorMap<JsonText>>,
}

/// Numbers subschemas as they are met, so that a chain of `$ref` costs no recursion.
#[derive(Default)]
struct Places {
    ids: HashMap<String, Id>,
    pointers: Vec<String>,
}

impl Places {
    fn id(&mut self, pointer: String) -> Id {
        *self.ids.entry(pointer).or_insert_with_key(|pointer| {
            self.pointers.push(pointer.clone());
            self.pointers.len() - 1
        })
    }
}

impl Shape {
    fn read(
        root: &Value,
        at: &str,
        draft: Draft,
        places: &mut Places,
    ) -> Result<Self, ValidationError<'static>> {
        let mut shape = Self { place: format!("#{at}"), ..Self::default() };
        let Some(schema) = root.pointer(at) else {
            return Ok(Self { speaks_of_others: true, ..shape });
        };

        if let Some(target) = schema["$ref"].as_str() {
            match target
                .strip_prefix('#')
                .filter(|pointer| pointer.is_empty() || pointer.starts_with('/'))
            {
                Some(pointer) => shape
                    .always
                    .push(places.id(percent_decode_str(pointer).decode_utf8_lossy().into())),
                None => shape.speaks_of_others = true,
            }
            if matches!(draft, Draft::Draft4 | Draft::Draft6 | Draft::Draft7) {
                // These drafts ignore whatever stands beside a reference.
                return Ok(shape);
            }
        }
        let has = |keyword: &str| schema.get(keyword).is_some();
        let open =
            ["additionalProperties", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"];
        shape.speaks_of_others |= open.into_iter().any(has);

        let mut one = |keyword: &str| {
            schema[keyword].is_object().then(|| places.id(format!("{at}/{keyword}")))
        };
        shape.others = one("additionalProperties").or_else(|| one("unevaluatedProperties"));
        shape.items = one("items").or_else(|| one("additionalItems"));
        shape.condition = one("if").map(|test| (test, one("then"), one("else")));

        let mut each = |keyword: &str| -> Vec<Id> {
            (0..schema[keyword].as_array().map_or(0, Vec::len))
                .map(|n| places.id(format!("{at}/{keyword}/{n}")))
                .collect()
        };
        shape.always.extend(each("allOf"));
        shape.prefix = [each("prefixItems"), each("items")].concat();
        shape.unions =
            [each("anyOf"), each("oneOf")].into_iter().filter(|union| !union.is_empty()).collect();

        let mut named = |keyword: &str| -> Vec<(String, Id)> {
            let keys = schema[keyword].as_object().into_iter().flat_map(|members| members.keys());
            keys.map(|key| (key.clone(), places.id(format!("{at}/{keyword}/{}", escape(key)))))
                .collect()
        };
        shape.properties = has("properties").then(|| named("properties").into_iter().collect());
        shape.dependent = [named("dependentSchemas"), named("dependencies")].concat();
        for (pattern, id) in named("patternProperties") {
            shape.patterns.push((
                options(draft, Validation::Schema).build(&json!({"pattern": pattern}))?,
                id,
            ));
        }
        let required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(String::from);
        let tested = schema["if"]["properties"]
            .as_object()
            .into_iter()
            .flat_map(|members| members.keys().cloned());
        shape.named = required.chain(tested).collect();
        Ok(shape)
    }
}

impl Shapes {
    pub(super) fn compile(root: &Value, draft: Draft) -> Result<Self, ValidationError<'static>> {
        let mut places = Places::default();
        places.id(String::new());
        let mut shapes = Vec::new();
        while let Some(pointer) = places.pointers.get(shapes.len()).cloned() {
            shapes.push(Shape::read(root, &pointer, draft, &mut places)?);
        }
        let branches =
            shapes.iter().any(|shape| !shape.unions.is_empty() || shape.condition.is_some());
        let validators = branches
            .then(|| options_for(draft, Validation::Assisted).build_map(root))
            .transpose()?;
        shapes.shrink_to_fit();
        Ok(Self { shapes, validators })
    }

    /// `hidden` names top-level fields that are never to be suggested.
    pub(super) fn undeclared(
        &self,
        value: JsonTextNode,
        hidden: &[String],
        whole: &str,
    ) -> Vec<Problem> {
        let mut walk = Walk { shapes: self, hidden, whole, path: Vec::new(), found: Vec::new() };
        walk.visit(vec![0], value);
        walk.found
    }

    fn fits(&self, id: Id, value: JsonTextNode) -> bool {
        let validator = self.validators.as_ref().and_then(|all| all.get(&self.shapes[id].place));
        validator.is_none_or(|validator| validator.is_valid(value))
    }

    /// `ids`, and every shape that applies to `value` through them.
    fn applicable(&self, mut ids: Vec<Id>, value: JsonTextNode) -> Vec<&Shape> {
        let mut next = 0;
        while let Some(shape) = ids.get(next).map(|id| &self.shapes[*id]) {
            next += 1;
            let mut more = shape.always.clone();
            for union in &shape.unions {
                let fitting: Vec<Id> =
                    union.iter().copied().filter(|id| self.fits(*id, value)).collect();
                // With no fitting branch the value is refused anyway; any branch's names are fair.
                more.extend(if fitting.is_empty() { union } else { &fitting });
            }
            if let Some((test, then, otherwise)) = shape.condition {
                more.extend(if self.fits(test, value) { then } else { otherwise });
            }
            more.extend(
                shape
                    .dependent
                    .iter()
                    .filter(|(key, _)| member(value, key).is_some())
                    .map(|(_, id)| id),
            );
            for id in more {
                if !ids.contains(&id) {
                    ids.push(id);
                }
            }
        }
        ids.into_iter().map(|id| &self.shapes[id]).collect()
    }
}

struct Walk<'a> {
    shapes: &'a Shapes,
    hidden: &'a [String],
    whole: &'a str,
    path: Vec<Step<'a>>,
    found: Vec<Problem>,
}

enum Step<'a> {
    Index(usize),
    Key(Cow<'a, str>),
}

fn has_members(value: JsonTextNode) -> bool {
    value.as_object().is_some() || value.as_array().is_some()
}

impl<'a> Walk<'a> {
    fn visit(&mut self, ids: Vec<Id>, value: JsonTextNode<'a>) {
        let shapes = self.shapes.applicable(ids, value);
        if let Some(array) = value.as_array() {
            for (index, item) in array.elements().enumerate().filter(|(_, item)| has_members(*item))
            {
                let inner = shapes
                    .iter()
                    .filter_map(|shape| shape.prefix.get(index).copied().or(shape.items));
                self.descend(Step::Index(index), inner.collect(), item);
            }
        } else if let Some(object) = value.as_object() {
            let closed = shapes.iter().any(|shape| shape.properties.is_some())
                && !shapes.iter().any(|shape| shape.speaks_of_others);
            // In an open object, only what is further in can be undeclared.
            for (key, member) in object.members().filter(|(_, it)| closed || has_members(*it)) {
                self.visit_member(&shapes, closed, key, member);
            }
        }
    }

    fn visit_member(
        &mut self,
        shapes: &[&Shape],
        closed: bool,
        key: Cow<'a, str>,
        member: JsonTextNode<'a>,
    ) {
        let name = key.as_ref();
        let mut inner = Vec::new();
        let mut declared = false;
        for shape in shapes {
            let listed = shape.properties.as_ref().and_then(|properties| properties.get(name));
            let matched =
                shape.patterns.iter().filter(|(pattern, _)| pattern.is_valid(&name.into()));
            let mut own = listed.into_iter().chain(matched.map(|(_, id)| id)).peekable();
            let is_own = own.peek().is_some();
            declared |= is_own || shape.named.iter().any(|it| it == name);
            if has_members(member) {
                inner.extend(own.chain(shape.others.iter().filter(|_| !is_own)));
            }
        }
        let is_hidden =
            |name: &str| self.path.is_empty() && self.hidden.iter().any(|it| it == name);
        if closed && !declared && !is_hidden(name) && self.found.len() < MAX_FOUND {
            let names =
                shapes.iter().flat_map(|shape| shape.properties.iter().flat_map(IndexMap::keys));
            let names: Vec<&str> = names.map(String::as_str).filter(|it| !is_hidden(it)).collect();
            self.found.push(explain::undeclared(&self.pointer(), name, &names, self.whole));
        }
        self.descend(Step::Key(key), inner, member);
    }

    fn descend(&mut self, step: Step<'a>, mut ids: Vec<Id>, value: JsonTextNode<'a>) {
        if ids.is_empty() {
            return;
        }
        // Left alone, two branches that share a recursive definition would double at every level.
        ids.sort_unstable();
        ids.dedup();
        self.path.push(step);
        self.visit(ids, value);
        self.path.pop();
    }

    fn pointer(&self) -> String {
        let text_of = |step: &Step| match step {
            Step::Index(index) => format!("/{index}"),
            Step::Key(key) => format!("/{}", escape(key)),
        };
        self.path.iter().map(text_of).collect()
    }
}
