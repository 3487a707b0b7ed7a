//! Gives two versions the same calls.

use skillway_client::Client;
use skillway_contracts::Contract;
use skillway_contracts::drift::{Answer, Drift};

use crate::Error;

/// `None` for an outage or a stand-in's answer, which says nothing about the version.
async fn answer(
    client: &Client,
    contract: &Contract,
    arguments: &str,
) -> Result<Option<Answer>, Error> {
    let reply = client
        .call(contract.id().as_str(), arguments)
        .version(&format!("v{}", contract.version()))
        .send()
        .await?;
    let reply = reply.json();
    Ok(match reply["error"].as_str() {
        None => (reply["meta"]["path"] == "healthy" && reply["meta"]["fallback_used"] == false)
            .then(|| Ok(reply["result"].clone())),
        Some("unavailable" | "timeout" | "rate_limited") => None,
        Some(code) => Some(Err(code.into())),
    })
}

/// The old version is asked twice, before and after the new, so that what varies by itself is left out.
pub async fn replay(
    client: &Client,
    old: &Contract,
    new: &Contract,
    calls: impl IntoIterator<Item = String>,
) -> Result<Drift, Error> {
    let mut drift = Drift::default();
    for arguments in calls {
        let answers = (
            answer(client, old, &arguments).await?,
            answer(client, new, &arguments).await?,
            answer(client, old, &arguments).await?,
        );
        if let (Some(old), Some(new), Some(old_again)) = answers {
            drift.observe(&old, &old_again, &new);
        }
    }
    Ok(drift)
}
