//! `skills.lock` on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use skillway_contracts::{Contract, Lock};

pub(crate) struct LockFile {
    root: PathBuf,
    /// What could not be saved, which still has to hold for as long as this process runs.
    unsaved: Option<Lock>,
}

impl LockFile {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.into(), unsaved: None }
    }

    /// Gives a version to each contract that has none. A file that cannot be read is left as it is,
    /// since starting afresh would hand out used numbers again.
    pub(crate) fn assign<'a>(
        &mut self,
        contracts: impl Iterator<Item = &'a mut Contract>,
    ) -> Result<(), String> {
        let unversioned: Vec<_> =
            contracts.filter(|contract| *contract.version() == Lock::UNVERSIONED).collect();
        if unversioned.is_empty() {
            return Ok(());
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
        for contract in unversioned {
            *contract = lock.assign(contract).map_err(|error| error.to_string())?;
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
        Ok(())
    }

    fn save(&self, path: &Path, lock: &Lock) -> io::Result<()> {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(&self.root)?;
        draft.write_all(lock.to_text().as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    }
}
