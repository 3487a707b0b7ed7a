//! `skillway failures`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use skillway_contracts::text::clip;
use skillway_control::api::calls::CallList;
use skillway_lab::failures::{run, to_scenario};

use super::Reporting;
use crate::output::{count, data, items, note, plain, say};
use crate::remote::{Connection, explain};
use crate::{Verdict, units};

#[derive(clap::Args)]
pub(crate) struct Failures {
    /// Call logs; the files that each was rotated to are read too, and - is standard input.
    /// With none, the history of the router that --router names
    #[arg(value_name = "FILE")]
    logs: Vec<PathBuf>,
    /// The same, as the router takes it
    #[arg(long, env = "SKILLWAY_CALL_LOG", value_name = "FILE")]
    call_log: Vec<PathBuf>,
    /// How far back to look
    #[arg(long, env = "SKILLWAY_SINCE", value_name = "TIME", default_value = "72h", value_parser = units::duration)]
    since: Duration,
    /// How many clusters to show
    #[arg(long, env = "SKILLWAY_TOP", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,
    /// Write a scenario file, redacted, for a cluster's rank or id, or for a call's id
    #[arg(long, env = "SKILLWAY_TO_SCENARIO", value_name = "WHICH")]
    to_scenario: Option<String>,
    /// Where to write it, such as field.scenario.json [default: standard output]
    #[arg(long, env = "SKILLWAY_OUT", value_name = "FILE", requires = "to_scenario")]
    out: Option<PathBuf>,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    connection: Connection,
}

fn sparkline(history: &Value) -> String {
    let counts = || items(history).iter().filter_map(Value::as_u64);
    counts()
        .map(|count| {
            ['·', '▁', '▂', '▃', '▅', '▆', '▇']
                [(count * 6).div_ceil(counts().max().unwrap_or(0).max(1)) as usize]
        })
        .collect()
}

/// Copies a router's calls into call logs in `folder`, one for each page. Returns them oldest first.
async fn download(
    connection: &Connection,
    since: jiff::Timestamp,
    folder: &Path,
) -> anyhow::Result<Vec<PathBuf>> {
    let client = connection.client()?;
    let since = since.to_string();
    let mut pages = Vec::new();
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let query =
            [("since", since.as_str()), ("feedback", "true"), ("limit", "500"), ("after", &cursor)];
        let page: CallList =
            serde_json::from_value(client.get(&["v1", "calls"], &query).await.map_err(explain)?)?;
        let oldest_first: Vec<&str> = page.calls.iter().rev().map(|line| line.get()).collect();
        let path = folder.join(format!("page-{}.jsonl", pages.len()));
        std::fs::write(&path, oldest_first.join("\n"))?;
        pages.push(path);
        if pages.len() % 200 == 0 {
            note(format_args!("read {} calls", pages.len() * 500));
        }
        after = page.next;
    }
    pages.reverse();
    Ok(pages)
}

impl Failures {
    pub(crate) async fn run(self) -> Verdict {
        let since = jiff::Timestamp::now().saturating_sub(self.since)?;
        let scratch = tempfile::tempdir()?;
        let mut logs = if self.logs.is_empty() { self.call_log } else { self.logs };
        if logs.is_empty() {
            ensure!(
                self.connection.is_named(),
                "name a call log, which a router writes with --call-log FILE; or name a router with --router"
            );
            logs = download(&self.connection, since, scratch.path()).await?;
        }
        if let Some(which) = &self.to_scenario {
            let is_found = |path: &PathBuf| {
                ["json", "yaml", "yml"]
                    .iter()
                    .any(|end| path.to_string_lossy().ends_with(&format!(".scenario.{end}")))
            };
            ensure!(
                self.out.as_ref().is_none_or(is_found),
                "--out must end in .scenario.json, or skillway test would not find it"
            );
            let scenario = format!("{:#}", to_scenario(&logs, since, which, &|line| note(line))?);
            match &self.out {
                Some(path) => std::fs::File::create_new(path)
                    .and_then(|mut file| writeln!(file, "{scenario}"))
                    .with_context(|| format!("cannot write {}", path.display()))?,
                None => data(scenario),
            }
            return Ok(true);
        }
        let report = run(&logs, since, self.top.into(), &|line| note(line))?;
        let details = &report.details;
        if details["unreadable_lines"] != 0 {
            note(format_args!("{} could not be read", count(&details["unreadable_lines"], "line")));
        }
        if !self.reporting.json {
            say(format_args!(
                "{} in {} since {since:.0}.",
                count(&details["failures"], "failure"),
                count(&details["calls"], "call")
            ));
            for (index, cluster) in items(&details["clusters"]).iter().enumerate() {
                let [id, skill, error, cause, pattern, trend] =
                    ["id", "skill", "error", "cause", "pattern", "trend"]
                        .map(|key| plain(&cluster[key]).replace('\n', " "));
                let example = &cluster["example"];
                say(format_args!(
                    "\n{:>2}. {skill} {error}, {} [{id}]",
                    index + 1,
                    count(&cluster["count"], "time")
                ));
                say(format_args!(
                    "    {}; {trend} {}\n    {pattern}",
                    cause
                        .replace("skill_fault", "the skill's own fault")
                        .replace("declined", "the skill declined")
                        .replace('_', " "),
                    sparkline(&cluster["history"])
                ));
                say(format_args!(
                    "    newest at {}, {}: {}",
                    to_the_second(&example["time"]),
                    plain(&example["call_id"]),
                    clip(
                        &[plain(&example["raw_arguments"]), plain(&example["intent"])]
                            .join(" ")
                            .replace('\n', " "),
                        160
                    )
                ));
            }
            if details["other_failures"] != 0 {
                say(format_args!(
                    "\nAnd {} in smaller clusters; see --top.",
                    count(&details["other_failures"], "failure")
                ));
            }
        }
        self.reporting.write(&report)
    }
}

fn to_the_second(time: &Value) -> String {
    plain(time).parse::<jiff::Timestamp>().map(|time| format!("{time:.0}")).unwrap_or_default()
}
