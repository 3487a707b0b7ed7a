//! `skills.lock`: versions for contracts that are generated, and so state none.

use std::collections::BTreeMap;

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Contract, ContractError, json};

const FORMAT: u32 = 1;
/// Keys of a contract that change what a call may be or do. The rest only describe it.
const BINDING_KEYS: [&str; 5] = ["effect", "validation", "permissions", "injected", "capabilities"];
const ANNOTATIONS: [&str; 5] = ["description", "title", "examples", "$comment", "deprecated"];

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bump {
    Patch,
    Minor,
    Major,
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
            match highest.map(|highest| (bump(&old, &document), highest)) {
                None => Version::new(1, 0, 0),
                Some((Bump::Patch, v)) => Version::new(v.major, v.minor, v.patch.saturating_add(1)),
                Some((Bump::Minor, v)) => Version::new(v.major, v.minor.saturating_add(1), 0),
                Some((Bump::Major, v)) => Version::new(v.major.saturating_add(1), 0, 0),
            }
        });
        document["version"] = version.to_string().into();
        Contract::from_value(document)
    }
}

/// Errs towards major: a minor version may take over from stable with no rollout.
fn bump(old: &Value, new: &Value) -> Bump {
    if BINDING_KEYS.iter().any(|key| old[key] != new[key]) {
        return Bump::Major;
    }
    let errors = if old["errors"] == new["errors"] { Bump::Patch } else { Bump::Minor };
    compare(&old["input_schema"], &new["input_schema"], Some(true))
        .max(compare(&old["output_schema"], &new["output_schema"], Some(false)))
        .max(errors)
}

/// `is_input` is `None` under keywords where an added property could narrow as well as widen.
fn compare(old: &Value, new: &Value, is_input: Option<bool>) -> Bump {
    let (Some(old_keys), Some(new_keys)) = (old.as_object(), new.as_object()) else {
        return match (old.as_array(), new.as_array()) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                a.iter().zip(b).map(|(a, b)| compare(a, b, None)).max().unwrap_or(Bump::Patch)
            }
            _ if old == new => Bump::Patch,
            _ => Bump::Major,
        };
    };
    let names = |schema: &Value, keyword: &str| -> Vec<String> {
        schema[keyword].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
    };
    let within = |a: &Value, b: &Value| {
        a.as_array()
            .into_iter()
            .flatten()
            .all(|name| b.as_array().is_some_and(|all| all.contains(name)))
    };
    let of_keyword = |keyword: &String| match keyword.as_str() {
        _ if old[keyword] == new[keyword]
            && old_keys.contains_key(keyword) == new_keys.contains_key(keyword) =>
        {
            Bump::Patch
        }
        annotation if ANNOTATIONS.contains(&annotation) => Bump::Patch,
        "properties" | "$defs" | "definitions" => {
            let inner = is_input.filter(|_| keyword == "properties");
            let kept = names(old, keyword)
                .into_iter()
                .map(|name| compare(&old[keyword][&name], &new[keyword][&name], inner));
            // An input that listed no properties took any, so listing some narrows it.
            let may_add = keyword != "properties"
                || is_input == Some(false)
                || (is_input.is_some()
                    && old_keys.contains_key(keyword)
                    && !old["additionalProperties"].is_object()
                    && old["additionalProperties"] != true);
            let added = (names(new, keyword).len() > names(old, keyword).len())
                .then_some(if may_add { Bump::Minor } else { Bump::Major });
            kept.chain(added).max().unwrap_or(Bump::Major)
        }
        "required" if is_input == Some(true) && within(&new[keyword], &old[keyword]) => Bump::Minor,
        "required" if is_input == Some(false) && within(&old[keyword], &new[keyword]) => {
            Bump::Minor
        }
        "items" => compare(&old[keyword], &new[keyword], is_input),
        "anyOf" | "oneOf" | "allOf" => compare(&old[keyword], &new[keyword], None),
        _ => Bump::Major,
    };
    old_keys.keys().chain(new_keys.keys()).map(of_keyword).max().unwrap_or(Bump::Patch)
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
        let stored = br#"{"format": 1, "skills": {"default.a": {"versions": {"d": "2.3.4"}, "latest": {"input_schema": {}}}}}"#;
        assert_eq!(assign(&mut Lock::parse(stored).unwrap(), "new", json!({})), "2.3.5");
        assert!(Lock::parse(br#"{"format": 2}"#).unwrap_err().contains("upgrade"));
    }
}
