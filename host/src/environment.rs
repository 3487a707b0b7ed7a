//! Fills in `${NAME}`, and keeps what it filled in out of messages.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// `text`, with what `value_of` gives for the inside of each `${…}`.
pub(crate) fn replace_variables(
    mut text: &str,
    mut value_of: impl FnMut(&str) -> Result<String, String>,
) -> Result<String, String> {
    let mut replaced = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((name, after)) = rest.split_once('}')
    {
        replaced += before;
        replaced += &value_of(name)?;
        text = after;
    }
    Ok(replaced + text)
}

/// Whether `text` is a credential that is optional and not set: a `${NAME:-}`, after at most a word such as
/// `Bearer ` or `key=`.
pub(crate) fn is_unset_credential(text: &str) -> bool {
    let Some((label, name)) = text.strip_suffix(":-}").and_then(|it| it.split_once("${")) else {
        return false;
    };
    let is_a_label = label.is_empty() || label.find([' ', '=']) == Some(label.len() - 1);
    let is_a_name = !name.contains(['}', '=', '\0']);
    is_a_label && is_a_name && std::env::var_os(name).is_none_or(|value| value.is_empty())
}

/// Reads variables, and remembers their values so that they can be kept out of messages.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    values: Vec<String>,
}

impl Secrets {
    /// `NAME:-text` stands for `text` where NAME is not set.
    pub(crate) fn get(&mut self, name: &str) -> Result<String, String> {
        let (name, default) =
            name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default)));
        match std::env::var(name) {
            Ok(value) => {
                self.hide(&value);
                Ok(value)
            }
            Err(_) => default
                .map(String::from)
                .ok_or_else(|| format!("the environment variable {name} is not set on the worker")),
        }
    }

    pub(crate) fn hide(&mut self, value: &str) {
        // Hiding a very short value would only garble the text around it.
        if value.len() >= 6 {
            // A backend may echo it inside JSON, and some also escape slashes there.
            let quoted = serde_json::Value::from(value).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            self.values.extend([
                encode(value),
                escaped.replace('/', "\\/"),
                escaped.into(),
                value.into(),
            ]);
        }
    }

    pub(crate) fn fill(&mut self, text: &str) -> Result<String, String> {
        replace_variables(text, |name| self.get(name))
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.values.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
