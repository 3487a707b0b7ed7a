//! One operation into one contract.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use skillway_contracts::text::{clip, list};
use skillway_contracts::{Contract, parse_version};

use super::schema::{Converter, Direction};
use super::security::credentials;
use super::{Document, Imported};

const FORM: &str = "application/x-www-form-urlencoded";

pub(super) struct Operation<'a> {
    document: &'a Document,
    path: String,
    method: String,
    item: &'a Value,
    spec: &'a Value,
    converter: Converter<'a>,
    properties: Map<String, Value>,
    required: Vec<Value>,
    endpoint: Value,
    omissions: Vec<String>,
}

fn is_json(media_type: &str) -> bool {
    let bare = media_type.split(';').next().unwrap_or_default().trim();
    bare.ends_with("/json") || bare.ends_with("+json") || bare == "*/*"
}

/// The first of a `content` object's media types that `fits`, and its schema.
fn media(holder: &Value, fits: impl Fn(&str) -> bool) -> Option<(&String, &Value)> {
    holder["content"]
        .as_object()?
        .iter()
        .find(|(media_type, _)| fits(media_type))
        .map(|(media_type, media)| (media_type, &media["schema"]))
}

fn media_types(holder: &Value) -> String {
    list(holder["content"].as_object().into_iter().flat_map(Map::keys), 3)
}

impl<'a> Operation<'a> {
    pub(super) fn new(
        document: &'a Document,
        path: &str,
        method: &str,
        item: &'a Value,
        spec: &'a Value,
    ) -> Self {
        let (method, converter) =
            (method.to_uppercase(), Converter::new(document, Direction::Request));
        let (properties, required, omissions) = Default::default();
        let endpoint = json!({"method": method, "url": ""});
        Self {
            document,
            path: path.into(),
            method,
            item,
            spec,
            converter,
            properties,
            required,
            endpoint,
            omissions,
        }
    }

    pub(super) fn import(mut self, name: &str) -> Imported {
        let operation = format!("{} {}", self.method, self.path);
        Imported { contract: self.contract(name), operation, omissions: self.omissions }
    }

