//! Where each record lives. All that a worker writes about a skill, its alias apart, is under its domain.
//!
//! Whatever belongs to a build has a kind of key of its own, which routers that know no builds pass over.

use std::fmt;

use skillway_contracts::{SkillId, Version};

use crate::{Build, ReleaseId};

pub(crate) const DOMAINS: &str = "/skillway/v1/domains/";
/// Among the domains, so that routers see a deployment and its skills change in order. No domain has this name.
const DEPLOYMENTS: &str = ".deployments";

pub(crate) fn alias(skill: &SkillId) -> String {
    format!("/skillway/v1/aliases/{}", skill.alias())
}

/// The start of the keys of a skill's [`Key::Deployed`] records.
pub(crate) fn deployed_versions(skill: &SkillId) -> String {
    format!("{DOMAINS}{}/deployed/{}/", skill.domain(), skill.name())
}

/// The place of a record that routers follow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// One version's contract.
    Contract(SkillId, Version),
    /// The same for a version that came with builds.
    Deployed(SkillId, Version),
    /// The release of a skill or a deployment.
    Release(ReleaseId),
    /// An offer to serve a version.
    Offer(OfferKey),
}

/// Who offers what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct OfferKey {
    pub skill: SkillId,
    pub version: Version,
    pub build: Option<Build>,
    pub publisher: String,
}

impl Key {
    /// `None` for a kind of key that a later release writes.
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let parts: Vec<&str> = key.strip_prefix(DOMAINS)?.split('/').collect();
        if let [DEPLOYMENTS, name] = parts[..] {
            return Some(Self::Release(ReleaseId::Deployment(name.into())));
        }
        let [domain, kind, name, rest @ ..] = &parts[..] else { return None };
        let skill = SkillId::new(domain, name).ok()?;
        let offer = |version: &str, build, publisher: &str| {
            let version = version.parse().ok()?;
            Some(Self::Offer(OfferKey {
                skill: skill.clone(),
                version,
                build,
                publisher: publisher.into(),
            }))
        };
        match (*kind, rest) {
            ("contracts", [version]) => Some(Self::Contract(skill, version.parse().ok()?)),
            ("deployed", [version]) => Some(Self::Deployed(skill, version.parse().ok()?)),
            ("releases", []) => Some(Self::Release(ReleaseId::Skill(skill))),
            ("offers", [version, publisher]) => offer(version, None, publisher),
            ("build-offers", [version, deployment, build, publisher]) => {
                offer(version, Some(Build::new(deployment, build).ok()?), publisher)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let under = |skill: &SkillId, kind: &str| {
            format!("{DOMAINS}{}/{kind}/{}", skill.domain(), skill.name())
        };
        match self {
            Self::Contract(skill, version) => write!(f, "{}/{version}", under(skill, "contracts")),
            Self::Deployed(skill, version) => write!(f, "{}{version}", deployed_versions(skill)),
            Self::Release(ReleaseId::Skill(skill)) => f.write_str(&under(skill, "releases")),
            Self::Release(ReleaseId::Deployment(name)) => {
                write!(f, "{DOMAINS}{DEPLOYMENTS}/{name}")
            }
            Self::Offer(OfferKey { skill, version, build: None, publisher }) => {
                write!(f, "{}/{version}/{publisher}", under(skill, "offers"))
            }
            Self::Offer(OfferKey { skill, version, build: Some(build), publisher }) => {
                write!(f, "{}/{version}/{build}/{publisher}", under(skill, "build-offers"))
            }
        }
    }
}
