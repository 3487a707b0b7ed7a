//! Under `dev`, a skill's edits share one version, which is one step from the committed one.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use skillway_contracts::{Contract, Lock};

#[derive(Default)]
pub(crate) struct Drafts {
    /// The lock as someone else last left it. It stands for the committed one where Git has none.
    inherited: Lock,
    /// The lock as this process last left it.
    own: Option<Lock>,
    /// The skills that have been given a draft version.
    edited: BTreeSet<String>,
}

/// From the index, so that what is staged or has just been merged counts too.
fn lock_in_git(root: &Path) -> Option<Lock> {
    let mut git = Command::new("git");
    git.args(["cat-file", "blob", ":./skills.lock"]).current_dir(root).stdin(Stdio::null());
    let output = git.output().ok().filter(|output| output.status.success())?;
    Lock::parse(&output.stdout).ok()
}

impl Drafts {
    /// Takes the draft versions out of `lock` that are no longer those of the `present` contracts.
    pub(super) fn discard_outdated(&mut self, root: &Path, lock: &mut Lock, present: &[&Contract]) {
        if self.own.as_ref() != Some(lock) {
            self.inherited = lock.clone();
        }
        let is_present = |id: &String| present.iter().any(|it| it.id().as_str() == id);
        let mut outdated: Vec<String> = self.edited.extract_if(.., |id| !is_present(id)).collect();
        for contract in present.iter().filter(|contract| !lock.is_latest(contract)) {
            outdated.push(contract.id().to_string());
            self.edited.insert(contract.id().to_string());
        }
        if outdated.is_empty() {
            return;
        }
        let committed = lock_in_git(root);
        for id in outdated {
            // `dev` leaves one version at most. Where there are more, they may have been deployed uncommitted.
            let is_recent = |it: &&Lock| lock.count_versions(&id) <= it.count_versions(&id) + 1;
            lock.rewind(&id, committed.as_ref().filter(is_recent).unwrap_or(&self.inherited));
        }
    }

    pub(super) fn note_written(&mut self, lock: &Lock) {
        self.own = Some(lock.clone());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.edited.is_empty()
    }
}
