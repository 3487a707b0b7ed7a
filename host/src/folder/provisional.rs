//! Under `dev`, a skill's new version is provisional: each save replaces it, so that all edits together make one
//! step from the committed version.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};

use skillway_contracts::{Contract, Lock};

#[derive(Default)]
pub(crate) struct Provisional {
    /// The lock as someone else last left it. It stands for the committed one where Git has none.
    inherited: Lock,
    /// The lock as this process last left it.
    own: Option<Lock>,
    /// The skills that have been given a provisional version.
    edited: BTreeSet<String>,
}

/// From the index, so that what is staged or has just been merged counts too. `None` if Git has no such file.
fn lock_in_git(root: &Path) -> Result<Option<Lock>, String> {
    if !root.ancestors().any(|folder| folder.join(".git").exists()) {
        return Ok(None);
    }
    let git = |arguments: &[&str]| {
        let output =
            Command::new("git").args(arguments).current_dir(root).stdin(Stdio::null()).output();
        let output = output.map_err(|error| error.to_string())?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        }
        Ok(output.stdout)
    };
    if git(&["ls-files", "skills.lock"])?.is_empty() {
        return Ok(None);
    }
    let text = git(&["cat-file", "blob", ":./skills.lock"])?;
    Lock::parse(&text).map(Some).map_err(|error| error.to_string())
}

impl Provisional {
    /// Takes the provisional versions out of `lock` that are no longer those of the `present` contracts.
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
        match lock_in_git(root) {
            Ok(committed) => {
                for id in outdated {
                    let base = self.base_for(&id, lock, committed.as_ref());
                    lock.rewind(&id, base);
                }
            }
            // Any version may have been committed by now.
            Err(error) => tracing::warn!(
                "Git cannot show skills.lock, so each change gets a version of its own: {error}"
            ),
        }
    }

    /// The lock whose versions of the skill `id` must stay.
    fn base_for<'a>(&'a self, id: &str, lock: &Lock, committed: Option<&'a Lock>) -> &'a Lock {
        match committed {
            // `dev` leaves one version at most. Where there are more, they may have been deployed uncommitted.
            Some(committed) if lock.count_versions(id) <= committed.count_versions(id) + 1 => {
                committed
            }
            _ => &self.inherited,
        }
    }

    pub(super) fn note_written(&mut self, lock: &Lock) {
        self.own = Some(lock.clone());
    }

    pub(super) fn has_edits(&self) -> bool {
        !self.edited.is_empty()
    }
}
