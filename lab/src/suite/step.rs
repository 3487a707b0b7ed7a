//! One of a scenario's calls in a row, whose values may come from the results before it.

use serde::Deserialize;
use serde_json::{Map, Value};
use skillway_contracts::{Template, Version};

use super::Case;

pub(crate) const MAX_STEPS: usize = 64;

/// What the person who is asked for an approval answers.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Approve,
    Deny,
}

pub(crate) struct Step {
    /// What later steps read its result by.
    pub(crate) id: Option<String>,
    pub(crate) skill: String,
    pub(crate) version: Option<Version>,
    pub(crate) approval: Option<Verdict>,
    /// With its files read in, and its paths still to be followed.
    pub(crate) case: Case,
    /// Its arguments before that, since a file's text is never a path.
    pub(crate) written_arguments: Value,
}

impl Step {
    /// `data` is the JSON that paths read.
    pub(crate) fn case_given(&self, data: &[u8]) -> Result<Case, String> {
        let with_files =
            serde_json::from_str(&self.case.arguments).map_err(|error| error.to_string())?;
        let mut case = self.case.clone();
        case.arguments = resolve(&self.written_arguments, &with_files, data)?;
        for expected in case.expect.values_mut() {
            let text = resolve(expected, expected, data)?;
            *expected = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        }
        Ok(case)
    }
}

/// Returns JSON text, in which a long integer from a result still has its digits.
fn resolve(written: &Value, with_files: &Value, data: &[u8]) -> Result<String, String> {
    let is_a_file = |members: &Map<String, Value>| members.contains_key("$file");
    let is_an_expression =
        |members: &Map<String, Value>| members.len() == 1 && written["$expr"].is_string();
    match written {
        Value::String(text) if text.starts_with("$.") => look_up(written, data),
        Value::Object(members) if is_an_expression(members) => look_up(written, data),
        Value::Object(members) if !is_a_file(members) => {
            let member = |(key, value): (&String, &Value)| {
                Ok(format!(
                    "{}:{}",
                    Value::from(key.as_str()),
                    resolve(value, &with_files[key], data)?
                ))
            };
            let members: Vec<String> = members.iter().map(member).collect::<Result<_, String>>()?;
            Ok(format!("{{{}}}", members.join(",")))
        }
        Value::Array(items) => {
            let item = |(index, value): (usize, &Value)| resolve(value, &with_files[index], data);
            let items: Vec<String> =
                items.iter().enumerate().map(item).collect::<Result<_, _>>()?;
            Ok(format!("[{}]", items.join(",")))
        }
        _ => Ok(with_files.to_string()),
    }
}

/// Unlike in a flow, a path that matches nothing is an error, or an expectation would silently go unchecked.
fn look_up(reference: &Value, data: &[u8]) -> Result<String, String> {
    let template = Template::new(reference).map_err(|error| error.to_string())?;
    let found = template.render(data).map_err(|error| format!("{reference}: {error}"))?;
    Ok(found
        .ok_or_else(|| format!("{reference} matches nothing in the earlier steps' results"))?
        .get()
        .into())
}
