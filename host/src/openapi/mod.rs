//! OpenAPI 3 and Swagger 2 documents into contracts, one for each operation.

mod body;
mod document;
mod draft;
mod load;
mod media;
mod operation;
mod parameters;
mod schema;
mod security;
mod swagger;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use document::{Document, snake_case};
use operation::Operation;
use serde_json::Value;
use skillway_contracts::Contract;
use skillway_contracts::text::nearest;

const METHODS: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "trace"];

/// What to use in place of the document's own choices.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The skills' domain; by default it is made from the title.
    pub domain: Option<String>,
    /// Where the API is; by default the first of its `servers`.
    pub base_url: Option<String>,
    /// Tags and operations to import. If it is empty, all are.
    pub only: Vec<String>,
    /// Headers for every request, each as its name and value.
    pub headers: Vec<(String, String)>,
    /// The folder that a `$ref` may lead into; by default the document's own.
    pub ref_root: Option<PathBuf>,
}

/// What became of one operation.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// Such as `GET /orders/{id}`.
    pub operation: String,
    /// Its contract, or why it cannot have one.
    pub contract: Result<Contract, String>,
    /// Optional parts that the contract leaves out.
    pub omissions: Vec<String>,
}

impl Imported {
    fn skipped(operation: String, why: String) -> Self {
        Self { operation, contract: Err(why), omissions: Vec::new() }
    }
}

/// Reads a JSON or YAML document, from a file or a URL.
pub async fn import(source: &str, options: &ImportOptions) -> Result<Vec<Imported>, String> {
    let mut location = load::location_of(source)?;
    let root = load::load(&mut location, options.ref_root.as_deref()).await?;
    let document = Document::new(root, location, options)?;
    let (operations, unreadable) = operations_in(&document)?;

    // Named before they are chosen, so that a name does not depend on `only`.
    let mut taken = HashSet::new();
    let mut named: Vec<_> =
        operations.into_iter().map(|it| (free_name(&it, &mut taken), it)).collect();
    if !options.only.is_empty() {
        check_each_matches(&options.only, &named)?;
        let is_wanted = |label: &String| options.only.iter().any(|wanted| is_same(wanted, label));
        named.retain(|(name, operation)| labels_of(name, operation).iter().any(is_wanted));
    }
    let import = |(name, operation): &(String, Operation)| {
        let mut omissions = Vec::new();
        let contract = operation.contract(name, &mut omissions);
        Imported {
            operation: format!("{} {}", operation.method, operation.path),
            contract,
            omissions,
        }
    };
    Ok(named.iter().map(import).chain(unreadable).collect())
}

/// Returns also those that cannot be read.
fn operations_in(document: &Document) -> Result<(Vec<Operation<'_>>, Vec<Imported>), String> {
    let mut operations = Vec::new();
    let mut unreadable = Vec::new();
    let paths = document.resolve(&document.root["paths"])?.as_object().into_iter().flatten();
    for (path, item) in paths.filter(|(path, _)| !path.starts_with("x-")) {
        let item = match document.resolve(item) {
            Ok(item) => item,
            Err(why) => {
                unreadable.push(Imported::skipped(path.clone(), why));
                continue;
            }
        };
        let spec_of = |method: &str| item.get(method).or_else(|| item.get(method.to_uppercase()));
        for (method, spec) in
            METHODS.into_iter().filter_map(|it| Some((it.to_uppercase(), spec_of(it)?)))
        {
            match document.resolve(spec) {
                Ok(spec) => operations.push(Operation { document, path, method, item, spec }),
                Err(why) => unreadable.push(Imported::skipped(format!("{method} {path}"), why)),
            }
        }
    }
    Ok((operations, unreadable))
}

fn free_name(operation: &Operation, taken: &mut HashSet<String>) -> String {
    let stated =
        operation.spec["operationId"].as_str().map(snake_case).filter(|name| !name.is_empty());
    let stem =
        stated.unwrap_or_else(|| snake_case(&format!("{} {}", operation.method, operation.path)));
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    std::iter::once(stem.clone())
        .chain(numbered)
        .find(|name| taken.insert(name.clone()))
        .unwrap_or_default()
}

/// All that `only` can choose it by.
fn labels_of(name: &str, operation: &Operation) -> Vec<String> {
    let tags = operation.spec["tags"].as_array().into_iter().flatten();
    let written = tags.chain([&operation.spec["operationId"]]).filter_map(Value::as_str);
    let own = [name.to_owned(), format!("{} {}", operation.method, operation.path)];
    written.map(String::from).chain(own).collect()
}

fn is_same(wanted: &str, label: &str) -> bool {
    wanted.trim().to_lowercase() == label.to_lowercase()
}

fn check_each_matches(only: &[String], operations: &[(String, Operation)]) -> Result<(), String> {
    let labels: BTreeSet<String> =
        operations.iter().flat_map(|(name, it)| labels_of(name, it)).collect();
    let Some(unknown) =
        only.iter().find(|wanted| !labels.iter().any(|label| is_same(wanted, label)))
    else {
        return Ok(());
    };
    let near = nearest(unknown, labels.iter().map(String::as_str), 1);
    let advice = near.first().map(|label| format!("; did you mean {label}?")).unwrap_or_default();
    Err(format!("it has no tag or operation {unknown:?}{advice}"))
}
