//! The contracts that `contract check` is pointed at: files, and the functions in Python files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use skillway_contracts::{Contract, Problem};
use skillway_host::{contract_files, python_files};

use crate::hosting::{FolderFlags, start_host};
use crate::lock::whole_inventory;

pub(super) struct Source {
    pub(super) file: String,
    pub(super) contract: Result<Contract, Vec<Problem>>,
}

pub(super) async fn read(paths: &[PathBuf], flags: &FolderFlags) -> anyhow::Result<Vec<Source>> {
    let mut files = Vec::new();
    let mut generated = Vec::new();
    for path in paths {
        let unreadable = || format!("cannot read {}", path.display());
        if path.metadata().with_context(unreadable)?.is_dir() {
            let contracts = contract_files(path).with_context(unreadable)?;
            let python = python_files(path).with_context(unreadable)?;
            ensure!(
                !contracts.is_empty() || !python.is_empty(),
                "{} holds no NAME.contract.json, NAME.contract.yaml or Python file with @skill",
                path.display()
            );
            files.extend(contracts);
            generated.extend(describe(path, python, flags).await?);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
            let described = describe(folder, vec![path.clone()], flags).await?;
            ensure!(!described.is_empty(), "{} has no function with @skill", path.display());
            generated.extend(described);
        } else {
            files.push(path.clone());
        }
    }
    let mut sources: Vec<Source> = files.iter().map(|path| read_file(path)).collect();
    sources.retain(|source| {
        !source.contract.as_ref().is_ok_and(|it| completes_one_of(it, &generated))
    });
    sources.extend(generated);
    Ok(sources)
}

fn read_file(path: &Path) -> Source {
    let contract =
        Contract::from_file(path).and_then(|contract| contract.compile().map(|_| contract));
    Source { file: path.display().to_string(), contract: contract.map_err(|error| error.problems) }
}

/// Such a file is checked as part of its function's contract.
fn completes_one_of(contract: &Contract, generated: &[Source]) -> bool {
    let runs_by_itself = !contract.spec().endpoints.is_empty() || contract.spec().flow.is_some();
    let mut sound = generated.iter().filter_map(|source| source.contract.as_ref().ok());
    !runs_by_itself && sound.any(|it| it.id() == contract.id())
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
