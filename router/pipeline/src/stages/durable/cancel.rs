//! Cancelling a durable call, from any router.
//!
//! Only the router that runs a call may write its record. So the wish is left beside it, where that router
//! looks once a second.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillway_callstore::{FleetRecords, Standing};
use tokio::time::Instant;

use super::results::{CallResult, TIME_TO_STOP, cannot_be_read};
use crate::call::{Checkpoint, is_undo};
use crate::identity::Caller;
use crate::outcome::{Failure, Verdict};
use crate::stages::Pipeline;
use crate::stages::store::{Polling, ask_store};

/// A router that has seen it keeps it with the call's progress.
const KEEP_FOR: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Cancellation {
    by: String,
}

impl Pipeline {
    fn cancellations(&self) -> FleetRecords<'_, Cancellation> {
        self.store.fleet_records("cancellations", Some(KEEP_FOR))
    }

    /// Returns how the call stands a moment later. A write that was sent runs to its real outcome.
    pub async fn cancel(&self, caller: &Caller, call_id: &str) -> Result<CallResult, Failure> {
        let mut polling = Polling::until(Instant::now() + TIME_TO_STOP);
        let mut has_asked = false;
        loop {
            let record = self.read_own_call(caller, call_id).await?;
            match record.standing() {
                Standing::Waiting(_) => {
                    let checkpoint =
                        record.progress().and_then(Checkpoint::parse).unwrap_or_default();
                    let awaits_undo =
                        checkpoint.approvals.last().is_some_and(|it| is_undo(&it.step));
                    if has_asked && awaits_undo {
                        return self.result_in(&record);
                    }
                    has_asked |= self
                        .end_wait(&record, Verdict::Withdrawn, &caller.display_name(), "")
                        .await
                        .map_err(cannot_be_read)?;
                }
                Standing::Running if !has_asked => {
                    let cancellation = Cancellation { by: caller.display_name() };
                    ask_store(self.cancellations().put(call_id, &cancellation), None)
                        .await
                        .map_err(cannot_be_read)?;
                    self.cancel_here(call_id, cancellation);
                    has_asked = true;
                }
                Standing::Running => {}
                Standing::Lost | Standing::Ended(_) => return self.result_in(&record),
            }
            if !polling.pause().await {
                return self.result_in(&record);
            }
        }
    }

    fn cancel_here(&self, call_id: &str, cancellation: Cancellation) {
        if let Some(cancel) = self.durable_calls.running_here.lock().get(call_id) {
            cancel.send_replace(Some(cancellation.by));
        }
    }

    pub(super) async fn pass_on_cancellation_of(&self, call_id: &str) {
        if let Ok(Some(cancellation)) = ask_store(self.cancellations().get(call_id), None).await {
            self.cancel_here(call_id, cancellation);
        }
    }

    pub(super) async fn pass_on_cancellations(&self) {
        {
            let mut running_here = self.durable_calls.running_here.lock();
            running_here.retain(|_, cancel| !cancel.is_closed());
            if running_here.is_empty() {
                return;
            }
        }
        for (call_id, cancellation) in
            ask_store(self.cancellations().all(), None).await.unwrap_or_default()
        {
            self.cancel_here(&call_id, cancellation);
        }
    }
}
