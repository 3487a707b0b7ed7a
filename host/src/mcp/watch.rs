//! Keeps the list of a server's tools up to date, and judges by it whether the server is well.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Map;
use skillway_contracts::json::sha256;
use skillway_contracts::text::nearest;
use skillway_proto::NOT_ANSWERING;
use tokio::time::{sleep, timeout};

use super::client::{Client, Failure, Introduction};
use super::definition::{self, Tools};
use super::lists::{self, List};
use super::{RECONNECT_EVERY, Shared, parts, tool};
use crate::unit::Provided;

/// The list is read again this often. That catches changes that a server does not announce, and is
/// the one sign of life that both revisions have.
const RELIST_EVERY: Duration = Duration::from_secs(10);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// However often a server announces changes, it is asked no more often than this.
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// After so many lists in a row have met with no MCP answer, the connection is made afresh.
const MAX_MISSES: u32 = 3;

/// What was made of the last list.
struct Listing {
    digest: String,
    skills: Vec<Provided>,
    refused: Vec<(String, String)>,
}

impl Listing {
    fn digest_of(list: &List) -> String {
        let texts = list.items.iter().map(|item| item.get()).chain(list.cut_short.as_deref());
        sha256(&Vec::from_iter(texts.map(str::as_bytes)))
    }

    fn of(list: List, introduction: &Introduction, shared: &Arc<Shared>) -> Self {
        let digest = Self::digest_of(&list);
        let Tools { served, names, mut refused } =
            definition::read_all(&shared.server, &list.items);
        warn_of_misspelt_names(shared, &names);
        let place = format!("{}.server", shared.server.domain);
        refused.extend(
            list.cut_short.map(|why| (place, format!("{why}, so only the first are served"))),
        );
        let mut skills: Vec<_> = served.into_iter().map(|it| tool::provide(it, shared)).collect();
        skills.extend(parts::provide(introduction, shared));
        Self { digest, skills, refused }
    }

    fn publish(&self, shared: &Shared, client: &Arc<Client>) {
        *shared.client.lock() = Some(client.clone());
        shared.reporter.provide(self.skills.clone(), self.refused.clone());
    }
}

/// A misspelt name would leave a write to be retried, or a tool that should be off served.
fn warn_of_misspelt_names(shared: &Shared, names: &IndexSet<String>) {
    for unknown in shared.server.named_tools().filter(|name| !names.contains(*name)) {
        if let [meant] = nearest(unknown, names.iter().map(String::as_str), 1)[..] {
            tracing::warn!(
                "{}: mcp.json names {unknown:?}, which is no tool of this server; did you mean {meant}?",
                shared.server.domain
            );
        }
    }
}

/// A server that declares no tools is asked all the same, since some have them, but it need not answer well.
async fn list_tools(client: &Client, introduction: &Introduction) -> Result<List, Failure> {
    match lists::read(client, "tools/list", Map::new()).await {
        Err(Failure::Refused { .. } | Failure::Unreadable(_) | Failure::TooLong)
            if !introduction.has("tools") =>
        {
            Ok(List::default())
        }
        listed => listed,
    }
}

/// Returns only if the connection is of no more use, with the reason. It never does so during a call, since a
/// restart would lose that call and the server's state.
pub(super) async fn follow_tools(
    shared: &Arc<Shared>,
    client: &Arc<Client>,
    introduction: &Introduction,
) -> String {
    let mut listing: Option<Listing> = None;
    let mut misses = 0;
    loop {
        let listed = timeout(LIST_TIMEOUT, list_tools(client, introduction)).await;
        let is_idle = shared.calls.is_empty();
        let mut pause = RELIST_EVERY;
        match listed {
            Ok(Ok(list)) => {
                misses = 0;
                // Checking the definitions costs far more than listing them.
                listing.take_if(|known| known.digest != Listing::digest_of(&list));
                listing
                    .get_or_insert_with(|| Listing::of(list, introduction, shared))
                    .publish(shared, client);
            }
            Ok(Err(failure)) => {
                let reason = shared.redact(&format!("it cannot list its tools: {failure}"));
                match (&listing, failure) {
                    (None, _) => return reason,
                    // It has answered, so it is there, and its tools most likely still are.
                    (
                        Some(known),
                        Failure::Refused { .. } | Failure::Unreadable(_) | Failure::TooLong,
                    ) => {
                        tracing::warn!("{}: {reason}; the last list stays", shared.server.domain);
                        known.publish(shared, client);
                    }
                    (Some(_), failure) => {
                        misses += 1;
                        pause = RECONNECT_EVERY;
                        if misses >= MAX_MISSES && is_idle {
                            return reason;
                        }
                        if misses > 1 || matches!(failure, Failure::NotSent(_)) {
                            shared.reporter.fail(reason);
                        }
                    }
                }
            }
            Err(_) if is_idle && shared.reporter.trouble().as_deref() == Some(NOT_ANSWERING) => {
                return format!(
                    "it has not answered for its list of tools in {} s, twice",
                    LIST_TIMEOUT.as_secs()
                );
            }
            Err(_) => {
                shared.reporter.fail(NOT_ANSWERING.into());
                pause = Duration::ZERO;
            }
        }
        sleep(MIN_PAUSE).await;
        let _ = timeout(pause, shared.announcements.tools.notified()).await;
    }
}
