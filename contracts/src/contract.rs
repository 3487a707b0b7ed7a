//! Reading a contract from JSON or YAML.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use schemars::transform::RecursiveTransform;
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::check::{Problem, Schema};
use crate::id::DEFAULT_DOMAIN;
use crate::json::{self, Strict};
use crate::long_integers::LongInteger;
use crate::model::{Effect, Method, RetryPolicy, Spec, Validation};
use crate::{Checker, SkillId, expression, long_integers, parse_version, rules, secrets};

/// The largest contract, in bytes. etcd takes requests of up to 1.5 MiB.
pub const MAX_CONTRACT_BYTES: usize = 512 << 10;

/// A sound contract. Clones share their content.
#[derive(Clone, Debug)]
pub struct Contract(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    id: SkillId,
    version: Version,
    spec: Spec,
    text: String,
    digest: String,
}

/// Why a document is not a contract.
#[derive(Debug)]
#[non_exhaustive]
pub struct ContractError {
    /// Each with a JSON Pointer into the document, or with a line and column in its message.
    pub problems: Vec<Problem>,
}

impl std::error::Error for ContractError {}

impl fmt::Display for ContractError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<&str> =
            self.problems.iter().map(|problem| problem.message.as_str()).collect();
        f.write_str(&messages.join(". "))
    }
}

impl ContractError {
    pub(crate) fn whole(cause: impl fmt::Display) -> Self {
        Self { problems: vec![Problem::new("", cause.to_string())] }
    }

    fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }
}

/// The JSON Schema of the contract format. Contracts are checked against this very schema.
pub fn format_schema() -> Value {
    let close = |schema: &mut schemars::Schema| {
        if schema.get("properties").is_some() {
            schema.insert("patternProperties".into(), json!({"^x-": true}));
            schema.insert("additionalProperties".into(), false.into());
        }
    };
    let settings = schemars::generate::SchemaSettings::draft2020_12()
        .with_transform(RecursiveTransform(close));
    let mut schema = settings.into_generator().into_root_schema_for::<Spec>().to_value();
    schema["properties"]["$schema"] =
        json!({"description": "Where your editor finds this schema.", "type": "string"});
    schema
}

static FORMAT: LazyLock<Schema> = LazyLock::new(|| {
    Schema::compile(format_schema().into(), Validation::Schema)
        .expect("the derived schema is valid")
});

/// Read as absent, one would run its step every time.
fn empty_conditions(document: &Value) -> Vec<Problem> {
    let steps = document["flow"]["steps"].as_array().into_iter().flatten().enumerate();
    let empty = steps.filter(|(_, step)| step.get("when").is_some_and(Value::is_null));
    let flaw = "is empty; write a condition there, and in YAML quote it";
    empty
        .map(|(index, _)| {
            Problem::about(&format!("/flow/steps/{index}/when"), "the contract", flaw.to_owned())
        })
        .collect()
}

fn within_limit(bytes: usize) -> Result<(), ContractError> {
    match bytes > MAX_CONTRACT_BYTES {
        true => Err(ContractError::whole(format!(
            "a contract may take at most {MAX_CONTRACT_BYTES} bytes"
        ))),
        false => Ok(()),
    }
}

fn refuse_long_integer(found: Vec<LongInteger>, document: &Value) -> Result<(), ContractError> {
    let Some(LongInteger { line, .. }) = long_integers::first_that_matters(found, document) else {
        return Ok(());
    };
    Err(ContractError::whole(format!(
        "line {line}: an integer past 64 bits would be rounded in a contract; make it a string"
    )))
}

