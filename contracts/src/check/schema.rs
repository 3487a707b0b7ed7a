//! One compiled JSON Schema, which never looks outside itself.

use std::sync::Arc;

use jsonschema::error::ValidationErrorKind as Kind;
use jsonschema::json::{Json, JsonText};
use jsonschema::{Draft, PatternOptions, Retrieve, ValidationError, ValidationOptions, Validator};
use serde_json::Value;

use super::cost::{self, has_recursive_unions};
use super::document::Document;
use super::undeclared::Shapes;
use super::{Problem, Problems, explain, pattern};
use crate::json::escape;
use crate::model::Validation;
use crate::text::clip;

/// Only patterns with look-around or back-references backtrack. This keeps one under a few milliseconds.
const BACKTRACK_LIMIT: usize = 100_000;

const MAX_EXPLAINED_DEPTH: usize = 8;

#[derive(Debug)]
pub(crate) struct Schema {
    document: Arc<Value>,
    validator: Validator<JsonText>,
    has_recursive_unions: bool,
    pub(super) has_unions: bool,
    pub(super) has_defaults: bool,
    /// Present under `assisted`.
    shapes: Option<Shapes>,
}

/// For a validator that reads its values as an `F`.
pub(super) type Options<F> = ValidationOptions<'static, Arc<dyn Retrieve>, F>;

/// For values that are a tree already.
pub(crate) fn options(draft: Draft, validation: Validation) -> ValidationOptions<'static> {
    options_for(draft, validation)
}

pub(super) fn options_for<F: Json>(draft: Draft, validation: Validation) -> Options<F> {
    jsonschema::options_for()
        .with_draft(draft)
        .should_validate_formats(validation == Validation::Assisted)
        .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(BACKTRACK_LIMIT))
        .offline()
}

pub(crate) fn draft_of(document: &Value) -> Result<Draft, Problem> {
    let Some(uri) = document["$schema"].as_str() else { return Ok(Draft::Draft202012) };
    match uri.trim_end_matches('#').split_once("://json-schema.org/").map(|parts| parts.1) {
        Some("draft-04/schema") => Ok(Draft::Draft4),
        Some("draft-06/schema") => Ok(Draft::Draft6),
        Some("draft-07/schema") => Ok(Draft::Draft7),
        Some("draft/2019-09/schema") => Ok(Draft::Draft201909),
        Some("draft/2020-12/schema" | "schema") => Ok(Draft::Draft202012),
        _ => Err(Problem::new(
            "/$schema",
            format!("must name draft 4, 6, 7, 2019-09 or 2020-12; got {:?}", clip(uri, 80)),
        )),
    }
}

impl Schema {
    /// The error's message lacks a subject, which the caller knows better.
    pub(crate) fn compile(document: Arc<Value>, validation: Validation) -> Result<Self, Problem> {
        let draft = draft_of(&document)?;
        let unsound = |error: ValidationError| {
            let message = match error.kind() {
                Kind::Referencing(cause) => {
                    format!("has a $ref to something that is not inside it: {cause}")
                }
                _ => format!("is not valid JSON Schema: {error}"),
            };
            Problem::new(error.instance_path().as_str(), message)
        };
        if let Some(excess) = cost::excess(&document) {
            return Err(Problem::new("", excess));
        }
        let validator = pattern::bounded(options_for(draft, validation), &document)?
            .build(&document)
            .map_err(unsound)?;
        let shapes =
            (validation == Validation::Assisted).then(|| Shapes::compile(&document, draft));
        Ok(Self {
            has_recursive_unions: has_recursive_unions(&document),
            has_unions: !cost::all(&document, &["anyOf", "oneOf"]).is_empty(),
            has_defaults: !cost::all(&document, &["default"]).is_empty(),
            shapes: shapes.transpose().map_err(unsound)?,
            document,
            validator,
        })
    }

    pub(super) fn is_valid(&self, instance: &Document) -> bool {
        pattern::within_budget(|| self.validator.is_valid(instance.root())) == Some(true)
    }

    /// `None` where listing them could take time that doubles with every level of the value.
    pub(super) fn errors<'a>(
        &'a self,
        instance: &'a Document,
        all: bool,
    ) -> Option<Vec<ValidationError<'a>>> {
        if self.has_recursive_unions && instance.is_deeper_than(MAX_EXPLAINED_DEPTH) {
            return self.is_valid(instance).then(Vec::new);
        }
        pattern::within_budget(|| {
            if all {
                self.validator.iter_errors(instance.root()).collect()
            } else {
                self.validator.validate(instance.root()).err().into_iter().collect()
            }
        })
    }

    pub(super) fn explain(
        &self,
        error: &ValidationError,
        value: &Value,
        whole: &str,
    ) -> Vec<Problem> {
        explain::Explainer { schema: &self.document, value, whole }.explain(error)
    }

    pub(crate) fn problems(&self, value: &Value, whole: &str) -> Vec<Problem> {
        let text = value.to_string();
        let document = match Document::read(text.as_bytes(), usize::MAX) {
            Ok(document) => document,
            Err(error) => return Problems::unreadable(whole, &error).list().to_vec(),
        };
        if self.is_valid(&document) {
            return Vec::new();
        }
        let errors = self.errors(&document, true).unwrap_or_default();
        errors.iter().take(50).flat_map(|error| self.explain(error, value, whole)).collect()
    }

    pub(super) fn undeclared(
        &self,
        instance: &Document,
        hidden: &[String],
        whole: &str,
    ) -> Vec<Problem> {
        self.shapes
            .as_ref()
            .map_or_else(Vec::new, |shapes| shapes.undeclared(instance.root(), hidden, whole))
    }

    /// The required properties that `instance` lacks and that have a default: where, and what.
    pub(super) fn missing_defaults(
        &self,
        instance: &Document,
        excused: &[String],
    ) -> Vec<(String, &Value)> {
        let default_for = |error: &ValidationError| {
            let Kind::Required { property: Value::String(name) } = error.kind() else {
                return None;
            };
            let property = explain::holder(&self.document, error)?.get("properties")?.get(name)?;
            let default = property
                .get("default")
                .or_else(|| explain::follow(&self.document, property).get("default"))?;
            Some((format!("{}/{}", error.instance_path(), escape(name)), default))
        };
        self.errors(instance, true)
            .iter()
            .flatten()
            .filter(|error| !is_excused(error, excused))
            .filter_map(default_for)
            .collect()
    }
}

/// Whether `error` says no more than that some of the top-level `fields` are missing.
pub(super) fn is_excused(error: &ValidationError, fields: &[String]) -> bool {
    error.instance_path().as_str().is_empty()
        && match error.kind() {
            Kind::Required { property } => fields.iter().any(|field| property == field),
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                context.iter().any(|branch| branch.iter().all(|error| is_excused(error, fields)))
            }
            _ => false,
        }
}
