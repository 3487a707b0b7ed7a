//! `skillway eval`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::BoolishValueParser;
use skillway_contracts::Contract;
use skillway_lab::eval::{Model, Options, run};
use skillway_lab::{Outcome, Report};

use super::{Folder, Reporting, explain, unless_interrupted};
use crate::Verdict;
use crate::output::{items, plain};
use crate::remote::Connection;

#[derive(clap::Args)]
#[command(mut_arg("router", |arg| arg.help("Choose among this running fleet's skills, and start nothing")))]
pub(crate) struct Eval {
    #[command(flatten)]
    folder: Folder,
    /// An OpenAI-compatible base URL. Without one, Skillway's own search chooses
    #[arg(
        long,
        env = "SKILLWAY_ENDPOINT",
        value_name = "URL",
        hide_env_values = true,
        requires = "model"
    )]
    endpoint: Option<String>,
    /// The model to ask there
    #[arg(long, env = "SKILLWAY_MODEL", requires = "endpoint")]
    model: Option<String>,
    /// Its key; prefer the variable, which other users cannot see
    #[arg(long, env = "SKILLWAY_MODEL_KEY", value_name = "KEY", hide_env_values = true)]
    model_key: Option<String>,
    /// With more skills than this, offer the model only the best that search finds
    #[arg(long, env = "SKILLWAY_MAX_TOOLS", value_name = "N", default_value_t = 128)]
    max_tools: usize,
    /// Requests to the model at once
    #[arg(long, env = "SKILLWAY_CONCURRENCY", value_name = "N", default_value_t = 4)]
    concurrency: usize,
    /// The share of cases that must be right
    #[arg(long, env = "SKILLWAY_MIN_ACCURACY", value_name = "0..1", default_value_t = 0.9, value_parser = share)]
    min_accuracy: f64,
    /// An earlier --report; a case that was right there must be right now
    #[arg(long, env = "SKILLWAY_BASELINE", value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Also try another description: 'ID=the new words', or a contract that has it
    #[arg(long, env = "SKILLWAY_COMPARE", value_name = "ID=TEXT|FILE")]
    compare: Option<String>,
    /// Give the model the router's error for bad arguments, and see whether it mends them
    #[arg(long, env = "SKILLWAY_SELF_CORRECT", value_parser = BoolishValueParser::new(), requires = "endpoint")]
    self_correct: bool,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    connection: Connection,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}

fn other_description(text: &str) -> anyhow::Result<(String, String)> {
    if let Some((id, description)) = text.split_once('=').filter(|_| !Path::new(text).exists()) {
        return Ok((id.trim().into(), description.into()));
    }
    let contract =
        Contract::from_file(text.as_ref()).with_context(|| format!("--compare {text}"))?;
    Ok((contract.id().to_string(), contract.spec().description.clone().unwrap_or_default()))
}

impl Eval {
    pub(crate) async fn run(self) -> Verdict {
        let (mut options, tell) = (Options::default(), |line: &str| self.reporting.tell(line));
        (options.max_tools, options.concurrency, options.min_accuracy, options.self_correct) =
            (self.max_tools, self.concurrency, self.min_accuracy, self.self_correct);
        options.baseline = self.baseline.as_deref().map(Report::read).transpose()?;
        options.compare = self.compare.as_deref().map(other_description).transpose()?;
        unless_interrupted(async {
            let (rig, suite) = self.folder.rig(&self.connection).await?;
            options.model = self
                .endpoint
                .as_ref()
                .zip(self.model.as_ref())
                .map(|(url, name)| Model::new(url, name, self.model_key.clone()))
                .transpose()?;
            let report = run(&rig, &suite, &options, &tell).await.map_err(explain)?;
            tell("");
            for pair in items(&report.details["confused"]).iter().take(10) {
                tell(
                    &format!(
                        "  confused  {} in place of {}, {} times",
                        plain(&pair["got"]),
                        plain(&pair["expected"]),
                        pair["count"]
                    )
                    .replace(", 1 times", ", once"),
                );
            }
            if let corrections @ serde_json::Value::Object(_) = &report.details["self_correction"] {
                tell(&format!(
                    "  given the error, it mended {} of {} refused calls",
                    corrections["corrected"], corrections["refused"]
                ));
            }
            let checks = report.subjects.iter().flat_map(|subject| &subject.checks);
            checks
                .filter(|it| {
                    it.outcome == Outcome::Failed
                        || ["accuracy", "the other description"].contains(&it.name.as_str())
                })
                .for_each(|check| tell(&check.to_string()));
            self.reporting.conclude(&report)
        })
        .await
    }
}
