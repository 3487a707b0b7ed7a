//! `skills.lock` on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use skillway_contracts::{Contract, Lock};

use super::provisional::Provisional;

/// What becomes of a contract that the file does not have.
pub(crate) enum NewVersions {
    Recorded,
    /// Recorded, each in place of the one from the save before.
    Provisional(Provisional),
    /// It gets a version, and the file stays as it is.
    Unrecorded,
    /// It gets none.
    Refused,
}

pub(crate) struct LockFile {
    root: PathBuf,
    new_versions: NewVersions,
    /// What could not be saved, which still has to hold for as long as this process runs.
    unsaved: Option<Lock>,
}

impl LockFile {
    pub(crate) fn new(root: &Path, new_versions: NewVersions) -> Self {
        Self { root: root.into(), new_versions, unsaved: None }
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.unsaved.is_some()
    }

    /// Gives a version to each contract that has none. A file that cannot be read is left as it is,
    /// since starting afresh would hand out used numbers again.
    ///
    /// Returns the contracts that the file did not have.
    pub(crate) fn assign<'a>(
        &mut self,
        contracts: impl Iterator<Item = &'a mut Contract>,
    ) -> Result<Vec<Contract>, String> {
        let unversioned: Vec<_> =
            contracts.filter(|contract| *contract.version() == Lock::UNVERSIONED).collect();
        let has_edits =
            matches!(&self.new_versions, NewVersions::Provisional(it) if it.has_edits());
        if unversioned.is_empty() && !has_edits {
            return Ok(Vec::new());
        }
        // Several workers may start on one folder together.
        let _exclusive = File::open(&self.root).and_then(|folder| folder.lock().map(|()| folder));
        let path = self.root.join("skills.lock");
        let before = match (&self.unsaved, std::fs::read(&path)) {
            (Some(lock), _) => lock.clone(),
            (_, Ok(bytes)) => Lock::parse(&bytes)?,
            (_, Err(error)) if error.kind() == io::ErrorKind::NotFound => Lock::default(),
            (_, Err(error)) => return Err(error.to_string()),
        };
        let mut lock = before.clone();
        if let NewVersions::Provisional(provisional) = &mut self.new_versions {
            let present = Vec::from_iter(unversioned.iter().map(|contract| &**contract));
            provisional.discard_outdated(&self.root, &mut lock, &present);
        }
        let mut new = Vec::new();
        for contract in unversioned {
            let is_new = !lock.has(contract);
            let versioned = lock.assign(contract).map_err(|error| error.to_string())?;
            new.extend(is_new.then(|| versioned.clone()));
            if !(is_new && matches!(self.new_versions, NewVersions::Refused)) {
                *contract = versioned;
            }
        }
        match &mut self.new_versions {
            NewVersions::Unrecorded | NewVersions::Refused => return Ok(new),
            NewVersions::Provisional(provisional) => provisional.note_written(&lock),
            NewVersions::Recorded => {}
        }
        if lock != before {
            let saved = self.save(&path, &lock).inspect_err(|error| {
                tracing::warn!(
                    "cannot write {}, so new versions are not recorded: {error}",
                    path.display()
                )
            });
            self.unsaved = saved.is_err().then_some(lock);
        }
        Ok(new)
    }

    fn save(&self, path: &Path, lock: &Lock) -> io::Result<()> {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(&self.root)?;
        draft.write_all(lock.to_text().as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    }
}