impl Contract {
    /// Reads a file: YAML if it ends in `.yaml` or `.yml`, otherwise JSON, which may have comments.
    pub fn from_file(path: &Path) -> Result<Self, ContractError> {
        let size = std::fs::metadata(path).map_err(ContractError::whole)?.len();
        within_limit(usize::try_from(size).unwrap_or(usize::MAX))?;
        let text = crate::text::read_file(path).map_err(ContractError::whole)?;
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("yaml" | "yml") => Self::from_yaml(&text),
            _ => {
                let document = json::parse_edited(&text)
                    .map_err(|error| ContractError::whole(format!("not JSON: {error}")))?;
                Self::check_integers(&text, &document)?;
                Self::from_value(document)
            }
        }
    }

    /// Refuses a `document` that has lost digits since it was the text `json`.
    pub fn check_integers(json: &str, document: &Value) -> Result<(), ContractError> {
        refuse_long_integer(long_integers::in_json(json), document)
    }

    /// Reads JSON.
    pub fn from_json(bytes: &[u8]) -> Result<Self, ContractError> {
        within_limit(bytes.len())?;
        let document = json::parse_file(bytes)
            .map_err(|error| ContractError::whole(format!("not JSON: {error}")))?;
        Self::check_integers(&String::from_utf8_lossy(bytes), &document)?;
        Self::from_value(document)
    }

    /// Reads YAML. As in YAML 1.2, `no` and `on` are strings.
    pub fn from_yaml(text: &str) -> Result<Self, ContractError> {
        within_limit(text.len())?;
        if let Some(line) = expression::line_read_as_yaml_tag(text) {
            return Err(ContractError::whole(format!(
                "line {line}: quote an expression that starts with !, since YAML takes that for a tag"
            )));
        }
        let document = json::parse_yaml(text)
            .map_err(|error| ContractError::whole(format!("not YAML: {error}")))?;
        refuse_long_integer(long_integers::in_yaml(text), &document)?;
        Self::from_value(document)
    }

    /// Checks a parsed document. Its schemas are checked by [`Contract::compile`].
    pub fn from_value(mut document: Value) -> Result<Self, ContractError> {
        // First, because the other checks quote what they refuse.
        ContractError::unless_empty(secrets::find(&document))?;
        if document["version"].is_number() {
            let message =
                "version must be quoted, as in \"1.10\": as a number that would read as 1.1";
            return Err(ContractError { problems: vec![Problem::new("/version", message)] });
        }
        ContractError::unless_empty(empty_conditions(&document))?;
        ContractError::unless_empty(FORMAT.problems(&document, "the contract"))?;
        let spec: Spec =
            serde_path_to_error::deserialize(&document).map_err(ContractError::whole)?;

        let at = |path: &str, message: String| ContractError {
            problems: vec![Problem::new(path, message)],
        };
        let id = SkillId::new(spec.domain.as_deref().unwrap_or(DEFAULT_DOMAIN), &spec.name)
            .map_err(|error| at(&format!("/{}", error.part), error.to_string()))?;
        let version = parse_version(&spec.version)
            .map_err(|error| at("/version", format!("version {error}")))?;

        // Spellings of one contract get one digest.
        document["domain"] = id.domain().into();
        document["version"] = version.to_string().into();
        if let Some(members) = document.as_object_mut() {
            members.shift_remove("$schema");
        }
        let text = document.to_string();
        within_limit(text.len())?;
        let digest = json::digest(text.as_bytes()).map_err(ContractError::whole)?;
        let contract = Self(Arc::new(Inner { id, version, spec, text, digest }));
        ContractError::unless_empty(rules::broken(&contract))?;
        Ok(contract)
    }

    /// Compiles the schemas. Do it once and keep the result.
    pub fn compile(&self) -> Result<Checker, ContractError> {
        Checker::new(self).map_err(|problem| ContractError { problems: vec![problem] })
    }

    /// `domain.name`.
    pub fn id(&self) -> &SkillId {
        &self.0.id
    }

    /// The ids under `formerly`.
    pub fn former_ids(&self) -> Vec<SkillId> {
        self.spec().formerly.iter().filter_map(|id| SkillId::parse(id).ok()).collect()
    }

    /// The version.
    pub fn version(&self) -> &Version {
        &self.0.version
    }

    /// The rest of the keys, as written.
    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    /// The contract as it is published: JSON on one line, with `${NAME}` unresolved.
    pub fn as_json(&self) -> &str {
        &self.0.text
    }

    /// The same, parsed.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.0.text).unwrap_or_default()
    }

    /// Identifies the content, whatever its syntax and key order.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// Whether it is an HTTP skill or a flow. Any other contract needs a function or a tool to serve it.
    pub fn needs_no_code(&self) -> bool {
        !self.spec().endpoints.is_empty() || self.spec().flow.is_some()
    }

    /// The stated effect, or the one that follows from the endpoints.
    pub fn effect(&self) -> Effect {
        let Spec { effect, endpoints, .. } = self.spec();
        let only_gets = !endpoints.is_empty()
            && endpoints.iter().all(|endpoint| endpoint.method == Method::Get);
        effect.unwrap_or(if only_gets { Effect::Read } else { Effect::Write })
    }

    /// The effect, only if the contract states one. A flow that does not takes its strongest step's.
    pub fn stated_effect(&self) -> Option<Effect> {
        self.spec().effect
    }

    /// The retry policy, with gaps filled from the first endpoint's.
    pub fn retry_policy(&self) -> RetryPolicy {
        let own = self.spec().retry_policy.clone().unwrap_or_default();
        let first = self
            .spec()
            .endpoints
            .first()
            .and_then(|first| first.retry_policy.clone())
            .unwrap_or_default();
        RetryPolicy {
            max_attempts: own.max_attempts.or(first.max_attempts),
            backoff_factor: own.backoff_factor.or(first.backoff_factor),
            attempt_timeout_ms: own.attempt_timeout_ms.or(first.attempt_timeout_ms),
            hedge: own.hedge.or(first.hedge),
        }
    }

    /// The result properties that `capability` covers.
    pub fn fields_of<'a>(&'a self, capability: &'a String) -> &'a [String] {
        let stated =
            self.spec().degraded.get(capability).and_then(|degraded| degraded.fields.as_deref());
        stated.unwrap_or(std::slice::from_ref(capability))
    }
}

impl<'de> Deserialize<'de> for Contract {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_value(Strict::deserialize(deserializer)?.0).map_err(serde::de::Error::custom)
    }
}
