//! The Python type hints that `--input` and `--output` take, in each language that is written.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Text,
    Integer,
    Number,
    Flag,
    Object,
    List(Option<Box<Type>>),
    Optional(Box<Type>),
}

pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) kind: Type,
}

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally for \
    from global if import in is lambda nonlocal not or pass raise return try while with yield";

/// Names end up in source code, so only what both languages take as a name is let through.
pub(super) fn identifier(what: &str, name: &str) -> anyhow::Result<()> {
    let is_legal = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(
        is_legal && name.len() <= 60,
        "{what} must be up to 60 letters, digits and `_`, starting with a letter; got {name:?}"
    );
    let is_taken = PYTHON_KEYWORDS
        .split_whitespace()
        .chain(["self", "Self", "crate", "super"])
        .any(|keyword| keyword == name);
    ensure!(!is_taken, "{what} cannot be {name:?}, which is a keyword");
    Ok(())
}

/// Reads `name: type, name: type`.
pub(super) fn parameters(lists: &[String]) -> anyhow::Result<Vec<Parameter>> {
    let mut parameters: Vec<Parameter> = Vec::new();
    for list in lists {
        let mut depth = 0i32;
        let divides = |c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            c == ',' && depth == 0
        };
        for part in list.split(divides).filter(|part| !part.trim().is_empty()) {
            let Some((name, kind)) = part.split_once(':') else {
                bail!("an input must look like \"user_id: str\"; got {:?}", part.trim())
            };
            let name = name.trim().to_owned();
            identifier("an input's name", &name)?;
            ensure!(
                parameters.iter().all(|other| other.name != name),
                "the input {name} is given twice"
            );
            parameters.push(Parameter { name, kind: Type::parse(kind)? });
        }
    }
    // Python wants those with defaults last.
    parameters.sort_by_key(|parameter| matches!(parameter.kind, Type::Optional(_)));
    Ok(parameters)
}

impl Type {
    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.replace(' ', "");
        ensure!(text.len() <= 100, "a type may have at most 100 characters");
        let inside = |opening: &str| text.strip_prefix(opening)?.strip_suffix(']');
        if let Some(inner) =
            text.trim_end_matches("=None").strip_suffix("|None").or_else(|| inside("Optional["))
        {
            return Ok(Self::Optional(Self::parse(inner)?.into()));
        }
        if let Some(item) = inside("list[") {
            return Ok(Self::List(Some(Self::parse(item)?.into())));
        }
        Ok(match text.as_str() {
            "str" => Self::Text,
            "int" => Self::Integer,
            "float" => Self::Number,
            "bool" => Self::Flag,
            "dict" | "dict[str,Any]" => Self::Object,
            "list" => Self::List(None),
            _ => bail!(
                "a type must be str, int, float, bool, dict, list, list[TYPE] or TYPE | None; got {text:?}"
            ),
        })
    }

    pub(super) fn python(&self) -> String {
        match self {
            Self::Text => "str".into(),
            Self::Integer => "int".into(),
            Self::Number => "float".into(),
            Self::Flag => "bool".into(),
            Self::Object => "dict".into(),
            Self::List(item) => item
                .as_ref()
                .map_or_else(|| "list".into(), |item| format!("list[{}]", item.python())),
            Self::Optional(inner) => format!("{} | None", inner.python()),
        }
    }

    pub(super) fn rust(&self) -> String {
        match self {
            Self::Text => "String".into(),
            Self::Integer => "i64".into(),
            Self::Number => "f64".into(),
            Self::Flag => "bool".into(),
            Self::Object => "serde_json::Map<String, serde_json::Value>".into(),
            Self::List(item) => format!(
                "Vec<{}>",
                item.as_ref().map_or_else(|| "serde_json::Value".into(), |item| item.rust())
            ),
            Self::Optional(inner) => format!("Option<{}>", inner.rust()),
        }
    }

    pub(super) fn schema(&self) -> Value {
        match self {
            Self::Text => json!({"type": "string"}),
            Self::Integer => json!({"type": "integer"}),
            Self::Number => json!({"type": "number"}),
            Self::Flag => json!({"type": "boolean"}),
            Self::Object => json!({"type": "object"}),
            Self::List(item) => {
                json!({"type": "array", "items": item.as_ref().map_or_else(|| json!({}), |item| item.schema())})
            }
            Self::Optional(inner) => json!({"anyOf": [inner.schema(), {"type": "null"}]}),
        }
    }

    pub(super) fn example(&self) -> Value {
        match self {
            Self::Text => json!("example"),
            Self::Integer => json!(1),
            Self::Number => json!(1.5),
            Self::Flag => json!(true),
            Self::Object => json!({}),
            Self::List(_) => json!([]),
            Self::Optional(inner) => inner.example(),
        }
    }
}
