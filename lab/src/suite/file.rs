//! A scenario file as it is written, and reading in the files that it names.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use serde::Deserialize;
use serde_json::{Map, Value};
use skillway_contracts::{Version, json, parse_version};

use super::step::{MAX_STEPS, Step, Verdict};
use super::{Caller, Case, Observe, Scenario, Selection};
use crate::expect::Expect;
use crate::stub::{self, Stub};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_RUNS: usize = 10_000;
const GOLDEN: &str = ".golden.json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "format")]
    _format: Option<u32>,
    pub(super) skill: Option<String>,
    #[serde(default)]
    pub(super) caller: Caller,
    #[serde(default)]
    pub(super) stubs: Vec<Stub>,
    #[serde(default)]
    pub(super) scenarios: Vec<Written>,
    #[serde(default)]
    pub(super) selection: Vec<Selection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: String,
    skill: Option<String>,
    version: Option<String>,
    arguments: Option<Value>,
    #[serde(default)]
    make_up_required: bool,
    expect: Option<Expect>,
    #[serde(default)]
    cases: Vec<WrittenCase>,
    #[serde(default)]
    steps: Vec<WrittenStep>,
    #[serde(default)]
    stubs: Vec<Stub>,
    samples: Option<PathBuf>,
    repeat: Option<usize>,
    pass_rate: Option<skillway_contracts::model::Share>,
    observe: Option<Observe>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    arguments: Value,
    #[serde(default)]
    expect: Expect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    id: Option<String>,
    skill: Option<String>,
    version: Option<String>,
    arguments: Option<Value>,
    idempotency_key: Option<String>,
    approval: Option<Verdict>,
    #[serde(default)]
    expect: Expect,
}

fn version_in(text: Option<&String>) -> Result<Option<Version>, String> {
    text.map(|text| parse_version(text).map_err(|error| format!("version {error}"))).transpose()
}

/// Where a scenario file's paths start.
pub(super) struct Place<'a> {
    pub(super) dir: &'a Path,
    /// An upload may name nothing outside its folder, and no command.
    pub(super) is_sealed: bool,
}

fn bytes_of(path: &Path) -> Result<Vec<u8>, String> {
    match path.metadata().and_then(|meta| {
        (meta.is_file() && meta.len() <= MAX_FILE_BYTES).then(|| std::fs::read(path)).transpose()
    }) {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) => {
            Err(format!("{} is not a file of up to {} MiB", path.display(), MAX_FILE_BYTES >> 20))
        }
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn text_of(path: &Path) -> Result<String, String> {
    let bytes = bytes_of(path)?;
    let text = skillway_contracts::text::decode(&bytes);
    text.map(String::from).map_err(|error| format!("{}: {error}", path.display()))
}

pub(super) fn document(path: &Path) -> Result<Value, String> {
    let text = text_of(path)?;
    let is_yaml = path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("yaml") || it.eq_ignore_ascii_case("yml"));
    let parsed = if is_yaml { json::parse_yaml(&text) } else { json::parse_edited(&text) };
    parsed.map_err(|error| format!("{}: {error}", path.display()))
}

