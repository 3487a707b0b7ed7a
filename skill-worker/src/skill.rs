//! Describing a skill: its function, its contract, its health check and its guards.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_contracts::Contract;

use crate::{Call, Effect, Health, SkillError};

pub(crate) type Step<T> =
    Arc<dyn Fn(Call) -> BoxFuture<'static, Result<T, SkillError>> + Send + Sync>;
pub(crate) type Check = Arc<dyn Fn() -> BoxFuture<'static, Health> + Send + Sync>;

/// One version of a skill. Its contract is checked when a worker starts serving it.
#[derive(Clone)]
pub struct Skill {
    pub(crate) document: Value,
    pub(crate) handler: Step<Vec<u8>>,
    pub(crate) guards: Vec<Step<()>>,
    pub(crate) check: Option<Check>,
    pub(crate) check_every: Duration,
    pub(crate) max_concurrency: usize,
    pub(crate) base: std::path::PathBuf,
}

impl Skill {
    /// A skill with the id `domain.name`, whose schemas come from the function's types.
    pub fn new<A, R, F>(
        id: &str,
        version: &str,
        function: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send,
        R: Serialize + JsonSchema,
        F: Future<Output = Result<R, SkillError>> + Send + 'static,
    {
        Self::with_call(id, version, move |arguments, _| function(arguments))
    }

    /// Like [`Skill::new`], for a function that also takes the [`Call`].
    pub fn with_call<A, R, F>(
        id: &str,
        version: &str,
        function: impl Fn(A, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send,
        R: Serialize + JsonSchema,
        F: Future<Output = Result<R, SkillError>> + Send + 'static,
    {
        let (domain, name) = id.split_once('.').unwrap_or(("default", id));
        let document = json!({
            "domain": domain, "name": name, "version": version,
            "input_schema": schema_of::<A>(SchemaSettings::draft2020_12().for_deserialize()),
            "output_schema": schema_of::<R>(SchemaSettings::draft2020_12().for_serialize()),
        });
        Self::from_document(document, move |call: Call| {
            let running = decode(call.arguments()).map(|arguments| function(arguments, call));
            async move { Ok(serde_json::to_vec(&running?.await?)?) }
        })
    }

    /// A skill with a ready contract, whose function reads [`Call::arguments`] and returns JSON.
    pub fn raw<F>(contract: &Contract, function: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<u8>, SkillError>> + Send + 'static,
    {
        Self::from_document(contract.to_value(), function)
    }

    fn from_document<F>(
        document: Value,
        function: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<u8>, SkillError>> + Send + 'static,
    {
        let handler: Step<Vec<u8>> = Arc::new(move |call| function(call).boxed());
        Self {
            document,
            handler,
            guards: Vec::new(),
            check: None,
            check_every: Duration::from_millis(500),
            max_concurrency: 1024,
            base: Default::default(),
        }
    }

    /// Sets any key of the contract, such as `fallback` or `qos`.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.document[key] = value.into();
        self
    }

    /// For the model: what the skill does and returns.
    pub fn description(self, description: &str) -> Self {
        self.set("description", description)
    }

    /// What a call does to the world. Unless you say, it is a `write` and is never repeated.
    pub fn effect(self, effect: Effect) -> Self {
        self.set("effect", json!(effect))
    }

    /// Makes calls with the same values at these JSONPaths, such as `$.input.order_id`, run once.
    pub fn idempotency_key<'a>(mut self, paths: impl IntoIterator<Item = &'a str>) -> Self {
        self.document["idempotency"]["key"] = Value::from_iter(paths);
        self
    }

    /// Makes a call for which the CEL condition `when` holds wait for someone who has `scope`.
    pub fn approval(mut self, when: &str, scope: &str) -> Self {
        self.document["approval"]["when"] = when.into();
        self.document["approval"]["scope"] = scope.into();
        self
    }

    /// Lets a call outlive its caller, who is told after `wait` that it is pending.
    pub fn job(self, wait: Duration) -> Self {
        self.set("job", json!({"wait_ms": wait.as_millis() as u64}))
    }

    /// Over MCP, a larger result is stored, and the model reads it in parts.
    pub fn max_result_bytes(self, bytes: usize) -> Self {
        self.set("max_result_bytes", bytes)
    }

    /// The parts of the result that can be lost one at a time.
    pub fn capabilities<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("capabilities", Value::from_iter(names))
    }

    /// Runs `check` twice a second. One that panics or takes over five seconds means unavailable.
    pub fn health<F>(mut self, check: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Health> + Send + 'static,
    {
        self.check = Some(Arc::new(move || check().boxed()));
        self
    }

    /// Changes the pause between health checks.
    pub fn health_every(self, pause: Duration) -> Self {
        Self { check_every: pause, ..self }
    }

    /// Runs `guard` before every call. Its error is the answer, and the skill does not start.
    pub fn guard<F>(mut self, guard: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), SkillError>> + Send + 'static,
    {
        self.guards.push(Arc::new(move |call| guard(call).boxed()));
        self
    }

    /// Where a relative root of `permissions.paths` starts, if not at the working folder.
    pub fn roots_from(self, folder: impl Into<std::path::PathBuf>) -> Self {
        Self { base: folder.into(), ..self }
    }

    /// The most calls that may run here at once, 1,024 by default. Further ones go elsewhere, or wait in the router.
    pub fn max_concurrency(self, calls: usize) -> Self {
        Self { max_concurrency: calls, ..self }
    }
}

fn schema_of<T: JsonSchema>(settings: SchemaSettings) -> Value {
    let mut schema = settings
        .with(|settings| settings.meta_schema = None)
        .into_generator()
        .into_root_schema_for::<T>();
    // Renaming a Rust type should not make a new version of the contract.
    schema.remove("title");
    schema.to_value()
}

fn decode<A: DeserializeOwned>(arguments: &[u8]) -> Result<A, SkillError> {
    serde_json::from_slice(arguments).map_err(|error| {
        // Tracking the path costs time, so it is left to a second reading.
        let traced = serde_path_to_error::deserialize::<_, A>(
            &mut serde_json::Deserializer::from_slice(arguments),
        );
        let detail = traced.err().map_or_else(|| error.to_string(), |traced| traced.to_string());
        SkillError::new("invalid_parameters", detail).not_started()
    })
}
