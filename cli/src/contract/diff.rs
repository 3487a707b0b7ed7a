//! `skillway contract diff`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use skillway_contracts::diff::{Diff, Verdict as Outcome, diff};
use skillway_contracts::text::clip;
use skillway_contracts::{Contract, Version, parse_version};

use super::{archive, read};
use crate::Verdict;
use crate::output::{data, plain, say};
use crate::remote::Remote;

const MAX_WITNESS_SHOWN: usize = 2000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(clap::Args)]
pub(crate) struct Compare {
    /// A file, or ID[@VERSION] in the archive or on the router. Alone, it is the new contract, and is
    /// compared with the archive's highest version that is not above it, or with the router's stable one
    old: String,
    /// The new contract, named likewise
    new: Option<String>,
    /// Look ids up in this archive, and not on a router
    #[arg(long, env = "SKILLWAY_ARCHIVE", value_name = "DIR", num_args = 0..=1, default_missing_value = "contracts")]
    archive: Option<PathBuf>,
    /// Markdown is for a pull request
    #[arg(long, env = "SKILLWAY_FORMAT", default_value = "text")]
    format: Format,
    #[command(flatten)]
    remote: Remote,
}

impl Compare {
    async fn find(&self, name: &str, below: Option<&Version>) -> anyhow::Result<Contract> {
        if below.is_none()
            && (Path::new(name).exists()
                || [".json", ".yaml", ".yml"].iter().any(|end| name.ends_with(end))
                || name.contains('/'))
        {
            return read(Path::new(name));
        }
        let (id, version) =
            name.split_once('@').map_or((name, None), |(id, version)| (id, Some(version)));
        let version = version.map(parse_version).transpose()?;
        let beside = Some(PathBuf::from("contracts"))
            .filter(|dir| archive::exists(dir) && !self.remote.connection.is_named());
        match self.archive.clone().or(beside) {
            Some(dir) => {
                let all = archive::versions(&dir, id)?;
                let exact = |it: &&Contract| Some(it.version()) == version.as_ref().or(below);
                let earlier = || {
                    all.iter().rfind(|it| {
                        version.is_none() && below.is_none_or(|below| it.version() < below)
                    })
                };
                all.iter()
                    .find(exact)
                    .or_else(earlier)
                    .cloned()
                    .with_context(|| format!("{} holds no such version of {id}", dir.display()))
            }
            None => skillway_lab::contract_on(&self.remote.client()?, id, version.as_ref())
                .await
                .map_err(crate::lab::explain),
        }
    }

    pub(crate) async fn run(self) -> Verdict {
        let first = self.find(&self.old, None).await?;
        let (old, new) = match &self.new {
            Some(new) => (first, self.find(new, None).await?),
            None => (self.find(first.id().as_str(), Some(first.version())).await?, first),
        };
        let diff = diff(&old, &new)?;
        let heading = format!(
            "{} {} to {}: {}",
            new.id(),
            old.version(),
            new.version(),
            plain(&json!(diff.verdict))
        );
        match self.format {
            _ if self.remote.json => data(json!(diff)),
            Format::Json => data(json!(diff)),
            Format::Text => say(format_args!("{heading}\n{}", text(&diff))),
            Format::Markdown => say(markdown(&heading, &diff)),
        }
        Ok(diff.verdict == Outcome::Compatible)
    }
}

pub(crate) fn text(diff: &Diff) -> String {
    let mut lines = Vec::new();
    for change in &diff.changes {
        lines.push(format!(
            "  {:<13}{}: {}",
            plain(&json!(change.kind)),
            change.place,
            change.message
        ));
        lines.extend(change.witness.iter().map(|witness| {
            format!("  {:<13}witness: {}", "", clip(&witness.to_string(), MAX_WITNESS_SHOWN))
        }));
    }
    lines.extend(diff.changes.is_empty().then(|| "  nothing has changed".into()));
    lines.extend(diff.bump_too_small.iter().map(|advice| format!("  {advice}")));
    lines.join("\n")
}

/// Contracts' words stay words: they can make no link, mention, markup or new cell.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '@' => "@\u{200b}".into(),
        c if "\\`*_[]<>|#~!&:".contains(c) => format!("\\{c}"),
        c if c.is_control() => " ".into(),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn markdown(heading: &str, diff: &Diff) -> String {
    let mut page = format!("### {}\n\n", escaped(heading));
    page.extend(diff.bump_too_small.iter().map(|advice| format!("**{}**\n\n", escaped(advice))));
    page += if diff.changes.is_empty() {
        "Nothing has changed.\n"
    } else {
        "| Kind | Where | Change |\n|---|---|---|\n"
    };
    page.extend(diff.changes.iter().map(|it| {
        format!(
            "| {} | {} | {} |\n",
            plain(&json!(it.kind)),
            escaped(&it.place),
            escaped(&it.message)
        )
    }));
    for (change, witness) in
        diff.changes.iter().filter_map(|change| Some((change, change.witness.as_ref()?)))
    {
        // Indented, since the text could close a fence.
        page += &format!(
            "\nWitness for {}:\n\n    {}\n",
            escaped(&change.place),
            clip(&witness.to_string(), MAX_WITNESS_SHOWN)
        );
    }
    page
}
