//! JSON as other people's programs write it, made fit for a strict reader.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::json;

const REPLACEMENT: &str = r"\ufffd";

/// A whole string, or one of the words that Python writes for numbers that JSON lacks.
static STRING_OR_WORD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""(?s:[^"\\]|\\.)*"|NaN|-?Infinity"#));
/// A surrogate pair, half of one, or any other escape, which must be stepped over whole.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i-u)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\\\")
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}

/// Turns half a surrogate pair into U+FFFD, and `NaN` and `Infinity` into strings.
pub(crate) fn mend(text: &str) -> Cow<'_, str> {
    if !["\\ud", "\\uD", "NaN", "Infinity"].iter().any(|sign| text.contains(sign)) {
        return text.into();
    }
    let mend_escape =
        |escape: &Captures| escape.get(1).map_or(&escape[0], |_| REPLACEMENT).to_owned();
    STRING_OR_WORD.replace_all(text, |token: &Captures| match &token[0] {
        string if string.starts_with('"') => ESCAPE.replace_all(string, mend_escape).into_owned(),
        word => format!("\"{word}\""),
    })
}

/// The same text, unless a key is repeated in it. Then the last wins, as in JavaScript and Python.
pub(crate) fn with_unique_keys(raw: &RawValue) -> serde_json::Result<Cow<'_, str>> {
    match json::parse(raw.get().as_bytes()) {
        Ok(_) => Ok(raw.get().into()),
        // Reading it again would round them.
        Err(error) if !error.is_data() || json::has_long_integer(raw) => Err(error),
        Err(_) => Ok(serde_json::from_str::<Value>(raw.get())?.to_string().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_json_lacks_is_changed() {
        let cases = [
            (r#"["a \ud83d", "\uDE00b"]"#, r#"["a \ufffd", "\ufffdb"]"#),
            (r#""\ud83d\ud83d\ude00""#, r#""\ufffd\ud83d\ude00""#),
            (r#"["\\ud83d", "NaN \" Infinity"]"#, r#"["\\ud83d", "NaN \" Infinity"]"#),
            ("[NaN, -Infinity]", r#"["NaN", "-Infinity"]"#),
        ];
        for (written, mended) in cases {
            assert_eq!(mend(written), mended);
        }
    }
}
