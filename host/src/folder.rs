//! Finds the skills in a folder, and notices when they change.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillway_contracts::Contract;
use skillway_worker::Skill;

use crate::http_skill;

const SUFFIXES: [&str; 3] = [".contract.json", ".contract.yaml", ".contract.yml"];
/// Also what ends a loop of links.
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 100_000;
const NOT_OURS: [&str; 4] = ["node_modules", "target", "venv", "__pycache__"];

/// The contract files under `root`, in order. Hidden entries and build folders are passed over.
pub fn contract_files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (Vec::new(), 0);
    let mut pending = vec![(std::fs::read_dir(root)?, 1)];
    while let Some((entries, depth)) = pending.pop() {
        for path in entries.flatten().map(|entry| entry.path()) {
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it holds over {MAX_ENTRIES} entries; name a smaller folder"
                )));
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with('.') || NOT_OURS.contains(&name.as_ref()) {
                continue;
            }
            if SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
                files.push(path);
            } else if depth < MAX_DEPTH && path.is_dir() {
                pending.extend(std::fs::read_dir(&path).ok().map(|entries| (entries, depth + 1)));
            }
        }
    }
    files.sort();
    Ok(files)
}

/// A folder of skills.
pub struct Folder {
    root: PathBuf,
    files: Option<BTreeMap<PathBuf, File>>,
}

#[derive(Default)]
struct File {
    stamp: Option<(SystemTime, u64)>,
    /// What it held when it was last sound, so that a half-typed save takes nothing down.
    skill: Option<(Contract, Skill)>,
    problem: Option<String>,
}

/// What a folder holds.
#[derive(Default)]
#[non_exhaustive]
pub struct Scan {
    /// The skills to serve.
    pub skills: Vec<Skill>,
    /// Their contracts, in the same order.
    pub contracts: Vec<Contract>,
    /// One line for each file that could not be used, naming it.
    pub problems: Vec<String>,
}

impl Folder {
    /// Nothing is read until [`Folder::scan`].
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), files: None }
    }

    /// Reads the files that have changed. `None` if none has since the last scan.
    pub fn scan(&mut self) -> io::Result<Option<Scan>> {
        let paths = contract_files(&self.root)?;
        let mut changed = self.files.is_none();
        let mut before = self.files.take().unwrap_or_default();
        let files = self.files.insert(BTreeMap::new());
        for path in paths {
            let stamp = path.metadata().and_then(|meta| Ok((meta.modified()?, meta.len()))).ok();
            let known = before.remove(&path);
            let is_current = known.as_ref().is_some_and(|file| file.stamp == stamp);
            let mut file = known.unwrap_or_default();
            if !is_current {
                changed = true;
                file.stamp = stamp;
                file.problem = load(&path).map(|skill| file.skill = Some(skill)).err();
            }
            files.insert(path, file);
        }
        Ok((changed || !before.is_empty()).then(|| collect(files)))
    }
}

fn load(path: &Path) -> Result<(Contract, Skill), String> {
    let contract = Contract::from_file(path).map_err(|error| error.to_string())?;
    let checker = contract.compile().map_err(|error| error.to_string())?;
    if contract.spec().flow.is_some() {
        return Err("this release can check a flow, but not run one".into());
    }
    if contract.spec().endpoints.is_empty() {
        return Err("it has no endpoints, so there is nothing to run".into());
    }
    let skill = http_skill::build(&contract, checker);
    Ok((contract, skill))
}

fn collect(files: &BTreeMap<PathBuf, File>) -> Scan {
    let mut scan = Scan::default();
    let mut owners = BTreeMap::new();
    for (path, file) in files {
        scan.problems
            .extend(file.problem.iter().map(|problem| format!("{}: {problem}", path.display())));
        let Some((contract, skill)) = &file.skill else { continue };
        let owner = *owners.entry((contract.id(), contract.version())).or_insert(path);
        if owner == path {
            scan.skills.push(skill.clone());
            scan.contracts.push(contract.clone());
        } else {
            let (id, version) = (contract.id(), contract.version());
            scan.problems.push(format!(
                "{}: {id} {version} is already defined in {}",
                path.display(),
                owner.display()
            ));
        }
    }
    scan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_file_costs_only_itself_and_keeps_its_last_good_content() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| std::fs::write(root.path().join(name), text).unwrap();
        let good = "name: a\nversion: 1.0.0\nendpoints: [{url: 'http://127.0.0.1:1/'}]";
        write("a.contract.yaml", good);
        write("b.contract.yml", good);
        write("c.contract.json", "{");
        write("notes.json", "{");
        let mut folder = Folder::new(root.path());
        let scan = folder.scan().unwrap().unwrap();
        assert_eq!(scan.skills.len(), 1);
        assert!(
            matches!(&scan.problems[..], [twice, broken] if twice.contains("already defined") && broken.contains("c.contract.json"))
        );
        assert!(folder.scan().unwrap().is_none());

        std::fs::remove_file(root.path().join("b.contract.yml")).unwrap();
        write("a.contract.yaml", "name: [");
        assert_eq!(folder.scan().unwrap().unwrap().skills.len(), 1);
    }
}
