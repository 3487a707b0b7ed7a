//! Gives two versions the same calls.

use skillway_client::Client;
use skillway_contracts::drift::{Answer, Drift};
use skillway_contracts::{Contract, RESERVED_ERRORS};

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
        // What the router refuses for the old version says nothing about either.
        let was_served = |old: &Answer| {
            old.as_ref().err().is_none_or(|code| !RESERVED_ERRORS.contains(&code.as_str()))
        };
        if let (Some(old), Some(new), Some(old_again)) = answers
            && was_served(&old)
        {
            drift.observe(&old, &old_again, &new);
        }
    }
    Ok(drift)
}
