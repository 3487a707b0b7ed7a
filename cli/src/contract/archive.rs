//! `skillway contract archive`: a folder of every version, for Git, that only ever grows.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillway_contracts::{Contract, SkillId, json};
use skillway_lab::Report;

use super::{files_in, read};
use crate::Verdict;
use crate::output::{data, say};
use crate::remote::Remote;

const FORMAT: u32 = 1;
/// One line for each entry. It is what shows that an entry has changed or is gone.
const INDEX: &str = "index.jsonl";

#[derive(clap::Args)]
pub(crate) struct Archive {
    /// Contract files, or folders of them. With none, the contracts in the reports, or else all that the router has
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The archive
    #[arg(
        long,
        visible_alias = "dir",
        env = "SKILLWAY_ARCHIVE",
        value_name = "DIR",
        default_value = "contracts"
    )]
    archive: PathBuf,
    /// What test, chaos or eval wrote with --report, to keep with the versions that it covers; may be repeated
    #[arg(long, env = "SKILLWAY_REPORT", value_name = "FILE")]
    report: Vec<PathBuf>,
    /// Add nothing, and fail if an entry was changed or removed
    #[arg(long, env = "SKILLWAY_CHECK", value_parser = BoolishValueParser::new(), conflicts_with = "paths")]
    check: bool,
    /// Also fail if the index has lost or changed a line since this Git revision [default: HEAD, if there is one]
    #[arg(long, env = "SKILLWAY_SINCE", value_name = "REV")]
    since: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Line {
    format: u32,
    file: String,
    /// Of the entry's JSON, whatever its spacing and line ends.
    digest: String,
}

pub(super) fn exists(dir: &Path) -> bool {
    dir.join(INDEX).is_file()
}

pub(super) fn contract_in(entry: &Path) -> Option<Contract> {
    let entry =
        json::parse_file(&fs::read(entry).ok()?).ok().filter(|entry| entry["format"] == FORMAT)?;
    Contract::from_value(entry["contract"].clone()).ok()
}

fn entries_in(dir: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .filter(|path| {
            path.file_name().is_some_and(|name| {
                name.to_string_lossy().strip_prefix('v').is_some_and(|rest| {
                    rest.strip_suffix(".json")
                        .is_some_and(|it| it.parse::<skillway_contracts::Version>().is_ok())
                })
            })
        })
        .collect()
}

/// Lowest first.
pub(super) fn versions(dir: &Path, id: &str) -> anyhow::Result<Vec<Contract>> {
    let mut all = entries_in(&dir.join(SkillId::parse(id)?.as_str()))
        .iter()
        .map(|path| read(path))
        .collect::<anyhow::Result<Vec<_>>>()?;
    all.sort_by(|a, b| a.version().cmp(b.version()));
    Ok(all)
}

fn digest(entry: &[u8]) -> Option<String> {
    json::digest(json::parse_file(entry).ok()?.to_string().as_bytes()).ok()
}

fn lines(index: &str) -> anyhow::Result<Vec<Line>> {
    let line = |(number, text): (usize, &str)| {
        let line: Line =
            serde_json::from_str(text).with_context(|| format!("{INDEX}, line {}", number + 1))?;
        ensure!(
            line.format == FORMAT,
            "{INDEX} has format {}, and this release reads {FORMAT}; upgrade",
            line.format
        );
        Ok(line)
    };
    index
        .trim_start_matches('\u{feff}')
        .lines()
        .enumerate()
        .filter(|(_, text)| !text.trim().is_empty())
        .map(line)
        .collect()
}

