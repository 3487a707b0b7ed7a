//! Runs a rewritten expression within a budget.

use std::collections::HashMap;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use cel::objects::{Key, Map};
use cel::{Context, DeclarationError, Env, ExecutionError, ResolveResult, Value};
use serde_json::Value as Json;

use super::arithmetic::{OPERATORS, normalised, round};
use super::{Expression, Operands};
use crate::Scope;

/// A unit is one value that is read, or one operation in one round of a loop.
const MAX_COST: isize = 250_000;
pub(super) const BYTES_PER_UNIT: usize = 16;
/// Past this, a number that JSON wrote as an integer has lost digits.
const MAX_WHOLE: f64 = i64::MAX as f64;

pub(super) const READ: &str = "@read";
pub(super) const HAS: &str = "@has";
pub(super) const MATCHES: &str = "@matches";
pub(super) const PAY_FOR_VALUE: &str = "@pay_for_value";
pub(super) const PAY_FOR_LOOP: &str = "@pay_for_loop";

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.add_extension(cel::extensions::strings).expect("it is added only once");
    environment.into()
});

struct Run {
    data: Arc<Json>,
    operands: Arc<Operands>,
    budget: AtomicIsize,
}

/// An error whose words hold none of the data.
fn refusal(cause: impl ToString) -> ExecutionError {
    ExecutionError::function_error(READ, cause)
}

impl Run {
    fn pay(&self, units: usize) -> Result<(), ExecutionError> {
        if self.budget.load(Relaxed) < 0
            || self.budget.fetch_sub(units as isize, Relaxed) < units as isize
        {
            return Err(refusal(format!("it costs more than {MAX_COST} units")));
        }
        Ok(())
    }

    fn read(&self, index: i64) -> ResolveResult {
        let reference = &self.operands.references[index as usize];
        let found = reference.find(&self.data);
        self.convert(found.ok_or_else(|| refusal(format!("there is no {reference}")))?)
    }

    fn convert(&self, json: &Json) -> ResolveResult {
        self.pay(1 + json.as_str().map_or(0, str::len) / BYTES_PER_UNIT)?;
        Ok(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::String(text) => text.as_str().into(),
            Json::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(whole), _) => Value::Int(whole),
                (None, Some(whole)) => Value::UInt(whole),
                (None, None) => match number.as_f64().filter(|it| it.abs() < MAX_WHOLE) {
                    Some(number) => normalised(number),
                    None => return Err(refusal("it reads a number that is past 64 bits")),
                },
            },
            Json::Array(items) => {
                let items = items.iter().map(|item| self.convert(item));
                Value::List(items.collect::<Result<Vec<_>, _>>()?.into())
            }
            Json::Object(members) => {
                let mut map = HashMap::new();
                for (name, member) in members {
                    self.pay(name.len() / BYTES_PER_UNIT)?;
                    map.insert(Key::String(name.clone().into()), self.convert(member)?);
                }
                Value::Map(Map { map: map.into() })
            }
        })
    }
}

fn size_of(value: &Value) -> usize {
    let of_key = |key: &Key| match key {
        Key::String(name) => name.len() / BYTES_PER_UNIT,
        _ => 0,
    };
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_UNIT,
        Value::List(items) => items.iter().map(size_of).sum(),
        Value::Map(map) => map.map.iter().map(|(key, member)| of_key(key) + size_of(member)).sum(),
        _ => 0,
    }
}

fn add_functions(context: &mut Context, shared: &Arc<Run>) -> Result<(), DeclarationError> {
    let run = shared.clone();
    context.add_function(READ, move |index: i64| run.read(index))?;
    let run = shared.clone();
    context.add_function(HAS, move |index: i64| {
        run.operands.references[index as usize].find(&run.data).is_some()
    })?;
    let run = shared.clone();
    context.add_function(MATCHES, move |text: Arc<String>, index: i64| -> ResolveResult {
        // A search can take far longer over a byte than a copy does.
        run.pay(text.len())?;
        Ok(run.operands.patterns[index as usize].is_match(&text).into())
    })?;
    let run = shared.clone();
    context.add_function(PAY_FOR_VALUE, move |value: Value| -> ResolveResult {
        run.pay(size_of(&value)).map(|()| value)
    })?;
    let run = shared.clone();
    context.add_function(PAY_FOR_LOOP, move |range: Value, each_round: i64| -> ResolveResult {
        let range = match range {
            // In order, so that a repeat gives the same result.
            Value::Map(map) => {
                let mut keys: Vec<&Key> = map.map.keys().collect();
                keys.sort();
                Value::List(keys.into_iter().map(Value::from).collect::<Vec<_>>().into())
            }
            other => other,
        };
        let rounds = if let Value::List(items) = &range { items.len() } else { 0 };
        run.pay(rounds * each_round as usize).map(|()| range)
    })?;
    context.add_function("round", |number: Value| round(&number).map_err(refusal))?;

    for (_, operator) in OPERATORS {
        context.add_function(operator.function(), move |left: Value, right: Value| {
            operator.apply(&left, &right).map_err(refusal)
        })?;
    }
    Ok(())
}

pub(super) fn evaluate(expression: &Expression, scope: &Scope) -> Result<Json, String> {
    let run = Arc::new(Run {
        data: scope.data.clone(),
        operands: expression.operands.clone(),
        budget: MAX_COST.into(),
    });
    let mut context = Context::with_env(ENVIRONMENT.clone());
    add_functions(&mut context, &run).map_err(|error| error.to_string())?;
    context.add_variable_from_value("caller", scope.caller);
    context.add_variable_from_value("user", scope.user.map_or(Value::Null, Value::from));

    let outcome = context.resolve(&expression.tree);
    // `||` and `exists` pass over errors, so a spent budget must be looked for.
    to_json(&run.pay(0).and(outcome).map_err(describe)?)
}

/// The evaluator's own messages quote values, which may be secrets.
fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::FunctionError { function, message } if function == READ => message,
        ExecutionError::FunctionError { function, .. } => {
            format!("{function} cannot take its argument")
        }
        ExecutionError::NoSuchKey(_) => "it reads a field that is not there".into(),
        ExecutionError::IndexOutOfBounds(_) => "it reads an item that is not there".into(),
        _ => "a value is not of the type that it needs".into(),
    }
}

fn to_json(value: &Value) -> Result<Json, String> {
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(number) => (*number).into(),
        Value::UInt(number) => (*number).into(),
        Value::Float(number) if number.abs() < MAX_WHOLE => match normalised(*number) {
            Value::Int(whole) => whole.into(),
            _ => (*number).into(),
        },
        Value::Float(_) => return Err("its result holds a number that is past 64 bits".into()),
        Value::String(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        Value::Map(map) => {
            let mut members = serde_json::Map::new();
            for (key, member) in map.map.iter() {
                members.insert(key.to_string(), to_json(member)?);
            }
            members.sort_keys();
            members.into()
        }
        _ => return Err("its result is not JSON".into()),
    })
}
