//! JSON templates, in which a `$.` string is a JSONPath and `{"$expr": "…"}` is an expression.
//!
//! Both are found when the template is compiled, so data that looks like one stays data.

mod output;
mod path;

use indexmap::IndexMap;
use output::Output;
use path::Path;
use serde::de::Error as _;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::redact::HIDDEN;
use crate::scope::Reference;
use crate::{Expression, Scope, json};

/// A compiled template.
#[derive(Debug)]
pub struct Template(Node);

#[derive(Debug)]
enum Node {
    Literal(Value),
    Path(Path),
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
        Path::new(text).map(Self::Path)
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
                let is_path = matches!(leaf, Self::Path(_));
                let is_true =
                    |shown: &str| shown == plain.get() || (is_path && shown.contains(HIDDEN));
                let shown = leaf.render(redacted).ok().flatten().filter(|it| is_true(it.get()));
                shown.or_else(|| to_raw_value(HIDDEN).ok())
            }
        }
    }

    /// Whether it is a path to one place, at which there is nothing.
    fn is_absent(&self, scope: &Scope) -> Result<bool, serde_json::Error> {
        Ok(
            matches!(self, Self::Path(path) if !path.may_match_many && path.find(&scope.data)?.is_empty()),
        )
    }

    fn render(&self, scope: &Scope) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        if self.is_absent(scope)? {
            return Ok(None);
        }
        let mut output = Output::new(scope);
        self.write(scope, &mut output)?;
        output.finish().map(Some)
    }

    fn write(&self, scope: &Scope, output: &mut Output) -> Result<(), serde_json::Error> {
        match self {
            Self::Literal(value) => output.value(value),
            Self::Path(path) if path.may_match_many => output.list(path.find(&scope.data)?),
            Self::Path(path) => output.value(path.find(&scope.data)?.pop().unwrap_or(&Value::Null)),
            Self::Expression(expression) => {
                output.value(&expression.evaluate(scope).map_err(serde_json::Error::custom)?)
            }
            Self::Array(items) => {
                output.punctuation(b'[')?;
                for item in items {
                    output.separate()?;
                    item.write(scope, output)?;
                }
                output.punctuation(b']')
            }
            Self::Object(members) => {
                output.punctuation(b'{')?;
                for (key, member) in members {
                    if !member.is_absent(scope)? {
                        output.key(key)?;
                        member.write(scope, output)?;
                    }
                }
                output.punctuation(b'}')
            }
        }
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
    fn each_of_many_long_integers_keeps_its_own_digits() {
        let ids: Vec<String> = (0..50_000).map(|row| format!("1{row:020}")).collect();
        let rows: Vec<String> = ids.iter().map(|id| format!(r#"{{"z":1.5,"id":{id}}}"#)).collect();
        let data = format!(r#"{{"rows":[{}]}}"#, rows.join(","));
        assert_eq!(render(json!("$.rows[*].id"), &data), format!("[{}]", ids.join(",")));
    }

    #[test]
    fn a_path_that_would_multiply_its_data_is_refused() {
        let leaves = vec!["1"; 100_000].join(",");
        let nested = format!("{}[{leaves}]{}", "[".repeat(120), "]".repeat(120));
        let data = format!(r#"{{"a":{nested},"text":"{}"}}"#, "x".repeat(10_000));
        let refusal =
            |path| Template::path(path).unwrap().render(data.as_bytes()).unwrap_err().to_string();
        assert!(refusal("$..*").contains("gives over 16777216 bytes"));
        for path in [
            "$..*..*",
            "$..[?@..x]",
            "$..[?count($..*) > 1]",
            "$..[?length($.text) > 1]",
            "$.a[0,0,0][0,0,0][0,0,0]",
        ] {
            assert!(refusal(path).contains("more than 16 times"), "{path}");
        }
    }

    #[test]
    fn long_integers_keep_their_digits() {
        let data = r#"{"ids": [{"a/b": 123456789012345678901234567890}]}"#;
        assert_eq!(render(json!("$.ids[0]['a/b']"), data), "123456789012345678901234567890");
    }
}
