//! Checking arguments and results against a contract.

mod cost;
mod explain;
mod problem;
mod schema;
mod undeclared;

use serde_json::json;

use crate::Contract;
use crate::json::{self, Members};
use crate::model::Validation;
pub use problem::{Problem, Problems};
pub(crate) use schema::Schema;

/// Past this size only the first problem is worked out, so that a huge bad input costs little.
const MAX_EXPLAINED_BYTES: usize = 128 << 10;

/// A contract's schemas, compiled.
#[derive(Debug)]
pub struct Checker {
    input: Schema,
    output: Option<Schema>,
    injected: Vec<String>,
}

/// A result that keeps the contract.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckedResult {
    /// The text to pass on, if it is not the text that was checked.
    pub rewritten: Option<Vec<u8>>,
    /// JSON Pointers to the required properties that were filled from their `default`.
    pub filled: Vec<String>,
}

impl Checker {
    pub(crate) fn new(contract: &Contract) -> Result<Self, Problem> {
        let spec = contract.spec();
        let compile = |key: &str, schema, validation| {
            Schema::compile(schema, validation).map_err(|bad| {
                Problem::about(&format!("/{key}{}", bad.path), "the contract", bad.message)
            })
        };
        let input = spec.input_schema.clone().unwrap_or_else(|| json!({"type": "object"}).into());
        let output = spec
            .output_schema
            .clone()
            .map(|schema| compile("output_schema", schema, Validation::Schema));
        let checker = Self {
            input: compile("input_schema", input, spec.validation)?,
            output: output.transpose()?,
            injected: spec.injected.clone(),
        };
        for (index, entry) in spec.fallback.iter().enumerate() {
            let Some(value) = &entry.value else { continue };
            // A fixed value may leave out what any capability covers.
            let lacking =
                spec.capabilities.iter().flat_map(|capability| contract.fields_of(capability));
            let lacking: Vec<String> =
                lacking.filter(|field| value.get(field).is_none()).cloned().collect();
            checker.result(value.to_string().as_bytes(), &lacking).map_err(|problems| {
                let message = format!("does not fit output_schema: {problems}");
                Problem::about(&format!("/fallback/{index}/value"), "the contract", message)
            })?;
        }
        Ok(checker)
    }

    /// Checks what a caller sent. Injected properties must be absent from it.
    pub fn arguments(&self, bytes: &[u8]) -> Result<(), Problems> {
        const NOUN: &str = "the arguments";
        let value = json::parse(bytes).map_err(|error| Problems::unreadable(NOUN, &error))?;
        let hidden = self.injected.iter().filter(|name| value.get(name).is_some());
        let mut found: Vec<Problem> = hidden
            .map(|name| {
                Problem::about(
                    &format!("/{}", json::escape(name)),
                    NOUN,
                    "is set by the router; leave it out",
                )
            })
            .collect();
        if !self.input.is_valid(&value) {
            // The first error alone could be an excused one, and hide a real one behind it.
            let errors = self
                .input
                .errors(&value, bytes.len() <= MAX_EXPLAINED_BYTES || !self.injected.is_empty())
                .ok_or_else(|| Problems::too_deep(NOUN))?;
            let errors = errors.iter().filter(|error| !schema::is_excused(error, &self.injected));
            found.extend(errors.flat_map(|error| self.input.explain(error, &value, NOUN)));
        }
        found.extend(self.input.undeclared(&value, &self.injected, NOUN));
        Problems::unless_empty(found)
    }

    /// Checks a result. The top-level properties in `lost` are removed from it, and not missed.
    pub fn result(&self, bytes: &[u8], lost: &[String]) -> Result<CheckedResult, Problems> {
        const NOUN: &str = "the result";
        let unreadable = |error: serde_json::Error| Problems::unreadable(NOUN, &error);
        let mut checked = CheckedResult::default();
        let mut value = json::parse(bytes).map_err(unreadable)?;
        if lost.iter().any(|field| value.get(field).is_some()) {
            let mut members: Members = serde_json::from_slice(bytes).map_err(unreadable)?;
            members.retain(|key, _| !lost.contains(key));
            let text = serde_json::to_vec(&members).map_err(unreadable)?;
            value = json::parse(&text).map_err(unreadable)?;
            checked.rewritten = Some(text);
        }
        let Some(output) = self.output.as_ref().filter(|output| !output.is_valid(&value)) else {
            return Ok(checked);
        };

        let defaults = output.missing_defaults(&value, lost);
        if !defaults.is_empty() {
            let paths: Vec<Vec<String>> =
                defaults.iter().map(|(pointer, _)| json::tokens(pointer)).collect();
            let additions: Vec<_> =
                paths.iter().zip(&defaults).map(|(path, default)| (&path[..], default.1)).collect();
            let text = serde_json::from_slice(checked.rewritten.as_deref().unwrap_or(bytes))
                .map_err(unreadable)?;
            let text =
                json::insert(text, &additions).map_err(unreadable)?.get().as_bytes().to_vec();
            value = json::parse(&text).map_err(unreadable)?;
            checked.rewritten = Some(text);
            checked.filled = defaults.into_iter().map(|(pointer, _)| pointer).collect();
        }
        let errors = output.errors(&value, true).ok_or_else(|| Problems::too_deep(NOUN))?;
        let errors = errors.iter().filter(|error| !schema::is_excused(error, lost));
        Problems::unless_empty(
            errors.flat_map(|error| output.explain(error, &value, NOUN)).take(100).collect(),
        )?;
        Ok(checked)
    }
}
