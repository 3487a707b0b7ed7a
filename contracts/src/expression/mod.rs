//! Expressions in CEL, with no I/O and a bounded cost.
//!
//! The `cel` crate has no cost limit, and keeps integers and doubles apart where JSON does not. So each
//! expression is rewritten once, to read its data and do its arithmetic through functions of ours.

mod arithmetic;
mod evaluate;
mod rewrite;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use cel::IdedExpr;
use cel::parser::Parser;
use regex::Regex;
use serde_json::Value;
use serde_saphyr::granit_parser;

use crate::Scope;
use crate::scope::Reference;
use crate::text::clip;

const MAX_SOURCE_BYTES: usize = 1000;
const MAX_DEPTH: u16 = 32;
/// The parser recurses for each operator, with large frames.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// A compiled expression.
#[derive(Debug)]
pub struct Expression {
    source: String,
    tree: IdedExpr,
    operands: Arc<Operands>,
}

/// What the rewritten tree refers to by number.
#[derive(Debug, Default)]
struct Operands {
    references: Vec<Reference>,
    /// Those that loops read in each item, with the first standing for all. They are only checked.
    item_references: Vec<Reference>,
    patterns: Vec<Regex>,
}

fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("it may take at most {MAX_SOURCE_BYTES} bytes"));
    }
    let parse = || {
        Parser::new().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|all| {
            let describe = |first: &cel::ParseError| {
                if first.msg.contains("ecursion") {
                    return format!("it nests deeper than {MAX_DEPTH} levels");
                }
                format!("at character {}: {}", first.pos.1.max(1), clip(&first.msg, 160))
            };
            all.errors.first().map(describe).unwrap_or_default()
        })
    };
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parsing = thread.spawn_scoped(threads, parse).map_err(|error| error.to_string())?;
        parsing.join().unwrap_or_else(|_| Err("it cannot be read".into()))
    })
}

/// The first line at which YAML would drop the `!` that an expression starts with, and so its meaning.
pub(crate) fn line_read_as_yaml_tag(yaml: &str) -> Option<usize> {
    let mut follows_key = false;
    for (event, span) in granit_parser::Parser::new_from_str(yaml).map_while(Result::ok) {
        if follows_key && event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Some(span.start.line());
        }
        if event.is_node() {
            follows_key = event.scalar().is_some_and(|(text, _)| ["when", "$expr"].contains(&text));
        }
    }
    None
}

impl Expression {
    /// Compiles an expression. The error is a sentence that quotes it.
    pub fn new(source: &str) -> Result<Self, String> {
        let explain = |cause: String| {
            let advice = if source.contains("$.") {
                "; leave out the $."
            } else if !source.is_ascii() {
                "; write a name in another script as input['имя']"
            } else {
                ""
            };
            format!("{:?} is not a usable CEL expression{advice}: {cause}", clip(source, 80))
        };
        let mut tree = parse(source).map_err(explain)?;
        let operands = rewrite::rewrite(&mut tree).map_err(explain)?;
        Ok(Self { source: source.into(), tree, operands: operands.into() })
    }

    /// The error quotes none of the data.
    pub fn evaluate(&self, scope: &Scope) -> Result<Value, String> {
        evaluate::evaluate(self, scope)
            .map_err(|cause| format!("{:?} cannot be evaluated: {cause}", clip(&self.source, 80)))
    }

    /// Evaluates a condition.
    pub fn is_true(&self, scope: &Scope) -> Result<bool, String> {
        let not_a_condition = || format!("{:?} is neither true nor false", clip(&self.source, 80));
        self.evaluate(scope)?.as_bool().ok_or_else(not_a_condition)
    }

    /// As it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The members of the data that it reads, such as `input`.
    pub fn roots(&self) -> Vec<String> {
        self.references().into_iter().map(|reference| reference.root).collect()
    }

    /// The places in the data that it reads.
    pub(crate) fn references(&self) -> Vec<Reference> {
        [&self.operands.references[..], &self.operands.item_references].concat()
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
