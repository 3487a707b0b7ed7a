//! JSON templates, in which a `$.` string is a JSONPath and `{"$expr": "…"}` is an expression.
//!
//! Both are found when the template is compiled, so data that looks like one stays data.

use indexmap::IndexMap;
use serde::de::Error as _;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use serde_json_path::JsonPath;

use crate::redact::HIDDEN;
use crate::scope::Reference;
use crate::text::clip;
use crate::{Expression, Scope, json};

/// The parser recurses once per bracket, and takes exponential time on nested filters.
const MAX_PATH_NESTING: usize = 6;

/// A compiled template.
#[derive(Debug)]
pub struct Template(Node);

#[derive(Debug)]
enum Node {
    Literal(Value),
    /// Names one place, and stands for what is there.
    One(JsonPath),
    /// May match many places, and stands for the list of them.
    Many(JsonPath),
    Expression(Expression),
    Array(Vec<Node>),
    Object(IndexMap<String, Node>),
}

/// A path or an expression that cannot be compiled.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadPath(String);

/// Any other object is data, such as a database query that has `$expr` among its operators.
fn expression_in(template: &Value) -> Option<&str> {
    template.as_object().filter(|members| members.len() == 1)?.get("$expr")?.as_str()
}

/// Every place that a template reads, each with a JSON Pointer to the value that reads it.
pub(crate) fn references(pointer: &str, template: &Value) -> Vec<(String, Reference)> {
    let read_here = match template {
        _ if let Some(source) = expression_in(template) => {
            Expression::new(source).map(|it| it.references()).unwrap_or_default()
        }
        Value::String(path) if path.starts_with("$.") => Vec::from_iter(Reference::of_path(path)),
        Value::Array(items) => {
            let of_item = |(index, item)| references(&format!("{pointer}/{index}"), item);
            return items.iter().enumerate().flat_map(of_item).collect();
        }
        Value::Object(members) => {
            let of_member = |(name, member): (&String, _)| {
                references(&format!("{pointer}/{}", json::escape(name)), member)
            };
            return members.iter().flat_map(of_member).collect();
        }
        _ => Vec::new(),
    };
    read_here.into_iter().map(|reference| (pointer.into(), reference)).collect()
}

impl Template {
    /// Compiles a template.
    pub fn new(template: &Value) -> Result<Self, BadPath> {
        Node::compile(template).map(Self)
    }

    /// A template that is one path.
    pub fn path(path: &str) -> Result<Self, BadPath> {
        Node::path(path).map(Self)
    }

    /// For where a string can only be meant as a path.
    pub fn path_or_template(template: &Value) -> Result<Self, BadPath> {
        template.as_str().map_or_else(|| Self::new(template), Self::path)
    }

    /// Fills the template from `data`. A member whose path matches nothing is left out; `None` means
    /// that this befell the whole template.
    pub fn render(&self, data: &[u8]) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        self.render_in(&Scope::new(data, "")?)
    }

    /// Like [`Template::render`], for data that has been read.
    pub fn render_in(&self, scope: &Scope) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        self.0.render(scope)
    }

    /// Like [`Template::render_in`], without whatever comes from the values that `redacted` hides.
    pub fn render_hiding(&self, scope: &Scope, redacted: &Scope) -> Option<Box<RawValue>> {
        self.0.render_hiding(scope, redacted)
    }
}

impl Node {
    fn compile(template: &Value) -> Result<Self, BadPath> {
        Ok(match template {
            _ if let Some(source) = expression_in(template) => {
                Self::Expression(Expression::new(source).map_err(BadPath)?)
            }
            Value::String(text) if text.starts_with("$.") => Self::path(text)?,
            Value::Array(items) => {
                Self::Array(items.iter().map(Self::compile).collect::<Result<_, _>>()?)
            }
            Value::Object(members) => Self::Object(
                members
                    .iter()
                    .map(|(key, value)| Ok((key.clone(), Self::compile(value)?)))
                    .collect::<Result<_, _>>()?,
            ),
            literal => Self::Literal(literal.clone()),
        })
    }

