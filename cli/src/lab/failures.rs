//! `skillway failures`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use skillway_contracts::text::clip;
use skillway_lab::failures::{run, to_scenario};

use super::Reporting;
use crate::output::{count, data, items, note, plain, say};
use crate::{Verdict, units};

#[derive(clap::Args)]
pub(crate) struct Failures {
    /// Call logs; the files that each was rotated to are read too, and - is standard input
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

impl Failures {
    pub(crate) fn run(self) -> Verdict {
        let logs = if self.logs.is_empty() { self.call_log } else { self.logs };
        ensure!(!logs.is_empty(), "name a call log; a router writes one with --call-log FILE");
        let since = jiff::Timestamp::now().saturating_sub(self.since)?;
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
                    cause.replace("skill_fault", "the skill's own fault").replace('_', " "),
                    sparkline(&cluster["history"])
                ));
                say(format_args!(
                    "    such as {}: {}",
                    plain(&example["call_id"]),
                    clip(
                        &[plain(&example["raw_arguments"]), plain(&example["intent"])]
                            .join(" ")
                            .replace('\n', " "),
                        160
                    )
                ));
            }
        }
        self.reporting.write(&report)
    }
}
