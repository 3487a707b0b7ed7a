//! Fills in `${NAME}`, and keeps what it filled in out of messages.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Reads variables, and remembers their values so that they can be kept out of messages.
#[derive(Clone, Default)]
pub(crate) struct Environment {
    secrets: Vec<String>,
}

impl Environment {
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

    /// Whether `text` has a `${NAME:-}` whose variable is not set.
    pub(crate) fn lacks_optional(text: &str) -> bool {
        let mut names =
            text.split("${").skip(1).filter_map(|rest| rest.split_once('}')?.0.strip_suffix(":-"));
        names.any(|name| std::env::var_os(name).is_none_or(|value| value.is_empty()))
    }

    pub(crate) fn hide(&mut self, value: &str) {
        // Hiding a very short value would only garble the text around it.
        if value.len() >= 6 {
            // A backend may echo it inside JSON, and some also escape slashes there.
            let quoted = serde_json::Value::from(value).to_string();
            let escaped = &quoted[1..quoted.len() - 1];
            self.secrets.extend([
                encode(value),
                escaped.replace('/', "\\/"),
                escaped.into(),
                value.into(),
            ]);
        }
    }

    pub(crate) fn fill(&mut self, mut text: &str) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, name, after)) =
            text.split_once("${").and_then(|(a, b)| b.split_once('}').map(|(b, c)| (a, b, c)))
        {
            filled += before;
            filled += &self.get(name)?;
            text = after;
        }
        Ok(filled + text)
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
