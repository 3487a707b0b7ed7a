//! A child's skills, as the host serves them.
//!
//! Calls come through the host, so that a folder needs one port however many children it has, and a
//! child can be replaced without routers noticing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use serde_json::Value;
use skillway_contracts::{Contract, Lock, SkillId, parse_version};
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::{self as wire, Status};
use skillway_proto::{DRAINING, NOT_ANSWERING};
use skillway_worker::{Call, Health, Skill, SkillError};

use super::connection::{Connection, Name, lost};
use crate::unit::{HEALTH_EVERY, Provided, Reporter};

/// What the skills of one unit share, from one run of its child to the next.
pub(super) struct Shared {
    pub(super) reporter: Reporter,
    pub(super) folder: std::path::PathBuf,
    pub(super) connection: Mutex<Option<Connection>>,
    /// `None` while the child does not answer.
    pub(super) health: Mutex<Option<HashMap<Name, wire::Health>>>,
}

/// Empty if it has no sound one.
pub(super) fn id_in(document: &Value) -> String {
    let part = |key: &str| document[key].as_str();
    let id = SkillId::new(part("domain").unwrap_or("default"), part("name").unwrap_or_default());
    id.map(|id| id.to_string()).unwrap_or_default()
}

pub(super) fn provide(document: Value, shared: &Arc<Shared>) -> Provided {
    let version = document["version"]
        .as_str()
        .and_then(|text| parse_version(text).ok())
        .unwrap_or(Lock::UNVERSIONED);
    let (name, shared) = ((id_in(&document), version.to_string()), shared.clone());
    let own_capabilities =
        serde_json::from_value(document["capabilities"].clone()).unwrap_or_default();
    let max_concurrency =
        shared.health.lock().as_ref().and_then(|all| Some(all.get(&name)?.max_concurrency));
    let inner = Arc::new(Inner { shared, name, capabilities: own_capabilities });
    let bind = move |contract: &Contract| {
        let (calls, checks) = (inner.clone(), inner.clone());
        let skill = Skill::raw(contract, move |call| calls.clone().forward(call))
            .roots_from(&inner.shared.folder)
            .health(move || std::future::ready(checks.health()))
            .health_every(HEALTH_EVERY);
        // The host refuses in the child's place, which costs the child's other skills nothing.
        match max_concurrency {
            Some(calls @ 1..) => skill.max_concurrency(calls as usize),
            _ => skill,
        }
    };
    Provided::new(document, bind)
}

/// One of the child's skills.
struct Inner {
    shared: Arc<Shared>,
    name: Name,
    capabilities: Vec<String>,
}

impl Inner {
    fn health(&self) -> Health {
        if self.shared.connection.lock().is_none() {
            return Health::unavailable(
                self.shared.reporter.trouble().unwrap_or_else(|| "restarting".into()),
            );
        }
        match self.shared.health.lock().as_ref().map(|all| all.get(&self.name)) {
            Some(Some(health)) => self.translate(health),
            Some(None) => Health::unavailable("its Probe reply leaves out this id and version"),
            None => Health::unavailable(NOT_ANSWERING),
        }
    }

    fn translate(&self, health: &wire::Health) -> Health {
        let lost = self.capabilities.iter().filter(|name| !health.capabilities.contains(name));
        match health.status() {
            Status::Healthy => Health::healthy(),
            Status::Degraded => lost.fold(Health::degraded(&health.reason), Health::without),
            // Routers would take the whole worker for leaving, though only this child is.
            Status::Unavailable if health.reason == DRAINING => Health::unavailable("restarting"),
            Status::Unavailable | Status::Unspecified => Health::unavailable(&health.reason),
        }
    }

    async fn forward(self: Arc<Self>, call: Call) -> Result<Vec<u8>, SkillError> {
        // Counted under the lock, so that a run which is being replaced either waits for this call or never gets it.
        let counted =
            self.shared.connection.lock().as_ref().map(|it| (it.clone(), it.calls.token()));
        let Some((mut connection, _running)) = counted else {
            call.report(&self.health());
            return Err(SkillError::refusal());
        };
        connection.has_had_calls.store(true, Ordering::SeqCst);
        let reply = tokio::select! {
            reply = connection.invoke(&self.name, &call) => reply.map_err(lost)?,
            () = call.cancelled() => return Err(SkillError::fault("cancelled")),
        };
        connection.has_answered.store(true, Ordering::SeqCst);
        let refused =
            if let Some(Outcome::Refused(health)) = &reply.outcome { Some(health) } else { None };
        call.report(
            &refused
                .or(reply.health.as_ref())
                .map_or_else(Health::healthy, |health| self.translate(health)),
        );
        match reply.outcome {
            Some(Outcome::Result(result)) => {
                if reply.result_is_content || !reply.content.is_empty() {
                    call.set_content(Some(reply.content.into()));
                }
                Ok(result.into())
            }
            Some(Outcome::Refused(_)) => Err(SkillError::refusal()),
            Some(Outcome::Error(error)) => Err(SkillError::from_wire(error)),
            None => Err(SkillError::fault("its reply has neither a result nor an error")),
        }
    }
}
