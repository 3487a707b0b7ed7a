//! A call with no key joins its twin: an identical call from the same owner that has asked for approval.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillway_callstore::{Error, FleetRecords};
use tokio::time::Instant;

use crate::call::Call;
use crate::outcome::{Executed, Failure, Outcome};
use crate::stages::Pipeline;
use crate::stages::store::{ask_store, cannot_be_stored};
use crate::stages::target::Target;

/// By a call's identity, the last call with it that asked for approval.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Asker {
    call_id: String,
}

impl Pipeline {
    fn askers(&self, lifetime: Option<Duration>) -> FleetRecords<'_, Asker> {
        self.store.fleet_records("askers", lifetime)
    }

    async fn is_open(&self, asker: &Asker) -> Result<bool, Error> {
        let record = self.read_call(&asker.call_id).await?;
        Ok(record.is_some_and(|it| it.standing().goes_on()))
    }

    /// Before anything runs, so that a flow does not repeat the steps that led its twin to the approval.
    pub(in crate::stages) async fn join_pending_twin(
        &self,
        call: &Call,
        target: &Target,
        patience: Instant,
    ) -> Option<Outcome> {
        if !self.needs_approval(call, target) && !self.may_reach_approval(&target.compiled) {
            return None;
        }
        let looking = async {
            for asker in self.askers(None).get_across_a_switch(&call.identity()).await? {
                if self.is_open(&asker).await? {
                    return Ok(Some(asker));
                }
            }
            Ok(None)
        };
        match ask_store(looking, None).await {
            Ok(twin) => Some(self.join(&twin?.call_id, patience).await),
            Err(cause) => Some(Err(cannot_be_stored(cause))),
        }
    }

    /// Returns the id of a twin that got here first, if the call can still join it.
    pub(super) async fn register_unless_twinned(
        &self,
        call: &Call,
        lifetime: Duration,
    ) -> Result<Option<String>, Failure> {
        if call.state().stored.has_own_key() {
            return Ok(None);
        }
        let own = Asker { call_id: call.id() };
        let identity = call.identity();
        let askers = self.askers(Some(lifetime));
        let registering = async {
            let mut replaceable = None;
            loop {
                let mut other = None;
                let claim = |stored: Option<Asker>| {
                    other = stored.filter(|it| *it != own && Some(it) != replaceable.as_ref());
                    other.is_none().then(|| own.clone())
                };
                askers.update(&identity, claim).await?;
                match other {
                    Some(other) if self.is_open(&other).await? => return Ok(Some(other.call_id)),
                    Some(ended) => replaceable = Some(ended),
                    None => return Ok(None),
                }
            }
        };
        let twin = ask_store(registering, None).await.map_err(cannot_be_stored)?;
        // One that has changed something, or whose id has been given out, has to end by itself.
        let can_join = call.durable().is_none() && call.effects_under("").changes == Executed::No;
        Ok(twin.filter(|_| can_join))
    }
}