/// What has been changed, removed or slipped in.
pub(super) fn flaws(dir: &Path, since: Option<&str>) -> anyhow::Result<Vec<String>> {
    let index =
        lines(&if exists(dir) { fs::read_to_string(dir.join(INDEX))? } else { String::new() })?;
    let flaw = |line: &Line| match fs::read(dir.join(&line.file)) {
        Ok(entry) => (digest(&entry).as_ref() != Some(&line.digest))
            .then(|| format!("{} was changed", line.file)),
        Err(_) => Some(format!("{} was removed", line.file)),
    };
    let mut flaws: Vec<String> = index.iter().filter_map(flaw).collect();
    let known: BTreeSet<PathBuf> = index.iter().map(|line| dir.join(&line.file)).collect();
    let present = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|skill| entries_in(&skill.path()));
    flaws.extend(
        present
            .filter(|path| !known.contains(path))
            .map(|path| format!("{} is not in {INDEX}", path.display())),
    );

    // From the folder above, since the archive itself may be what is gone.
    let whole = std::path::absolute(dir)?;
    let (above, name) =
        whole.parent().zip(whole.file_name()).context("the archive must be a named folder")?;
    let git = |arguments: &[&str]| {
        std::process::Command::new("git")
            .arg("-C")
            .arg(above)
            .args(arguments)
            .output()
            .ok()
            .filter(|output| output.status.success())
    };
    if let Some(since) = since {
        ensure!(
            git(&["rev-parse", "--verify", "--end-of-options", since]).is_some(),
            "Git knows no revision {since:?} there"
        );
    }
    let since = since.unwrap_or("HEAD");
    let before =
        git(&["show", "--end-of-options", &format!("{since}:./{}/{INDEX}", name.display())])
            .map(|output| output.stdout)
            .unwrap_or_default();
    let lost =
        lines(&String::from_utf8_lossy(&before))?.into_iter().filter(|line| !index.contains(line));
    flaws.extend(lost.map(|line| format!("{} was changed or removed since {since}", line.file)));
    Ok(flaws)
}

/// Why `contract` cannot be added, if its version is there with other content.
pub(super) fn clash(dir: &Path, contract: &Contract) -> Option<String> {
    let (id, version) = (contract.id(), contract.version());
    let known = contract_in(&dir.join(format!("{id}/v{version}.json")))?;
    (known.digest() != contract.digest()).then(|| {
        format!("{id} {version} is archived with other content; give this one a new version")
    })
}

/// Returns the entry's path, unless it was there.
pub(super) fn add(
    dir: &Path,
    contract: &Contract,
    reports: &[Report],
) -> anyhow::Result<Option<PathBuf>> {
    let file = format!("{}/v{}.json", contract.id(), contract.version());
    let path = dir.join(&file);
    if path.exists() {
        return Ok(None);
    }
    let reports: Vec<Value> = reports.iter().filter_map(|report| report.about(contract)).collect();
    let baseline =
        reports.iter().map(|report| &report["baseline"]).find(|baseline| !baseline.is_null());
    let entry = json!({"format": FORMAT, "archived_at": jiff::Timestamp::now(), "contract": contract.to_value(), "baseline": baseline, "reports": reports});
    let text = format!("{entry:#}\n");
    let line = json!(Line {
        format: FORMAT,
        digest: digest(text.as_bytes()).context("the entry nests too deeply")?,
        file
    });
    let write = || {
        fs::create_dir_all(dir.join(contract.id().as_str()))?;
        OpenOptions::new().write(true).create_new(true).open(&path)?.write_all(text.as_bytes())?;
        // An editor may have dropped the last line's end.
        let is_ended = fs::read(dir.join(INDEX))
            .map_or(true, |index| index.is_empty() || index.ends_with(b"\n"));
        writeln!(
            OpenOptions::new().append(true).create(true).open(dir.join(INDEX))?,
            "{}{line}",
            if is_ended { "" } else { "\n" }
        )
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Some(path))
}

impl Archive {
    pub(crate) async fn run(self) -> Verdict {
        let reports =
            self.report.iter().map(|path| Report::read(path)).collect::<Result<Vec<_>, _>>()?;
        let mut problems = flaws(&self.archive, self.since.as_deref())?;
        ensure!(
            !self.check || exists(&self.archive) || !problems.is_empty(),
            "{} is not an archive",
            self.archive.display()
        );
        let contracts = match (&self.paths[..], &reports[..]) {
            _ if self.check => Vec::new(),
            ([], []) => skillway_lab::all_contracts_on(&self.remote.client()?)
                .await
                .map_err(crate::lab::explain)?,
            ([], reports) => reports.iter().flat_map(Report::contracts).collect(),
            _ => files_in(self.paths)?
                .iter()
                .map(|path| read(path))
                .collect::<anyhow::Result<_>>()?,
        };
        problems.extend(contracts.iter().filter_map(|contract| clash(&self.archive, contract)));
        let mut added = Vec::new();
        for contract in contracts.iter().filter(|_| problems.is_empty()) {
            added.extend(add(&self.archive, contract, &reports)?);
        }
        if self.remote.json {
            data(json!({"ok": problems.is_empty(), "added": added, "problems": problems}));
        } else if problems.is_empty() && added.is_empty() {
            say(format_args!(
                "{} is whole{}",
                self.archive.display(),
                if self.check { "" } else { ", and holds these versions already" }
            ));
        } else {
            problems.iter().for_each(say);
            added.iter().for_each(|path| say(format_args!("added {}", path.display())));
        }
        Ok(problems.is_empty())
    }
}
