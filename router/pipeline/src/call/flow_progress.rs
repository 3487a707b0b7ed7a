//! How far a call's flows have come. All of it is by the path of a step, such as `/outer/inner`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_registry::Build;

use crate::effects::relative_path;
use crate::outcome::{Failure, Meta};

/// No step's id and no skill's name holds this.
const UNDO_MARK: &str = "!undo";

/// The path of a step's undo, which is not under the step's own.
pub(crate) fn undo_path(step: &str) -> String {
    format!("{step}{UNDO_MARK}")
}

/// Whether `step` is an undo, or part of one.
pub(crate) fn is_undo(step: &str) -> bool {
    step.contains(UNDO_MARK)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FlowProgress {
    /// The version of each flow that was begun.
    pub(crate) versions: IndexMap<String, Version>,
    /// The build of each that has one for its steps.
    pub(crate) builds: IndexMap<String, Build>,
    /// The digest of each.
    pub(crate) contracts: IndexMap<String, String>,
    pub(crate) results: IndexMap<String, Box<RawValue>>,
    /// What was less than healthy about them.
    pub(crate) meta: Meta,
    /// For each request that was answered under derived keys.
    pub(crate) key_uses: IndexMap<String, DerivedKeyUse>,
    /// The failure of each flow that has begun to undo its steps.
    pub(crate) undoing: IndexMap<String, Failure>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DerivedKeyUse {
    /// Another call did the work.
    pub(crate) is_replay: bool,
    /// Otherwise the keys that hold this call's answer.
    pub(crate) keys: Vec<SpentKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpentKey {
    pub(crate) digest: String,
    /// The last write that it has on record.
    pub(crate) last_attempt: String,
}

fn part<V: Clone>(whole: &IndexMap<String, V>, step: &str) -> IndexMap<String, V> {
    let relative =
        |(path, value): (&String, &V)| Some((relative_path(path, step)?.into(), value.clone()));
    whole.iter().filter_map(relative).collect()
}

fn replace_part<V>(whole: &mut IndexMap<String, V>, step: &str, part: IndexMap<String, V>) {
    whole.retain(|path, _| relative_path(path, step).is_none());
    whole.extend(part.into_iter().map(|(path, value)| (format!("{step}{path}"), value)));
}

impl FlowProgress {
    /// What lies under `step`, as if that were the caller's own request.
    pub(crate) fn under(&self, step: &str) -> Self {
        Self {
            versions: part(&self.versions, step),
            builds: part(&self.builds, step),
            contracts: part(&self.contracts, step),
            results: part(&self.results, step),
            meta: if step.is_empty() { self.meta.clone() } else { Meta::default() },
            key_uses: part(&self.key_uses, step),
            undoing: part(&self.undoing, step),
        }
    }

    /// The reverse of [`Self::under`].
    pub(crate) fn replace_under(&mut self, step: &str, part: Self) {
        replace_part(&mut self.versions, step, part.versions);
        replace_part(&mut self.builds, step, part.builds);
        replace_part(&mut self.contracts, step, part.contracts);
        replace_part(&mut self.results, step, part.results);
        replace_part(&mut self.key_uses, step, part.key_uses);
        replace_part(&mut self.undoing, step, part.undoing);
        if step.is_empty() {
            self.meta = part.meta;
        }
    }

    pub(crate) fn has_begun_under(&self, step: &str) -> bool {
        self.contracts.keys().any(|path| relative_path(path, step).is_some())
    }

    pub(crate) fn has_results_under(&self, step: &str) -> bool {
        self.results.keys().any(|path| relative_path(path, step).is_some())
    }

    pub(crate) fn key_uses_under(&self, step: &str) -> Vec<DerivedKeyUse> {
        part(&self.key_uses, step).into_values().collect()
    }
}
