//! `skillway test`, `chaos`, `eval` and `failures`, and the flags that they share.

mod chaos;
mod eval;
mod failures;
mod test;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_lab::{Outcome, Report, Rig, Setup, Suite};

use crate::hosting::FolderFlags;
use crate::output::{data, note, say};
use crate::remote::{self, Connection};
use crate::{Verdict, units};
pub(crate) use chaos::Chaos;
pub(crate) use eval::Eval;
pub(crate) use failures::Failures;
pub(crate) use test::Test;

pub(crate) fn explain(error: skillway_lab::Error) -> anyhow::Error {
    match error {
        skillway_lab::Error::Router(error) => remote::explain(error),
        other => other.into(),
    }
}

#[derive(clap::Args)]
struct Folder {
    /// The folder of skills and scenario files, or one scenario file in it
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// How long the folder's programs may take to start
    #[arg(long, env = "SKILLWAY_WAIT", value_name = "TIME", default_value = "5m", value_parser = units::duration)]
    wait: Duration,
    #[command(flatten)]
    flags: FolderFlags,
}

impl Folder {
    fn read(&self) -> anyhow::Result<(Setup, Suite)> {
        let above = self.dir.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let mut setup = Setup::new(
            std::env::current_exe()?,
            if self.dir.is_file() { above } else { &self.dir },
        );
        (setup.python, setup.patience) =
            (self.flags.python(), self.wait.min(Duration::from_secs(86_400)));
        Ok((setup, Suite::read(&self.dir)?))
    }

    /// The router that is named, or else one of its own.
    async fn rig(&self, connection: &Connection) -> anyhow::Result<(Rig, Suite)> {
        let (setup, suite) = self.read()?;
        Ok((
            if connection.is_named() {
                Rig::remote(connection.client()?)
            } else {
                Rig::local(&setup, &suite).await?
            },
            suite,
        ))
    }
}

#[derive(clap::Args)]
struct Reporting {
    /// Print the report as JSON, and progress on standard error
    #[arg(long, env = "SKILLWAY_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    /// Write the report as JSON, for contract publish and contract archive
    #[arg(long, env = "SKILLWAY_REPORT", value_name = "FILE", value_parser = writable)]
    report: Option<PathBuf>,
    /// Write the report as JUnit XML
    #[arg(long, env = "SKILLWAY_JUNIT", value_name = "FILE", value_parser = writable)]
    junit: Option<PathBuf>,
}

/// Checked before a run, which may take hours.
fn writable(text: &str) -> Result<PathBuf, String> {
    let path = std::path::absolute(text).map_err(|error| error.to_string())?;
    match path.parent().is_some_and(Path::is_dir) && !path.is_dir() {
        true => Ok(text.into()),
        false => Err("cannot write there: it must be a file in a folder that exists".into()),
    }
}

impl Reporting {
    fn tell(&self, line: &str) {
        if self.json { note(line) } else { say(line) }
    }

    fn write(&self, report: &Report) -> Verdict {
        for (path, text) in
            [(&self.report, format!("{:#}\n", json!(report))), (&self.junit, report.junit())]
        {
            path.iter().try_for_each(|path| {
                std::fs::write(path, &text)
                    .with_context(|| format!("cannot write {}", path.display()))
            })?;
        }
        if self.json {
            data(json!(report));
        }
        Ok(report.ok)
    }

    fn conclude(&self, report: &Report) -> Verdict {
        let count = |outcome| {
            report
                .subjects
                .iter()
                .flat_map(|it| &it.checks)
                .filter(|check| check.outcome == outcome)
                .count()
        };
        let counts = [
            (Outcome::Passed, "passed"),
            (Outcome::Failed, "failed"),
            (Outcome::Tolerated, "missed"),
            (Outcome::Unchecked, "unchecked"),
        ];
        let counts: Vec<String> = counts
            .iter()
            .filter(|(outcome, _)| count(*outcome) > 0)
            .map(|(outcome, word)| format!("{} {word}", count(*outcome)))
            .collect();
        if report.verdict == Some(skillway_lab::Verdict::Inconclusive) {
            self.tell(&format!("\ninconclusive: {}", counts.join(", ")));
            self.write(report)?;
            anyhow::bail!(
                "there were not enough calls to say; add scenarios, or run it for longer"
            );
        }
        self.tell(&format!("\n{}: {}", if report.ok { "ok" } else { "FAILED" }, counts.join(", ")));
        self.write(report)
    }
}

/// Ctrl-C drops `work`, which ends every process that it has started, even a frozen one.
async fn unless_interrupted(work: impl Future<Output = Verdict>) -> Verdict {
    tokio::select! {
        verdict = work => verdict,
        () = skillway_worker::termination() => anyhow::bail!("interrupted"),
    }
}
