//! The skills that operators have disabled.
//!
//! They are all in one record, so that a router which missed an `enable` can tell it from a loss of data.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Registry, now_ms};

/// Among the domains, so that a router has it as soon as it has any skill. No domain has this name.
pub(crate) const KEY: &str = "/skillway/v1/domains/.fleet/disabled";
const KIND: &str = "domains/.fleet";
const NAME: &str = "disabled";

/// All of the fleet's off switches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OffSwitches {
    /// It rises with every change, so that the later of two records is known.
    pub changed_ms: i64,
    /// By the pattern of the skills that each disables.
    pub by_pattern: BTreeMap<String, OffSwitch>,
}

/// Why some skills are disabled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OffSwitch {
    /// For operators.
    pub reason: String,
    /// For callers and their models.
    pub message: Option<String>,
    /// The admin who set it.
    pub by: String,
    /// When it was set.
    #[schemars(with = "Option<String>")]
    pub since: Option<jiff::Timestamp>,
}

impl Registry {
    /// Changes the off switches by compare-and-swap, starting from `known` if the registry has lost them.
    pub async fn update_off_switches<E: From<Error>>(
        &self,
        known: &OffSwitches,
        mut change: impl FnMut(&mut BTreeMap<String, OffSwitch>) -> Result<(), E>,
    ) -> Result<OffSwitches, E> {
        let next = |stored: Option<OffSwitches>| {
            let is_current = |stored: &OffSwitches| stored.changed_ms >= known.changed_ms;
            let latest = stored.filter(is_current).unwrap_or_else(|| known.clone());
            let mut next = latest.clone();
            change(&mut next.by_pattern)?;
            if next != latest {
                next.changed_ms = now_ms().max(latest.changed_ms + 1);
            }
            Ok(next)
        };
        self.shelf(KIND).update(NAME, next).await
    }
}
