//! `skillway import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_contracts::{Contract, MAX_CONTRACT_BYTES};
use skillway_host::openapi::{self, ImportOptions, Imported};

use crate::Verdict;
use crate::output::{data, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a contract for each operation of an OpenAPI 3 or Swagger 2 document
    Openapi(Openapi),
}

#[derive(clap::Args)]
pub(crate) struct Openapi {
    /// The document, as JSON or YAML: a file or a URL
    #[arg(value_name = "FILE_OR_URL")]
    source: String,
    /// The folder to write to
    #[arg(long, env = "SKILLWAY_OUT", value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// The skills' domain; by default it is made from the title
    #[arg(long, env = "SKILLWAY_DOMAIN")]
    domain: Option<String>,
    /// Where the API is, in place of the document's first server
    #[arg(long, env = "SKILLWAY_BASE_URL", value_name = "URL", hide_env_values = true)]
    base_url: Option<String>,
    /// Import only these tags and operations
    #[arg(long, env = "SKILLWAY_ONLY", value_name = "TAG_OR_OPERATION", value_delimiter = ',')]
    only: Vec<String>,
    /// Have every skill send this, such as 'Authorization: Bearer ${TOKEN}'
    #[arg(long, env = "SKILLWAY_HEADER", value_name = "NAME: VALUE", hide_env_values = true)]
    header: Vec<String>,
    /// The folder that a $ref may lead into; by default the document's own
    #[arg(long, env = "SKILLWAY_REF_ROOT", value_name = "DIR")]
    ref_root: Option<PathBuf>,
    /// Overwrite contracts that are there and differ
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    /// Print the report as JSON
    #[arg(long, env = "SKILLWAY_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        let Self::Openapi(command) = self;
        let imported = openapi::import(&command.source, &command.options()?).await;
        let operations = imported.map_err(|why| anyhow!("{}: {why}", command.shown_source()))?;
        let contracts: Vec<_> =
            operations.iter().filter_map(|it| it.contract.as_ref().ok()).collect();
        command.write(&contracts)?;
        if command.json {
            print_as_json(&operations, &contracts);
        } else {
            command.print_report(&operations, &contracts);
        }
        Ok(!contracts.is_empty())
    }
}

impl Openapi {
    fn options(&self) -> anyhow::Result<ImportOptions> {
        let mut options = ImportOptions::default();
        options.domain.clone_from(&self.domain);
        options.base_url.clone_from(&self.base_url);
        options.only.clone_from(&self.only);
        options.ref_root.clone_from(&self.ref_root);
        for header in &self.header {
            let (name, value) =
                header.split_once(':').context("--header must look like 'NAME: VALUE'")?;
            options.headers.push((name.trim().into(), value.trim().into()));
        }
        Ok(options)
    }

    /// A URL may hold a password or a key.
    fn shown_source(&self) -> &str {
        let is_url = self.source.contains("://");
        if is_url && self.source.contains(['@', '?']) { "the document" } else { &self.source }
    }

    fn write(&self, contracts: &[&Contract]) -> anyhow::Result<()> {
        let file = |contract: &&Contract| {
            let value = contract.to_value();
            // Indenting can take a large one past the limit on a file's size.
            let indented =
                Some(format!("{value:#}\n")).filter(|text| text.len() <= MAX_CONTRACT_BYTES);
            (
                self.out.join(format!("{}.contract.json", contract.id())),
                indented.unwrap_or_else(|| value.to_string()),
            )
        };
        let files: Vec<_> = contracts.iter().map(file).collect();
        for (path, text) in files.iter().filter(|_| !self.force) {
            let is_edited = std::fs::read(path).is_ok_and(|there| there != text.as_bytes());
            ensure!(
                !is_edited,
                "{} is there and differs, so nothing was written; use another --out, or --force",
                path.display()
            );
        }
        std::fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot create {}", self.out.display()))?;
        for (path, text) in &files {
            std::fs::write(path, text)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn print_report(&self, operations: &[Imported], contracts: &[&Contract]) {
        for Imported { operation, contract, omissions, .. } in operations {
            match contract {
                Ok(_) => omissions
                    .iter()
                    .for_each(|what| say(format_args!("{operation}: written without {what}"))),
                Err(why) => say(format_args!("{operation}: skipped, because {why}")),
            }
        }
        say(format_args!(
            "Wrote contracts for {} of {} operations to {}.",
            contracts.len(),
            operations.len(),
            self.out.display()
        ));
        let (needed, optional) = variables(contracts);
        if !needed.is_empty() {
            say(format_args!("Set these where the worker runs: {}", needed.join(", ")));
        }
        if !optional.is_empty() {
            say(format_args!("These are optional: {}", optional.join(", ")));
        }
    }
}

fn print_as_json(operations: &[Imported], contracts: &[&Contract]) {
    let entry = |it: &Imported| {
        json!({
            "operation": it.operation,
            "id": it.contract.as_ref().ok().map(Contract::id),
            "skipped": it.contract.as_ref().err(),
            "omissions": it.omissions,
        })
    };
    let (needed, optional) = variables(contracts);
    data(json!({
        "written": contracts.len(),
        "variables": needed,
        "optional_variables": optional,
        "operations": Vec::from_iter(operations.iter().map(entry)),
    }));
}

/// Those that some contract needs, and the others that some can use.
fn variables<'a>(contracts: &[&'a Contract]) -> (Vec<&'a str>, Vec<&'a str>) {
    let mut texts = Vec::new();
    for endpoint in contracts.iter().flat_map(|contract| &contract.spec().endpoints) {
        texts.extend(endpoint.headers.values().chain([&endpoint.url]));
        let clients = endpoint.auth.iter().map(|auth| &auth.oauth2);
        texts.extend(clients.flat_map(|it| [&it.token_url, &it.client_id, &it.client_secret]));
    }
    let references = texts.into_iter().flat_map(|text| text.split("${").skip(1));
    let all: BTreeSet<&str> = references.filter_map(|rest| rest.split('}').next()).collect();
    let optional =
        all.iter().filter_map(|it| Some(it.split_once(":-")?.0)).filter(|name| !all.contains(name));
    (all.iter().copied().filter(|it| !it.contains(":-")).collect(), optional.collect())
}
