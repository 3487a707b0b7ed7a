//! Arithmetic on JSON's one kind of number. It is exact while both sides and the result are whole.

use cel::Value;
use cel::common::ast::operators::{ADD, DIVIDE, MODULO, MULTIPLY, SUBSTRACT};

/// Up to here a double holds every whole number.
const MAX_EXACT: f64 = 9_007_199_254_740_992.0;

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// By the parser's names.
pub(super) const OPERATORS: [(&str, Operator); 5] = [
    (ADD, Operator::Add),
    (SUBSTRACT, Operator::Subtract),
    (MULTIPLY, Operator::Multiply),
    (DIVIDE, Operator::Divide),
    (MODULO, Operator::Remainder),
];

/// Makes `2.0` the same value as `2`.
pub(super) fn normalised(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() <= MAX_EXACT {
        Value::Int(number as i64)
    } else {
        Value::Float(number)
    }
}

/// To the 15 digits that a double is sure of, so that `19.99 * 100` is 1999.
fn without_noise(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

/// To the nearest whole number. Halves go away from zero.
pub(super) fn round(value: &Value) -> Result<Value, &'static str> {
    match value {
        Value::Int(_) | Value::UInt(_) => Ok(value.clone()),
        Value::Float(number) => Ok(normalised(number.round())),
        _ => Err("it rounds what is not a number"),
    }
}

fn as_whole(value: &Value) -> Option<i128> {
    match value {
        Value::Int(number) => Some((*number).into()),
        Value::UInt(number) => Some((*number).into()),
        Value::Float(number) => {
            (number.fract() == 0.0 && number.abs() <= MAX_EXACT).then_some(*number as i128)
        }
        _ => None,
    }
}

fn as_double(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number),
        other => as_whole(other).map(|number| number as f64),
    }
}

impl Operator {
    /// The name that stands for it in a rewritten tree.
    pub(super) fn function(self) -> &'static str {
        match self {
            Self::Add => "@add",
            Self::Subtract => "@subtract",
            Self::Multiply => "@multiply",
            Self::Divide => "@divide",
            Self::Remainder => "@remainder",
        }
    }

    pub(super) fn apply(self, left: &Value, right: &Value) -> Result<Value, &'static str> {
        match (self, left, right) {
            (Self::Add, Value::String(left), Value::String(right)) => {
                return Ok(format!("{left}{right}").into());
            }
            (Self::Add, Value::List(left), Value::List(right)) => {
                return Ok(Value::List([&left[..], &right[..]].concat().into()));
            }
            (Self::Divide | Self::Remainder, ..) if as_whole(right) == Some(0) => {
                return Err("it divides by zero");
            }
            _ => {}
        }
        if let Some((left, right)) = as_whole(left).zip(as_whole(right))
            && (!matches!(self, Self::Divide) || left % right == 0)
        {
            return self.on_whole_numbers(left, right).ok_or("a whole number is past 64 bits");
        }
        let operands = as_double(left).zip(as_double(right));
        let (left, right) = operands.ok_or("it does arithmetic on what is not a number")?;
        Ok(normalised(without_noise(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })))
    }

    fn on_whole_numbers(self, left: i128, right: i128) -> Option<Value> {
        let result = match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left.checked_mul(right)?,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        };
        result.try_into().map(Value::Int).or(result.try_into().map(Value::UInt)).ok()
    }
}
