//! How the store is doing, for `status`, metrics and the log.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{CallStore, Error, ShareStatus};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const MAX_SHARES_SHOWN: usize = 20;

/// Where stored calls are kept.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct StoreStatus {
    /// This router's store.
    pub name: String,
    /// Whether calls can be stored now.
    pub up: bool,
    /// It answers, but takes no writes.
    pub full: bool,
    pub error: Option<String>,
    /// The store that the fleet has left, while that still has keys.
    pub previous: Option<String>,
    /// Routers whose release keeps keys in the registry, which the fleet has left.
    pub older_routers: Vec<String>,
    pub keys: u64,
    pub max_keys: u64,
    /// The shares that are at least four fifths used, the largest first.
    pub nearly_full: Vec<ShareStatus>,
}

impl std::fmt::Display for ShareStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { caller, resource, used, share } = self;
        match caller {
            Some(caller) => {
                write!(out, "{caller} holds {used} of its share of {share} {}", resource.name())
            }
            None => write!(out, "the store holds {used} of its {share} {}", resource.name()),
        }
    }
}

impl CallStore {
    fn trouble(&self) -> Option<Error> {
        match self.placement_now() {
            Ok(placement) => placement.current.trouble().or_else(|| placement.previous?.trouble()),
            Err(error) => Some(error),
        }
    }

    pub fn status(&self) -> StoreStatus {
        let trouble = self.trouble();
        let keys = self.shares.keys();
        StoreStatus {
            name: self.own.backend.label(),
            up: trouble.is_none(),
            full: matches!(trouble, Some(Error::Full(_))),
            error: trouble.map(|error| error.to_string()),
            previous: self.known_choice().and_then(|choice| Some(choice.previous?.label)),
            older_routers: self.older_routers.lock().clone(),
            keys: keys.used,
            max_keys: keys.share,
            nearly_full: self.shares.nearly_full().into_iter().take(MAX_SHARES_SHOWN).collect(),
        }
    }

    /// Says each trouble once, when it begins.
    pub(crate) async fn keep_logging_trouble(&self) {
        self.started().await;
        let mut last_trouble = None;
        let mut warned_of = BTreeSet::new();
        loop {
            let trouble = self.trouble();
            let kind = trouble.as_ref().map(std::mem::discriminant);
            if std::mem::replace(&mut last_trouble, kind) != kind {
                match trouble {
                    Some(error) => {
                        tracing::error!(%error, "calls cannot be stored, so those with a key are refused")
                    }
                    None => {
                        tracing::info!(store = %self.own.backend.label(), "calls can be stored again")
                    }
                }
            }
            let nearly_full = self.shares.nearly_full();
            let name = |share: &ShareStatus| (share.caller.clone(), share.resource);
            for share in nearly_full.iter().filter(|share| !warned_of.contains(&name(share))) {
                tracing::warn!(%share, "a share of the store is nearly used up");
            }
            warned_of = nearly_full.iter().map(name).collect();
            sleep(LOOK_EVERY).await;
        }
    }
}
