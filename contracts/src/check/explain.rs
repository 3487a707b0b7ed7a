//! Turns a validator's errors into sentences that say what would have been right.

use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use serde_json::Value;

use super::Problem;
use crate::json::escape;
use crate::text::{clip, list, nearest};

pub(super) struct Explainer<'a> {
    pub(super) schema: &'a Value,
    pub(super) value: &'a Value,
    /// What to call the root of `value`.
    pub(super) whole: &'a str,
}

impl Explainer<'_> {
    pub(super) fn explain(&self, error: &ValidationError) -> Vec<Problem> {
        let path = error.instance_path().as_str();
        let holder = holder(self.schema, error);
        let properties = holder.and_then(|schema| schema.get("properties")?.as_object());
        let undeclared = |name: &String| {
            let declared: Vec<&str> =
                properties.into_iter().flatten().map(|(key, _)| key.as_str()).collect();
            undeclared(path, name, &declared, self.whole)
        };
        match error.kind() {
            Kind::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                let form = properties
                    .and_then(|all| all.get(name))
                    .and_then(|schema| form(follow(self.schema, schema)));
                let predicate = format!(
                    "is required{}",
                    form.map(|form| format!(" ({form})")).unwrap_or_default()
                );
                let problem =
                    Problem::about(&format!("{path}/{}", escape(name)), self.whole, predicate);
                vec![
                    problem.advising(
                        "Add it and call again. If you do not know its value, ask the user.",
                    ),
                ]
            }
            Kind::AdditionalProperties { unexpected }
            | Kind::UnevaluatedProperties { unexpected } => {
                unexpected.iter().take(50).map(undeclared).collect()
            }
            // This is how a closed object with no properties reports its first member.
            Kind::FalseSchema
                if error.schema_path().as_str().ends_with("/additionalProperties") =>
            {
                let members = self.value.pointer(path).and_then(Value::as_object);
                let found: Vec<_> = members
                    .into_iter()
                    .flatten()
                    .take(50)
                    .map(|(name, _)| undeclared(name))
                    .collect();
                if found.is_empty() {
                    vec![self.mismatch(error, "is not allowed".into())]
                } else {
                    found
                }
            }
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                self.explain_union(error, context)
            }
            Kind::Format { format } if format == "date" => {
                vec![
                    self.mismatch(error, expectation(error))
                        .advising("Work out the calendar date and call again."),
                ]
            }
            _ => vec![self.mismatch(error, expectation(error))],
        }
    }

    fn mismatch(&self, error: &ValidationError, expected: String) -> Problem {
        let got = match error.instance().as_ref() {
            Value::Array(items) => format!("an array of {}", items.len()),
            Value::Object(_) => "an object".into(),
            Value::String(text) => Value::from(clip(text, 60)).to_string(),
            other => other.to_string(),
        };
        Problem::about(
            error.instance_path().as_str(),
            self.whole,
            format_args!("{expected}; got {got}"),
        )
    }

    /// Explains the branch that the caller most likely meant, or else names all the forms.
    fn explain_union(
        &self,
        error: &ValidationError,
        branches: &[Vec<ValidationError>],
    ) -> Vec<Problem> {
        let is_wrong_kind = |inner: &ValidationError| {
            inner.instance_path() == error.instance_path()
                && matches!(
                    inner.kind(),
                    Kind::Type { .. } | Kind::Constant { .. } | Kind::Enum { .. }
                )
        };
        let distance = |branch: &&Vec<ValidationError>| {
            // A wrong constant is usually the tag of another variant.
            (
                branch.iter().filter(|inner| matches!(inner.kind(), Kind::Constant { .. })).count(),
                branch.len(),
            )
        };
        match branches
            .iter()
            .filter(|branch| !branch.iter().any(is_wrong_kind))
            .min_by_key(distance)
        {
            Some(branch) => branch.iter().take(50).flat_map(|inner| self.explain(inner)).collect(),
            None => {
                let kinds = branches
                    .iter()
                    .filter_map(|branch| branch.iter().rfind(|inner| is_wrong_kind(inner)));
                let forms: Vec<String> = kinds
                    .take(10)
                    .map(|inner| expectation(inner).replace("must be ", ""))
                    .collect();
                vec![self.mismatch(error, format!("must be {}", forms.join(" or ")))]
            }
        }
    }
}

