//! A fault, as anyone may know of it.

use std::fmt;

use crate::outcome::Code;

const MAX_CLASS_BYTES: usize = 64;

/// It outlives its call and is shown to other callers, so it has no room for the error's text, which
/// may quote the call's values.
#[derive(Clone, Debug)]
pub struct Fault {
    code: Code,
    class: Option<String>,
}

impl Fault {
    /// `class` is a name such as `ValueError` or `connection_lost`. Anything else is left out.
    pub(crate) fn new(code: Code, class: &str) -> Self {
        let is_a_name = class.len() <= MAX_CLASS_BYTES
            && class.starts_with(|c: char| c.is_ascii_alphabetic())
            && class.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        let adds_something = is_a_name && class != code.name();
        Self { code, class: adds_something.then(|| class.into()) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.class {
            Some(class) => write!(out, "{} ({class})", self.code.name()),
            None => write!(out, "{}", self.code.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_that_is_not_a_name_is_left_out() {
        let shown = |class| Fault::new(Code::ExecutionFailed, class).to_string();
        assert_eq!(shown("ValueError"), "execution_failed (ValueError)");
        for class in
            ["", "execution_failed", "4111111111111111", "no such card 4111", "a@b.example"]
        {
            assert_eq!(shown(class), "execution_failed");
        }
    }
}
