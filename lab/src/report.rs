//! What a run found, in the one form that the archive, the release gate and the marketplace read.

use std::path::Path;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillway_contracts::text::clip;
use skillway_contracts::{Contract, json::parse_file};

use crate::Error;

const FORMAT: u32 = 1;
const MIN_CALLS: u64 = 10;

/// One run of one tool.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    format: u32,
    /// `test`, `chaos`, `eval` or `failures`.
    pub tool: String,
    /// Whether its verdict is that it passed.
    pub ok: bool,
    /// Absent from older reports.
    #[serde(default)]
    pub verdict: Option<Verdict>,
    time: jiff::Timestamp,
    /// What was checked.
    pub subjects: Vec<Subject>,
    /// What only this tool reports.
    #[serde(default)]
    pub details: Value,
}

/// What a run comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing failed, and that means something.
    Passed,
    /// A check failed.
    Failed,
    /// Nothing failed, but nothing was checked, or a fault met too few calls to judge by.
    Inconclusive,
}

/// A skill's version, or a part of the run that belongs to no skill.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Subject {
    /// The skill's id, or what else it is.
    pub id: String,
    /// The skill's version.
    pub version: Option<String>,
    digest: Option<String>,
    /// In the order in which they ran.
    pub checks: Vec<Check>,
    /// How it performed under load.
    pub baseline: Value,
    /// From chaos: the settings that would contain what it saw.
    pub overrides: Value,
    contract: Value,
}

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It holds.
    Passed,
    /// It does not.
    Failed,
    /// It does not, within what the run allows.
    Tolerated,
    /// A promise that nothing checked.
    Unchecked,
}

/// One finding.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// Such as `functional`, `quality` or `semantic`, or for chaos the fault.
    pub kind: String,
    /// A scenario's name, or a key of the contract.
    pub name: String,
    /// How it came out.
    pub outcome: Outcome,
    /// What was measured, or what went wrong.
    pub detail: String,
    /// For a scenario: how many of its runs passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<Rate>,
    /// It is unchecked because there were not enough calls to say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) too_few_calls: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub(crate) passed: u64,
    pub(crate) runs: u64,
    pub(crate) required: f64,
}

impl Check {
    /// `holds` is `None` if nothing checked it.
    pub(crate) fn new(
        kind: &str,
        name: &str,
        holds: impl Into<Option<bool>>,
        detail: impl AsRef<str>,
    ) -> Self {
        let outcome = holds.into().map_or(Outcome::Unchecked, |holds| {
            if holds { Outcome::Passed } else { Outcome::Failed }
        });
        Self {
            kind: kind.into(),
            name: name.into(),
            outcome,
            detail: clip(detail.as_ref(), 1000).into(),
            rate: None,
            too_few_calls: false,
        }
    }

    pub(crate) fn with_too_few_calls(kind: &str, name: &str, calls: u64) -> Self {
        let detail = format!(
            "not enough calls to say: {calls} of the {MIN_CALLS} that it takes; run it for longer"
        );
        Self { too_few_calls: true, ..Self::new(kind, name, None, detail) }
    }

    /// A few calls can break a promise, but cannot show that it holds.
    pub(crate) fn resting_on(self, calls: u64) -> Self {
        if calls < MIN_CALLS && self.outcome == Outcome::Passed {
            return Self {
                rate: self.rate,
                ..Self::with_too_few_calls(&self.kind, &self.name, calls)
            };
        }
        self
    }

    pub(crate) fn of_runs(kind: &str, name: &str, rate: Rate, first_miss: Option<&String>) -> Self {
        let share = rate.passed as f64 / rate.runs.max(1) as f64;
        let needed = if rate.required < 1.0 {
            format!(", and {:.0}% must", rate.required * 100.0)
        } else {
            String::new()
        };
        let miss = first_miss.map(|miss| format!("; {miss}")).unwrap_or_default();
        let detail = format!(
            "{} of {} passed ({:.0}%){needed}{miss}",
            rate.passed,
            rate.runs,
            (share * 100.0).floor()
        );
        let check =
            Self::new(kind, name, (rate.runs > 0).then_some(share >= rate.required), detail);
        Self { rate: Some(rate), ..check }
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mark = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::Tolerated => "missed",
            Outcome::Unchecked => "unchecked",
        };
        write!(f, "  {mark:<10}{:<11} {}: {}", self.kind, self.name, self.detail)
    }
}

