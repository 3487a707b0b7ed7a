//! `skillway lock`, and the same check for `skillway worker --locked`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use skillway_contracts::Contract;
use skillway_contracts::text::list;
use skillway_host::{Host, Inventory};

use crate::Verdict;
use crate::hosting::{FolderFlags, check_holds_skills, start_host};
use crate::output::{note, say};

/// Each kind of program gives up on its own start well before this.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
pub(crate) struct Lock {
    /// The folder of skills
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Change nothing, and exit with 1 if it is out of date
    #[arg(long, env = "SKILLWAY_CHECK", value_parser = BoolishValueParser::new())]
    check: bool,
    #[command(flatten)]
    folder: FolderFlags,
}

pub(crate) async fn whole_inventory(host: &mut Host) -> Inventory {
    host.settle(PATIENCE).await;
    host.inventory()
}

fn names(contracts: &[Contract]) -> String {
    list(contracts.iter().map(|contract| format!("{} {}", contract.id(), contract.version())), 20)
}

/// Says why not, if the lock of a `locked` host is out of date or cannot be read.
pub(crate) async fn is_current(host: &mut Host) -> bool {
    let Some(flaw) = flaw_of(&whole_inventory(host).await) else { return true };
    note(format_args!("error: {flaw}"));
    false
}

fn flaw_of(inventory: &Inventory) -> Option<String> {
    if !inventory.new_to_lock.is_empty() {
        let new = names(&inventory.new_to_lock);
        return Some(format!(
            "skills.lock is out of date: it lacks {new}. Run skillway lock, and commit the file"
        ));
    }
    inventory.problems.get("skills.lock").map(|problem| format!("skills.lock: {problem}"))
}

impl Lock {
    pub(crate) async fn run(self) -> Verdict {
        let mut options = self.folder.host_options();
        options.locked = self.check;
        options.only_describe = true;
        let mut host = start_host(&self.dir, options)?;
        check_holds_skills(&mut host, &self.dir)?;
        let mut inventory = whole_inventory(&mut host).await;
        let is_saved = !host.has_unsaved_lock();
        inventory.skills.clear();
        host.stop().await;
        anyhow::ensure!(is_saved, "cannot write skills.lock in {}", self.dir.display());

        if !self.check && !inventory.new_to_lock.is_empty() {
            say(format_args!(
                "Added to skills.lock: {}",
                names(&std::mem::take(&mut inventory.new_to_lock))
            ));
        } else if inventory.problems.is_empty() {
            say("skills.lock is up to date.");
        }
        // Nothing can be said of the skills of a file that does not load.
        let others = inventory.problems.iter().filter(|(name, _)| *name != "skills.lock");
        let flaws =
            others.map(|(name, problem)| format!("{name}: {problem}")).chain(flaw_of(&inventory));
        for flaw in flaws {
            note(format_args!("error: {flaw}"));
        }
        Ok(inventory.problems.is_empty())
    }
}
