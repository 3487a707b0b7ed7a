//! The scenarios of the files named `NAME.scenario.yaml`, `.yml` or `.json`.

mod file;
mod step;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use skillway_contracts::diff::sample_arguments;
use skillway_contracts::{Contract, Version};

use crate::expect::Expect;
use crate::stub::Stub;
use crate::{Error, is_named};
use file::{File, Place, document};
pub(crate) use step::{Step, Verdict};

const MAX_SUITE_BYTES: usize = 256 << 20;
const NOT_OURS: [&str; 4] = ["node_modules", "target", "venv", "__pycache__"];

/// Who the tools call as, on a router of their own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Caller {
    pub(crate) scopes: BTreeSet<String>,
    pub(crate) inject: Map<String, Value>,
}

/// A read that shows what an `idempotent` skill has done.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Observe {
    pub(crate) skill: String,
    pub(crate) arguments: Option<Value>,
}

pub(crate) struct Scenario {
    pub(crate) name: String,
    pub(crate) skill: String,
    pub(crate) version: Option<Version>,
    /// It has either cases or steps.
    pub(crate) cases: Vec<Arc<Case>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) stubs: Vec<Stub>,
    pub(crate) repeat: usize,
    pub(crate) pass_rate: f64,
    pub(crate) observe: Option<Observe>,
}

impl Scenario {
    /// Whether a stub takes the place of that whole skill.
    pub(crate) fn replaces(&self, contract: &Contract) -> bool {
        self.stubs.iter().any(|stub| stub.endpoint.is_none() && is_named(contract, &stub.skill))
    }

    /// Those that may be sent again outside it, as load.
    pub(crate) fn unstubbed_cases(&self) -> &[Arc<Case>] {
        if self.stubs.is_empty() { &self.cases } else { &[] }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Case {
    /// Tells it from the scenario's others, if there are any.
    pub(crate) label: String,
    pub(crate) arguments: String,
    pub(crate) makes_up_required: bool,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) expect: Expect,
}

impl Case {
    /// As JSON.
    pub(crate) fn arguments_for(&self, contract: &Contract) -> String {
        let completed = || {
            let Value::Object(mut arguments) = sample_arguments(contract)? else { return None };
            arguments.extend(serde_json::from_str::<Map<String, Value>>(&self.arguments).ok()?);
            Some(Value::from(arguments).to_string())
        };
        self.makes_up_required.then(completed).flatten().unwrap_or_else(|| self.arguments.clone())
    }
}

/// What a user might say, and what a model should do about it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Selection {
    pub(crate) say: String,
    #[serde(default)]
    pub(crate) expect: Choice,
    #[serde(default)]
    pub(crate) past_failure: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Choice {
    pub(crate) skill: Option<String>,
    pub(crate) arguments: Option<Value>,
    pub(crate) not_skill: Option<String>,
    pub(crate) clarify: bool,
    pub(crate) no_call: bool,
}

/// The scenarios and selection cases of some files, with all that they refer to read in.
#[derive(Default)]
pub struct Suite {
    pub(crate) scenarios: Vec<Scenario>,
    pub(crate) selection: Vec<Selection>,
    pub(crate) caller: Caller,
    /// It was read from one file, and not from a folder.
    pub(crate) is_one_file: bool,
    bytes: usize,
}

impl Suite {
    /// Reads a file, or all under a folder.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_as(path, false)
    }

    pub(crate) fn read_as(path: &Path, is_sealed: bool) -> Result<Self, Error> {
        let mut suite = Self { is_one_file: path.is_file(), ..Self::default() };
        let name = |entry: &walkdir::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let walk = walkdir::WalkDir::new(path).max_depth(8).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|it| {
            it.depth() == 0 || !(name(it).starts_with('.') || NOT_OURS.contains(&name(it).as_str()))
        }) {
            let entry = entry.map_err(|error| {
                format!(
                    "cannot read {}: {}",
                    error.path().unwrap_or(path).display(),
                    error.io_error().map_or(error.to_string(), ToString::to_string)
                )
            })?;
            let is_ours = ["yaml", "yml", "json"]
                .iter()
                .any(|end| name(&entry).to_lowercase().ends_with(&format!(".scenario.{end}")));
            if entry.path().is_file() && (is_ours || entry.depth() == 0) {
                let place = Place { dir: entry.path().parent().unwrap_or(path), is_sealed };
                suite
                    .add(document(entry.path())?, &place)
                    .map_err(|cause| format!("{}: {cause}", entry.path().display()))?;
            }
        }
        Ok(suite)
    }

    fn add(&mut self, document: Value, place: &Place) -> Result<(), String> {
        if let Some(format) = document.get("format").filter(|format| **format != 1) {
            return Err(format!("format is {format}, and this release reads format 1"));
        }
        if document.is_null() {
            return Err("it is empty".into());
        }
        let file: File = serde_path_to_error::deserialize(document)
            .map_err(|error| error.to_string().trim_start_matches(".: ").to_owned())?;
        self.caller.scopes.extend(file.caller.scopes);
        for (name, value) in file.caller.inject {
            let value = place
                .fill(&value, None)
                .map_err(|cause| format!("caller.inject.{name}: {cause}"))?;
            if *self.caller.inject.entry(&name).or_insert(value.clone()) != value {
                return Err(format!("caller.inject.{name} has another value in another file"));
            }
        }
        for (index, written) in file.scenarios.into_iter().enumerate() {
            let scenario = place
                .scenario(written, file.skill.as_ref(), &file.stubs)
                .map_err(|cause| format!("scenarios[{index}]: {cause}"))?;
            self.bytes += scenario.cases.iter().map(|case| case.arguments.len()).sum::<usize>();
            self.bytes +=
                scenario.steps.iter().map(|step| step.case.arguments.len()).sum::<usize>();
            if self.bytes > MAX_SUITE_BYTES {
                return Err(format!(
                    "the arguments of all scenarios may take {} MiB",
                    MAX_SUITE_BYTES >> 20
                ));
            }
            self.scenarios.push(scenario);
        }
        for (index, mut case) in file.selection.into_iter().enumerate() {
            let Choice { skill, not_skill, clarify, no_call, arguments } = &mut case.expect;
            let wants_no_call = *clarify || *no_call || not_skill.is_some();
            *skill = skill.take().or(file.skill.clone().filter(|_| !wants_no_call));
            if [skill.is_some(), not_skill.is_some(), *clarify, *no_call]
                .iter()
                .filter(|it| **it)
                .count()
                != 1
                || (wants_no_call && arguments.is_some())
            {
                return Err(format!(
                    "selection[{index}]: expect takes one of skill (with arguments, if you like), not_skill, clarify and no_call"
                ));
            }
            self.selection.push(case);
        }
        Ok(())
    }

    /// Whoever writes stubs means to reach no backend, and a made-up call could, if only through a flow's step.
    pub(crate) fn allows_made_up_calls(&self) -> bool {
        self.scenarios.iter().all(|scenario| scenario.stubs.is_empty())
    }

    /// The skills that have scenarios, as those name them.
    pub fn skills(&self) -> impl Iterator<Item = &str> {
        self.scenarios.iter().map(|it| it.skill.as_str()).collect::<BTreeSet<_>>().into_iter()
    }

    /// The arguments of every case for this skill, as JSON.
    pub fn arguments_for<'a>(
        &'a self,
        contract: &'a Contract,
    ) -> impl Iterator<Item = String> + 'a {
        self.scenarios
            .iter()
            .filter(|it| is_named(contract, &it.skill))
            .flat_map(|it| it.unstubbed_cases())
            .map(|case| case.arguments_for(contract))
    }
}
