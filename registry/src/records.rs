//! The stored records. Each is a JSON object that states its `format`.
//!
//! Readers ignore fields that they do not know, so adding one needs no new format.

use std::sync::Arc;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::{Contract, ContractError, SkillId, Version};

use crate::store::Entry;
use crate::{DeployedContract, Error, Key, OfferKey, Release, ReleaseId};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stamped<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

/// A record as it is stored, with its format.
pub fn encode(record: &impl Serialize) -> Bytes {
    serde_json::to_vec(&Stamped { format: FORMAT, record })
        .expect("records have string keys")
        .into()
}

/// Refuses a record of a newer format.
pub fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Stamp {
        format: u32,
    }
    let unreadable = |cause: String| Error::Unreadable { key: entry.key.clone(), cause };
    match serde_json::from_slice::<Stamp>(&entry.value)
        .map_err(|error| unreadable(error.to_string()))?
        .format
    {
        FORMAT => {
            serde_json::from_slice(&entry.value).map_err(|error| unreadable(error.to_string()))
        }
        other => Err(unreadable(format!(
            "it has format {other}, and this release reads {FORMAT}; upgrade"
        ))),
    }
}

/// A record that routers follow.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a record is unpacked as soon as it is read")]
pub enum Record {
    /// A published contract.
    Contract(StoredContract),
    /// One that came with builds.
    Deployed(DeployedContract),
    /// The release of a skill or a deployment.
    Release(ReleaseId, Release),
    /// An offer to serve a version.
    Offer(OfferKey, Offer),
}

impl Record {
    pub(crate) fn read(key: Key, entry: &Entry) -> Result<Self, Error> {
        Ok(match key {
            Key::Contract(skill, version) => {
                Self::Contract(StoredContract::read(skill, version, entry)?)
            }
            Key::Deployed(skill, version) => {
                Self::Deployed(DeployedContract::read(skill, version, entry)?)
            }
            Key::Release(id) => Self::Release(id, decode(entry)?),
            Key::Offer(key) => Self::Offer(key, decode(entry)?),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct ContractRecord {
    digest: String,
    contract: Box<RawValue>,
}

/// A contract as stored. It stays text until someone needs it, which keeps a large catalog cheap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredContract {
    /// Its id.
    pub skill: SkillId,
    /// Its version.
    pub version: Version,
    /// What [`Contract::digest`] gave when it was published.
    pub digest: String,
    /// The contract's JSON.
    pub text: Arc<RawValue>,
}

impl StoredContract {
    /// Reads the text.
    pub fn parse(&self) -> Result<Contract, ContractError> {
        Contract::from_json(self.text.get().as_bytes())
    }

    pub(crate) fn read(skill: SkillId, version: Version, entry: &Entry) -> Result<Self, Error> {
        let ContractRecord { digest, contract } = decode(entry)?;
        Ok(Self { skill, version, digest, text: contract.into() })
    }

    pub(crate) fn encode(&self) -> Bytes {
        encode(&ContractRecord { digest: self.digest.clone(), contract: (*self.text).to_owned() })
    }
}

impl From<&Contract> for StoredContract {
    fn from(contract: &Contract) -> Self {
        let text = RawValue::from_string(contract.as_json().into()).expect("a contract is JSON");
        let (skill, version) = (contract.id().clone(), contract.version().clone());
        Self { skill, version, digest: contract.digest().into(), text: text.into() }
    }
}

/// Which skill owns an alias.
#[derive(Serialize, Deserialize)]
pub(crate) struct Alias {
    pub(crate) skill: String,
}

impl Alias {
    pub(crate) fn of(skill: &SkillId) -> Self {
        Self { skill: skill.to_string() }
    }
}

/// An instance's offer to serve one version. It lasts as long as its publisher's lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Offer {
    /// `host:port` of the worker.
    pub address: String,
    /// The digest of the published contract that it serves.
    pub digest: String,
    /// How the skill is doing there.
    pub health: Health,
    /// Why the worker's contract was not accepted. Such an offer is there to be seen, not called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    /// For a skill whose instances are not replicas: when this one started, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sole_since_ms: Option<i64>,
    /// For a build: when this instance started, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_ms: Option<i64>,
    /// Set just before a deliberate removal, which routers must tell from a lease that lapsed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

/// Whether a skill can answer.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// In full.
    #[default]
    Healthy,
    /// With some capabilities lost, or from a backup source.
    Degraded,
    /// Not at all.
    #[serde(other)]
    Unavailable,
}

/// How one skill version is doing on one instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// Whether it can answer.
    pub status: Status,
    /// Why it is not healthy.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// What still works, when degraded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
}

impl Health {
    /// A report. The reason is cut to 300 bytes.
    pub fn new(status: Status, reason: &str, capabilities: Vec<String>) -> Self {
        Self { status, reason: skillway_contracts::text::clip(reason, 300).into(), capabilities }
    }
}
