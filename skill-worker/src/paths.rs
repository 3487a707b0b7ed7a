//! Holds the arguments in `permissions.paths` to their roots.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde_json::Value;
use skillway_contracts::json::Members;

use crate::{Call, SkillError};

const MAX_PATH_BYTES: usize = 4096;

/// `path` as it is from `root`, which it may also spell out.
pub(crate) fn relative<'a>(root: &Path, path: &'a Path) -> &'a Path {
    let inner = path
        .strip_prefix(root)
        .ok()
        .or_else(|| path.strip_prefix(root.canonicalize().ok()?).ok())
        .unwrap_or(path);
    if inner.as_os_str().is_empty() { Path::new(".") } else { inner }
}

/// Where `path` leads, with no link left in it, unless that is outside. Its end need not exist yet, and
/// nor need the root, which for an HTTP skill is on another machine.
fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    let (dir, mut place) = (Dir::open_ambient_dir(root, ambient_authority()).ok(), PathBuf::new());
    for part in relative(root, path).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => place.pop().then_some(())?,
            Component::Normal(name) => {
                place.push(name);
                let Some(dir) = dir
                    .as_ref()
                    .filter(|dir| dir.symlink_metadata(&place).is_ok_and(|it| it.is_symlink()))
                else {
                    continue;
                };
                place = match dir.canonicalize(&place) {
                    Ok(real) => {
                        real.components().filter(|part| *part != Component::CurDir).collect()
                    }
                    // A link to nothing, inside the root so far.
                    Err(error) if error.kind() == ErrorKind::NotFound => place,
                    Err(_) => return None,
                };
            }
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(root.canonicalize().unwrap_or_else(|_| root.into()).join(place).components().collect())
}

fn confine(argument: &str, root: &Path, value: Value) -> Result<Value, SkillError> {
    match value {
        Value::Null => Ok(Value::Null),
        Value::Array(paths) => {
            paths.into_iter().map(|path| confine(argument, root, path)).collect()
        }
        Value::String(path) if path.len() <= MAX_PATH_BYTES && !path.contains('\0') => {
            let outside = || {
                SkillError::new(
                    "permission_denied",
                    format!("{argument} leaves the allowed folder"),
                )
                .hint("Give a path relative to the allowed folder, and stay inside it.")
            };
            Ok(resolve(root, Path::new(&path))
                .and_then(|place| place.to_str().map(Value::from))
                .ok_or_else(outside)?)
        }
        _ => Err(SkillError::new("invalid_parameters", format!("{argument} is not a path"))),
    }
}

impl Call {
    pub(crate) fn root_of(&self, argument: &str) -> Result<PathBuf, SkillError> {
        let (skill, members): (_, Members) =
            (&self.0.skill, serde_json::from_slice(self.arguments())?);
        let sent = skill
            .contract
            .spec()
            .permissions
            .paths
            .get(argument)
            .and_then(|name| members.get(name));
        let root = sent
            .and_then(|root| serde_json::from_str::<String>(root.get()).ok())
            .filter(|root| !root.is_empty());
        let root = root.ok_or_else(|| {
            SkillError::new("permission_denied", format!("no folder is allowed for {argument}"))
        })?;
        Ok(std::path::absolute(skill.base.join(root))?)
    }

    /// Each path argument that was sent, made absolute and free of links. It is for handing to a program
    /// that knows nothing of roots; unlike [`Call::folder`], it cannot see a link that is made later.
    pub fn resolved_paths(&self) -> Result<Vec<(String, Value)>, SkillError> {
        let mut resolved = Vec::new();
        for argument in self.0.skill.contract.spec().permissions.paths.keys() {
            let (root, members): (_, Members) =
                (self.root_of(argument)?, serde_json::from_slice(self.arguments())?);
            if let Some(sent) = members.get(argument) {
                resolved.push((
                    argument.clone(),
                    confine(argument, &root, serde_json::from_str(sent.get())?)?,
                ));
            }
        }
        Ok(resolved)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_spelling_leads_out_of_the_root() {
        let top = tempfile::tempdir().unwrap();
        let root = top.path().canonicalize().unwrap().join("root");
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        for (link, target) in [
            ("up", ".."),
            ("etc", "/etc"),
            ("lost", "../nothing"),
            ("deep", "a/b"),
            ("loop", "loop"),
            ("here", "."),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        for path in [
            "..",
            "a/../../root",
            "/etc/passwd",
            "up/root",
            "etc/passwd",
            "lost",
            "new/../etc",
            "deep/../../..",
            "loop",
            "here/..",
        ] {
            assert_eq!(resolve(&root, Path::new(path)), None, "{path}");
        }
        let whole = root.join("a/x").display().to_string();
        for (path, place) in
            [("", ""), ("deep/new.txt", "a/b/new.txt"), ("deep/../x", "a/x"), (&whole, "a/x")]
        {
            assert_eq!(resolve(&root, Path::new(path)), Some(root.join(place)), "{path}");
        }
    }
}
