//! Checking arguments and results against a contract.

mod cost;
mod document;
mod explain;
mod pattern;
mod problem;
mod repair;
mod schema;
mod undeclared;

use std::cell::LazyCell;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::Contract;
use crate::json::{self, Members};
use crate::model::{ResultCheck, Validation};
use crate::views::safe_key;
use document::Document;
pub use problem::{Problem, Problems};
pub(crate) use schema::{Schema, draft_of, options};

/// Past this size only the first problem is worked out, so that a huge bad input costs little.
const MAX_EXPLAINED_BYTES: usize = 128 << 10;

/// One repair can uncover another, as in JSON text that holds a number as text.
const MAX_REPAIR_ROUNDS: usize = 4;
const MAX_LISTED_REPAIRS: usize = 20;
const MAX_ARGUMENT_VALUES: usize = 250_000;
const MAX_RESULT_VALUES: usize = 1_000_000;
const ARGUMENTS: &str = "the arguments";
const RESULT: &str = "the result";

/// A contract's schemas, compiled.
#[derive(Debug)]
pub struct Checker {
    input: Schema,
    output: Option<Schema>,
    injected: Vec<String>,
    is_assisted: bool,
    result_check: ResultCheck,
    /// The arguments that some providers are shown under another name: that name, and their own.
    renamed: Vec<(String, String)>,
}

/// Arguments that keep the contract.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckedArguments {
    /// The text to pass on, if it had to be repaired.
    pub rewritten: Option<Vec<u8>>,
    /// The first 20 repairs.
    pub repairs: Vec<Problem>,
}

/// A result that may be passed on.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckedResult {
    /// The text to pass on, if it is not the text that was checked.
    pub rewritten: Option<Vec<u8>>,
    /// JSON Pointers to the required properties that were filled from their `default`.
    pub filled: Vec<String>,
    /// Under `result_check: report`, the first 20 ways in which it does not fit.
    pub mismatches: Vec<Problem>,
}

/// Callers leave hidden arguments out, and good calls should not have to go by way of an error.
fn excuse(schema: &mut Value, hidden: &[String]) {
    let Some(members) = schema.as_object_mut() else { return };
    if let Some(required) = members.get_mut("required").and_then(|it| it.as_array_mut()) {
        required.retain(|name| !hidden.iter().any(|it| name == it));
        // Draft 4 allows no empty list.
        if required.is_empty() {
            members.shift_remove("required");
        }
    }
}