impl Subject {
    pub(crate) fn named(id: &str, checks: Vec<Check>) -> Self {
        Self { id: id.into(), checks, ..Self::default() }
    }

    pub(crate) fn of(contract: &Contract) -> Self {
        let (version, digest) =
            (Some(contract.version().to_string()), Some(contract.digest().into()));
        Self {
            id: contract.id().to_string(),
            version,
            digest,
            contract: contract.to_value(),
            ..Self::default()
        }
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.checks.iter().all(|check| check.outcome != Outcome::Failed)
    }
}

impl Report {
    pub(crate) fn new(tool: &str, subjects: Vec<Subject>, details: Value) -> Self {
        let checks = || subjects.iter().flat_map(|subject| &subject.checks);
        let has_failed = !subjects.iter().all(Subject::is_ok);
        let has_checked_nothing = ["test", "chaos"].contains(&tool)
            && checks().all(|check| check.outcome == Outcome::Unchecked);
        let verdict = if has_failed {
            Verdict::Failed
        } else if has_checked_nothing
            || (tool == "chaos" && checks().any(|check| check.too_few_calls))
        {
            Verdict::Inconclusive
        } else {
            Verdict::Passed
        };
        Self {
            format: FORMAT,
            tool: tool.into(),
            ok: verdict == Verdict::Passed,
            verdict: Some(verdict),
            time: jiff::Timestamp::now(),
            subjects,
            details,
        }
    }

    /// Reads what `--report` wrote.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let read = || {
            let document = parse_file(&std::fs::read(path).map_err(|error| error.to_string())?)
                .map_err(|error| error.to_string())?;
            match document["format"].as_u64() {
                Some(1) => {
                    serde_path_to_error::deserialize(document).map_err(|error| error.to_string())
                }
                _ => Err(format!("it is not a report of format {FORMAT}")),
            }
        };
        Ok(read().map_err(|cause| format!("{}: {cause}", path.display()))?)
    }

    /// The contracts that it covers.
    pub fn contracts(&self) -> impl Iterator<Item = Contract> + '_ {
        self.subjects
            .iter()
            .filter_map(|subject| Contract::from_value(subject.contract.clone()).ok())
    }

    /// Its part about exactly this contract. That is `ok` if something passed, and nothing failed either
    /// there or in the run as a whole.
    pub fn about(&self, contract: &Contract) -> Option<Value> {
        let subject =
            self.subjects.iter().find(|it| it.digest.as_deref() == Some(contract.digest()))?;
        let is_sound = self.subjects.iter().filter(|it| it.digest.is_none()).all(Subject::is_ok);
        let lacks_calls =
            self.tool == "chaos" && subject.checks.iter().any(|check| check.too_few_calls);
        let ok = is_sound
            && !lacks_calls
            && subject.is_ok()
            && subject.checks.iter().any(|check| check.outcome == Outcome::Passed);
        Some(
            json!({"tool": self.tool, "time": self.time, "ok": ok, "checks": subject.checks, "baseline": subject.baseline}),
        )
    }

    /// As JUnit XML. What is unchecked or tolerated is skipped there.
    pub fn junit(&self) -> String {
        let case = |check: &Check| {
            let mut status = match check.outcome {
                Outcome::Passed => TestCaseStatus::success(),
                Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
                Outcome::Tolerated | Outcome::Unchecked => TestCaseStatus::skipped(),
            };
            status.set_message(check.detail.as_str());
            let mut case = TestCase::new(check.name.as_str(), status);
            case.set_classname(check.kind.as_str());
            case
        };
        let mut report = quick_junit::Report::new(format!("skillway {}", self.tool));
        for subject in &self.subjects {
            let mut suite = TestSuite::new(subject.id.as_str());
            suite.add_test_cases(subject.checks.iter().map(case));
            report.add_test_suite(suite);
        }
        report.to_string().unwrap_or_default()
    }
}
