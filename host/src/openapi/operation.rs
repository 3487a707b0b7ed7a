//! One operation into one contract.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use skillway_contracts::text::clip;
use skillway_contracts::{Contract, MAX_CONTRACT_BYTES, parse_version};

use super::draft::Draft;
use super::media::{Media, is_file};
use super::schema::{Converter, Direction};
use super::security::credentials;
use super::{Document, body, parameters, swagger};
use crate::schema_repair::repair;

const MAX_DESCRIPTION_BYTES: usize = 2000;

pub(super) struct Operation<'a> {
    pub(super) document: &'a Document,
    pub(super) path: &'a str,
    /// In upper case.
    pub(super) method: String,
    /// What it shares with the others on its path.
    pub(super) item: &'a Value,
    pub(super) spec: &'a Value,
}

fn check(document: &Value) -> Result<Contract, String> {
    let contract = Contract::from_value(document.clone());
    contract.and_then(|it| it.compile().map(|_| it)).map_err(|error| error.to_string())
}

/// Checks `document`, after repairing the schema at `key` if it needs that.
fn check_or_repair(
    document: &mut Value,
    key: &str,
    omissions: &mut Vec<String>,
) -> Result<Contract, String> {
    check(document).or_else(|why| {
        if document.to_string().len() > MAX_CONTRACT_BYTES {
            return Err(why);
        }
        let assumed = repair(&mut document[key]);
        if assumed.is_empty() {
            return Err(why);
        }
        let contract = check(document)?;
        omissions
            .push(format!("what is unsound in its {key} ({})", Vec::from_iter(assumed).join("; ")));
        Ok(contract)
    })
}

