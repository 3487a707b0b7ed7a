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
    /// The same by its meaning, for content that a newer library has written in other words.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    meanings: BTreeMap<String, Version>,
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

    /// Whether [`Lock::assign`] would leave the lock as it is.
    pub fn has(&self, contract: &Contract) -> bool {
        self.skills
            .get(contract.id().as_str())
            .is_some_and(|history| history.version_of(contract).is_some())
    }

    /// Whether `contract` has its skill's highest version.
    pub fn is_latest(&self, contract: &Contract) -> bool {
        let Some(history) = self.skills.get(contract.id().as_str()) else { return false };
        history.version_of(contract).is_some_and(|it| Some(&it) == history.versions.values().max())
    }

    /// How many versions the skill `id` has been given.
    pub fn count_versions(&self, id: &str) -> usize {
        self.skills.get(id).map_or(0, |history| history.versions.len())
    }

    /// Gives the skill `id` the history that it has in `earlier`.
    pub fn rewind(&mut self, id: &str, earlier: &Self) {
        match earlier.skills.get(id) {
            Some(history) => self.skills.insert(id.into(), history.clone()),
            None => self.skills.remove(id),
        };
    }

    /// `contract`, which is at [`Lock::UNVERSIONED`], under the version that its content has or now gets.
    pub fn assign(&mut self, contract: &Contract) -> Result<Contract, ContractError> {
        let mut document = contract.to_value();
        let history = self.skills.entry(contract.id().to_string()).or_default();
        let version = history.version_of(contract).unwrap_or_else(|| history.add(contract));
        document["version"] = version.to_string().into();
        Contract::from_value(document)
    }
}

impl History {
    fn version_of(&self, contract: &Contract) -> Option<Version> {
        if let Some(version) = self.versions.get(contract.digest()) {
            return Some(version.clone());
        }
        let meaning = contract.meaning();
        let is_latest = Contract::from_value(self.latest.clone())
            .is_ok_and(|latest| latest.meaning() == meaning);
        if is_latest { self.versions.values().max() } else { self.meanings.get(&meaning) }.cloned()
    }

    fn add(&mut self, contract: &Contract) -> Version {
        let old = std::mem::replace(&mut self.latest, contract.to_value());
        let highest = self.versions.values().max();
        let version =
            highest.map_or(Version::new(1, 0, 0), |highest| bump(old, contract).after(highest));
        self.versions.insert(contract.digest().into(), version.clone());
        self.meanings.insert(contract.meaning(), version.clone());
        version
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

    #[test]
    fn other_words_for_the_same_meaning_change_nothing() {
        let mut lock = Lock::default();
        assign(&mut lock, "first", json!({"required": ["a", "b"]}));
        assign(&mut lock, "second", json!({"required": ["a", "b"]}));
        let before = lock.clone();
        let reworded = json!({"required": ["b", "a"], "title": "Arguments"});
        assert_eq!(assign(&mut lock, "second", reworded.clone()), "1.0.1");
        assert_eq!(assign(&mut lock, "first", reworded), "1.0.0");
        assert_eq!(lock, before);
    }

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn a_lock_of_format_1_opens_and_a_later_one_is_refused() {
        let stored = br#"{"format": 1, "skills": {"default.a": {"versions": {"d": "2.3.4"}, "latest": {"name": "a", "version": "0.0.0", "input_schema": {}}}}}"#;
        assert_eq!(assign(&mut Lock::parse(stored).unwrap(), "new", json!({})), "2.3.5");
        assert!(Lock::parse(br#"{"format": 2}"#).unwrap_err().contains("upgrade"));
    }
}