/// Each unknown field is compared with this many declared ones at most.
const MAX_COMPARED: usize = 500;

/// The problem of a field that the object at `path` does not declare.
pub(super) fn undeclared(path: &str, name: &str, declared: &[&str], whole: &str) -> Problem {
    let predicate =
        match (nearest(name, declared.iter().copied().take(MAX_COMPARED), 1).first(), declared) {
            (Some(near), _) => format!("is not a known field; did you mean {near}?"),
            (None, []) => "is not a known field; none is taken here".into(),
            (None, _) => format!("is not a known field; the fields are {}", list(declared, 12)),
        };
    Problem::about(&format!("{path}/{}", escape(name)), whole, predicate)
        .advising("Rename or remove it and call again.")
}

/// The schema object that holds the keyword which failed.
pub(super) fn holder<'a>(root: &'a Value, error: &ValidationError) -> Option<&'a Value> {
    root.pointer(error.schema_path().as_str().rsplit_once('/')?.0)
}

/// What a local `$ref` in `schema` points to, or else `schema`.
pub(super) fn follow<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"]
        .as_str()
        .and_then(|target| root.pointer(target.strip_prefix('#')?))
        .unwrap_or(schema)
}

fn form(schema: &Value) -> Option<String> {
    let options = schema["enum"].as_array().map(|options| format!("one of {}", list(options, 12)));
    options
        .or_else(|| schema["format"].as_str().and_then(format_form).map(Into::into))
        .or_else(|| schema["type"].as_str().map(a_type))
}

fn a_type(name: &str) -> String {
    match name {
        "null" => "null".into(),
        "boolean" => "true or false".into(),
        "integer" | "object" | "array" => format!("an {name}"),
        _ => format!("a {name}"),
    }
}

fn format_form(format: &str) -> Option<&'static str> {
    Some(match format {
        "date" => "YYYY-MM-DD",
        "date-time" => "a date and time with an offset, as in 2026-12-25T09:30:00Z",
        "time" => "a time with an offset, as in 09:30:00Z",
        "duration" => "an ISO 8601 duration, as in PT90M",
        "email" => "an email address",
        "uri" => "an absolute URI, as in https://example.com/page",
        "uuid" => "a UUID, in groups of 8-4-4-4-12 hex digits",
        _ => return None,
    })
}

fn expectation(error: &ValidationError) -> String {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(one) } => {
            format!("must be {}", a_type(&one.to_string()))
        }
        Kind::Type { kind: TypeKind::Multiple(set) } => {
            format!(
                "must be {}",
                set.iter().map(|one| a_type(&one.to_string())).collect::<Vec<_>>().join(" or ")
            )
        }
        Kind::Enum { options } => {
            format!("must be one of {}", list(options.as_array().into_iter().flatten(), 12))
        }
        Kind::Constant { expected_value } => {
            format!("must be {}", clip(&expected_value.to_string(), 80))
        }
        Kind::Format { format } => match format_form(format) {
            Some(form) => format!("must be {form}"),
            None => format!("must be in the format {format}"),
        },
        Kind::Pattern { pattern } => format!("must match {}", clip(pattern, 120)),
        Kind::Custom { message, .. } => message.clone(),
        Kind::BacktrackLimitExceeded { .. } => {
            "is too costly to match against its pattern, so shorten it".into()
        }
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be more than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("must have {limit} or more characters"),
        Kind::MaxLength { limit } => format!("must have at most {limit} characters"),
        Kind::MinItems { limit } => format!("must have {limit} or more items"),
        Kind::MaxItems { limit } => format!("must have at most {limit} items"),
        Kind::MinProperties { limit } => format!("must have {limit} or more fields"),
        Kind::MaxProperties { limit } => format!("must have at most {limit} fields"),
        Kind::UniqueItems => "must not repeat an item".into(),
        Kind::FalseSchema => "is not allowed".into(),
        Kind::OneOfMultipleValid { .. } => {
            "must fit exactly one of its forms, and fits several".into()
        }
        _ => format!("does not fit: {}", clip(&error.masked_with("it").to_string(), 160)),
    }
}
