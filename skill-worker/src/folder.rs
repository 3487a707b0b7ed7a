//! A handle to the one folder that a call may touch.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;

use crate::paths::relative;
use crate::{Call, Effect, SkillError};

/// A path argument's root. Nothing that is opened through it can lie outside, even if links change meanwhile.
pub struct Folder {
    dir: Dir,
    root: PathBuf,
    is_writable: bool,
}

impl Call {
    /// The root of `argument`, which must be in the contract's `permissions.paths`.
    pub fn folder(&self, argument: &str) -> Result<Folder, SkillError> {
        let root = self.root_of(argument)?;
        let dir = Dir::open_ambient_dir(&root, ambient_authority());
        let dir = dir.map_err(|error| {
            SkillError::fault(format!("the folder for {argument} cannot be opened: {error}"))
        })?;
        Ok(Folder { dir, root, is_writable: self.0.skill.contract.effect() != Effect::Read })
    }
}

impl Folder {
    /// Opens a file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<std::fs::File> {
        Ok(self.dir.open(relative(&self.root, path.as_ref()))?.into_std())
    }

    /// The names in a folder, in order.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        let entries = self.dir.read_dir(relative(&self.root, path.as_ref()))?;
        let mut names = entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect::<io::Result<Vec<String>>>()?;
        names.sort();
        Ok(names)
    }

    /// The handle itself, which can also change files. A `read` skill is refused it.
    pub fn writable(&self) -> io::Result<&Dir> {
        self.is_writable.then_some(&self.dir).ok_or_else(|| {
            io::Error::new(io::ErrorKind::PermissionDenied, "a read skill's folder is read-only")
        })
    }
}
