//! The OpenAPI document of the routes, read off the types that their handlers take and return.

use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::{Extension, Json};
use http::{HeaderMap, StatusCode, Uri};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::access::Access;
use super::extract::{JsonBody, Parameters};
use crate::api::calls::{CallAnswer, CallError, ErrorBody};
use crate::refusal::Refusal;

const CALL_HEADERS: [(&str, &str); 9] = [
    ("X-Skill-Version", "A version or a range of them"),
    ("X-Skill-Build", "A build of the skill's deployment"),
    ("X-Session-Id", "Keeps a session on one side of a rollout"),
    ("X-Skill-Require", "Capabilities that the answer must have, with commas between them"),
    ("X-Skill-Timeout-Ms", "Shortens the contract's timeout"),
    ("X-Skill-Intent", "What the caller is trying to do, for the call log"),
    ("X-Skill-Resume", "The resume_token of a flow that failed"),
    ("Idempotency-Key", "Calls that share one run at most once"),
    ("Prefer", "With respond-async, the call is answered as pending at once"),
];

pub(super) type Describe = fn(&mut Operation);

pub(super) struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

/// One route's part of the document, while it is being written.
pub struct Operation<'a> {
    schemas: &'a mut SchemaGenerator,
    parameters: Vec<Value>,
    body: Option<Value>,
    success: Value,
    failure: Value,
}

impl Default for Document {
    fn default() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: Map::new() }
    }
}

impl Document {
    pub(super) fn add(
        &mut self,
        method: &str,
        path: &str,
        access: Access,
        summary: &str,
        describe: Describe,
    ) {
        let method = method.to_lowercase();
        let path = path.replace("{*", "{");
        let variables =
            path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
        let mut operation = Operation {
            failure: json_response::<ErrorBody>(&mut self.schemas, "An error"),
            schemas: &mut self.schemas,
            parameters: variables.map(in_path).collect(),
            body: None,
            success: json!({"description": "Success"}),
        };
        describe(&mut operation);

        let words =
            path.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "v1"].contains(word));
        let mut described = json!({
            "operationId": words.fold(method.clone(), |id, word| format!("{id}_{word}")),
            "summary": summary,
            "tags": [access],
            "parameters": operation.parameters,
            "responses": {"200": operation.success, "default": operation.failure},
        });
        if let Some(body) = operation.body {
            described["requestBody"] = body;
        }
        if access == Access::Public {
            described["security"] = json!([]);
        }
        self.paths.entry(path).or_insert(Value::Null)[method] = described;
    }

    pub(super) fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Skillway router", "version": env!("CARGO_PKG_VERSION")},
            // A router with no callers asks for no key.
            "security": [{"key": []}, {}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
            },
        })
    }
}

fn json_content<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    let mut schema = schemas.subschema_for::<T>();
    // Many tools cannot read the schema `true`.
    schema.ensure_object();
    json!({"application/json": {"schema": schema}})
}

fn json_response<T: JsonSchema>(schemas: &mut SchemaGenerator, description: &str) -> Value {
    json!({"description": description, "content": json_content::<T>(schemas)})
}

pub(super) fn describe_call(operation: &mut Operation) {
    let header = |(name, about)| json!({"name": name, "in": "header", "description": about, "schema": {"type": "string"}});
    operation.parameters.extend(CALL_HEADERS.map(header));
    JsonBody::<Map<String, Value>>::describe(operation);
    describe_outcome(operation);
}

pub(super) fn describe_outcome(operation: &mut Operation) {
    Json::<CallAnswer>::describe(operation);
    operation.failure =
        json_response::<CallError>(operation.schemas, "An error, or that the call is pending");
}

/// A type that a handler takes or returns.
pub trait Described {
    fn describe(_operation: &mut Operation) {}
}

impl<T> Described for State<T> {}
impl<T> Described for Extension<T> {}
impl<T> Described for Path<T> {}
impl Described for HeaderMap {}
impl Described for Uri {}
impl Described for Request {}
impl Described for Response {}

impl<T: JsonSchema> Described for Parameters<T> {
    fn describe(operation: &mut Operation) {
        let object = T::json_schema(operation.schemas).to_value();
        let required = object["required"].as_array();
        for (name, schema) in object["properties"].as_object().into_iter().flatten() {
            let is_required = required.is_some_and(|names| names.contains(&json!(name)));
            operation.parameters.push(
                json!({"name": name, "in": "query", "required": is_required, "schema": schema}),
            );
        }
    }
}

impl<T: JsonSchema> Described for JsonBody<T> {
    fn describe(operation: &mut Operation) {
        operation.body = Some(json!({"content": json_content::<T>(operation.schemas)}));
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.success = json_response::<T>(operation.schemas, "Success");
    }
}

impl Described for String {
    fn describe(operation: &mut Operation) {
        operation.success["content"]["text/plain"] = json!({"schema": {"type": "string"}});
    }
}

impl Described for (StatusCode, &'static str) {
    fn describe(operation: &mut Operation) {
        String::describe(operation);
        operation.failure["content"] = operation.success["content"].clone();
    }
}

impl<T: Described> Described for Result<T, Refusal> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

/// A handler whose arguments and result are all [`Described`].
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<Function, Answer, $($argument: Described),*> Signature<($($argument,)*)> for Function
        where
            Function: FnOnce($($argument),*) -> Answer,
            Answer: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                Answer::Output::describe(operation);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
