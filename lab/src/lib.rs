//! Proves that a skill keeps its contract.
//!
//! Every tool reads a [`Suite`], works through the real router of a [`Rig`], and gives a [`Report`].

pub mod chaos;
pub mod eval;
mod expect;
pub mod failures;
mod load;
mod replay;
mod report;
mod rig;
mod sandbox;
mod scenario;
mod stub;
mod suite;
pub mod test;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use skillway_client::Client;
use skillway_contracts::{Contract, Version, parse_version};

pub use replay::replay;
pub use report::{Check, Outcome, Report, Subject, Verdict};
pub use rig::{Rig, Setup};
pub use sandbox::Sandbox;
pub use suite::Suite;

/// Why a tool could not run. What it finds wrong with a skill is in its [`Report`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A router could not be asked.
    #[error(transparent)]
    Router(#[from] skillway_client::Error),
    /// A file, a setting or a process.
    #[error("{0}")]
    Setup(String),
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Setup(message)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Setup(error.to_string())
    }
}

/// Is told, a line at a time, how a run is going.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn contract_in(version: &Value) -> Result<Contract, Error> {
    Contract::from_value(version["contract"].clone()).map_err(|error| error.to_string().into())
}

/// A version's contract as a router has it: the stable one's, if none is named.
pub async fn contract_on(
    client: &Client,
    id: &str,
    version: Option<&Version>,
) -> Result<Contract, Error> {
    let skill = client.skill(id).await?;
    let wanted = version
        .cloned()
        .or_else(|| parse_version(skill["stable"].as_str()?).ok())
        .map(|it| it.to_string())
        .unwrap_or_default();
    contract_in(
        items(&skill["versions"])
            .iter()
            .find(|it| it["version"] == wanted)
            .ok_or_else(|| format!("the router has no version {wanted} of {id}"))?,
    )
}

/// Every skill's contracts, each with whether it is the stable one's.
async fn catalog(client: &Client) -> Result<Vec<(Contract, bool)>, Error> {
    let ids: Vec<String> = items(&client.skills().await?["skills"])
        .iter()
        .filter_map(|it| Some(it["id"].as_str()?.into()))
        .collect();
    let skills: Vec<Value> = stream::iter(ids)
        .map(|id| async move { client.skill(&id).await })
        .buffered(16)
        .try_collect()
        .await?;
    let versions = skills
        .iter()
        .flat_map(|skill| items(&skill["versions"]).iter().map(move |version| (skill, version)));
    let served = versions.filter(|(_, version)| version["state"]["state"] != "draft");
    served
        .map(|(skill, version)| Ok((contract_in(version)?, version["version"] == skill["stable"])))
        .collect()
}

/// The contracts of all versions that a router has, but for drafts.
pub async fn all_contracts_on(client: &Client) -> Result<Vec<Contract>, Error> {
    Ok(catalog(client).await?.into_iter().map(|(contract, _)| contract).collect())
}

/// Whether `name` is the contract's id, alias, or bare name in the default domain.
fn is_named(contract: &Contract, name: &str) -> bool {
    contract.id().as_str() == name
        || contract.id().alias() == name
        || contract.id().as_str().strip_prefix("default.") == Some(name)
}
