//! The keys of a step that a flow takes back.

use std::sync::Arc;
use std::time::Duration;

use skillway_callstore::{CallStore, Error, Standing};
use tokio::time::{sleep, timeout};

use super::conflicts;
use crate::call::{Call, SpentKey, unguessable_id};
use crate::stages::store::{STORE_AGAIN_AFTER, STORE_PATIENCE};
use crate::stages::{Pipeline, stored_answer};

const KEEP_TRYING_FOR: Duration = Duration::from_secs(600);

impl Pipeline {
    /// The undo does not wait out an outage of the store for this, since it matters more.
    pub(in crate::stages) async fn mark_keys_as_undone(&self, call: &Call, step: &str) {
        let uses = call.state().flow.key_uses_under(step);
        for SpentKey { digest, last_attempt } in uses.into_iter().flat_map(|it| it.keys) {
            let marking = keep_marking(self.store.clone(), digest, last_attempt, call.id());
            let _ = timeout(STORE_PATIENCE, self.settling.spawn(timeout(KEEP_TRYING_FOR, marking)))
                .await;
        }
    }
}

async fn keep_marking(store: Arc<CallStore>, key: String, last_attempt: String, call_id: String) {
    while mark(&store, &key, &last_attempt, &call_id).await != Ok(true) {
        sleep(STORE_AGAIN_AFTER).await;
    }
}

/// False if it has to be tried again.
async fn mark(
    store: &CallStore,
    key: &str,
    last_attempt: &str,
    call_id: &str,
) -> Result<bool, Error> {
    // After its window the key may be another call's.
    let Some(record) = store.read(key).await?.filter(|it| it.last_attempt() == last_attempt) else {
        return Ok(true);
    };
    if !matches!(record.standing(), Standing::Ended(_)) {
        return Ok(false);
    }
    let answer = stored_answer::encode(&Err(conflicts::undone(call_id)));
    store.amend(&record, &unguessable_id(), answer).await
}
