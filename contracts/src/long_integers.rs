//! Finds the integers in a contract's text that reading it has rounded, where that matters.
//!
//! A parsed document cannot tell them from numbers such as `1e30`, and the text does not say where they stand.

use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;
use serde_json::Value;
use serde_saphyr::granit_parser::{Parser, ScalarStyle};

use crate::json::is_long_integer;
use crate::keywords::subschemas_mut;

/// Enough to find one that matters in any sane contract, and few enough to compare with every number.
const MAX_FOUND: usize = 1000;

pub(crate) struct LongInteger {
    rounded: f64,
    pub(crate) line: usize,
}

impl LongInteger {
    fn new(text: &str, line: usize) -> Self {
        Self { rounded: text.parse().unwrap_or(f64::INFINITY), line }
    }

    fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::Object(members) => members.values().any(|member| self.is_in(member)),
            Value::Array(items) => items.iter().any(|item| self.is_in(item)),
            // Two readers may round the last digit differently.
            Value::Number(number) if number.is_f64() => {
                number.as_f64().is_some_and(|it| (it / self.rounded - 1.0).abs() < 1e-15)
            }
            _ => false,
        }
    }
}

pub(crate) fn in_json(text: &str) -> Vec<LongInteger> {
    let mut scanner = Scanner::new(text.trim_start_matches('\u{feff}'), &Default::default());
    let mut found = Vec::new();
    while let Ok(Some(token)) = scanner.scan() {
        if let Token::Number(number) = token
            && is_long_integer(number)
            && found.len() < MAX_FOUND
        {
            let line = scanner.file_text()[..scanner.token_end()].lines().count();
            found.push(LongInteger::new(number, line));
        }
    }
    found
}

pub(crate) fn in_yaml(text: &str) -> Vec<LongInteger> {
    let events = Parser::new_from_str(text).map_while(Result::ok);
    let found = events.filter_map(|(event, span)| {
        let (scalar, style) = event.scalar()?;
        let is_long = matches!(style, ScalarStyle::Plain { .. }) && is_long_integer(scalar);
        is_long.then(|| LongInteger::new(scalar, span.start.line()))
    });
    found.take(MAX_FOUND).collect()
}

/// The first that `document` sends to someone, or compares for equality. A bound or an example may be rounded.
pub(crate) fn first_that_matters(found: Vec<LongInteger>, document: &Value) -> Option<LongInteger> {
    if found.is_empty() {
        return None;
    }
    let mut exact = Vec::new();
    for (key, value) in document.as_object()? {
        match key.as_str() {
            "input_schema" | "output_schema" => take_exact_values(&mut value.clone(), &mut exact),
            own if own.starts_with("x-") => {}
            _ => exact.push(value.clone()),
        }
    }
    found.into_iter().find(|integer| exact.iter().any(|value| integer.is_in(value)))
}

fn take_exact_values(schema: &mut Value, exact: &mut Vec<Value>) {
    let Some(keywords) = schema.as_object_mut() else { return };
    exact
        .extend(["enum", "const", "default"].into_iter().filter_map(|it| keywords.swap_remove(it)));
    subschemas_mut(keywords).for_each(|inner| take_exact_values(inner, exact));
}
