//! `skills.lock`: versions for contracts that are generated, and so state none.

use std::collections::BTreeMap;

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diff::{Bump, diff};
use crate::{Contract, ContractError, json};

const FORMAT: u32 = 1;

/// Which version each content has been given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    format: u32,
    skills: BTreeMap<String, History>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct History {
    /// By the digest of the content at version 0.0.0.
    versions: BTreeMap<String, Version>,
    /// The highest version's content, which the next is compared with.
    latest: Value,
}

impl Default for Lock {
    fn default() -> Self {
        Self { format: FORMAT, skills: BTreeMap::new() }
    }
}

impl Lock {
    /// The version that stands for "none yet".
    pub const UNVERSIONED: Version = Version::new(0, 0, 0);

    /// Reads the file's content.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let document = json::parse_file(bytes).map_err(|error| error.to_string())?;
        match document["format"].as_u64() {
            Some(format) if format != u64::from(FORMAT) => {
                Err(format!("it has format {format}, and this release reads {FORMAT}; upgrade"))
            }
            _ => serde_path_to_error::deserialize(document).map_err(|error| error.to_string()),
        }
    }

    /// The file's content.
    pub fn to_text(&self) -> String {
        format!("{:#}\n", serde_json::json!(self))
    }

    /// `contract`, which is at [`Lock::UNVERSIONED`], under the version that its content has or now gets.
    pub fn assign(&mut self, contract: &Contract) -> Result<Contract, ContractError> {
        let mut document = contract.to_value();
        let History { versions, latest } =
            self.skills.entry(contract.id().to_string()).or_default();
        let highest = versions.values().max().cloned();
        let version = versions.entry(contract.digest().into()).or_insert_with(|| {
            let old = std::mem::replace(latest, document.clone());
            highest.map_or(Version::new(1, 0, 0), |highest| bump(old, contract).after(&highest))
        });
        document["version"] = version.to_string().into();
        Contract::from_value(document)
    }
}

/// Errs towards major: a minor version may take over from stable with no rollout.
fn bump(old: Value, new: &Contract) -> Bump {
    let changes = Contract::from_value(old).and_then(|old| diff(&old, new));
    changes.map_or(Bump::Major, |changes| changes.bump.max(Bump::Patch))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assign(lock: &mut Lock, description: &str, input: Value) -> String {
        let document = json!({"name": "a", "version": "0.0.0", "description": description, "input_schema": input});
        lock.assign(&Contract::from_value(document).unwrap()).unwrap().version().to_string()
    }

    #[test]
    fn the_bump_follows_what_changed_and_old_content_keeps_its_number() {
        let mut lock = Lock::default();
        let one = json!({"properties": {"description": {"type": "string"}}});
        assert_eq!(assign(&mut lock, "first", one.clone()), "1.0.0");
        assert_eq!(
            assign(
                &mut lock,
                "reworded",
                json!({"properties": {"description": {"type": "string", "title": "T"}}})
            ),
            "1.0.1"
        );
        assert_eq!(
            assign(
                &mut lock,
                "optional",
                json!({"properties": {"description": {"type": "string"}, "b": {}}})
            ),
            "1.1.0"
        );
        assert_eq!(
            assign(
                &mut lock,
                "retyped",
                json!({"properties": {"description": {"type": "integer"}, "b": {}}})
            ),
            "2.0.0"
        );
        assert_eq!(
            assign(
                &mut lock,
                "required",
                json!({"properties": {"description": {"type": "integer"}, "b": {}}, "required": ["b"]})
            ),
            "3.0.0"
        );
        assert_eq!(
            assign(&mut Lock::parse(lock.to_text().as_bytes()).unwrap(), "first", one),
            "1.0.0"
        );
    }

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn a_lock_of_format_1_opens_and_a_later_one_is_refused() {
        let stored = br#"{"format": 1, "skills": {"default.a": {"versions": {"d": "2.3.4"}, "latest": {"name": "a", "version": "0.0.0", "input_schema": {}}}}}"#;
        assert_eq!(assign(&mut Lock::parse(stored).unwrap(), "new", json!({})), "2.3.5");
        assert!(Lock::parse(br#"{"format": 2}"#).unwrap_err().contains("upgrade"));
    }
}
