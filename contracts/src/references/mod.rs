//! Finds the paths and expressions in a contract that name something which is not there.

mod fields;

pub use fields::{Findings, missing_fields};
use serde_json::{Value, json};

use crate::model::{Fallback, Step, Validation};
use crate::scope::Reference;
use crate::text::list;
use crate::{Contract, Problem, template};

/// A place that is read, and the value in the contract that reads it.
struct Reading<'a> {
    pointer: String,
    reference: Reference,
    sees: Sees<'a>,
}

/// What there is to read besides `input`.
#[derive(Clone, Copy)]
enum Sees<'a> {
    Nothing,
    /// The first `done` of a flow's steps.
    Steps {
        all: &'a [Step],
        done: usize,
    },
    /// An endpoint's `result` sees the reply, and each member of it.
    Reply,
    /// A fallback's arguments see no result, and its result does.
    Fallback {
        entry: &'a Fallback,
        has_result: bool,
    },
}

fn readings<'a>(contract: &'a Contract) -> Vec<Reading<'a>> {
    let spec = contract.spec();
    let mut found = Vec::new();
    let mut add = |pointer: String, template: Option<Value>, sees: Sees<'a>| {
        let references = template.map(|it| template::references(&pointer, &it)).unwrap_or_default();
        found.extend(references.into_iter().map(|(pointer, reference)| Reading {
            pointer,
            reference,
            sees,
        }));
    };
    let condition = |when: &Option<String>| when.as_ref().map(|when| json!({"$expr": when}));

    let key = spec.idempotency.as_ref().and_then(|it| it.key.as_ref());
    for path in key.iter().flat_map(|key| key.paths()) {
        add("/idempotency/key".into(), Some(json!(path)), Sees::Nothing);
    }
    add(
        "/approval/when".into(),
        spec.approval.as_ref().and_then(|it| condition(&it.when)),
        Sees::Nothing,
    );
    for (index, entry) in spec.fallback.iter().enumerate() {
        let sees = |has_result| Sees::Fallback { entry, has_result };
        add(format!("/fallback/{index}/arguments"), entry.arguments.clone(), sees(false));
        add(format!("/fallback/{index}/result"), entry.result.clone(), sees(true));
    }
    for (index, endpoint) in spec.endpoints.iter().enumerate() {
        add(format!("/endpoints/{index}/request"), endpoint.request.clone(), Sees::Nothing);
        let template = endpoint.result.clone().filter(|it| !it.is_string());
        add(format!("/endpoints/{index}/result"), template, Sees::Reply);
    }
    if let Some(flow) = &spec.flow {
        let sees = |done| Sees::Steps { all: &flow.steps, done };
        for (index, step) in flow.steps.iter().enumerate() {
            let at = |key: &str| format!("/flow/steps/{index}/{key}");
            add(at("when"), condition(&step.when), sees(index));
            add(at("arguments"), step.arguments.clone(), sees(index));
            let undo_arguments = step.undo.as_ref().and_then(|undo| undo.arguments.clone());
            add(at("undo/arguments"), undo_arguments, sees(index + 1));
        }
        add("/flow/result".into(), flow.result.clone(), sees(flow.steps.len()));
    }
    found
}

/// What makes a contract unsound by itself: an undeclared argument, or a step that has not run.
pub(crate) fn unknown(contract: &Contract) -> Vec<Problem> {
    let problem = |reading: Reading| {
        // Contracts with such a fallback have been published, and must still load.
        if matches!(reading.sees, Sees::Fallback { .. }) {
            return None;
        }
        Some(Problem::about(&reading.pointer, "the contract", reading.flaw(contract)?))
    };
    readings(contract).into_iter().filter_map(problem).collect()
}

impl Reading<'_> {
    fn flaw(&self, contract: &Contract) -> Option<String> {
        let root = self.reference.root.as_str();
        match (root, self.sees) {
            ("input", _) => {
                let name = self.reference.member().filter(|name| !may_be_sent(contract, name))?;
                Some(format!("reads $.input.{name}, which input_schema does not declare"))
            }
            ("steps", Sees::Steps { all, done }) => {
                let id = self.reference.member()?;
                match all.iter().position(|step| step.id == id) {
                    Some(index) if index < done => None,
                    Some(_) => Some(format!(
                        "reads step {id}, which has not run by then; steps run in order, and cannot form a cycle"
                    )),
                    None => {
                        let ids = list(all.iter().map(|step| step.id.as_str()), 12);
                        Some(format!("reads the unknown step {id}; the steps are {ids}"))
                    }
                }
            }
            ("result", Sees::Fallback { has_result: true, .. }) | (_, Sees::Reply) => None,
            (_, Sees::Steps { .. }) => {
                Some(format!("reads $.{root}, but a flow has only $.input and $.steps"))
            }
            (_, Sees::Fallback { has_result: true, .. }) => {
                Some(format!("reads {root}, but there are only input and result here"))
            }
            _ => Some(format!("reads {root}, but there is only input here")),
        }
    }
}

fn may_be_sent(contract: &Contract, name: &str) -> bool {
    let spec = contract.spec();
    let is_closed = |schema: &&Value| {
        let others =
            ["additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"];
        spec.validation == Validation::Assisted
            && schema["properties"].is_object()
            && others.iter().all(|keyword| schema.get(keyword).is_none_or(|value| *value == false))
    };
    let declares = |schema: &Value| {
        schema["properties"].get(name).is_some()
            || schema["required"].as_array().is_some_and(|all| all.contains(&name.into()))
    };
    spec.injected.iter().any(|hidden| hidden == name)
        || spec.input_schema.as_deref().filter(is_closed).is_none_or(declares)
}
