//! How programs start: Python files by convention, and others as `skills.toml` says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Definition, Listing, lowercase_name_of, name_of};
use crate::child::{Confinement, Launch, Program};

/// Saving one of these restarts the programs of the `skills.toml` above it.
const SOURCE_EXTENSIONS: [&str; 9] = ["py", "rs", "go", "js", "mjs", "ts", "rb", "sh", "toml"];

const MAX_PROCESSES: usize = 64;

/// Run with `-c`, so that a missing SDK gets a useful message, and the folder's own files cannot
/// shadow the modules that the SDK imports. It moves the channel off standard input, where a skill
/// or a program that it starts might read from it.
const BOOTSTRAP: &str = "\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import os
os.environ['SKILLWAY_CHANNEL_V1'] = str(os.dup(0))
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
try:
    from skillway.__main__ import main
except ImportError as error:
    sys.exit(f'cannot load: {sys.executable} lacks the Skillway SDK ({error}). Use its pip to install the Skillway wheel, or ./skill-worker/python from the source')
main()";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    python: Option<String>,
    /// For the Python files, and for the programs that state none of their own.
    confine: Option<Confinement>,
    /// By their paths from the folder of the `skills.toml`.
    files: BTreeMap<PathBuf, FileSettings>,
    programs: BTreeMap<String, ProgramSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileSettings {
    #[serde(default)]
    processes: Processes,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProgramSettings {
    command: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    confine: Option<Confinement>,
    #[serde(default)]
    processes: Processes,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
struct Processes(usize);

impl Default for Processes {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<i64> for Processes {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        let count = usize::try_from(count).ok().filter(|it| (1..=MAX_PROCESSES).contains(it));
        count.map(Self).ok_or_else(|| format!("processes must be from 1 to {MAX_PROCESSES}"))
    }
}

pub(super) fn is_source(path: &Path) -> bool {
    path.extension().and_then(|extension| extension.to_str()).is_some_and(|extension| {
        SOURCE_EXTENSIONS.iter().any(|it| it.eq_ignore_ascii_case(extension))
    })
}

fn is_settings(path: &Path) -> bool {
    lowercase_name_of(path) == "skills.toml"
}

/// The folder's own `skills.toml`.
#[doc(hidden)]
pub fn settings_file_in(folder: &Path) -> Option<PathBuf> {
    let mut files = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    files.find(|file| is_settings(file))
}

fn settings(path: &Path) -> Result<Settings, String> {
    let text = skillway_contracts::text::read_file(path)?;
    toml::from_str(&text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}

fn only(listing: &Listing, keep: impl Fn(&PathBuf) -> bool) -> Listing {
    listing
        .iter()
        .filter(|(path, _)| keep(path))
        .map(|(path, stamp)| (path.clone(), *stamp))
        .collect()
}

pub(super) fn read(path: &Path, listing: &Listing) -> Result<Vec<(String, Definition)>, String> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let sources = only(listing, |file| file.starts_with(folder) && file != path && is_source(file));
    let Settings { files, programs, confine: usual, .. } = settings(path)?;
    let is_served = |file: &PathBuf| listing.contains_key(file) && has_skills(file);
    if let Some(stray) = files.keys().find(|file| !is_served(&folder.join(file))) {
        return Err(format!(
            "files names {stray:?}, which is no Python file with skills beside or below this file"
        ));
    }
    let define = |(name, ProgramSettings { command, env, confine, processes })| {
        let confine = confine.or(usual.clone());
        let launch = Launch { command, env, folder: folder.into(), confine, ..Launch::default() };
        let program = Program { launch, processes: processes.0, is_offered_channel: false };
        (name, Definition::Program(program, sources.clone()))
    };
    Ok(programs.into_iter().map(define).collect())
}

pub(super) struct PythonFiles<'a> {
    listing: &'a Listing,
    interpreter: String,
    root: PathBuf,
    with_skills: Vec<&'a PathBuf>,
    settings_files: Vec<&'a PathBuf>,
}

fn is_python(path: &Path) -> bool {
    lowercase_name_of(path).ends_with(".py")
}

/// Whether it is a Python file with skills. Its text decides, since running it to find out could do anything.
pub fn has_skills(path: &Path) -> bool {
    if !is_python(path) {
        return false;
    }
    // `@skill` or `@skillway.skill`, or for a bound method `skill(shop.find)`.
    let is_decorator = |line: &str| {
        let line = line.trim();
        let name = line.split(['(', ' ', '#']).next().unwrap_or_default();
        let is_called = line.starts_with("skill(") || line.starts_with("skillway.skill(");
        is_called || name == "@skill" || (name.starts_with('@') && name.ends_with(".skill"))
    };
    let text = std::fs::read(path)
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .unwrap_or_default();
    !name_of(path).starts_with("test_")
        && text.contains("skillway")
        && text.split(['\n', '\r']).any(is_decorator)
}

/// That of the environment which this program was installed into, if pip installed it along with the SDK.
fn python_of_own_wheel() -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let scripts = program.parent()?;
    let mut libraries = std::fs::read_dir(scripts.parent()?.join("lib")).ok()?.flatten();
    let has_sdk = libraries.any(|library| library.path().join("site-packages/skillway").is_dir());
    let python = scripts.join("python3");
    (has_sdk && python.exists()).then(|| python.display().to_string())
}

