//! `skillway list`, `skillway search` and `skillway status`.

use serde_json::Value;
use skillway_contracts::text::clip;

use crate::output::{count, items, plain, say, table};
use crate::remote::Remote;
use crate::{Verdict, rollout};

/// Rows for one skill, so that a large fleet's trouble still fits a screen. `--json` has them all.
const MAX_PROBLEMS_SHOWN: usize = 5;

pub(crate) async fn list(remote: &Remote) -> Verdict {
    remote.show(remote.client()?.skills().await, |report| {
        let version = |version: &Value| format!("{} ({})", plain(&version["version"]), version["instances"]);
        let row = |skill: &Value| {
            let versions: Vec<String> = items(&skill["versions"]).iter().map(version).collect();
            [plain(&skill["id"]), plain(&skill["alias"]), plain(&skill["stable"]), versions.join(", ")]
        };
        match items(&report["skills"]) {
            [] => say("No skills yet. Serve some with `skillway dev DIR` or `skillway worker DIR --etcd URLS`."),
            skills => table(["SKILL", "ALIAS", "STABLE", "VERSIONS (INSTANCES)"], skills.iter().map(row)),
        }
    })
}

#[derive(clap::Args)]
pub(crate) struct Search {
    /// What the skill should do, in any words
    #[arg(required = true)]
    words: Vec<String>,
    /// The most skills to show
    #[arg(long, env = "SKILLWAY_LIMIT", value_name = "N", default_value_t = 5)]
    limit: usize,
    #[command(flatten)]
    remote: Remote,
}

impl Search {
    pub(crate) async fn run(self) -> Verdict {
        self.remote.show(
            self.remote.client()?.search(&self.words.join(" "), self.limit).await,
            |report| {
                let row = |found: &Value| {
                    let description = plain(&found["description"]);
                    [
                        plain(&found["id"]),
                        plain(&found["score"]),
                        clip(description.lines().next().unwrap_or_default(), 80).into(),
                    ]
                };
                match items(&report["results"]) {
                    [] => say("No skill has any of those words. `skillway list` shows them all."),
                    results => table(["SKILL", "SCORE", "DESCRIPTION"], results.iter().map(row)),
                }
            },
        )
    }
}

pub(crate) async fn status(remote: &Remote) -> Verdict {
    remote.show(remote.client()?.status().await, |report| {
        let unwell = items(&report["unwell"]);
        let summary =
            if unwell.is_empty() { "all well".into() } else { format!("{} unwell", unwell.len()) };
        say(format_args!(
            "{} on {}, {summary}.",
            count(&report["skills"], "skill"),
            count(&report["instances"], "instance")
        ));
        let registry = &report["registry"];
        if registry["up"] != true {
            let age = registry["table_age_ms"]
                .as_u64()
                .map(|ms| format!("Routing by a table that is {} s old", ms / 1000));
            say(format_args!(
                "{}: {}",
                age.as_deref().unwrap_or("No routing table yet"),
                plain(&registry["error"])
            ));
        }
        if let Some(flaw) = report["config_error"].as_str() {
            say(format_args!("Keeping the old configuration: {flaw}"));
        }
        items(&report["rollouts"]).iter().for_each(|report| say(rollout::describe(report)));
        if !unwell.is_empty() {
            say("");
            table(["STATE", "SKILL", "VERSION", "INSTANCE", "WHY"], unwell.iter().flat_map(rows));
        }
    })
}

fn rows(skill: &Value) -> Vec<[String; 5]> {
    let problems = items(&skill["problems"]);
    let row = |problem: &Value| {
        // What could not be loaded has no version of its own.
        let version = Some(plain(&problem["version"]))
            .filter(|version| version != "0.0.0")
            .unwrap_or_default();
        let reason = plain(&problem["reason"]).replace('\n', " ");
        [plain(&skill["state"]), plain(&skill["id"]), version, plain(&problem["instance"]), reason]
    };
    let mut rows: Vec<_> = problems.iter().take(MAX_PROBLEMS_SHOWN).map(row).collect();
    if problems.len() > rows.len() {
        rows.push(row(
            &serde_json::json!({"reason": format!("and {} more", problems.len() - rows.len())}),
        ));
    }
    rows
}