impl Operation<'_> {
    /// Adds to `omissions` the optional parts that the contract leaves out.
    pub(super) fn contract(
        &self,
        name: &str,
        omissions: &mut Vec<String>,
    ) -> Result<Contract, String> {
        if ["HEAD", "OPTIONS", "TRACE"].contains(&self.method.as_str()) {
            return Err(format!("a skill cannot use {}", self.method));
        }
        let mut parameters = self.parameters()?;
        let upgraded;
        let mut spec = self.spec;
        if self.document.is_swagger() {
            upgraded = swagger::upgrade_operation(self.document, spec, &parameters)?;
            spec = &upgraded;
            parameters = spec["parameters"].as_array().into_iter().flatten().collect();
        }

        let mut draft = Draft::new(self.document, &self.method, self.path);
        let base_url = self.base_url();
        let credentials = credentials(self.document, spec, &base_url)?;
        omissions.extend(
            credentials.undefined.iter().map(|name| {
                format!("the security scheme {name}, which the document does not define")
            }),
        );
        draft.endpoint["headers"] = credentials.headers.into();
        if let Some(oauth2) = credentials.oauth2 {
            draft.endpoint["auth"] = json!({"oauth2": oauth2});
        }
        omissions.extend(parameters::add_all(&mut draft, &parameters, &credentials.query)?);
        body::add(&mut draft, &spec["requestBody"])?;
        let output = self.add_replies(&mut draft, &spec["responses"])?;
        let mut url = base_url + &draft.path;
        for pair in credentials.query {
            url += &format!("{}{pair}", if url.contains('?') { '&' } else { '?' });
        }
        draft.endpoint["url"] = url.into();
        let (endpoint, input) = draft.finish()?;
        self.document.check_variables(&endpoint)?;

        let mut document = json!({
            "domain": self.document.domain,
            "name": name,
            "version": self.version(),
            "description": self.description(),
            "endpoints": [endpoint],
            "input_schema": input,
        });
        let without_output = check_or_repair(&mut document, "input_schema", omissions)?;
        let Some(output) = output else { return Ok(without_output) };
        let with_output = output.and_then(|schema| {
            document["output_schema"] = schema;
            // Few APIs answer exactly as their documents say.
            document["result_check"] = "report".into();
            check_or_repair(&mut document, "output_schema", omissions)
        });
        Ok(with_output.unwrap_or_else(|why| {
            omissions.push(format!("the result's schema: {why}"));
            without_output
        }))
    }

    /// Its own replace those of its path.
    fn parameters(&self) -> Result<Vec<&Value>, String> {
        let mut by_name = IndexMap::new();
        for parameter in [self.item, self.spec]
            .into_iter()
            .filter_map(|it| it["parameters"].as_array())
            .flatten()
        {
            let parameter = self.document.resolve(parameter)?;
            by_name.insert((parameter["in"].as_str(), parameter["name"].as_str()), parameter);
        }
        Ok(by_name.into_values().collect())
    }

    fn description(&self) -> String {
        let texts =
            ["summary", "description"].into_iter().filter_map(|key| self.spec[key].as_str());
        let texts: IndexSet<&str> = texts.map(str::trim).filter(|text| !text.is_empty()).collect();
        if texts.is_empty() {
            return format!("{} {}", self.method, self.path);
        }
        clip(&Vec::from_iter(texts).join("\n\n"), MAX_DESCRIPTION_BYTES).into()
    }

    /// An API's own version is often a date, and then says nothing of compatibility.
    fn version(&self) -> String {
        let stated = self.document.root["info"]["version"]
            .as_str()
            .and_then(|text| parse_version(text).ok());
        let semantic =
            stated.filter(|it| it.pre.is_empty() && (it.major, it.minor, it.patch) != (0, 0, 0));
        semantic.map_or_else(|| "1.0.0".into(), |version| version.to_string())
    }

    fn base_url(&self) -> String {
        let levels = [self.spec, self.item, &self.document.root];
        let server =
            levels.into_iter().find_map(|level| level["servers"].get(0)).unwrap_or(&Value::Null);
        let variables = server["variables"].as_object().into_iter().flatten();
        let fill = |url: String, (name, variable): (&String, &Value)| {
            let default = &variable["default"];
            url.replace(
                &format!("{{{name}}}"),
                &default.as_str().map_or_else(|| default.to_string(), String::from),
            )
        };
        let stated = || variables.fold(server["url"].as_str().unwrap_or_default().into(), fill);
        let url = self
            .document
            .options
            .base_url
            .clone()
            .unwrap_or_else(|| self.document.absolute(&stated()));
        url.trim_end_matches('/').into()
    }

    /// Says what the source is asked for and may answer. Returns the schema of a success, if all agree on one.
    fn add_replies(
        &self,
        draft: &mut Draft,
        responses: &Value,
    ) -> Result<Option<Result<Value, String>>, String> {
        let mut schemas = Vec::new();
        let mut accepted = IndexSet::new();
        let mut is_only_json = true;
        for (_, response) in responses
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(status, _)| status.starts_with('2'))
        {
            let response = self.document.resolve(response)?;
            let json = Media::json_in(response)
                .filter(|it| !self.document.resolve(it.schema).is_ok_and(is_file));
            match json {
                Some(json) => accepted.extend((!json.is_a_range()).then_some(json.media_type)),
                None => accepted.extend(Media::all_in(response).map(|it| it.media_type)),
            }
            is_only_json &= json.is_some_and(|it| !it.is("*/*"));
            schemas.push(json.map(|it| it.schema).filter(|schema| schema.is_object()));
        }
        if !is_only_json || schemas.is_empty() {
            draft.endpoint["reply"] = "any".into();
        }
        if accepted.iter().any(|media_type| *media_type != "application/json") {
            draft.set_header_unless_fixed("Accept", &Vec::from_iter(accepted).join(", "));
        }
        schemas.dedup();
        let [Some(schema)] = schemas[..] else { return Ok(None) };
        let mut converter = Converter::new(self.document, Direction::Response);
        let converted = converter.convert(schema);
        Ok(Some(converter.finish(converted)))
    }
}
