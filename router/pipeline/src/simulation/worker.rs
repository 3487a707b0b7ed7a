//! Workers that exist only in memory, and the faults that befall them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use skillway_contracts::Contract;
use skillway_contracts::model::Effect;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::{DRAINING, v1 as wire};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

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
    /// It answers with an error of its own, and does nothing.
    Declining,
    /// The same, with a time after which to try again.
    Throttling,
    /// It does the work, and the router has no room for the reply.
    Verbose,
    /// Each request meets one of [`MISHAPS`], or none.
    Flaky,
}

/// What can befall a whole worker.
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

const MISHAPS: [Condition; 8] = {
    use Condition::*;
    [Failing, BackendRefusing, WrongShape, Slow, LosingReplies, Declining, Throttling, Verbose]
};

/// What the workers have really done, which no router can see.
#[derive(Default)]
pub(super) struct Ledger {
    /// By each call's `entry` argument, the requests that were not refused.
    pub(super) attempts: HashMap<u64, u32>,
    /// By the same, those that started a skill.
    pub(super) runs: HashMap<u64, Vec<Run>>,
    /// The answers that were given again to a router that had taken their call over.
    pub(super) recalled: u32,
}

#[derive(Debug)]
pub(super) struct Run {
    pub(super) call_id: String,
    pub(super) skill: String,
    /// When it left its router.
    pub(super) sent: Instant,
    pub(super) started: Instant,
    /// The `step` argument, by which a flow tells its pieces of work apart.
    pub(super) step: String,
    /// That of the version which ran.
    pub(super) effect: Effect,
    pub(super) took_effect: bool,
}

impl Ledger {
    pub(super) fn runs_of(&self, entry: u64) -> &[Run] {
        self.runs.get(&entry).map_or(&[], Vec::as_slice)
    }
}

pub(super) struct Worker {
    pub(super) address: String,
    pub(super) contracts: Vec<Contract>,
    condition: Mutex<Condition>,
    /// Not a `watch` channel, which wakes its waiters in a random order.
    changed: Notify,
    ledger: Arc<Mutex<Ledger>>,
    /// By attempt id, with when each is ready.
    answers: Mutex<HashMap<String, (Instant, wire::InvokeResponse)>>,
}

/// A time in which nothing that a router sends arrives, and nothing reaches it. It all does afterwards.
#[derive(Clone)]
pub(super) struct Outage(Arc<Mutex<Instant>>);

impl Outage {
    pub(super) fn none() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub(super) fn last_until(&self, end: Instant) {
        *self.0.lock() = end;
    }

    pub(super) fn time_left(&self) -> Duration {
        self.0.lock().saturating_duration_since(Instant::now())
    }

    async fn wait_out(&self) {
        while !self.time_left().is_zero() {
            sleep(self.time_left()).await;
        }
    }
}

pub(super) struct Wire {
    worker: Arc<Worker>,
    outage: Outage,
    connected: AtomicBool,
}

impl Worker {
    pub(super) fn new(
        address: String,
        contracts: Vec<Contract>,
        ledger: Arc<Mutex<Ledger>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            address,
            contracts,
            condition: Condition::Well.into(),
            changed: Notify::new(),
            ledger,
            answers: Mutex::default(),
        })
    }

    pub(super) fn set(&self, condition: Condition) {
        *self.condition.lock() = condition;
        if condition == Condition::Killed {
            self.answers.lock().clear();
        }
        self.changed.notify_waiters();
    }

    fn condition_for_request(&self) -> Condition {
        match *self.condition.lock() {
            Condition::Flaky if fastrand::u8(..3) == 0 => fastrand::choice(MISHAPS).unwrap(),
            condition => condition,
        }
    }

    fn write_down(&self, request: &wire::InvokeRequest, sent: Instant, condition: Condition) {
        let arguments: Value = serde_json::from_slice(&request.arguments).unwrap();
        let entry = arguments["entry"].as_u64().unwrap();
        let mut ledger = self.ledger.lock();
        *ledger.attempts.entry(entry).or_default() += 1;
        if condition == Condition::BackendRefusing {
            return;
        }
        let contract =
            self.contracts.iter().find(|contract| contract.id().as_str() == request.skill);
        ledger.runs.entry(entry).or_default().push(Run {
            call_id: request.call_id.clone(),
            skill: request.skill.clone(),
            sent,
            started: Instant::now(),
            step: arguments["step"].as_str().unwrap_or_default().into(),
            effect: contract.unwrap().effect(),
            took_effect: !matches!(condition, Condition::Declining | Condition::Throttling),
        });
    }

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
            ..Default::default()
        }
    }

    /// Lets `time` pass, and longer while frozen. A kill meanwhile breaks the connection.
    async fn spend(&self, time: Duration) -> Result<(), LinkError> {
        let done = Instant::now() + time;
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
    pub(super) fn to(worker: Arc<Worker>, outage: Outage) -> Self {
        Self { worker, outage, connected: AtomicBool::new(false) }
    }

    async fn deliver(&self) -> Result<(), LinkError> {
        self.outage.wait_out().await;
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
            ..Default::default()
        })
    }

    async fn recall(&self, attempt_id: &str) -> Result<Option<wire::InvokeResponse>, LinkError> {
        self.deliver().await?;
        let kept = self.worker.answers.lock().get(attempt_id).cloned();
        let Some((ready_at, answer)) = kept else { return Ok(None) };
        self.worker.spend(ready_at.saturating_duration_since(Instant::now())).await?;
        self.worker.ledger.lock().recalled += 1;
        Ok(Some(answer))
    }

    async fn invoke(
        &self,
        request: wire::InvokeRequest,
        _: http::HeaderMap,
        _: Duration,
        _: Option<&crate::transport::ProgressSink>,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let sent = Instant::now();
        self.deliver().await?;
        let condition = self.worker.condition_for_request();
        let health = self.worker.health(&request.skill, &request.version);
        let reply = |outcome| wire::InvokeResponse {
            outcome: Some(outcome),
            health: Some(health.clone()),
            ..Default::default()
        };
        let is_too_degraded = !request.accept_degraded || !request.required_capabilities.is_empty();
        if condition == Condition::Draining || (condition == Condition::Degraded && is_too_degraded)
        {
            return Ok(reply(Outcome::Refused(health.clone())));
        }

        self.worker.write_down(&request, sent, condition);
        let answer = reply(outcome_under(condition));
        let time = Duration::from_millis(match condition {
            Condition::BackendRefusing => 0,
            Condition::Slow => fastrand::u64(100..5000),
            _ => fastrand::u64(2..30),
        });
        self.worker
            .answers
            .lock()
            .insert(request.attempt_id, (Instant::now() + time, answer.clone()));
        self.worker.spend(time).await?;
        self.outage.wait_out().await;
        match condition {
            Condition::LosingReplies => Err(LinkError::Broken("reset".into())),
            Condition::Verbose => Err(LinkError::NoRoom),
            _ => Ok(answer),
        }
    }
}

fn outcome_under(condition: Condition) -> Outcome {
    let fault = |not_started| {
        Outcome::Error(wire::SkillError { fault: true, not_started, ..Default::default() })
    };
    let decline = |retry_after_ms| {
        let code = "declined".into();
        Outcome::Error(wire::SkillError { code, retry_after_ms, ..Default::default() })
    };
    match condition {
        Condition::BackendRefusing => fault(true),
        Condition::Failing => fault(false),
        Condition::Declining => decline(0),
        Condition::Throttling => decline(50),
        Condition::WrongShape => Outcome::Result("[]".into()),
        _ => Outcome::Result(r#"{"extra": 1}"#.into()),
    }
}
