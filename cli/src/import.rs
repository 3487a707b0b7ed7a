//! `skillway import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_host::openapi::{self, ImportOptions};

use crate::Verdict;
use crate::output::{data, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a contract for each operation of an OpenAPI 3.0 or 3.1 document
    Openapi {
        /// The document, as JSON or YAML
        file: PathBuf,
        /// The folder to write to
        #[arg(long, env = "SKILLWAY_OUT", value_name = "DIR", default_value = ".")]
        out: PathBuf,
        /// The skills' domain; by default it is made from the title
        #[arg(long, env = "SKILLWAY_DOMAIN")]
        domain: Option<String>,
        /// Where the API is, in place of the document's first server
        #[arg(long, env = "SKILLWAY_BASE_URL", value_name = "URL", hide_env_values = true)]
        base_url: Option<String>,
        /// Overwrite contracts that are there and differ
        #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
        force: bool,
        /// Print the report as JSON
        #[arg(long, env = "SKILLWAY_JSON", value_parser = BoolishValueParser::new())]
        json: bool,
    },
}

impl Command {
    pub(crate) fn run(self) -> Verdict {
        let Self::Openapi { file, out, domain, base_url, force, json } = self;
        let mut options = ImportOptions::default();
        (options.domain, options.base_url) = (domain, base_url);
        let operations =
            openapi::import(&file, &options).map_err(|why| anyhow!("{}: {why}", file.display()))?;

        let contracts: Vec<_> =
            operations.iter().filter_map(|operation| operation.contract.as_ref().ok()).collect();
        let files: Vec<_> = contracts
            .iter()
            .map(|contract| {
                let value = contract.to_value();
                // Indenting can take a large one past the limit on a file's size.
                let text = Some(format!("{value:#}\n"))
                    .filter(|text| text.len() <= skillway_contracts::MAX_CONTRACT_BYTES);
                (
                    out.join(format!("{}.contract.json", contract.id())),
                    text.unwrap_or_else(|| value.to_string()),
                )
            })
            .collect();
        for (path, text) in files.iter().filter(|_| !force) {
            let is_edited = std::fs::read(path).is_ok_and(|there| there != text.as_bytes());
            ensure!(
                !is_edited,
                "{} is there and differs, so nothing was written; use another --out, or --force",
                path.display()
            );
        }
        std::fs::create_dir_all(&out)
            .with_context(|| format!("cannot create {}", out.display()))?;
        for (path, text) in &files {
            std::fs::write(path, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        let endpoints = contracts.iter().flat_map(|contract| &contract.spec().endpoints);
        let templates =
            endpoints.flat_map(|endpoint| endpoint.headers.values().chain([&endpoint.url]));
        let variables: BTreeSet<&str> = templates
            .flat_map(|text| text.split("${").skip(1))
            .filter_map(|rest| rest.split('}').next())
            .collect();
        if json {
            let entry = |operation: &openapi::Imported| {
                let (id, skipped) = (
                    operation.contract.as_ref().ok().map(|contract| contract.id()),
                    operation.contract.as_ref().err(),
                );
                json!({"operation": operation.operation, "id": id, "skipped": skipped, "omissions": operation.omissions})
            };
            data(
                json!({"written": files.len(), "variables": variables, "operations": operations.iter().map(entry).collect::<Vec<_>>()}),
            );
            return Ok(!files.is_empty());
        }
        for operation in &operations {
            match &operation.contract {
                Ok(_) => operation.omissions.iter().for_each(|what| {
                    say(format_args!("{}: written without {what}", operation.operation))
                }),
                Err(why) => say(format_args!("{}: skipped, because {why}", operation.operation)),
            }
        }
        say(format_args!(
            "Wrote contracts for {} of {} operations to {}.",
            files.len(),
            operations.len(),
            out.display()
        ));
        if !variables.is_empty() {
            say(format_args!(
                "Set these where the worker runs: {}",
                Vec::from_iter(variables).join(", ")
            ));
        }
        Ok(!files.is_empty())
    }
}
