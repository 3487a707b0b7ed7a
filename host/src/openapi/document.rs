//! A document with all its files, and finding things in it.

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::load::FILES;
use super::{ImportOptions, swagger};
use crate::environment::replace_variables;

const MAX_REFERENCE_CHAIN: usize = 32;
const MAX_PARTS: usize = 200;

pub(super) struct Document {
    pub(super) root: Value,
    pub(super) domain: String,
    pub(super) options: ImportOptions,
    location: Url,
}

impl Document {
    pub(super) fn new(root: Value, location: Url, options: &ImportOptions) -> Result<Self, String> {
        let title = snake_case(root["info"]["title"].as_str().unwrap_or_default());
        let from_title = Vec::from_iter(title.split('_').take(2)).join("_");
        let domain = options.domain.clone().or(Some(from_title).filter(|it| !it.is_empty()));
        let mut document = Self {
            root,
            domain: domain.unwrap_or_else(|| "api".into()),
            options: options.clone(),
            location,
        };
        if document.is_swagger() {
            swagger::upgrade_root(&mut document.root);
        } else if !document.has_version("openapi", '3') {
            return Err("it has neither \"openapi\": \"3.x\" nor \"swagger\": \"2.0\"".into());
        }
        Ok(document)
    }

    /// In YAML it is often a number.
    fn has_version(&self, key: &str, major: char) -> bool {
        self.root[key].to_string().trim_matches('"').starts_with(major)
    }

    pub(super) fn is_swagger(&self) -> bool {
        self.has_version("swagger", '2')
    }

    pub(super) fn lookup(&self, reference: &str) -> Result<&Value, String> {
        let pointer = percent_decode_str(reference.trim_start_matches('#')).decode_utf8_lossy();
        self.root.pointer(&pointer).ok_or_else(|| {
            let in_other_file =
                pointer.strip_prefix(&format!("/{FILES}/")).and_then(|rest| rest.split_once('/'));
            let why_unread = in_other_file
                .and_then(|(number, _)| self.root[FILES][number.parse::<usize>().ok()?].as_str());
            let place = in_other_file.map_or(reference, |(_, place)| place);
            why_unread
                .map_or_else(|| format!("it refers to {place}, which does not exist"), String::from)
        })
    }

    /// What `value` stands for, once any `$ref` is followed.
    pub(super) fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_REFERENCE_CHAIN {
            match value["$ref"].as_str() {
                Some(reference) => value = self.lookup(reference)?,
                None => return Ok(value),
            }
        }
        Err("its references go round in a circle".into())
    }

    /// A schema, and those that it is composed of or refers to.
    pub(super) fn parts_of<'a>(&'a self, schema: &'a Value) -> Vec<&'a Value> {
        self.parts_by(&["allOf", "anyOf", "oneOf"], schema)
    }

    /// The same, by way of only these keywords.
    pub(super) fn parts_by<'a>(&'a self, keywords: &[&str], schema: &'a Value) -> Vec<&'a Value> {
        let mut parts = vec![schema];
        for index in 0..MAX_PARTS {
            let Some(&part) = parts.get(index) else { break };
            parts.extend(part["$ref"].as_str().and_then(|reference| self.lookup(reference).ok()));
            parts.extend(keywords.iter().filter_map(|it| part[it].as_array()).flatten());
        }
        parts
    }

    /// The properties of all of those.
    pub(super) fn fields_of<'a>(&'a self, schema: &'a Value) -> IndexMap<&'a String, &'a Value> {
        self.parts_of(schema)
            .into_iter()
            .filter_map(|part| part["properties"].as_object())
            .flatten()
            .collect()
    }

    /// Whether `schema` says that a value may have the type `name`.
    pub(super) fn may_be(&self, name: &str, schema: &Value) -> bool {
        self.parts_of(schema).iter().any(|part| match &part["type"] {
            Value::Array(names) => names.contains(&name.into()),
            Value::Null => {
                part.get(if name == "object" { "properties" } else { "items" }).is_some()
            }
            only => only == name,
        })
    }

    /// A relative server is where the document came from, or for a file wherever a variable says.
    pub(super) fn absolute(&self, server: &str) -> String {
        // A placeholder that its authors' tools did not fill in.
        if server.contains("${") {
            return format!("${{{}}}", self.variable("base url"));
        }
        if server.contains("://") {
            return server.into();
        }
        let beside_document = self.location.join(if server.is_empty() { "/" } else { server });
        match beside_document.ok().filter(|_| self.location.scheme() != "file") {
            Some(url) => format!("{}{}", url.origin().ascii_serialization(), url.path()),
            None if server.starts_with("//") => format!("https:{server}"),
            None => format!(
                "${{{}}}/{}",
                self.variable("base url"),
                server.trim_start_matches(['.', '/'])
            ),
        }
    }

    /// A document is someone else's text, so it must not choose which of the worker's variables are sent.
    pub(super) fn check_variables(&self, endpoint: &Value) -> Result<(), String> {
        let own_prefix = self.variable("") + "_";
        let headers = self.options.headers.iter().map(|(_, value)| value);
        let given = Vec::from_iter(headers.chain(&self.options.base_url));
        let check = |name: &str| {
            let is_given = given.iter().any(|text| text.contains(&format!("${{{name}}}")));
            if is_given || name.starts_with(&own_prefix) {
                return Ok(String::new());
            }
            Err(format!("it would read the worker's variable {name}"))
        };
        let filled = [&endpoint["url"], &endpoint["headers"], &endpoint["auth"]];
        filled.into_iter().try_for_each(|it| replace_variables(&it.to_string(), check).map(drop))
    }

    /// The name of an environment variable for this API.
    pub(super) fn variable(&self, what: &str) -> String {
        let words = snake_case(&format!("{} {what}", self.domain));
        // Shells take only ASCII, and two APIs must not come to share a credential.
        let spell = |c: char| if c.is_ascii() { c.into() } else { format!("U{:04X}", c as u32) };
        words.to_uppercase().chars().map(spell).collect()
    }
}

/// `getOrderByID` and `orders/get-by-id` both become words joined by `_`.
pub(super) fn snake_case(text: &str) -> String {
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
