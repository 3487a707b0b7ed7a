//! A child's skills, as the host serves them.
//!
//! Calls come through the host, so that a folder needs one port however many children it has, and a
//! child can be replaced without routers noticing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::Value;
use skillway_contracts::{Contract, Lock, SkillId, parse_version};
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::{self as wire, Status};
use skillway_proto::{DRAINING, NOT_ANSWERING};
use skillway_worker::{Call, Health, Skill, SkillError};

use super::LinkError;
use super::connection::Name;
use super::pool::{Pool, Standing};
use crate::unit::{HEALTH_EVERY, Provided, Reporter};

/// What the skills of one unit share, from one run of its child to the next.
pub(super) struct Shared {
    pub(super) reporter: Reporter,
    pub(super) folder: std::path::PathBuf,
    pub(super) pool: Pool,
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
    let max_concurrency = shared.pool.max_concurrency(&name);
    let inner = Arc::new(Inner { shared, name, capabilities: own_capabilities });
    let bind = move |contract: &Contract| {
        let (calls, checks) = (inner.clone(), inner.clone());
        let skill = Skill::raw(contract, move |call| calls.clone().forward(call))
            .roots_from(&inner.shared.folder)
            .health(move || std::future::ready(checks.health()))
            .health_every(HEALTH_EVERY);
        // The host refuses in the child's place, which costs the child's other skills nothing.
        if max_concurrency > 0 { skill.max_concurrency(max_concurrency) } else { skill }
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
        self.shared.pool.with_standing(&self.name, |standing| match standing {
            Standing::Reported(health) => self.translate(health),
            Standing::NotListed => {
                Health::unavailable("its Probe reply leaves out this id and version")
            }
            Standing::NotAnswering => Health::unavailable(NOT_ANSWERING),
            Standing::NotRunning => Health::unavailable(
                self.shared.reporter.trouble().unwrap_or_else(|| "restarting".into()),
            ),
        })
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
        let pool = &self.shared.pool;
        let Some(chosen) = pool.choose(&self.name) else {
            call.report(&self.health());
            return Err(SkillError::refusal());
        };
        let connection = &chosen.connection;
        connection.has_had_calls.store(true, Ordering::SeqCst);
        let reply = tokio::select! {
            biased;
            () = call.cancelled() => return Err(SkillError::fault("cancelled")),
            reply = connection.invoke(&self.name, &call) => reply.map_err(lost)?,
        };
        connection.has_answered.store(true, Ordering::SeqCst);
        let health = match (&reply.outcome, &reply.health) {
            // Routers must not give up on the others for what one process says.
            (Some(Outcome::Refused(health)), _) if pool.has_other_than(chosen.index) => {
                pool.note(&chosen, &self.name, health);
                self.health()
            }
            (Some(Outcome::Refused(health)), _) | (_, Some(health)) => self.translate(health),
            (_, None) => Health::healthy(),
        };
        call.report(&health);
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

fn lost(error: LinkError) -> SkillError {
    match error {
        LinkError::NeverSent => SkillError::fault("its process is not running").not_started(),
        LinkError::Broken(cause) => {
            SkillError::fault(format!("its process failed during the call: {cause}"))
        }
    }
}
