//! What a skill says about itself.

use skillway_contracts::Contract;
use skillway_contracts::text::clip;
use skillway_proto::v1::{self as wire, Status};

/// How a skill is doing.
#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    status: Status,
    reason: String,
    lost: Vec<String>,
}

impl Health {
    /// Everything works.
    pub fn healthy() -> Self {
        Self { status: Status::Healthy, reason: String::new(), lost: Vec::new() }
    }

    /// It can answer, though not as well as it should. Routers prefer a healthy instance.
    pub fn degraded(reason: impl Into<String>) -> Self {
        Self { status: Status::Degraded, reason: reason.into(), lost: Vec::new() }
    }

    /// It cannot answer.
    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self { status: Status::Unavailable, reason: reason.into(), lost: Vec::new() }
    }

    /// Names a capability that is lost while degraded.
    pub fn without(mut self, capability: impl Into<String>) -> Self {
        self.lost.push(capability.into());
        self
    }

    pub(crate) fn on_wire(&self, contract: &Contract) -> wire::Health {
        wire::Health {
            skill: contract.id().to_string(),
            version: contract.version().to_string(),
            status: self.status.into(),
            reason: clip(&self.reason, 300).into(),
            capabilities: contract
                .spec()
                .capabilities
                .iter()
                .filter(|name| !self.lost.contains(name))
                .cloned()
                .collect(),
            ..Default::default()
        }
    }
}