impl Checker {
    pub(crate) fn new(contract: &Contract) -> Result<Self, Problem> {
        let spec = contract.spec();
        let compile = |key: &str, schema, validation| {
            Schema::compile(schema, validation).map_err(|bad| {
                Problem::about(&format!("/{key}{}", bad.path), "the contract", bad.message)
            })
        };
        let mut input =
            spec.input_schema.clone().unwrap_or_else(|| json!({"type": "object"}).into());
        if !spec.injected.is_empty() {
            excuse(Arc::make_mut(&mut input), &spec.injected);
        }
        let output = spec
            .output_schema
            .clone()
            .map(|schema| compile("output_schema", schema, Validation::Schema));
        let names = spec
            .input_schema
            .iter()
            .filter_map(|schema| schema["properties"].as_object())
            .flat_map(|all| all.keys());
        let checker = Self {
            input: compile("input_schema", input, spec.validation)?,
            output: output.transpose()?,
            injected: spec.injected.clone(),
            is_assisted: spec.validation == Validation::Assisted,
            result_check: spec.result_check,
            renamed: names.filter_map(|name| Some((safe_key(name)?, name.clone()))).collect(),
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

    /// Checks what a caller sent, and under `assisted` repairs it if it is not valid. Injected properties
    /// must be absent from it. An error lists what is still wrong after the repairs.
    pub fn arguments(&self, bytes: &[u8]) -> Result<CheckedArguments, Problems> {
        let (mut checked, mut rounds) = (CheckedArguments::default(), 0);
        loop {
            let text = checked.rewritten.as_deref().unwrap_or(bytes);
            let Err(problems) = self.problems(text) else { return Ok(checked) };
            rounds += 1;
            let may_repair = self.is_assisted
                && rounds <= MAX_REPAIR_ROUNDS
                && text.len() <= MAX_EXPLAINED_BYTES;
            let (repaired, notes) = may_repair
                .then(|| self.rename(text).or_else(|| self.repair(text)))
                .flatten()
                .ok_or(problems)?;
            checked
                .repairs
                .extend(notes.into_iter().take(MAX_LISTED_REPAIRS - checked.repairs.len()));
            checked.rewritten = Some(repaired);
        }
    }

    /// Adds the hidden arguments to ones that have passed [`Checker::arguments`].
    pub fn inject(&self, bytes: &[u8], values: &serde_json::Map<String, Value>) -> Option<Vec<u8>> {
        let hidden = self.injected.iter().map(|name| {
            Some((name.clone(), serde_json::value::to_raw_value(values.get(name)?).ok()?))
        });
        let hidden: Vec<_> = hidden.collect::<Option<_>>()?;
        let mut members: Members = serde_json::from_slice(bytes).ok()?;
        members.extend(hidden.iter().map(|(name, value)| (name.clone(), &**value)));
        let text = serde_json::to_vec(&members).ok()?;
        let is_valid = self.input.is_valid(&Document::read(&text, usize::MAX).ok()?);
        is_valid.then_some(text)
    }

    fn rename(&self, bytes: &[u8]) -> Option<(Vec<u8>, Vec<Problem>)> {
        json::parse(bytes).ok().filter(|_| !self.renamed.is_empty())?;
        let (members, mut notes): (Members, _) = (serde_json::from_slice(bytes).ok()?, Vec::new());
        let mut own_name = |name: &String| match self
            .renamed
            .iter()
            .find(|(shown, own)| shown == name && !members.contains_key(own))
        {
            Some((shown, own)) => {
                notes.push(Problem::about(
                    &format!("/{}", json::escape(own)),
                    ARGUMENTS,
                    format_args!("was sent as {shown}"),
                ));
                own.clone()
            }
            None => name.clone(),
        };
        let renamed: Members =
            members.iter().map(|(name, value)| (own_name(name), *value)).collect();
        Some((serde_json::to_vec(&renamed).ok()?, notes)).filter(|(_, notes)| !notes.is_empty())
    }

    fn repair(&self, bytes: &[u8]) -> Option<(Vec<u8>, Vec<Problem>)> {
        let document = Document::read(bytes, usize::MAX).ok()?;
        let value = document.to_value();
        let mut repairs: Vec<_> = self
            .input
            .errors(&document, true)?
            .iter()
            .flat_map(|error| repair::for_error(error, &value))
            .collect();
        let mut seen = std::collections::HashSet::new();
        // A hidden argument is refused whatever its value, and must not be dropped for being null.
        let is_hidden = |path: &str| {
            json::tokens(path).first().is_some_and(|name| self.injected.contains(name))
        };
        repairs.retain(|repair| !is_hidden(&repair.path) && seen.insert(repair.path.clone()));
        repairs.first()?;
        let paths: Vec<Vec<String>> =
            repairs.iter().map(|repair| json::tokens(&repair.path)).collect();
        let edits: Vec<_> = paths
            .iter()
            .zip(&repairs)
            .map(|(path, repair)| (&path[..], repair.text.as_deref()))
            .collect();
        let text = json::edit(serde_json::from_slice(bytes).ok()?, &edits).ok()?;
        Some((
            text.get().into(),
            repairs
                .iter()
                .map(|repair| Problem::about(&repair.path, ARGUMENTS, repair.what))
                .collect(),
        ))
    }

    fn problems(&self, bytes: &[u8]) -> Result<(), Problems> {
        let document = Document::read(bytes, MAX_ARGUMENT_VALUES)
            .map_err(|error| Problems::unreadable(ARGUMENTS, &error))?;
        let hidden = self.injected.iter().filter(|name| document.has(name));
        let mut found: Vec<Problem> = hidden
            .map(|name| {
                Problem::about(
                    &format!("/{}", json::escape(name)),
                    ARGUMENTS,
                    "is set by the router; leave it out",
                )
            })
            .collect();
        if !self.input.is_valid(&document) {
            if bytes.len() > MAX_EXPLAINED_BYTES
                && self.injected.is_empty()
                && self.input.has_unions
            {
                return Err(Problems::too_deep(ARGUMENTS));
            }
            // The first error alone could be an excused one, and hide a real one behind it.
            let errors = self
                .input
                .errors(&document, bytes.len() <= MAX_EXPLAINED_BYTES || !self.injected.is_empty())
                .ok_or_else(|| Problems::too_deep(ARGUMENTS))?;
            let errors = errors.iter().filter(|error| !schema::is_excused(error, &self.injected));
            let value = document.to_value();
            found.extend(
                errors.flat_map(|error| self.input.explain(error, &value, ARGUMENTS)).take(10_000),
            );
        }
        found.extend(self.input.undeclared(&document, &self.injected, ARGUMENTS));
        Problems::unless_empty(found)
    }

    /// Like [`Checker::result`], but as the contract's `result_check` says.
    pub fn result_to_pass_on(
        &self,
        bytes: &[u8],
        lost: &[String],
    ) -> Result<CheckedResult, Problems> {
        if self.result_check == ResultCheck::Enforce {
            return self.result(bytes, lost);
        }
        let rewritten = without_fields(bytes, lost)?;
        let document = read_result(rewritten.as_deref().unwrap_or(bytes))?;
        let misfit = self.output.as_ref().filter(|output| !output.is_valid(&document));
        let is_short = bytes.len() <= MAX_EXPLAINED_BYTES;
        let problems =
            misfit.and_then(|output| result_problems(output, &document, lost, is_short).err());
        let mismatches = problems.map(|it| it.list().to_vec()).unwrap_or_default();
        Ok(CheckedResult { rewritten, mismatches, filled: Vec::new() })
    }

    /// Holds a result to its schema. The top-level properties in `lost` are removed from it, and not missed.
    pub fn result(&self, bytes: &[u8], lost: &[String]) -> Result<CheckedResult, Problems> {
        let rewritten = without_fields(bytes, lost)?;
        let text = rewritten.as_deref().unwrap_or(bytes);
        let document = read_result(text)?;
        let Some(output) = self.output.as_ref().filter(|output| !output.is_valid(&document)) else {
            return Ok(CheckedResult { rewritten, ..CheckedResult::default() });
        };

        if bytes.len() > MAX_EXPLAINED_BYTES && lost.is_empty() && !output.has_defaults {
            // Nothing could excuse it, so the first problem will do.
            result_problems(output, &document, lost, false)?;
        }
        let defaults = output.missing_defaults(&document, lost);
        if defaults.is_empty() {
            result_problems(output, &document, lost, true)?;
            return Ok(CheckedResult { rewritten, ..CheckedResult::default() });
        }
        let completed = with_defaults(text, &defaults).map_err(unreadable_result)?;
        let document = Document::read(&completed, usize::MAX).map_err(unreadable_result)?;
        result_problems(output, &document, lost, true)?;
        let filled = defaults.into_iter().map(|(pointer, _)| pointer).collect();
        Ok(CheckedResult { rewritten: Some(completed), filled, mismatches: Vec::new() })
    }
}

fn unreadable_result(error: serde_json::Error) -> Problems {
    Problems::unreadable(RESULT, &error)
}

fn read_result(bytes: &[u8]) -> Result<Document<'_>, Problems> {
    Document::read(bytes, MAX_RESULT_VALUES).map_err(unreadable_result)
}

/// The result's new text, if it has any of the fields that are `lost`.
fn without_fields(bytes: &[u8], lost: &[String]) -> Result<Option<Vec<u8>>, Problems> {
    if lost.is_empty() {
        return Ok(None);
    }
    let document = read_result(bytes)?;
    if !lost.iter().any(|field| document.has(field)) {
        return Ok(None);
    }
    let mut members: Members = serde_json::from_slice(bytes).map_err(unreadable_result)?;
    members.retain(|key, _| !lost.contains(key));
    serde_json::to_vec(&members).map(Some).map_err(unreadable_result)
}

/// Each default comes with its JSON Pointer.
fn with_defaults(text: &[u8], defaults: &[(String, &Value)]) -> serde_json::Result<Vec<u8>> {
    let paths: Vec<Vec<String>> =
        defaults.iter().map(|(pointer, _)| json::tokens(pointer)).collect();
    let texts: Vec<String> = defaults.iter().map(|(_, default)| default.to_string()).collect();
    let additions: Vec<_> =
        paths.iter().zip(&texts).map(|(path, text)| (&path[..], Some(text.as_str()))).collect();
    Ok(json::edit(serde_json::from_slice(text)?, &additions)?.get().into())
}

/// Unless `all` are wanted, it works out only the first, and not even that where unions make it costly.
fn result_problems(
    output: &Schema,
    document: &Document,
    lost: &[String],
    all: bool,
) -> Result<(), Problems> {
    let errors = (all || !output.has_unions).then(|| output.errors(document, all)).flatten();
    let errors = errors.ok_or_else(|| Problems::too_deep(RESULT))?;
    let errors = errors.iter().filter(|error| !schema::is_excused(error, lost));
    let value = LazyCell::new(|| document.to_value());
    Problems::unless_empty(
        errors.flat_map(|error| output.explain(error, &value, RESULT)).take(100).collect(),
    )
}
