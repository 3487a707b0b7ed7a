//! The contracts that `contract check` is pointed at: files, and the functions in Python files.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use skillway_contracts::{Contract, Problem};
use skillway_host::{contract_files, has_skills, python_files, settings_file_in};

use crate::hosting::{FolderFlags, start_host};
use crate::lock::whole_inventory;

pub(super) struct Source {
    pub(super) file: String,
    pub(super) contract: Result<Contract, Vec<Problem>>,
}

pub(super) async fn read(paths: &[PathBuf], flags: &FolderFlags) -> anyhow::Result<Vec<Source>> {
    let mut files = Vec::new();
    // By the folder of skills that they belong to.
    let mut python = IndexMap::<PathBuf, Vec<PathBuf>>::new();
    for path in paths {
        let unreadable = || format!("cannot read {}", path.display());
        if path.metadata().with_context(unreadable)?.is_dir() {
            let contracts = contract_files(path).with_context(unreadable)?;
            let found = python_files(path).with_context(unreadable)?;
            ensure!(
                !contracts.is_empty() || !found.is_empty(),
                "{} holds no NAME.contract.json, NAME.contract.yaml or Python file with @skill",
                path.display()
            );
            files.extend(contracts);
            python.entry(root_of(path)).or_default().extend(found);
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py")) {
            ensure!(has_skills(path), "{} has no function with @skill", path.display());
            python.entry(root_of(path.parent().unwrap_or(path))).or_default().push(path.clone());
        } else {
            files.push(path.clone());
        }
    }
    let mut sources: Vec<Source> = files.iter().map(|path| read_file(path)).collect();
    let mut generated = Vec::new();
    for (root, files) in python {
        let described = describe(&root, files, flags).await?;
        sources.retain(|source| !source.is_part_of(&described, &root));
        generated.extend(described);
    }
    sources.extend(generated);
    Ok(sources)
}

/// The top of the folder of skills that `folder` is in, whose confinement, Python and lock apply to it. The
/// search goes no higher than the current folder.
fn root_of(folder: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let absolute = here.join(folder);
    let is_below =
        |relative: &&Path| !relative.components().any(|part| part == Component::ParentDir);
    let Some(relative) = absolute.strip_prefix(&here).ok().filter(is_below) else {
        return folder.into();
    };
    let folder = Path::new(".").join(relative);
    let is_a_top = |it: &&Path| settings_file_in(it).is_some() || it.join("skills.lock").exists();
    let candidates = folder.ancestors().filter(|it| !it.as_os_str().is_empty());
    candidates.filter(is_a_top).last().unwrap_or(&folder).into()
}

impl Source {
    /// A file that completes a function's contract is checked as part of that.
    fn is_part_of(&self, generated: &[Source], root: &Path) -> bool {
        let Ok(contract) = &self.contract else { return false };
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        let mut sound = generated.iter().filter_map(|source| source.contract.as_ref().ok());
        absolute(self.file.as_ref()).starts_with(absolute(root))
            && !contract.needs_no_code()
            && sound.any(|it| it.id() == contract.id())
    }
}

fn read_file(path: &Path) -> Source {
    let contract =
        Contract::from_file(path).and_then(|contract| contract.compile().map(|_| contract));
    Source { file: path.display().to_string(), contract: contract.map_err(|error| error.problems) }
}

/// A function's contract is known only once its file has been imported.
async fn describe(
    folder: &Path,
    files: Vec<PathBuf>,
    flags: &FolderFlags,
) -> anyhow::Result<Vec<Source>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut options = flags.host_options();
    options.only_describe = true;
    options.only_python_files = Some(files);
    let mut host = start_host(folder, options)?;
    let mut inventory = whole_inventory(&mut host).await;
    inventory.skills.clear();
    host.stop().await;

    // A problem goes by the name of a file, or else by a skill's id.
    let shown = |name: String| {
        let path = folder.join(&name);
        if path.exists() { path.display().to_string() } else { name }
    };
    let sound = inventory.sources.into_iter().zip(inventory.contracts.into_iter().map(Ok));
    let problems = inventory.problems.into_iter();
    let unsound = problems.map(|(name, problem)| (name, Err(vec![Problem::new("", problem)])));
    Ok(sound
        .chain(unsound)
        .map(|(name, contract)| Source { file: shown(name), contract })
        .collect())
}
