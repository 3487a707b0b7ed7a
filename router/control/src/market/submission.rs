//! A request to list a skill, and what its test report shows.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillway_contracts::text::clip;
use skillway_contracts::{Contract, Version};

const MAX_NAME_CHARACTERS: usize = 100;
const MAX_DESCRIPTION_CHARACTERS: usize = 2000;
const MAX_FAILED_CHECKS: usize = 20;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Submission {
    pub name: String,
    pub description: String,
    pub author: String,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub version: Version,
    pub digest: String,
    /// Whether some check of its report passed, and none failed, for this skill or for the run as a whole.
    pub tests_pass: bool,
    /// How many checks there were, and how many of them nothing tried.
    pub checks: usize,
    #[serde(default)]
    pub unchecked: usize,
    /// The first 20.
    #[serde(default)]
    pub failed_checks: Vec<FailedCheck>,
    /// No worker served a skill of this id when it was submitted.
    #[serde(default)]
    pub was_unserved: bool,
    pub review: Option<Review>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FailedCheck {
    kind: String,
    name: String,
    detail: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SubmissionReview")]
pub struct Review {
    pub(super) by: String,
    pub(super) approved: bool,
    pub(super) note: String,
    #[schemars(with = "String")]
    pub(super) time: Timestamp,
}

/// Those of the contract, and those of the run as a whole, such as a scenario that names no known skill.
fn checks_about<'a>(
    contract: &Contract,
    report: &'a Value,
) -> Result<(Vec<&'a Value>, Vec<&'a Value>), String> {
    let subjects = report["subjects"].as_array().filter(|_| report["tool"] == "test");
    let subjects = subjects.ok_or("the report is not that of a test run")?;
    let tested = subjects.iter().find(|it| it["digest"] == contract.digest());
    let tested = tested.ok_or_else(|| {
        format!(
            "the report does not cover {} {} as it is submitted",
            contract.id(),
            contract.version()
        )
    })?;
    let checks_of = |subject: &'a Value| subject["checks"].as_array().into_iter().flatten();
    let of_the_run = subjects.iter().filter(|it| it["digest"].is_null()).flat_map(checks_of);
    Ok((checks_of(tested).collect(), of_the_run.collect()))
}

impl Submission {
    pub(crate) fn is_approved(&self) -> bool {
        self.review.as_ref().is_some_and(|review| review.approved)
    }

    /// `report` is what `skillway test --json` wrote.
    pub(crate) fn new(
        name: &str,
        description: &str,
        author: &str,
        contract: &Contract,
        report: &Value,
    ) -> Result<Self, String> {
        let fits = |text: &str, limit| (1..=limit).contains(&text.trim().chars().count());
        if !fits(name, MAX_NAME_CHARACTERS) || !fits(description, MAX_DESCRIPTION_CHARACTERS) {
            return Err(format!(
                "a submission needs a name of up to {MAX_NAME_CHARACTERS} characters, and a description of up to {MAX_DESCRIPTION_CHARACTERS}"
            ));
        }
        let (own, of_the_run) = checks_about(contract, report)?;
        let with_outcome = |outcome: &'static str| {
            own.iter().chain(&of_the_run).filter(move |it| it["outcome"] == outcome)
        };
        let describe = |check: &&Value| {
            let text = |key: &str, limit| {
                clip(check[key].as_str().unwrap_or_default(), limit).into_owned()
            };
            FailedCheck {
                kind: text("kind", 40),
                name: text("name", 200),
                detail: text("detail", 500),
            }
        };
        let failed_checks =
            Vec::from_iter(with_outcome("failed").take(MAX_FAILED_CHECKS).map(describe));
        Ok(Self {
            name: name.trim().into(),
            description: description.trim().into(),
            author: author.into(),
            time: Timestamp::now(),
            version: contract.version().clone(),
            digest: contract.digest().into(),
            tests_pass: failed_checks.is_empty() && own.iter().any(|it| it["outcome"] == "passed"),
            checks: own.len() + of_the_run.len(),
            unchecked: with_outcome("unchecked").count(),
            failed_checks,
            was_unserved: false,
            review: None,
        })
    }
}
