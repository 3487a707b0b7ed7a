//! What a call has done, as it is stored so that it can be carried on. Every field that is added must
//! have a default.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_contracts::model::Effect;
use skillway_registry::Build;

use super::{Approval, CallState, DerivedKeyUse, FlowProgress, Orphan, SentAttempt};
use crate::effects::{Action, Execution, relative_path};
use crate::outcome::{Executed, Failure, Meta};

/// Its paths are relative to the request that it is for, so that another call can carry that request on,
/// whether as its own or as a step.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    /// The outermost flow's. Empty if the request is for no flow.
    version: String,
    /// Those of the flows within it.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    inner_versions: IndexMap<String, Version>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    builds: IndexMap<String, Build>,
    contracts: IndexMap<String, String>,
    results: IndexMap<String, Box<RawValue>>,
    meta: Meta,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    key_uses: IndexMap<String, DerivedKeyUse>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    undoing: IndexMap<String, Failure>,
    /// The paths of the steps that completed and must not be repeated.
    writes: Vec<String>,
    /// Those of the `idempotent` steps that completed.
    idempotent: Vec<String>,
    /// Those of the writes that gave no verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    in_doubt: Vec<String>,
    /// The write that was about to be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    sending: Option<SentAttempt>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) last_attempt: String,
    // The rest concerns the whole call, so only a durable call's own record has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) repeatable: Option<SentAttempt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) approvals: Vec<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cancelled_by: Option<String>,
}

impl Checkpoint {
    /// For a key that was claimed for `step`, or with the empty step for a resume token.
    pub(crate) fn under(state: &CallState, step: &str) -> Self {
        let FlowProgress { mut versions, builds, contracts, results, meta, key_uses, undoing } =
            state.flow.under(step);
        let mut checkpoint = Self {
            version: versions.shift_remove("").map(|it| it.to_string()).unwrap_or_default(),
            inner_versions: versions,
            builds,
            contracts,
            results,
            meta,
            key_uses,
            undoing,
            last_attempt: state.stored.last_attempt.clone(),
            ..Self::default()
        };
        for action in state.effects.actions() {
            let steps = match action.execution {
                Execution::Completed if action.counts_as_write => &mut checkpoint.writes,
                Execution::InDoubt if action.counts_as_write => &mut checkpoint.in_doubt,
                Execution::Completed if action.effect == Effect::Idempotent => {
                    &mut checkpoint.idempotent
                }
                _ => continue,
            };
            steps.extend(relative_path(&action.step, step).map(String::from));
        }
        // A later attempt's result has ended the doubt.
        checkpoint.in_doubt.retain(|step| !checkpoint.writes.contains(step));
        match &state.stored.orphan {
            Some(orphan) if state.stored.has_orphan_under(step) => {
                checkpoint.sending(&orphan.write, step)
            }
            _ => checkpoint,
        }
    }

    /// For a durable call's own record.
    pub(crate) fn whole(state: &CallState) -> Self {
        Self {
            approvals: state.stored.approvals.clone(),
            cancelled_by: state.stored.cancelled_by.clone(),
            ..Self::under(state, "")
        }
    }

    /// Adds a write that lies under `step`.
    pub(crate) fn sending(self, write: &SentAttempt, step: &str) -> Self {
        let relative = SentAttempt { step: write.step[step.len()..].into(), ..write.clone() };
        Self { sending: Some(relative), last_attempt: write.attempt_id.clone(), ..self }
    }

    pub(crate) fn parse(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    pub(crate) fn to_json(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(self).unwrap_or_default()
    }

    pub(crate) fn result_bytes(&self) -> usize {
        self.results.values().map(|result| result.get().len()).sum()
    }

    pub(crate) fn fits(&self, max_result_bytes: usize) -> bool {
        self.result_bytes() <= max_result_bytes
    }

    /// Without its results no other router can finish a flow, but none will send its writes again either.
    pub(crate) fn into_json_within(mut self, max_result_bytes: usize) -> Box<RawValue> {
        if !self.fits(max_result_bytes) {
            self.results.clear();
        }
        self.to_json()
    }

    /// Whether the call has changed anything so far.
    pub(crate) fn executed(&self) -> Executed {
        if self.writes.is_empty() && self.idempotent.is_empty() {
            Executed::No
        } else {
            Executed::Yes
        }
    }

    /// Puts it in the place of all that the call knows of `step`.
    pub(crate) fn restore_under(self, state: &mut CallState, step: &str) {
        let Self {
            builds,
            contracts,
            results,
            meta,
            key_uses,
            undoing,
            inner_versions: mut versions,
            ..
        } = self;
        versions.extend(self.version.parse().ok().map(|version| (String::new(), version)));
        state.flow.replace_under(
            step,
            FlowProgress { versions, builds, contracts, results, meta, key_uses, undoing },
        );

        state.stored.last_attempt = self.last_attempt;
        state.stored.orphan = self.sending.map(|write| Orphan {
            write: SentAttempt { step: format!("{step}{}", write.step), ..write },
            is_worth_asking_again: false,
        });
        let kinds = [
            (self.writes, Effect::Write, Execution::Completed),
            (self.idempotent, Effect::Idempotent, Execution::Completed),
            (self.in_doubt, Effect::Write, Execution::InDoubt),
        ];
        state.effects.inherited.retain(|action| !action.is_under(step));
        for (paths, effect, execution) in kinds {
            let counts_as_write = effect == Effect::Write;
            let action =
                |path| Action { step: format!("{step}{path}"), effect, counts_as_write, execution };
            state.effects.inherited.extend(paths.into_iter().map(action));
        }
    }

    /// The reverse of [`Self::whole`].
    pub(crate) fn restore_whole(mut self, state: &mut CallState) {
        state.stored.repeatable = self.repeatable.take();
        state.stored.approvals = std::mem::take(&mut self.approvals);
        state.stored.cancelled_by = self.cancelled_by.take();
        state.stored.is_carried_on = true;
        self.restore_under(state, "");
    }
}
