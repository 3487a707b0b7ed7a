//! Takes secrets and sensitive fields out of what is about to be logged.
//!
//! It reads text and not JSON, since arguments that are malformed or cut short are logged too.

use serde_json::Value;

use crate::secrets::{has_token, is_secret_name, url_has_credential};

pub(crate) const HIDDEN: &str = "[redacted]";
/// A message may quote only the start of a value.
const TELLING_BYTES: usize = 12;
const MAX_REMEMBERED: usize = 200;
/// Levels of JSON sent as text within JSON.
const MAX_DEPTH: usize = 3;

/// Hides fields by name, at any depth, and remembers their values to hide them in messages too.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    names: Vec<String>,
    values: Vec<String>,
}

/// A misspelt name is refused, and then logged.
fn fold(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The length of the string, bracket, separator or word that `text` begins with.
fn token(text: &str) -> usize {
    let is_apart = |c: char| c.is_whitespace() || "{}[]:,\"'".contains(c);
    match text.chars().next() {
        Some('"' | '\'') => quoted_length(text.as_bytes()),
        Some(c) if is_apart(c) => c.len_utf8(),
        _ => text.find(is_apart).unwrap_or(text.len()),
    }
}

/// Up to the quote that closes the first byte, or to the end.
fn quoted_length(text: &[u8]) -> usize {
    let mut next = 1;
    while let Some(offset) = text.get(next..).and_then(|rest| memchr::memchr2(text[0], b'\\', rest))
    {
        if text[next + offset] == text[0] {
            return next + offset + 1;
        }
        next += offset + 2;
    }
    text.len()
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['"', '\''])
}

impl Redactor {
    /// Also hides the properties that `contract` marks with `x-sensitive`, `writeOnly` or the format
    /// `password`. Names that sound secret, and values that look it, are always hidden.
    pub fn learn(&mut self, contract: &Value) {
        let is_marked = |schema: &Value| {
            schema["x-sensitive"] == true
                || schema["writeOnly"] == true
                || schema["format"] == "password"
        };
        for root in ["input_schema", "output_schema"].map(|key| &contract[key]) {
            let mut pending = vec![root];
            while let Some(node) = pending.pop() {
                for (name, schema) in node["properties"].as_object().into_iter().flatten() {
                    let branches = ["anyOf", "oneOf", "allOf"]
                        .iter()
                        .filter_map(|key| schema[key].as_array())
                        .flatten();
                    let mut forms = branches.chain([schema, &schema["items"]]);
                    let behind =
                        |form: &Value| root.pointer(form["$ref"].as_str()?.strip_prefix('#')?);
                    if forms.any(|form| is_marked(form) || behind(form).is_some_and(is_marked)) {
                        self.names.push(fold(name));
                    }
                }
                pending.extend(node.as_object().into_iter().flat_map(|all| all.values()));
                pending.extend(node.as_array().into_iter().flatten());
            }
        }
    }

    /// `text` with each hidden value replaced by a string. Valid JSON stays valid.
    pub fn json(&mut self, text: &str) -> String {
        self.within(text, 0)
    }

    fn is_hidden(&self, name: &str) -> bool {
        // These have too many innocent uses among a skill's arguments.
        let is_ordinary =
            || ["key", "appid"].contains(&fold(name).as_str()) || fold(name).ends_with("pagetoken");
        (is_secret_name(name) && !is_ordinary())
            || (!self.names.is_empty() && self.names.contains(&fold(name)))
    }

    fn remember(&mut self, token: &str) {
        if unquoted(token).len() >= 3
            && self.values.len() < MAX_REMEMBERED
            && !["true", "false", "null"].contains(&token)
        {
            self.values.push(unquoted(token).into());
            self.values.extend(
                serde_json::from_str::<String>(token).ok().filter(|text| text != unquoted(token)),
            );
        }
    }

    fn within(&mut self, mut text: &str, level: usize) -> String {
        let (mut out, mut name) = (String::with_capacity(text.len()), "");
        while !text.is_empty() {
            let (piece, rest) = text.split_at(token(text));
            text = rest;
            let decoded =
                || name.contains('\\').then(|| serde_json::from_str::<String>(name).ok()).flatten();
            if piece == ":" && self.is_hidden(decoded().as_deref().unwrap_or(unquoted(name))) {
                text = self.skip_value(text.trim_start());
                out += &format!(":\"{HIDDEN}\"");
            } else if piece.len() > 16
                && (has_token(piece)
                    || (piece.contains("://") && url_has_credential(unquoted(piece))))
            {
                self.remember(piece);
                out += &format!("\"{HIDDEN}\"");
            } else if piece.starts_with('"') && piece.contains("\\\"") && level < MAX_DEPTH {
                let inner = serde_json::from_str(piece)
                    .unwrap_or_else(|_| unquoted(piece).replace("\\\"", "\""));
                let redacted = self.within(&inner, level + 1);
                out += &if redacted == inner {
                    piece.into()
                } else {
                    Value::from(redacted).to_string()
                };
            } else {
                out += piece;
            }
            name = if piece.trim().is_empty() { name } else { piece };
        }
        out
    }

    fn skip_value<'a>(&mut self, mut text: &'a str) -> &'a str {
        let mut depth = 0usize;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(token(text));
            text = rest;
            match piece {
                "{" | "[" => depth += 1,
                "}" | "]" => depth = depth.saturating_sub(1),
                _ if !text.trim_start().starts_with(':') => self.remember(piece),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
        text
    }

    /// A message, without the values that were hidden so far and without words that look like secrets.
    pub fn words(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for value in &self.values {
            text = text.replace(value, HIDDEN);
            let start = &value[..value.ceil_char_boundary(TELLING_BYTES)];
            if let Some((before, after)) =
                text.split_once(start).filter(|_| start.len() < value.len())
            {
                text = format!(
                    "{before}{HIDDEN}{}",
                    &after[after.find(['…', '"']).unwrap_or(after.len())..]
                );
            }
        }
        // The value may be one that was never seen here: past a cut, or in a result.
        if let Some((before, _)) = text.split_once("; got ").filter(|(_, after)| {
            !after.trim_start_matches('"').starts_with(HIDDEN) || after.contains("; got ")
        }) && text.rsplit_once("; got ").is_some_and(|(said, _)| {
            said.split([' ', '.', '[', ']']).any(|word| !word.is_empty() && self.is_hidden(word))
        }) {
            text = format!("{before}; got {HIDDEN}");
        }
        let is_secret = |word: &str| {
            word.len() > 16
                && (has_token(word) || (word.contains("://") && url_has_credential(word)))
        };
        if !text.split(' ').any(is_secret) {
            return text;
        }
        text.split(' ')
            .map(|word| if is_secret(word) { HIDDEN } else { word })
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_hidden_however_they_are_sent() {
        let mut redactor = Redactor::default();
        redactor
            .learn(&json!({"input_schema": {"properties": {"cardNumber": {"x-sensitive": true}}}}));
        let sent = json!({"city": "Oslo", "card_number": [4111111, {"a": "long enough to be cut"}], "inner": r#"{"password": "hunter2"}"#});
        let expected =
            json!({"city": "Oslo", "card_number": HIDDEN, "inner": r#"{"password":"[redacted]"}"#});
        assert_eq!(redactor.json(&sent.to_string()), expected.to_string());
        assert_eq!(redactor.json("{'api_key' : 'abc, cut off"), "{'api_key' :\"[redacted]\"");
        assert_eq!(
            redactor.words(r#"got 4111111 and "long enough to…""#),
            r#"got [redacted] and "[redacted]…""#
        );
    }
}
