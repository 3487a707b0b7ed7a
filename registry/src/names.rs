//! The names of deployments, builds and namespaces.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_contracts::text::clip;
use skillway_contracts::{SkillId, Version};

/// That of an image's tag.
const MAX_NAME_BYTES: usize = 128;

/// Text that cannot name a deployment, a build or a namespace.
#[derive(Debug, thiserror::Error)]
#[error(
    "a {kind} is named by 1 to {MAX_NAME_BYTES} ASCII letters, digits and _ . - +, not starting with . or -; got {got:?}"
)]
pub struct BadName {
    kind: &'static str,
    got: String,
}

/// Such a name needs no escape in a key, a URL, a header, a metric's label or a shell.
pub fn check_name(kind: &'static str, name: &str) -> Result<(), BadName> {
    let is_sound = (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-+".contains(c));
    if is_sound { Ok(()) } else { Err(BadName { kind, got: clip(name, 60).into() }) }
}

/// One of the things that a release chooses between: a version of a skill, or a build of a deployment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(inline, with = "String")]
pub struct Label {
    /// First, so that versions sort as versions.
    version: Option<Version>,
    text: Arc<str>,
}

impl Label {
    /// As it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The version, if it reads as one.
    pub fn version(&self) -> Option<&Version> {
        self.version.as_ref()
    }
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self { version: text.parse().ok(), text: text.into() }
    }
}

impl From<String> for Label {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Version> for Label {
    fn from(version: &Version) -> Self {
        Self { version: Some(version.clone()), text: version.to_string().into() }
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.as_str().into()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

/// One build of a deployment. As text it is `DEPLOYMENT/BUILD`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub struct Build {
    /// The deployment's name.
    pub deployment: String,
    /// Which of its builds this is.
    pub id: Label,
}

impl Build {
    /// Checks both names.
    pub fn new(deployment: &str, id: &str) -> Result<Self, BadName> {
        check_name("deployment", deployment)?;
        check_name("build", id)?;
        Ok(Self { deployment: deployment.into(), id: id.into() })
    }
}

impl FromStr for Build {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let (deployment, id) = text.split_once('/').unwrap_or((text, ""));
        Self::new(deployment, id)
    }
}

impl TryFrom<String> for Build {
    type Error = BadName;

    fn try_from(text: String) -> Result<Self, BadName> {
        text.parse()
    }
}

impl From<Build> for String {
    fn from(build: Build) -> Self {
        build.to_string()
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.deployment, self.id)
    }
}

/// What a release is the release of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReleaseId {
    /// A skill, whose versions it chooses between.
    Skill(SkillId),
    /// A deployment, whose builds it chooses between.
    Deployment(String),
}

impl ReleaseId {
    /// The start of the names of its records on a [`Shelf`](crate::Shelf). No skill's id starts with a dot.
    pub fn folder(&self) -> String {
        match self {
            Self::Skill(id) => id.to_string(),
            Self::Deployment(name) => format!(".{name}"),
        }
    }

    /// How `skillway rollout` and `skillway consumer` name it.
    pub fn as_argument(&self) -> String {
        match self {
            Self::Skill(id) => id.to_string(),
            Self::Deployment(name) => format!("--deployment {name}"),
        }
    }

    /// The command that begins to release `label`.
    pub fn start_command(&self, label: &Label, percent: u8) -> String {
        format!("skillway rollout start {} --to {label} --percent {percent}", self.as_argument())
    }

    /// Such as `order.get 1.1.0` or `crm build 3f2a9c`.
    pub fn with(&self, label: &Label) -> String {
        match self {
            Self::Skill(id) => format!("{id} {label}"),
            Self::Deployment(name) => format!("{name} build {label}"),
        }
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skill(id) => id.fmt(f),
            Self::Deployment(name) => f.write_str(name),
        }
    }
}