    fn contract(&mut self, name: &str) -> Result<Contract, String> {
        if ["HEAD", "OPTIONS", "TRACE"].contains(&self.method.as_str()) {
            return Err(format!("a skill cannot use {}", self.method));
        }
        let credentials = credentials(self.document, self.spec)?;
        self.endpoint["headers"] = credentials.headers.into();
        self.add_parameters(&credentials.query)?;
        self.add_body()?;
        let output = self.output()?;
        let query = if credentials.query.is_empty() {
            String::new()
        } else {
            format!("?{}", credentials.query.join("&"))
        };
        // Some documents tell operations on one path apart by a fragment, which is never sent.
        self.endpoint["url"] = format!(
            "{}{}{query}",
            self.base_url(),
            self.path.split('#').next().unwrap_or_default()
        )
        .into();
        self.endpoint
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|_, value| *value != json!({})));

        let input =
            json!({"type": "object", "properties": self.properties, "required": self.required});
        let input = std::mem::replace(
            &mut self.converter,
            Converter::new(self.document, Direction::Request),
        )
        .finish(input)?;
        let texts: Vec<&str> = ["summary", "description"]
            .iter()
            .filter_map(|key| self.spec[key].as_str())
            .map(str::trim)
            .collect();
        // An API's own version is often a date, and then says nothing of compatibility.
        let version = self.document.root["info"]["version"]
            .as_str()
            .and_then(|text| parse_version(text).ok());
        let version = version.filter(|version| {
            version.pre.is_empty() && (version.major, version.minor, version.patch) != (0, 0, 0)
        });
        let mut document = json!({
            "domain": self.document.domain, "name": name, "version": version.map_or_else(|| "1.0.0".into(), |version| version.to_string()),
            "description": clip(&texts.join("\n\n"), 2000), "endpoints": [self.endpoint], "input_schema": input,
        });
        let check = |document: &Value| {
            Contract::from_value(document.clone())
                .and_then(|contract| contract.compile().map(|_| contract))
        };
        let without_output = check(&document).map_err(|error| error.to_string())?;
        let Some(output) = output else { return Ok(without_output) };
        let with_output = output.and_then(|schema| {
            document["output_schema"] = schema;
            check(&document).map_err(|error| error.to_string())
        });
        Ok(with_output.unwrap_or_else(|why| {
            self.omissions.push(format!("the result's schema: {why}"));
            without_output
        }))
    }

    fn base_url(&self) -> String {
        let server = [self.spec, self.item, &self.document.root]
            .into_iter()
            .find_map(|level| level["servers"].get(0))
            .unwrap_or(&Value::Null);
        let variables = server["variables"].as_object().into_iter().flatten();
        let fill = |url: String, (name, variable): (&String, &Value)| {
            url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or_default())
        };
        let url = self.document.base_url.clone().unwrap_or_else(|| {
            variables.fold(server["url"].as_str().unwrap_or_default().into(), fill)
        });
        let url = url.trim_end_matches('/');
        match url.contains("://") || url.starts_with("${") {
            true => url.into(),
            false => format!(
                "${{{}}}{}",
                self.document.variable("base url"),
                url.trim_start_matches('.')
            ),
        }
    }

    /// A name for an argument that no other has.
    fn free_name(&self, wanted: &str, place: &str) -> String {
        let candidates = [wanted.to_owned(), format!("{place}_{wanted}")]
            .into_iter()
            .chain((2..).map(|n| format!("{place}_{wanted}_{n}")));
        candidates.into_iter().find(|name| !self.properties.contains_key(name)).unwrap_or_default()
    }

    fn add(&mut self, name: &str, schema: &Value, description: &Value, is_required: bool) {
        let mut schema = self.converter.convert(schema);
        if schema.is_object() && description.is_string() {
            schema["description"] = description.clone();
        }
        self.properties.insert(name.into(), schema);
        self.required.extend(is_required.then(|| name.into()));
    }

    /// Leaves out an optional part. A required one rules the operation out.
    fn omit(&mut self, what: String, is_required: bool) -> Result<(), String> {
        if is_required {
            return Err(format!("it needs {what}"));
        }
        self.omissions.push(what);
        Ok(())
    }

    fn add_parameters(&mut self, secret_query: &[String]) -> Result<(), String> {
        let mut parameters = IndexMap::new();
        for parameter in [self.item, self.spec]
            .into_iter()
            .filter_map(|level| level["parameters"].as_array())
            .flatten()
        {
            let parameter = self.document.resolve(parameter)?;
            parameters.insert(
                (
                    parameter["in"].as_str().unwrap_or_default(),
                    parameter["name"].as_str().unwrap_or_default(),
                ),
                parameter,
            );
        }
        // The path's names come first, since the URL uses them as they are.
        parameters.sort_by_key(|(place, _), _| *place != "path");
        for ((place, name), parameter) in parameters {
            let is_ours = |header: &str| header.eq_ignore_ascii_case(name);
            let fixed_headers = self.endpoint["headers"]
                .as_object()
                .into_iter()
                .flat_map(Map::keys)
                .map(String::as_str);
            let is_fixed = match place {
                "header" => fixed_headers
                    .chain(["accept", "content-type", "content-length", "authorization", "host"])
                    .any(is_ours),
                _ => {
                    place == "query"
                        && secret_query.iter().any(|pair| pair.split('=').next() == Some(name))
                }
            };
            if !is_fixed {
                self.add_parameter(place, name, parameter)?;
            }
        }
        let holes = self
            .path
            .split('{')
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
            .map(|(name, _)| name.to_owned());
        for undeclared in
            holes.filter(|name| !self.properties.contains_key(name)).collect::<Vec<_>>()
        {
            self.add(&undeclared, &json!({"type": "string"}), &Value::Null, true);
        }
        Ok(())
    }

    fn add_parameter(&mut self, place: &str, name: &str, parameter: &Value) -> Result<(), String> {
        let is_required = place == "path" || parameter["required"] == true;
        let as_json = media(parameter, is_json).map(|found| found.1);
        let schema = as_json.unwrap_or(&parameter["schema"]);
        let (kind, style) = (&self.document.resolve(schema)?["type"], parameter["style"].as_str());
        let is = |wanted: &str| {
            kind == wanted || kind.as_array().is_some_and(|kinds| kinds.contains(&wanted.into()))
        };
        let obstacle = match (place, style) {
            ("path" | "query" | "header", Some(style @ ("deepObject" | "matrix" | "label"))) => {
                Some(format!("in the style {style}"))
            }
            ("path" | "query" | "header", _) if is("object") && as_json.is_none() => {
                Some("an object".into())
            }
            ("path", _) if is("array") => Some("an array".into()),
            ("path" | "query" | "header", _) => None,
            _ => Some("not sent".into()),
        };
        if let Some(obstacle) = obstacle {
            return self
                .omit(format!("the {place} parameter {name}, which is {obstacle}"), is_required);
        }
        let argument = self.free_name(name, place);
        self.add(&argument, schema, &parameter["description"], is_required);

        let mut placement = json!({"in": place});
        if argument != name {
            placement["name"] = name.into();
        }
        let explodes =
            parameter["explode"].as_bool().unwrap_or(style.is_none_or(|style| style == "form"));
        if place == "query" && is("array") && !explodes {
            placement["separator"] = match style {
                Some("spaceDelimited") => " ",
                Some("pipeDelimited") => "|",
                _ => ",",
            }
            .into();
        }
        let is_usual = placement == json!({"in": "query"})
            && ["GET", "DELETE"].contains(&self.method.as_str());
        if place != "path" && !is_usual {
            self.endpoint["arguments"][argument] = placement;
        }
        Ok(())
    }

    fn add_body(&mut self) -> Result<(), String> {
        let body = self.document.resolve(&self.spec["requestBody"])?;
        if self.method == "GET" || body["content"].as_object().is_none_or(Map::is_empty) {
            return Ok(());
        }
        let Some((media_type, schema)) =
            media(body, is_json).or_else(|| media(body, |media_type| media_type.starts_with(FORM)))
        else {
            // Documents often leave `required` off a body that is the whole point of the call.
            return Err(format!(
                "its body is {}, and a skill sends JSON or a form",
                media_types(body)
            ));
        };
        let (resolved, is_form) = (self.document.resolve(schema)?, media_type.starts_with(FORM));
        if is_form {
            self.endpoint["form"] = true.into();
        } else if media_type.contains("+json") {
            self.endpoint["headers"]["Content-Type"] = media_type.as_str().into();
        }
        let is_plain = |keyword: &String| {
            !["allOf", "anyOf", "oneOf", "patternProperties"].contains(&keyword.as_str())
        };
        let is_flat = resolved.as_object().is_some_and(|keywords| keywords.keys().all(is_plain))
            && resolved.get("additionalProperties").is_none_or(|others| *others == false);
        let fields = resolved["properties"].as_object().filter(|fields| {
            is_flat && fields.keys().all(|name| !self.properties.contains_key(name))
        });
        // A name that the path or query has too must not be merged with it, so then the body stays apart.
        let Some(fields) = fields.filter(|_| self.method != "DELETE") else {
            let argument = self.free_name("body", "request");
            self.add(&argument, schema, &body["description"], body["required"] == true);
            self.endpoint["arguments"][argument] = json!({"in": "body"});
            return Ok(());
        };
        for (name, field) in fields {
            let is_required = resolved["required"]
                .as_array()
                .is_some_and(|names| names.contains(&name.as_str().into()));
            let target = self.document.resolve(field)?;
            let is_nested = |schema: &Value| {
                self.document.resolve(schema).is_ok_and(|schema| schema["type"] == "object")
            };
            let mut alternatives = ["anyOf", "oneOf"]
                .into_iter()
                .filter_map(|keyword| target[keyword].as_array())
                .flatten()
                .chain([target]);
            if is_form
                && alternatives.any(|schema| is_nested(schema) || is_nested(&schema["items"]))
            {
                self.omit(format!("the form field {name}, which is nested"), is_required)?;
            } else if target["readOnly"] != true {
                self.add(name, field, &Value::Null, is_required);
            }
        }
        Ok(())
    }

    /// The schema of a success, if all successes agree on one.
    fn output(&self) -> Result<Option<Result<Value, String>>, String> {
        let successes = self.spec["responses"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(status, _)| status.starts_with('2'));
        let mut schemas = Vec::new();
        for (_, response) in successes {
            let response = self.document.resolve(response)?;
            let has_content =
                response["content"].as_object().is_some_and(|content| !content.is_empty());
            if has_content
                && media(response, |media_type| {
                    is_json(media_type) || media_type.starts_with("text/plain")
                })
                .is_none()
            {
                return Err(format!(
                    "it answers with {}, and a result is JSON or plain text",
                    media_types(response)
                ));
            }
            schemas.push(
                media(response, is_json).map(|found| found.1).filter(|schema| schema.is_object()),
            );
        }
        schemas.dedup();
        let [Some(schema)] = schemas[..] else { return Ok(None) };
        let mut converter = Converter::new(self.document, Direction::Response);
        let converted = converter.convert(schema);
        Ok(Some(converter.finish(converted)))
    }
}
