//! OpenAPI 3.0 and 3.1 into contracts, one for each operation.

mod operation;
mod schema;
mod security;

use std::collections::HashSet;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use skillway_contracts::{Contract, json};

use operation::Operation;

const MAX_DOCUMENT_BYTES: u64 = 64 << 20;
const METHODS: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "trace"];

/// What to use in place of the document's own choices.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The skills' domain; by default it is made from the title.
    pub domain: Option<String>,
    /// Where the API is; by default the first of its `servers`.
    pub base_url: Option<String>,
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

struct Document {
    root: Value,
    domain: String,
    base_url: Option<String>,
}

/// Reads a JSON or YAML document. It never follows a `$ref` to another file or to a network.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Vec<Imported>, String> {
    if path.metadata().map_err(|error| error.to_string())?.len() > MAX_DOCUMENT_BYTES {
        return Err(format!("it is over the limit of {MAX_DOCUMENT_BYTES} bytes"));
    }
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
    let root = match path.extension().is_some_and(|extension| extension == "json") {
        true => json::parse_file(text.as_bytes()).map_err(|error| format!("not JSON: {error}"))?,
        false => json::parse_yaml(&text).map_err(|error| format!("not YAML: {error}"))?,
    };
    if !root["openapi"].to_string().trim_matches('"').starts_with("3.") {
        return Err(
            "it has no \"openapi\": \"3.x\". Convert a Swagger 2 document to OpenAPI 3 first"
                .into(),
        );
    }
    let from_title = || {
        snake_case(root["info"]["title"].as_str().unwrap_or_default())
            .split('_')
            .take(2)
            .collect::<Vec<_>>()
            .join("_")
    };
    let domain = options
        .domain
        .clone()
        .or_else(|| Some(from_title()).filter(|title| !title.is_empty()))
        .unwrap_or_else(|| "api".into());
    let document = Document { root, domain, base_url: options.base_url.clone() };

    let (mut imported, mut taken) = (Vec::new(), HashSet::new());
    for (path, item) in document.root["paths"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(path, _)| !path.starts_with("x-"))
    {
        let item = match document.resolve(item) {
            Ok(item) => item,
            Err(why) => {
                imported.push(Imported {
                    operation: path.clone(),
                    contract: Err(why),
                    omissions: Vec::new(),
                });
                continue;
            }
        };
        for (method, spec) in
            METHODS.into_iter().filter_map(|method| Some((method, item.get(method)?)))
        {
            let stated =
                spec["operationId"].as_str().map(snake_case).filter(|name| !name.is_empty());
            let stem = stated.unwrap_or_else(|| snake_case(&format!("{method} {path}")));
            let candidates =
                std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
            let name =
                candidates.into_iter().find(|name| taken.insert(name.clone())).unwrap_or_default();
            imported.push(Operation::new(&document, path, method, item, spec).import(&name));
        }
    }
    Ok(imported)
}

impl Document {
    fn lookup(&self, reference: &str) -> Result<&Value, String> {
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            format!("it refers to {reference}, outside the document; bundle it first")
        })?;
        self.root
            .pointer(&percent_decode_str(pointer).decode_utf8_lossy())
            .ok_or_else(|| format!("it refers to {reference}, which does not exist"))
    }

    /// What `value` stands for, once any `$ref` is followed.
    fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..32 {
            match value["$ref"].as_str() {
                Some(reference) => value = self.lookup(reference)?,
                None => return Ok(value),
            }
        }
        Err("its references go round in a circle".into())
    }

    /// The name of an environment variable for this API.
    fn variable(&self, what: &str) -> String {
        snake_case(&format!("{} {what}", self.domain))
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    }
}

/// `getOrderByID` and `orders/get-by-id` both become words joined by `_`.
fn snake_case(text: &str) -> String {
    let (mut spaced, mut after_lowercase) = (String::new(), false);
    for c in text.chars().take(120) {
        spaced.extend((after_lowercase && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
        after_lowercase = c.is_lowercase();
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("_")
}
