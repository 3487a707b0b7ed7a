//! The arguments and the endpoint of a contract, as an operation's parts add to them.

use serde_json::{Map, Value, json};

use super::Document;
use super::schema::{Converter, Direction};

pub(super) struct Draft<'a> {
    pub(super) document: &'a Document,
    /// In upper case.
    pub(super) method: String,
    pub(super) path: String,
    pub(super) endpoint: Value,
    converter: Converter<'a>,
    properties: Map<String, Value>,
    required: Vec<Value>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(document: &'a Document, method: &str, path: &str) -> Self {
        Self {
            document,
            method: method.into(),
            // Some documents tell operations on one path apart by a fragment, which is never sent.
            path: path.split('#').next().unwrap_or_default().replace("${", "%24{"),
            endpoint: json!({"method": method, "url": ""}),
            converter: Converter::new(document, Direction::Request),
            properties: Map::new(),
            required: Vec::new(),
        }
    }

    /// Whether arguments with no placement go into the query, and not into the body.
    pub(super) fn has_no_usual_body(&self) -> bool {
        ["GET", "DELETE"].contains(&self.method.as_str())
    }

    pub(super) fn has(&self, argument: &str) -> bool {
        self.properties.contains_key(argument)
    }

    pub(super) fn is_absent(&self, property: &Value) -> bool {
        self.converter.is_absent(property)
    }

    /// A name for an argument that no other has.
    pub(super) fn free_name(&self, wanted: &str, place: &str) -> String {
        let numbered = (2..).map(|number| format!("{place}_{wanted}_{number}"));
        let mut candidates =
            [wanted.to_owned(), format!("{place}_{wanted}")].into_iter().chain(numbered);
        candidates.find(|name| !self.has(name)).unwrap_or_default()
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        schema: &Value,
        description: &Value,
        is_required: bool,
    ) {
        let mut schema = self.converter.convert(schema);
        if schema.is_object() && description.is_string() {
            schema["description"] = description.clone();
        }
        self.properties.insert(name.into(), schema);
        self.required.extend(is_required.then(|| name.into()));
    }

    /// From now on, a binary string in a schema is a file that the caller gives.
    pub(super) fn take_files(&mut self) {
        self.converter.takes_files = true;
    }

    pub(super) fn place(&mut self, argument: &str, placement: Value) {
        self.endpoint["arguments"][argument] = placement;
    }

    pub(super) fn has_header(&self, name: &str) -> bool {
        let mut fixed = self.endpoint["headers"].as_object().into_iter().flat_map(Map::keys);
        fixed.any(|header| header.eq_ignore_ascii_case(name))
    }

    pub(super) fn set_header_unless_fixed(&mut self, name: &str, value: &str) {
        if !self.has_header(name) {
            self.endpoint["headers"][name] = value.into();
        }
    }

    /// Returns the endpoint, and the arguments' schema.
    pub(super) fn finish(mut self) -> Result<(Value, Value), String> {
        if let Some(keys) = self.endpoint.as_object_mut() {
            keys.retain(|_, value| *value != json!({}));
        }
        let input =
            json!({"type": "object", "properties": self.properties, "required": self.required});
        Ok((self.endpoint, self.converter.finish(input)?))
    }
}
