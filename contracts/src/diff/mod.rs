//! What changes between two versions of a contract, and whether callers of the old one can tell.
//!
//! A schema change is compatible only by proof, and breaking only with a value that the real checks
//! confirm. Whatever has neither is unknown.

mod enforced;
mod gaps;
mod promises;
mod sample;
mod schemas;

use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Contract, ContractError, is_compatible};

/// Whether every caller of the old version can use the new one. Mildest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Verdict {
    Compatible,
    Unknown,
    Breaking,
}

/// What one change means to callers. Gravest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// Something that worked or was promised no longer is.
    Breaking,
    /// It may be breaking: there is neither a proof nor a witness.
    Unknown,
    /// The same calls pass, but a model or the router may act differently.
    Behavioural,
    /// More is accepted or promised.
    NonBreaking,
}

/// One difference.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Change {
    /// What it means to callers.
    pub kind: Kind,
    /// A key of the contract, or a place in the `arguments` or the `result`.
    #[serde(rename = "where")]
    pub place: String,
    /// What changed.
    pub message: String,
    /// Whole arguments that only the old version takes, or a whole result that only the new may give.
    pub witness: Option<Value>,
}

impl Change {
    /// A difference in what the two versions answer, which their contracts do not show.
    pub fn behavioural(place: &str, message: &str) -> Self {
        Self {
            kind: Kind::Behavioural,
            place: place.into(),
            message: message.into(),
            witness: None,
        }
    }

    fn new(kind: Kind, place: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind, place: place.into(), message: message.into(), witness: None }
    }
}

/// How far a version number must move.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Bump {
    None,
    Patch,
    Minor,
    Major,
}

impl Bump {
    /// The lowest version that is this far past `old`. Below 1.0, each step counts one place lower.
    pub(crate) fn after(self, old: &Version) -> Version {
        let next = |number: u64| number.saturating_add(1);
        match (self, old.major) {
            (Self::None, _) => old.clone(),
            (Self::Patch, _) | (Self::Minor, 0) => {
                Version::new(old.major, old.minor, next(old.patch))
            }
            (Self::Minor, _) | (Self::Major, 0) => Version::new(old.major, next(old.minor), 0),
            (Self::Major, _) => Version::new(next(old.major), 0, 0),
        }
    }
}

/// All that differs between two contracts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Diff {
    /// That of the gravest change.
    pub verdict: Verdict,
    /// Gravest first.
    pub changes: Vec<Change>,
    /// The step that these changes call for.
    pub bump: Bump,
    /// Present if the new version's number has moved less than that.
    pub bump_too_small: Option<String>,
}

impl Diff {
    /// That of a skill which is no longer there.
    pub fn of_removal() -> Self {
        Self {
            verdict: Verdict::Breaking,
            changes: vec![Change::new(Kind::Breaking, "name", "the skill was removed")],
            bump: Bump::Major,
            bump_too_small: None,
        }
    }
}

/// Compares what the two contracts really enforce and promise.
pub fn diff(old: &Contract, new: &Contract) -> Result<Diff, ContractError> {
    let mut changes = schemas::changes((old, &old.compile()?), (new, &new.compile()?));
    changes.extend(promises::changes(old, new));
    changes.sort_by_key(|change| change.kind);
    let has = |kind| changes.iter().any(|change| change.kind == kind);
    let (verdict, bump) = match changes.first().map(|change| change.kind) {
        Some(Kind::Breaking) => (Verdict::Breaking, Bump::Major),
        Some(Kind::Unknown) => (Verdict::Unknown, Bump::Major),
        _ if has(Kind::NonBreaking) => (Verdict::Compatible, Bump::Minor),
        Some(_) => (Verdict::Compatible, Bump::Patch),
        None => (Verdict::Compatible, Bump::None),
    };
    let (from, to) = (old.version(), new.version());
    let (least, released) = (bump.after(from), Version::new(to.major, to.minor, to.patch));
    // A pre-release promises nothing, so any later number will do after one.
    let is_enough = if from.pre.is_empty() {
        released >= least && (bump != Bump::Major || !is_compatible(from, &released))
    } else {
        to > from || bump == Bump::None
    };
    let bump_too_small = (!is_enough && bump != Bump::None).then(|| {
        format!("{from} to {to} is too small a step for these changes; use {least} or later")
    });
    Ok(Diff { verdict, changes, bump, bump_too_small })
}

/// Arguments that keep the contract, with the required fields only. `None` if none could be found.
pub fn sample_arguments(contract: &Contract) -> Option<Value> {
    let (document, checker) = (enforced::Document::arguments(contract), contract.compile().ok()?);
    let mut sampler = sample::Sampler::new(&document.closed, document.draft, &[]);
    let is_valid = |value: &Value| checker.arguments(value.to_string().as_bytes()).is_ok();
    let made_up = (0..20).filter_map(|_| sampler.least("")).find(is_valid)?;
    // The author's own values mean more to the skill.
    let mut preferred = made_up.clone();
    for (name, value) in preferred.as_object_mut().into_iter().flatten() {
        let schema = &document.closed["properties"][name];
        if let Some(own) = schema["examples"].get(0).or(schema.get("default")) {
            value.clone_from(own);
        }
    }
    Some(if is_valid(&preferred) { preferred } else { made_up })
}
