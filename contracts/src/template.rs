//! JSON templates whose `$.` strings are JSONPaths.
//!
//! Paths are found when the template is compiled, so data that looks like a path stays data.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use serde_json_path::JsonPath;

use crate::json;
use crate::text::clip;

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
    Array(Vec<Node>),
    Object(IndexMap<String, Node>),
}

/// A string that starts like a JSONPath and is not one.
#[derive(Debug, thiserror::Error)]
#[error("{path:?} is not a JSONPath: {cause}")]
pub struct BadPath {
    path: String,
    cause: String,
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

    /// Fills the template from `data`. A member whose path matches nothing is left out; `None` means
    /// that this befell the whole template.
    pub fn render(&self, data: &[u8]) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        self.0.render(&json::parse(data)?, serde_json::from_slice(data)?)
    }
}

impl Node {
    fn compile(template: &Value) -> Result<Self, BadPath> {
        Ok(match template {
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
        let bad = |cause: String| BadPath { path: clip(text, 80).into(), cause };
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

    fn render(
        &self,
        data: &Value,
        text: &RawValue,
    ) -> Result<Option<Box<RawValue>>, serde_json::Error> {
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
            Self::Array(items) => {
                let items: Vec<_> =
                    items.iter().map(|item| item.render(data, text)).collect::<Result<_, _>>()?;
                to_raw_value(&items).map(Some)
            }
            Self::Object(members) => {
                let mut filled = IndexMap::new();
                for (key, node) in members {
                    filled.extend(node.render(data, text)?.map(|value| (key, value)));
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
    fn long_integers_keep_their_digits() {
        let data = r#"{"ids": [{"a/b": 123456789012345678901234567890}]}"#;
        assert_eq!(render(json!("$.ids[0]['a/b']"), data), "123456789012345678901234567890");
    }
}
