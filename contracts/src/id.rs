//! Skill ids, and the aliases that models see.

use std::fmt;
use std::sync::Arc;

use crate::json::sha256;
use crate::text::clip;

pub(crate) const DEFAULT_DOMAIN: &str = "default";
const MAX_PART_BYTES: usize = 200;
const MAX_ALIAS_BYTES: usize = 64;

/// `domain.name`. The domain holds no dot, so the first dot divides the two.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SkillId(Arc<str>);

/// A domain or name that cannot be part of an id.
#[derive(Debug, thiserror::Error)]
#[error("{part} must be 1 to {MAX_PART_BYTES} bytes of letters, digits, `_` and `-`; got {got:?}")]
pub struct BadId {
    pub(crate) part: &'static str,
    got: String,
}

impl SkillId {
    /// Joins a domain and a name. Letters of any script will do, and a name may hold dots.
    pub fn new(domain: &str, name: &str) -> Result<Self, BadId> {
        for (part, text, punctuation) in [("domain", domain, "_-"), ("name", name, "_-.")] {
            let legal = |c: char| match c.is_ascii() {
                true => c.is_ascii_alphanumeric() || punctuation.contains(c),
                false => !c.is_whitespace() && !c.is_control(),
            };
            if text.is_empty() || text.len() > MAX_PART_BYTES || !text.chars().all(legal) {
                return Err(BadId { part, got: clip(text, 60).into() });
            }
        }
        Ok(Self(format!("{domain}.{name}").into()))
    }

    /// Reads `domain.name`, or a bare name in the default domain.
    pub fn parse(text: &str) -> Result<Self, BadId> {
        let (domain, name) = text.split_once('.').unwrap_or((DEFAULT_DOMAIN, text));
        Self::new(domain, name)
    }

    /// The whole id.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What comes before the first dot.
    pub fn domain(&self) -> &str {
        self.0.split_once('.').map_or("", |parts| parts.0)
    }

    /// What comes after it.
    pub fn name(&self) -> &str {
        self.0.split_once('.').map_or("", |parts| parts.1)
    }

    /// A name that every model provider accepts. It depends on the id alone, so it never changes.
    pub fn alias(&self) -> String {
        let plain = if self.domain() == DEFAULT_DOMAIN { self.name() } else { self.as_str() }
            .replace('.', "_");
        let mut alias: String = plain.chars().filter(char::is_ascii).collect();
        if !alias.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            alias.insert(0, '_');
        }
        if alias == plain && alias.len() <= MAX_ALIAS_BYTES {
            return alias;
        }
        // Something was lost, so a hash keeps this id apart from others that lose the same.
        alias.truncate(MAX_ALIAS_BYTES - 9);
        format!("{alias}_{}", &sha256(&[self.0.as_bytes()])[..8])
    }
}

impl fmt::Display for SkillId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::borrow::Borrow<str> for SkillId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl serde::Serialize for SkillId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alias(id: &str) -> String {
        SkillId::parse(id).unwrap().alias()
    }

    #[test]
    fn plain_ids_have_plain_aliases() {
        assert_eq!(alias("weather.get"), "weather_get");
        assert_eq!(alias("get-sum"), "get-sum");
    }

    #[test]
    fn any_id_has_a_legal_alias_of_its_own() {
        let long = "n".repeat(70);
        let aliases =
            ["订单.查询", "订单.取消", "3d.render", &long, &format!("{long}x")].map(alias);
        for (index, alias) in aliases.iter().enumerate() {
            assert!(
                alias.len() <= 64
                    && alias.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'),
                "{alias}"
            );
            assert!(
                alias.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
                "{alias}"
            );
            assert!(!aliases[..index].contains(alias), "{alias}");
        }
    }

    #[test]
    fn separators_of_keys_and_urls_are_refused() {
        for id in ["a/b", "a.b c", "", "a.", "a.b\n"] {
            assert!(SkillId::parse(id).is_err(), "{id:?}");
        }
    }
}