    fn path(text: &str) -> Result<Self, BadPath> {
        let bad =
            |cause: String| BadPath(format!("{:?} is not a JSONPath: {cause}", clip(text, 80)));
        let unquoted: String = text.split(['\'', '"']).step_by(2).collect();
        let depths = unquoted.chars().scan(0usize, |depth, c| {
            *depth = depth.saturating_add_signed(
                isize::from("[(".contains(c)) - isize::from("])".contains(c)),
            );
            Some(*depth)
        });
        if text.len() > 500 || depths.max() > Some(MAX_PATH_NESTING) {
            return Err(bad(format!(
                "the limits are 500 bytes and {MAX_PATH_NESTING} levels of brackets"
            )));
        }
        let path = JsonPath::parse(text).map_err(|error| bad(error.to_string()))?;
        Ok(if unquoted.contains(['*', '?', ':', ',']) || unquoted.contains("..") {
            Self::Many(path)
        } else {
            Self::One(path)
        })
    }

    fn render_hiding(&self, scope: &Scope, redacted: &Scope) -> Option<Box<RawValue>> {
        let render = |node: &Self| node.render_hiding(scope, redacted);
        match self {
            Self::Array(items) => to_raw_value(&Vec::from_iter(items.iter().map(render))).ok(),
            Self::Object(members) => {
                let filled = members.iter().filter_map(|(key, node)| Some((key, render(node)?)));
                to_raw_value(&filled.collect::<IndexMap<_, _>>()).ok()
            }
            leaf => {
                let plain = leaf.render(scope).ok()??;
                let is_path = matches!(leaf, Self::One(_) | Self::Many(_));
                let is_true =
                    |shown: &str| shown == plain.get() || (is_path && shown.contains(HIDDEN));
                let shown = leaf.render(redacted).ok().flatten().filter(|it| is_true(it.get()));
                shown.or_else(|| to_raw_value(HIDDEN).ok())
            }
        }
    }

    fn render(&self, scope: &Scope) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        let Scope { data, text, .. } = scope;
        let found = |path: &JsonPath| -> Result<Vec<Box<RawValue>>, serde_json::Error> {
            let matches = path.query_located(data);
            let copy = |node: &serde_json_path::LocatedNode| {
                // Finding a match in the text costs a pass over it, so that is kept for when digits are at stake.
                let place = may_be_rounded(node.node())
                    .then(|| json::tokens(&node.location().to_json_pointer()));
                place
                    .and_then(|place| json::get(text, &place))
                    .map_or_else(|| to_raw_value(node.node()), to_raw_value)
            };
            matches.iter().map(copy).collect()
        };
        match self {
            Self::Literal(value) => to_raw_value(value).map(Some),
            Self::One(path) => Ok(found(path)?.pop()),
            Self::Many(path) => to_raw_value(&found(path)?).map(Some),
            Self::Expression(expression) => {
                let value = expression.evaluate(scope).map_err(serde_json::Error::custom)?;
                to_raw_value(&value).map(Some)
            }
            Self::Array(items) => {
                let items: Vec<_> =
                    items.iter().map(|item| item.render(scope)).collect::<Result<_, _>>()?;
                to_raw_value(&items).map(Some)
            }
            Self::Object(members) => {
                let mut filled = IndexMap::new();
                for (key, node) in members {
                    filled.extend(node.render(scope)?.map(|value| (key, value)));
                }
                to_raw_value(&filled).map(Some)
            }
        }
    }
}

fn may_be_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= 9e15)
        }
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(members) => members.values().any(may_be_rounded),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn render(template: Value, data: &str) -> String {
        Template::new(&template).unwrap().render(data.as_bytes()).unwrap().unwrap().get().to_owned()
    }

    #[test]
    fn paths_are_filled_and_missing_members_left_out() {
        let template = json!({"a": "$.x.y", "all": "$.list[*].n", "gone": "$.nope", "text": "$5"});
        let data = r#"{"x": {"y": "$.list"}, "list": [{"n": 1}]}"#;
        assert_eq!(render(template, data), r#"{"a":"$.list","all":[1],"text":"$5"}"#);
    }

    #[test]
    fn an_expression_stands_for_a_value_only_in_the_template() {
        let template = json!({"cents": {"$expr": "x.euros * 100"}, "as_sent": "$.x.note", "query": {"$expr": {"$gt": 1}}});
        let data = r#"{"x": {"euros": 2.5, "note": {"$expr": "1 + 1"}}}"#;
        let expected = r#"{"cents":250,"as_sent":{"$expr":"1 + 1"},"query":{"$expr":{"$gt":1}}}"#;
        assert_eq!(render(template, data), expected);
    }

    #[test]
    fn long_integers_keep_their_digits() {
        let data = r#"{"ids": [{"a/b": 123456789012345678901234567890}]}"#;
        assert_eq!(render(json!("$.ids[0]['a/b']"), data), "123456789012345678901234567890");
    }
}
