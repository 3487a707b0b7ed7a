//! The contracts of builds.
//!
//! A version has one record, which names the builds that have it. So adding a build to it and forgetting one
//! are ordered by one compare-and-swap, and the record goes with its last build.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::{SkillId, Version};

use crate::records::{decode, encode};
use crate::store::{Condition, Entry, Op};
use crate::{Build, Error, Key, Registry, ReleaseId, StoredContract, keys};

/// A version's contract, and the builds that have it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeployedContract {
    /// The contract.
    pub stored: StoredContract,
    /// Each with when it was published, in Unix milliseconds.
    pub builds: BTreeMap<Build, i64>,
}

#[derive(Serialize, Deserialize)]
struct DeployedRecord {
    digest: String,
    builds: BTreeMap<Build, i64>,
    contract: Box<RawValue>,
}

impl DeployedContract {
    pub(crate) fn read(skill: SkillId, version: Version, entry: &Entry) -> Result<Self, Error> {
        let DeployedRecord { digest, builds, contract } = decode(entry)?;
        Ok(Self {
            stored: StoredContract { skill, version, digest, text: contract.into() },
            builds,
        })
    }

    pub(crate) fn encode(&self) -> Bytes {
        encode(&DeployedRecord {
            digest: self.stored.digest.clone(),
            builds: self.builds.clone(),
            contract: (*self.stored.text).to_owned(),
        })
    }
}

impl Registry {
    /// Puts back the builds of `known` that the registry has lost.
    pub async fn restore_deployed(&self, known: &DeployedContract) -> Result<(), Error> {
        let StoredContract { skill, version, .. } = &known.stored;
        self.claim_alias(skill).await?;
        let with_known_builds = |stored: Option<DeployedContract>| {
            let mut next = stored.unwrap_or_else(|| known.clone());
            next.builds.extend(known.builds.clone());
            Some(next)
        };
        self.update_deployed(skill, version, with_known_builds).await
    }

    /// Takes `builds` out of a version's record, which goes with the last of them.
    pub async fn forget_builds(
        &self,
        skill: &SkillId,
        version: &Version,
        builds: &[Build],
    ) -> Result<(), Error> {
        // An empty record tells routers that the skill went into a deployment and was then dropped. Without
        // one, they would list again what it had published before that.
        let own_release = Key::Release(ReleaseId::Skill(skill.clone())).to_string();
        let must_leave_a_trace = self.store.get(&own_release).await?.is_some()
            && self.store.count(&keys::deployed_versions(skill)).await? == 1;
        let without_them = |stored: Option<DeployedContract>| {
            let mut next = stored?;
            next.builds.retain(|build, _| !builds.contains(build));
            (must_leave_a_trace || !next.builds.is_empty()).then_some(next)
        };
        self.update_deployed(skill, version, without_them).await
    }

    async fn update_deployed(
        &self,
        skill: &SkillId,
        version: &Version,
        change: impl Fn(Option<DeployedContract>) -> Option<DeployedContract>,
    ) -> Result<(), Error> {
        let key = Key::Deployed(skill.clone(), version.clone()).to_string();
        let read = |entry: &Entry| DeployedContract::read(skill.clone(), version.clone(), entry);
        for _ in 0..20 {
            let entry = self.store.get(&key).await?;
            let stored = entry.as_ref().map(read).transpose()?;
            let next = change(stored).map(|next| next.encode());
            if next.as_ref() == entry.as_ref().map(|entry| &entry.value) {
                return Ok(());
            }
            let op = next.map_or(Op::Delete(key.clone()), |next| Op::put(&key, next, None));
            if self.store.commit(vec![Condition::unchanged(&key, entry.as_ref())], vec![op]).await?
            {
                return Ok(());
            }
        }
        Err(Error::Away("the contract's record keeps being changed by others".into()))
    }
}
