//! What a call has done, as it is stored so that it can be carried on. Every field that is added must
//! have a default.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::model::Effect;

use super::{CallState, FlowProgress, Orphan, SentWrite};
use crate::effects::{Action, Execution};
use crate::outcome::Meta;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    /// The outermost flow's. Empty if the caller's own skill is no flow.
    pub(crate) version: String,
    contracts: IndexMap<String, String>,
    pub(crate) results: IndexMap<String, Box<RawValue>>,
    meta: Meta,
    /// The paths of the steps that completed and must not be repeated.
    writes: Vec<String>,
    /// Those of the `idempotent` steps that completed.
    idempotent: Vec<String>,
    /// Those of the writes that gave no verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    in_doubt: Vec<String>,
    /// The write that was about to be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sending: Option<SentWrite>,
}

impl Checkpoint {
    pub(crate) fn of(state: &CallState) -> Self {
        let FlowProgress { version, contracts, results, meta } = state.flow.clone();
        let mut checkpoint = Self { version, contracts, results, meta, ..Self::default() };
        for action in state.effects.actions() {
            let steps = match action.execution {
                Execution::Completed if action.counts_as_write => &mut checkpoint.writes,
                Execution::InDoubt if action.counts_as_write => &mut checkpoint.in_doubt,
                Execution::Completed if action.effect == Effect::Idempotent => {
                    &mut checkpoint.idempotent
                }
                _ => continue,
            };
            steps.push(action.step.clone());
        }
        // A later attempt's result has ended the doubt.
        checkpoint.in_doubt.retain(|step| !checkpoint.writes.contains(step));
        checkpoint
    }

    pub(crate) fn to_json(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(self).unwrap_or_default()
    }

    pub(crate) fn result_bytes(&self) -> usize {
        self.results.values().map(|result| result.get().len()).sum()
    }

    pub(crate) fn restore(self, state: &mut CallState) {
        let Self { version, contracts, results, meta, writes, idempotent, in_doubt, sending } =
            self;
        state.flow = FlowProgress { version, contracts, results, meta };
        state.stored.orphan = sending.map(|write| Orphan { write, is_worth_asking_again: false });
        let kinds = [
            (writes, Effect::Write, Execution::Completed),
            (idempotent, Effect::Idempotent, Execution::Completed),
            (in_doubt, Effect::Write, Execution::InDoubt),
        ];
        state.effects.inherited.clear();
        for (steps, effect, execution) in kinds {
            let counts_as_write = effect == Effect::Write;
            let actions =
                steps.into_iter().map(|step| Action { step, effect, counts_as_write, execution });
            state.effects.inherited.extend(actions);
        }
    }
}
