//! `skillway contract check`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use serde::Serialize;
use serde_json::json;
use skillway_contracts::model::Effect;
use skillway_contracts::{Contract, Problem, flows, references, search};

use super::sources::{self, Source};
use crate::Verdict;
use crate::hosting::FolderFlags;
use crate::output::{data, say};

const UNKEYED_WRITE: &str = "it is a write with no idempotency, so an agent's retry can run it again; say what makes \
    two calls the same order, as in \"idempotency\": {\"key\": [\"$.input.order_id\"]}, or state a weaker effect";

#[derive(clap::Args)]
pub(crate) struct Check {
    /// Contract files, Python files, or folders to search for both
    #[arg(default_value = ".", value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// Print the findings as JSON
    #[arg(long, env = "SKILLWAY_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    folder: FolderFlags,
}

#[derive(Serialize)]
struct Finding {
    file: String,
    id: Option<String>,
    version: Option<String>,
    problems: Vec<Problem>,
    warnings: Vec<String>,
}

impl Check {
    pub(crate) async fn run(self) -> Verdict {
        let Self { paths, json, folder } = self;
        let findings = check(sources::read(&paths, &folder).await?);
        let ok = findings.iter().all(|finding| finding.problems.is_empty());
        if json {
            data(json!({"ok": ok, "files": findings}));
            return Ok(ok);
        }
        for Finding { file, id, version, problems, warnings } in findings {
            if let (Some(id), Some(version), []) = (id, version, &problems[..]) {
                say(format_args!("{file}: ok, {id} {version}"));
            }
            problems.iter().for_each(|problem| say(format_args!("{file}: {}", problem.message)));
            warnings.iter().for_each(|warning| say(format_args!("{file}: warning: {warning}")));
        }
        Ok(ok)
    }
}

fn check(sources: Vec<Source>) -> Vec<Finding> {
    let mut sound: Vec<(Contract, String, String)> = Vec::new();
    let examine = |Source { file, contract }| {
        let contract = match contract {
            Ok(contract) => contract,
            Err(problems) => {
                return Finding { file, id: None, version: None, problems, warnings: Vec::new() };
            }
        };
        let (id, version, alias) = (contract.id(), contract.version(), contract.id().alias());
        let clash = sound.iter().filter(|(_, other_alias, _)| *other_alias == alias).find_map(
            |(other, _, other_file)| {
                if other.id() != id {
                    Some(Problem::new(
                        "/name",
                        format!(
                            "{id} and {} ({other_file}) would both be {alias} to a model",
                            other.id()
                        ),
                    ))
                } else {
                    let differs = other.version() == version && other.digest() != contract.digest();
                    differs.then(|| {
                        Problem::new(
                            "/version",
                            format!("{id} {version} has other content in {other_file}"),
                        )
                    })
                }
            },
        );
        let finding = Finding {
            file: file.clone(),
            id: Some(id.to_string()),
            version: Some(version.to_string()),
            problems: Vec::from_iter(clash),
            warnings: Vec::new(),
        };
        sound.push((contract, alias, file));
        finding
    };
    let mut findings: Vec<Finding> = sources.into_iter().map(examine).collect();
    let all: Vec<&Contract> = sound.iter().map(|(contract, ..)| contract).collect();
    let of_sound = findings.iter_mut().filter(|finding| finding.id.is_some());
    for ((finding, contract), warnings) in of_sound.zip(&all).zip(search::warnings(&all)) {
        finding
            .problems
            .extend(flows::flaw(contract, &all).map(|flaw| Problem::new("/flow", flaw)));
        let fields = references::missing_fields(contract, &all);
        finding.problems.extend(fields.problems);
        finding.warnings = warnings;
        finding.warnings.extend(fields.warnings.into_iter().map(|warning| warning.message));
        if is_an_unkeyed_write(contract) {
            finding.warnings.push(UNKEYED_WRITE.into());
        }
    }
    findings
}

/// A flow that states no effect is as safe as its steps, which are judged by themselves.
fn is_an_unkeyed_write(contract: &Contract) -> bool {
    let spec = contract.spec();
    let effect =
        if spec.flow.is_some() { contract.stated_effect() } else { Some(contract.effect()) };
    effect == Some(Effect::Write) && spec.idempotency.is_none()
}
