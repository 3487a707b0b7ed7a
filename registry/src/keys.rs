//! Where each record lives. All that a worker writes, aliases apart, is under its domain.

use std::fmt;

use skillway_contracts::{SkillId, Version};

pub(crate) const DOMAINS: &str = "/skillway/v1/domains/";

pub(crate) fn alias(skill: &SkillId) -> String {
    format!("/skillway/v1/aliases/{}", skill.alias())
}

/// The place of a record that routers follow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// One version's contract.
    Contract(SkillId, Version),
    /// A skill's release.
    Release(SkillId),
    /// An offer to serve a version, by the publisher with this id.
    Offer(SkillId, Version, String),
}

impl Key {
    /// `None` for a kind of key that a later release writes.
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let parts: Vec<&str> = key.strip_prefix(DOMAINS)?.split('/').collect();
        let [domain, kind, name, rest @ ..] = &parts[..] else { return None };
        let skill = SkillId::new(domain, name).ok()?;
        match (*kind, rest) {
            ("contracts", [version]) => Some(Self::Contract(skill, version.parse().ok()?)),
            ("releases", []) => Some(Self::Release(skill)),
            ("offers", [version, publisher]) => {
                Some(Self::Offer(skill, version.parse().ok()?, (*publisher).into()))
            }
            _ => None,
        }
    }

    /// The skill that the record is about.
    pub fn skill(&self) -> &SkillId {
        match self {
            Self::Contract(skill, _) | Self::Release(skill) | Self::Offer(skill, ..) => skill,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (domain, name) = (self.skill().domain(), self.skill().name());
        match self {
            Self::Contract(_, version) => write!(f, "{DOMAINS}{domain}/contracts/{name}/{version}"),
            Self::Release(_) => write!(f, "{DOMAINS}{domain}/releases/{name}"),
            Self::Offer(_, version, publisher) => {
                write!(f, "{DOMAINS}{domain}/offers/{name}/{version}/{publisher}")
            }
        }
    }
}
