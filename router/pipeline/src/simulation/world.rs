//! Workers that exist only in memory, and the faults that befall them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use skillway_contracts::Contract;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::{DRAINING, v1 as wire};
use tokio::sync::Notify;
use tokio::time::timeout_at;

use crate::transport::{Link, LinkError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Condition {
    Well,
    Killed,
    Frozen,
    Failing,
    BackendRefusing,
    WrongShape,
    Slow,
    Degraded,
    Draining,
    /// It does the work, and the reply is lost.
    LosingReplies,
    /// It is well, but its lease is gone.
    Unlisted,
}

pub(super) const CONDITIONS: [Condition; 11] = {
    use Condition::*;
    [
        Well,
        Killed,
        Frozen,
        Failing,
        BackendRefusing,
        WrongShape,
        Slow,
        Degraded,
        Draining,
        LosingReplies,
        Unlisted,
    ]
};

/// What the workers have seen, by each call's `entry` argument.
#[derive(Default)]
pub(super) struct Record {
    /// Requests that were not refused.
    pub(super) attempts: HashMap<u64, u32>,
    /// Those that took effect.
    pub(super) effects: HashMap<u64, u32>,
}

pub(super) struct Worker {
    pub(super) address: String,
    pub(super) contracts: Vec<Contract>,
    pub(super) condition: Mutex<Condition>,
    /// Not a `watch` channel, which wakes its waiters in a random order.
    pub(super) changed: Notify,
    pub(super) record: Arc<Mutex<Record>>,
}

pub(super) struct Wire {
    pub(super) worker: Arc<Worker>,
    pub(super) connected: AtomicBool,
}

impl Worker {
    fn health(&self, skill: &str, version: &str) -> wire::Health {
        let (status, reason) = match *self.condition.lock() {
            Condition::Degraded => (wire::Status::Degraded, "feed_down"),
            Condition::Draining => (wire::Status::Unavailable, DRAINING),
            _ => (wire::Status::Healthy, ""),
        };
        wire::Health {
            skill: skill.into(),
            version: version.into(),
            status: status.into(),
            reason: reason.into(),
            capabilities: Vec::new(),
        }
    }

    /// Lets `time` pass, and longer while frozen. A kill meanwhile breaks the connection.
    async fn spend(&self, time: Duration) -> Result<(), LinkError> {
        let done = tokio::time::Instant::now() + time;
        loop {
            let changed = self.changed.notified();
            let condition = *self.condition.lock();
            match condition {
                Condition::Killed => return Err(LinkError::Broken("reset".into())),
                Condition::Frozen => changed.await,
                _ if timeout_at(done, changed).await.is_err() => return Ok(()),
                _ => {}
            }
        }
    }
}

impl Wire {
    async fn deliver(&self) -> Result<(), LinkError> {
        if *self.worker.condition.lock() == Condition::Killed {
            self.disconnect();
            return Err(LinkError::Unreachable("refused".into()));
        }
        self.worker.spend(Duration::from_millis(1)).await?;
        self.connected.store(true, Relaxed);
        Ok(())
    }
}

#[async_trait::async_trait]
impl Link for Wire {
    fn is_connected(&self) -> bool {
        self.connected.load(Relaxed)
    }

    fn disconnect(&self) {
        self.connected.store(false, Relaxed);
    }

    async fn probe(&self, _: wire::ProbeRequest) -> Result<wire::ProbeResponse, LinkError> {
        self.deliver().await?;
        let health = |contract: &Contract| {
            self.worker.health(contract.id().as_str(), &contract.version().to_string())
        };
        Ok(wire::ProbeResponse {
            health: self.worker.contracts.iter().map(health).collect(),
            streams: false,
        })
    }

    async fn invoke(
        &self,
        request: wire::InvokeRequest,
        _: http::HeaderMap,
        _: Duration,
        _: Option<&crate::transport::ProgressSink>,
    ) -> Result<wire::InvokeResponse, LinkError> {
        self.deliver().await?;
        let condition = *self.worker.condition.lock();
        let health = self.worker.health(&request.skill, &request.version);
        let reply = |outcome| {
            Ok(wire::InvokeResponse {
                outcome: Some(outcome),
                health: Some(health.clone()),
                ..Default::default()
            })
        };
        let fault = |not_started| {
            reply(Outcome::Error(wire::SkillError {
                fault: true,
                not_started,
                ..Default::default()
            }))
        };
        let is_too_degraded = !request.accept_degraded || !request.required_capabilities.is_empty();
        if condition == Condition::Draining || (condition == Condition::Degraded && is_too_degraded)
        {
            return reply(Outcome::Refused(health.clone()));
        }

        let entry =
            serde_json::from_slice::<Value>(&request.arguments).unwrap()["entry"].as_u64().unwrap();
        *self.worker.record.lock().attempts.entry(entry).or_default() += 1;
        if condition == Condition::BackendRefusing {
            return fault(true);
        }
        *self.worker.record.lock().effects.entry(entry).or_default() += 1;
        self.worker
            .spend(Duration::from_millis(if condition == Condition::Slow {
                fastrand::u64(100..5000)
            } else {
                fastrand::u64(2..30)
            }))
            .await?;
        match condition {
            Condition::Failing => fault(false),
            Condition::WrongShape => reply(Outcome::Result("[]".into())),
            Condition::LosingReplies => Err(LinkError::Broken("reset".into())),
            _ => reply(Outcome::Result(r#"{"extra": 1}"#.into())),
        }
    }
}
