//! Finds the integers in a contract's text that reading it would round.

use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;
use serde_saphyr::granit_parser::{Parser, ScalarStyle};

use crate::json::is_long_integer;

/// Under these keys a rounded number is never sent to anyone, nor compared for equality.
const MAY_BE_ROUNDED: [&str; 6] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "example", "examples"];

/// The line of the first.
pub(crate) fn in_json(text: &str) -> Option<usize> {
    let mut scanner = Scanner::new(text.trim_start_matches('\u{feff}'), &Default::default());
    let mut last_string = Default::default();
    let mut may_be_rounded = false;
    while let Some(token) = scanner.scan().ok()? {
        match token {
            Token::String(text) => last_string = text,
            Token::Colon => may_be_rounded = MAY_BE_ROUNDED.contains(&&*last_string),
            Token::Number(number) if !may_be_rounded && is_long_integer(number) => {
                return Some(scanner.file_text()[..scanner.token_end()].lines().count());
            }
            _ => {}
        }
    }
    None
}

/// The same for YAML.
pub(crate) fn in_yaml(text: &str) -> Option<usize> {
    let mut may_be_rounded = false;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let Some((scalar, style)) = event.scalar() else { continue };
        if !matches!(style, ScalarStyle::Plain { .. }) || !is_long_integer(scalar) {
            may_be_rounded = MAY_BE_ROUNDED.contains(&scalar);
        } else if !may_be_rounded {
            return Some(span.start.line());
        }
    }
    None
}