impl Place<'_> {
    fn path(&self, written: &Path) -> Result<PathBuf, String> {
        match self.is_sealed
            && !written
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            true => Err(format!("{} is outside the upload", written.display())),
            false => std::path::absolute(self.dir.join(written)).map_err(|error| error.to_string()),
        }
    }

    /// Puts files in place of `{$file: PATH, as: FORM}` and `{$sample: FORM}`.
    pub(super) fn fill(&self, value: &Value, sample: Option<&Path>) -> Result<Value, String> {
        let (path, form) = match value {
            Value::Array(items) => {
                return items.iter().map(|item| self.fill(item, sample)).collect();
            }
            Value::Object(members) => match (members.get("$file"), members.get("$sample")) {
                (Some(file), _) => (
                    self.path(file.as_str().ok_or("$file must be a path")?.as_ref())?,
                    members.get("as").map_or(Some("text"), Value::as_str),
                ),
                (_, Some(form)) => {
                    (sample.ok_or("$sample needs samples, a folder")?.into(), form.as_str())
                }
                _ => {
                    return members
                        .iter()
                        .map(|(key, item)| Ok((key.clone(), self.fill(item, sample)?)))
                        .collect();
                }
            },
            other => return Ok(other.clone()),
        };
        match form {
            Some("text") => text_of(&path).map(Value::from),
            Some("json") => document(&path),
            Some("base64") => {
                Ok(base64::engine::general_purpose::STANDARD.encode(bytes_of(&path)?).into())
            }
            Some("path") => Ok(path.display().to_string().into()),
            _ => Err("a file goes in as text, json, base64 or path".into()),
        }
    }

    fn case(
        &self,
        label: String,
        arguments: &Value,
        mut expect: Expect,
        sample: Option<&Path>,
    ) -> Result<Case, String> {
        let beside = sample
            .map(|sample| sample.with_extension(&GOLDEN[1..]))
            .filter(|golden| golden.exists());
        expect.whole = beside
            .or(expect.golden.as_ref().map(|path| self.path(path)).transpose()?)
            .map(|path| document(&path))
            .transpose()?;
        if self.is_sealed && expect.check.is_some() {
            return Err("the sandbox runs no checker commands".into());
        }
        expect.dir = self.path(".".as_ref())?;
        expect.is_sound()?;
        Ok(Case {
            label,
            arguments: self.fill(arguments, sample)?.to_string(),
            expect,
            ..Case::default()
        })
    }

    /// `skill` and `version` are the scenario's.
    fn step(
        &self,
        number: usize,
        written: WrittenStep,
        skill: &str,
        version: Option<&Version>,
    ) -> Result<Step, String> {
        let label = format!("step {}", written.id.clone().unwrap_or_else(|| number.to_string()));
        let arguments = written.arguments.unwrap_or(Map::new().into());
        let case = self.case(label, &arguments, written.expect, None)?;
        let own_skill = written.skill.unwrap_or_else(|| skill.into());
        Ok(Step {
            id: written.id,
            approval: written.approval,
            version: version_in(written.version.as_ref())?
                .or(version.filter(|_| own_skill == skill).cloned()),
            skill: own_skill,
            case: Case { idempotency_key: written.idempotency_key, ..case },
            written_arguments: arguments,
        })
    }

    fn steps(
        &self,
        written: &mut Written,
        skill: &str,
        version: Option<&Version>,
    ) -> Result<Vec<Step>, String> {
        let has_a_call_of_its_own = written.arguments.is_some()
            || written.expect.is_some()
            || written.samples.is_some()
            || written.observe.is_some()
            || !written.cases.is_empty();
        if has_a_call_of_its_own {
            return Err(
                "beside steps there can be no arguments, expect, cases, samples or observe".into(),
            );
        }
        if written.steps.len() > MAX_STEPS {
            return Err(format!("it may have at most {MAX_STEPS} steps"));
        }
        let mut steps: Vec<Step> = Vec::new();
        for (index, step) in std::mem::take(&mut written.steps).into_iter().enumerate() {
            if step.id.is_some() && steps.iter().any(|earlier| earlier.id == step.id) {
                return Err(format!("steps[{index}]: an earlier step has that id"));
            }
            let mut step = self
                .step(index + 1, step, skill, version)
                .map_err(|cause| format!("steps[{index}]: {cause}"))?;
            step.case.makes_up_required = written.make_up_required;
            steps.push(step);
        }
        Ok(steps)
    }

    fn cases(&self, written: &mut Written) -> Result<Vec<Arc<Case>>, String> {
        let arguments = written.arguments.clone().unwrap_or(Map::new().into());
        let expect = written.expect.take().unwrap_or_default();
        let mut cases = Vec::new();
        for (index, case) in std::mem::take(&mut written.cases).into_iter().enumerate() {
            cases.push(self.case(
                format!("case {}", index + 1),
                &case.arguments,
                case.expect.or(&expect),
                None,
            )?);
        }
        if let Some(folder) = &written.samples {
            let entries = std::fs::read_dir(self.path(folder)?)
                .map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
            let samples: BTreeSet<PathBuf> =
                entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
            let named =
                samples.iter().filter_map(|path| Some((path.file_name()?.to_string_lossy(), path)));
            for (name, path) in named
                .filter(|(name, _)| !name.starts_with('.') && !name.ends_with(GOLDEN))
                .take(MAX_RUNS + 1)
            {
                cases.push(self.case(name.into(), &arguments, expect.clone(), Some(path))?);
            }
            cases.first().ok_or_else(|| format!("{} holds no samples", folder.display()))?;
        } else if cases.is_empty() || written.arguments.is_some() {
            cases.insert(0, self.case(String::new(), &arguments, expect, None)?);
        }
        let makes_up_required = written.make_up_required;
        Ok(cases.into_iter().map(|case| Arc::new(Case { makes_up_required, ..case })).collect())
    }

    pub(super) fn scenario(
        &self,
        mut written: Written,
        skill: Option<&String>,
        stubs: &[Stub],
    ) -> Result<Scenario, String> {
        let of_first_step = written.steps.first().and_then(|step| step.skill.clone());
        let skill = written.skill.take().or(skill.cloned()).or(of_first_step);
        let skill = skill.ok_or("it names no skill, and nor does the file")?;
        let version = version_in(written.version.as_ref())?;
        let (cases, steps) = if written.steps.is_empty() {
            (self.cases(&mut written)?, Vec::new())
        } else {
            (Vec::new(), self.steps(&mut written, &skill, version.as_ref())?)
        };
        let repeat = Some(written.repeat.unwrap_or(1)).filter(|repeat| {
            (1..=MAX_RUNS).contains(&repeat.saturating_mul(cases.len() + steps.len()))
        });
        Ok(Scenario {
            repeat: repeat.ok_or_else(|| format!("it may have from 1 to {MAX_RUNS} runs"))?,
            pass_rate: written
                .pass_rate
                .map_or(Some(1.0), |share| share.fraction())
                .ok_or("pass_rate must be from 0 to 1, or a percentage")?,
            version,
            skill,
            stubs: stub::combine(written.stubs, stubs)?,
            steps,
            name: written.name,
            observe: written.observe,
            cases,
        })
    }
}
