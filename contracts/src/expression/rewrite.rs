//! Checks a parsed expression, and sends all that can be costly through the functions in `evaluate`.

use cel::IdedExpr;
use cel::common::ast::operators::INDEX;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};
use regex::RegexBuilder;

use super::arithmetic::OPERATORS;
use super::evaluate::{self, BYTES_PER_UNIT};
use super::{MAX_DEPTH, Operands};
use crate::scope::{Reference, Segment};
use crate::text::clip;

/// Each takes time in proportion to its arguments, which are paid for when they are read.
const FUNCTIONS: [&str; 15] = [
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "lowerAscii",
    "upperAscii",
    "trim",
    "substring",
    "round",
    "int",
    "double",
    "string",
    "bool",
    "type",
];
/// Names that the evaluator knows by itself.
const BUILT_IN: [&str; 9] =
    ["caller", "user", "int", "double", "string", "bool", "list", "map", "null_type"];
const MAX_PATTERN_BYTES: usize = 100 << 10;

pub(super) fn rewrite(tree: &mut IdedExpr) -> Result<Operands, String> {
    let mut rewriter = Rewriter::default();
    rewriter.visit(tree, 0)?;
    Ok(rewriter.operands)
}

#[derive(Default)]
struct Rewriter {
    operands: Operands,
    /// Innermost last, each with the place of the items that it stands for, if that is known.
    loop_variables: Vec<(String, Option<Reference>)>,
    /// The cost of evaluating once each node that has been visited.
    weight: usize,
}

fn call(function: &str, arguments: impl Into<Vec<IdedExpr>>) -> Expr {
    Expr::Call(CallExpr { func_name: function.into(), target: None, args: arguments.into() })
}

fn number(value: usize) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int((value as i64).into())) }
}

/// The parser's own variable for what a loop has gathered.
fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name.starts_with('@'))
}

/// The names and indices in `node`, if it is nothing else.
fn path_in(node: &Expr) -> Option<Reference> {
    let (operand, segment) = match node {
        Expr::Ident(name) => return Some(Reference { root: name.clone(), segments: Vec::new() }),
        Expr::Select(select) => (&*select.operand, Segment::Name(select.field.clone())),
        Expr::Call(call) if call.func_name == INDEX => {
            let [operand, index] = &call.args[..] else { return None };
            let segment = match &index.expr {
                Expr::Literal(LiteralValue::String(name)) => Segment::Name(name.inner().into()),
                Expr::Literal(LiteralValue::Int(index)) => {
                    Segment::Index((*index.inner()).try_into().ok()?)
                }
                _ => return None,
            };
            (operand, segment)
        }
        _ => return None,
    };
    let mut reference = path_in(&operand.expr)?;
    reference.segments.push(segment);
    Some(reference)
}

/// As in RE2, which CEL names, these classes are ASCII. Unicode's would also be too large to repeat.
fn with_ascii_classes(pattern: &str) -> String {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => translated += "[[:digit:]]",
            Some('D') => translated += "[[:^digit:]]",
            Some('w') => translated += "[[:word:]]",
            Some('W') => translated += "[[:^word:]]",
            Some('s') => translated += "[[:space:]]",
            Some('S') => translated += "[[:^space:]]",
            Some('b') => translated += r"(?-u:\b)",
            escaped => translated.extend([character].into_iter().chain(escaped)),
        }
    }
    translated
}

impl Rewriter {
    fn is_loop_variable(&self, name: &str) -> bool {
        self.loop_variables.iter().any(|(variable, _)| variable == name)
    }

    /// The place in the data that `node` names, if that is all that it does.
    fn reference_in(&self, node: &Expr) -> Option<Reference> {
        let is_data = |root: &str| {
            !root.starts_with('@') && !BUILT_IN.contains(&root) && !self.is_loop_variable(root)
        };
        path_in(node).filter(|path| is_data(&path.root))
    }

