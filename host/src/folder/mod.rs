//! What a folder holds.

mod digest;
mod lock_file;
mod programs;
mod provisional;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillway_contracts::Contract;

use crate::child::Program;
use crate::mcp;
pub use digest::digest_of_folder;
pub(crate) use lock_file::{LockFile, NewVersions};
pub use programs::{has_skills, python_for, settings_file_in};

const SUFFIXES: [&str; 3] = [".contract.json", ".contract.yaml", ".contract.yml"];
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 100_000;
/// Each is a process or a connection.
const MAX_RUNNING_UNITS: usize = 256;
const NOT_OURS: [&str; 5] = ["node_modules", "target", "venv", "site-packages", "__pycache__"];

/// Each file, and enough about it to see that it has changed.
pub(crate) type Listing = BTreeMap<PathBuf, Option<(SystemTime, u64)>>;

/// Every file under `root`. Hidden entries and build folders are passed over.
fn files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (Vec::new(), 0);
    // Links may lead to one folder by several ways, or in a loop.
    let mut visited = HashSet::from([root.canonicalize()?]);
    let mut pending = vec![(std::fs::read_dir(root)?, 1)];
    while let Some((entries, depth)) = pending.pop() {
        for path in entries.flatten().map(|entry| entry.path()) {
            seen += 1;
            if seen > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it holds over {MAX_ENTRIES} entries; name a smaller folder"
                )));
            }
            if name_of(&path).starts_with('.') || NOT_OURS.contains(&name_of(&path)) {
                continue;
            }
            if path.is_file() {
                files.push(path);
            } else if depth < MAX_DEPTH
                && path.canonicalize().is_ok_and(|real| visited.insert(real))
            {
                pending.extend(std::fs::read_dir(&path).ok().map(|entries| (entries, depth + 1)));
            }
        }
    }
    files.sort();
    Ok(files)
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// What a file is goes by this, since many file systems and their users pay no heed to letter case.
fn lowercase_name_of(path: &Path) -> String {
    name_of(path).to_ascii_lowercase()
}

fn is_contract(path: &Path) -> bool {
    let name = lowercase_name_of(path);
    SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// The contract files under `root`, in order.
pub fn contract_files(root: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(files(root)?.into_iter().filter(|path| is_contract(path)).collect())
}

/// The Python files under `root` that have skills, in order.
pub fn python_files(root: &Path) -> io::Result<Vec<PathBuf>> {
    Ok(files(root)?.into_iter().filter(|path| programs::has_skills(path)).collect())
}

/// The files that can bear on a skill. Data files are left out, since skills write those themselves.
pub(crate) fn list(root: &Path) -> io::Result<Listing> {
    let matters = |path: &PathBuf| {
        is_contract(path) || lowercase_name_of(path) == "mcp.json" || programs::is_source(path)
    };
    let stamp = |path: PathBuf| {
        let stamp = path.metadata().and_then(|meta| Ok((meta.modified()?, meta.len()))).ok();
        (path, stamp)
    };
    Ok(files(root)?.into_iter().filter(matters).map(stamp).collect())
}

/// A unit is started again exactly when this changes.
#[derive(Clone, Debug)]
pub(crate) enum Definition {
    Contract(Contract),
    /// With the source files that it is made from.
    Program(Program, Listing),
    Mcp(mcp::config::Server),
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Contract(a), Self::Contract(b)) => a.digest() == b.digest(),
            (Self::Program(a, a_files), Self::Program(b, b_files)) => a == b && a_files == b_files,
            (Self::Mcp(a), Self::Mcp(b)) => a == b,
            _ => false,
        }
    }
}

/// Where a unit is defined: a file under the root, and the entry in it if the file holds several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub(crate) file: PathBuf,
    pub(crate) entry: Option<String>,
}

impl Origin {
    /// What logs and `status` call it.
    pub(crate) fn name(&self) -> String {
        match &self.entry {
            Some(entry) if lowercase_name_of(&self.file) == "mcp.json" => format!("{entry}.server"),
            Some(entry) => format!("{entry}.program"),
            None => self.file.display().to_string(),
        }
    }
}

/// Each unit's definition, or what is wrong with it.
pub(crate) fn read(
    root: &Path,
    listing: &Listing,
    python: Option<&str>,
) -> BTreeMap<Origin, Result<Definition, String>> {
    let mut found = BTreeMap::new();
    let python_files = programs::PythonFiles::new(root, listing, python);
    for path in listing.keys() {
        let origin = |entry| Origin { file: path.strip_prefix(root).unwrap_or(path).into(), entry };
        let entries = match lowercase_name_of(path).as_str() {
            "mcp.json" => mcp::config::read(path).map(|servers| {
                servers
                    .into_iter()
                    .map(|(key, server)| (Some(key), server.map(Definition::Mcp)))
                    .collect()
            }),
            "skills.toml" => programs::read(path, listing).map(|programs| {
                programs.into_iter().map(|(key, program)| (Some(key), Ok(program))).collect()
            }),
            _ if is_contract(path) => {
                let contract = Contract::from_file(path)
                    .and_then(|contract| contract.compile().map(|_| contract));
                Ok(vec![(
                    None,
                    contract.map(Definition::Contract).map_err(|error| error.to_string()),
                )])
            }
            _ => Ok(python_files
                .definition(path)
                .map(|definition| (None, definition))
                .into_iter()
                .collect()),
        };
        let entries: Vec<_> = entries.unwrap_or_else(|problem| vec![(None, Err(problem))]);
        found.extend(entries.into_iter().map(|(entry, definition)| (origin(entry), definition)));
    }
    let running = found
        .values_mut()
        .filter(|found| matches!(found, Ok(Definition::Program(..) | Definition::Mcp(_))));
    running.skip(MAX_RUNNING_UNITS).for_each(|found| {
        *found = Err(format!("a folder may start at most {MAX_RUNNING_UNITS} programs and servers"))
    });
    found
}
