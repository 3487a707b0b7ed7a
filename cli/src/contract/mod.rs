//! `skillway contract`.

mod archive;
mod check;
pub(crate) mod diff;
mod lifecycle;
mod replay;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use skillway_contracts::{Contract, format_schema};

use crate::Verdict;
use crate::output::data;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check contracts and Python skills, each alone and against the others
    Check(check::Check),
    /// Say whether a new version breaks callers of an old one, with proof
    Diff(diff::Compare),
    /// Give two versions the same calls, and report how their answers differ
    Replay(replay::Replay),
    /// Add versions to a folder for Git, or check that none there has changed
    Archive(archive::Archive),
    /// The gate for CI: publish a contract if its version, its tests and its consumers allow
    Publish(lifecycle::Publish),
    /// Tell a version's callers that it will go
    Deprecate(lifecycle::Deprecate),
    /// Take a version that nobody uses out of the catalog, for good
    Retire(lifecycle::Retire),
    /// Print the JSON Schema of the contract format, for editors
    Schema,
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::Check(check) => check.run().await,
            Self::Diff(compare) => compare.run().await,
            Self::Replay(replay) => replay.run().await,
            Self::Archive(archive) => archive.run().await,
            Self::Publish(publish) => publish.run().await,
            Self::Deprecate(deprecate) => deprecate.run().await,
            Self::Retire(retire) => retire.run().await,
            Self::Schema => {
                data(format_args!("{:#}", format_schema()));
                Ok(true)
            }
        }
    }
}

/// A contract's file, or its entry in an archive.
fn read(path: &Path) -> anyhow::Result<Contract> {
    let contract =
        Contract::from_file(path).or_else(|error| archive::contract_in(path).ok_or(error));
    contract
        .and_then(|contract| contract.compile().map(|_| contract))
        .map_err(|error| anyhow!("{}: {error}", path.display()))
}

fn files_in(paths: Vec<PathBuf>) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let unreadable = || format!("cannot read {}", path.display());
        if path.metadata().with_context(unreadable)?.is_dir() {
            let found = skillway_host::contract_files(&path).with_context(unreadable)?;
            ensure!(
                !found.is_empty(),
                "{} holds no NAME.contract.json or NAME.contract.yaml",
                path.display()
            );
            files.extend(found);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}