/// The Python that runs the files under the absolute path `root`, unless one is `chosen`.
pub fn python_for(root: &Path, chosen: Option<&str>) -> String {
    let from_root = |name: String| {
        if name.contains('/') { root.join(name).display().to_string() } else { name }
    };
    let configured = || settings(&settings_file_in(root)?).ok()?.python;
    let beside = || Some(".venv/bin/python".to_owned()).filter(|python| root.join(python).exists());
    chosen
        .map(String::from)
        .or_else(configured)
        .or_else(beside)
        .or_else(python_of_own_wheel)
        .map_or_else(|| "python3".into(), from_root)
}

impl<'a> PythonFiles<'a> {
    pub(super) fn new(root: &Path, listing: &'a Listing, chosen: Option<&str>) -> Self {
        Self {
            listing,
            interpreter: python_for(root, chosen),
            root: root.into(),
            with_skills: listing.keys().filter(|path| has_skills(path)).collect(),
            settings_files: listing.keys().filter(|path| is_settings(path)).collect(),
        }
    }

    /// `None` if the file has no skills.
    pub(super) fn definition(&self, path: &PathBuf) -> Option<Result<Definition, String>> {
        self.with_skills.contains(&path).then(|| self.program(path))
    }

    fn program(&self, path: &PathBuf) -> Result<Definition, String> {
        let mut confine = None;
        let mut processes = None;
        for folder in path.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.root)) {
            for file in self.settings_files.iter().filter(|file| file.parent() == Some(folder)) {
                let stated = settings(file)
                    .map_err(|_| "it waits for a skills.toml that might confine it to be mended")?;
                confine = confine.or(stated.confine.map(|it| it.starting_at(folder)));
                let own = stated.files.iter().find(|(file, _)| folder.join(file) == *path);
                processes = processes.or(own.map(|(_, own)| own.processes));
            }
        }
        let launch = Launch {
            command: [&self.interpreter, "-c", BOOTSTRAP, name_of(path)].map(String::from).into(),
            confine,
            folder: path.parent().unwrap_or(Path::new(".")).into(),
            ..Launch::default()
        };
        // Any module that is not itself a file of skills may be one that this imports.
        let is_part =
            |file: &PathBuf| file == path || (is_python(file) && !self.with_skills.contains(&file));
        let processes = processes.unwrap_or_default().0;
        let program = Program { launch, processes, is_offered_channel: true };
        Ok(Definition::Program(program, only(self.listing, is_part)))
    }
}