    /// The same for a place that is named by way of a loop's variable.
    fn item_reference_in(&self, node: &Expr) -> Option<Reference> {
        let path = path_in(node)?;
        let (_, items) =
            self.loop_variables.iter().rfind(|(variable, _)| *variable == path.root)?;
        let mut reference = items.clone()?;
        reference.segments.extend(path.segments);
        Some(reference)
    }

    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} levels"));
        }
        self.weight += 1;
        if let Some(reference) = self.reference_in(&node.expr) {
            let is_test = matches!(&node.expr, Expr::Select(select) if select.test);
            let function = if is_test { evaluate::HAS } else { evaluate::READ };
            node.expr = call(function, [number(self.operands.references.len())]);
            self.operands.references.push(reference);
            return Ok(());
        }
        self.operands.item_references.extend(self.item_reference_in(&node.expr));
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Ident(name) if self.is_loop_variable(name) => {
                node.expr = call(evaluate::PAY_FOR_VALUE, [node.clone()]);
            }
            Expr::Literal(LiteralValue::String(text)) => {
                self.weight += text.inner().len() / BYTES_PER_UNIT;
            }
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Struct(_) => {
                return Err("it may make only what JSON can hold".into());
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => {}
            Expr::Select(select) => self.visit(&mut select.operand, depth)?,
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|item| self.visit(item, depth))?;
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit(&mut entry.key, depth)?;
                        self.visit(&mut entry.value, depth)?;
                    }
                }
            }
            Expr::Call(call) => self.visit_call(call, depth)?,
            Expr::Comprehension(repetition) => self.visit_loop(repetition, depth)?,
        }
        Ok(())
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: u16) -> Result<(), String> {
        let name = call.func_name.clone();
        let is_operator = name.contains('@') || !name.contains(char::is_alphabetic);
        if !is_operator && !FUNCTIONS.contains(&name.as_str()) {
            let known = FUNCTIONS.join(", ");
            return Err(format!("there is no function {}; there are {known}", clip(&name, 40)));
        }
        for operand in call.target.iter_mut().map(|it| &mut **it).chain(&mut call.args) {
            self.visit(operand, depth)?;
        }
        if name == "matches" {
            return self.compile_pattern(call);
        }
        // The evaluator appends to an accumulator in place, if it finds the addition as it was parsed.
        if let Some((_, operator)) = OPERATORS.iter().find(|(known, _)| *known == name)
            && !call.args.iter().any(is_accumulator)
        {
            call.func_name = operator.function().into();
        }
        Ok(())
    }

    fn compile_pattern(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let operands: Vec<IdedExpr> =
            call.target.take().map(|it| *it).into_iter().chain(call.args.drain(..)).collect();
        let [text, IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), .. }] =
            &operands[..]
        else {
            return Err("matches takes one pattern, which must be written out".into());
        };
        let compiled = RegexBuilder::new(&with_ascii_classes(pattern.inner()))
            .size_limit(MAX_PATTERN_BYTES)
            .build();
        let compiled = compiled.map_err(|error| format!("its pattern is unusable: {error}"))?;
        call.func_name = evaluate::MATCHES.into();
        call.args = vec![text.clone(), number(self.operands.patterns.len())];
        self.operands.patterns.push(compiled);
        Ok(())
    }

    /// Every round is paid for before the first.
    fn visit_loop(&mut self, repetition: &mut ComprehensionExpr, depth: u16) -> Result<(), String> {
        let range = &repetition.iter_range.expr;
        let mut items = self.reference_in(range).or_else(|| self.item_reference_in(range));
        if let Some(items) = &mut items {
            items.segments.push(Segment::Index(0));
        }
        self.visit(&mut repetition.iter_range, depth)?;
        let outer_variables = self.loop_variables.len();
        self.loop_variables.push((repetition.iter_var.clone(), items));
        self.loop_variables.extend(repetition.iter_var2.clone().map(|name| (name, None)));
        let weight_before = self.weight;
        self.visit(&mut repetition.loop_step, depth)?;
        self.loop_variables.truncate(outer_variables);

        let range = std::mem::take(&mut repetition.iter_range);
        let each_round = number(self.weight - weight_before);
        repetition.iter_range.expr = call(evaluate::PAY_FOR_LOOP, [range, each_round]);
        Ok(())
    }
}
