//! A skill in few plain words, for a system prompt.

use serde_json::Value;

use super::normal::{self, Fields, target};
use crate::Contract;

const MAX_DEPTH: usize = 4;
const MAX_LINES: usize = 200;
const BOUNDS: [(&str, &str); 10] = [
    ("minimum", ">="),
    ("maximum", "<="),
    ("exclusiveMinimum", ">"),
    ("exclusiveMaximum", "<"),
    ("minLength", "length>="),
    ("maxLength", "length<="),
    ("minItems", "items>="),
    ("maxItems", "items<="),
    ("pattern", "like "),
    ("default", "default "),
];

/// One line for the skill and one for each parameter. A `*` marks those that are required.
pub fn prompt(contract: &Contract) -> Result<String, String> {
    let schema = normal::input(contract)?;
    let mut lines =
        vec![format!("{}: {}", contract.id().alias(), one_line(&super::description(contract)))];
    parameters(&schema, &schema, 1, &mut lines);
    Ok(lines.join("\n"))
}

/// A description cannot then pass itself off as another skill's entry.
fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn parameters(root: &Value, schema: &Value, depth: usize, lines: &mut Vec<String>) {
    let Fields { properties, required, .. } = Fields::of(root, schema);
    for (name, property) in &properties {
        if lines.len() >= MAX_LINES {
            lines.truncate(MAX_LINES);
            return lines.push(" (more parameters are left out)".into());
        }
        let mark = if required.contains(&name.as_str().into()) { "*" } else { "" };
        let resolved = target(root, property).unwrap_or(property);
        let meaning = property["description"]
            .as_str()
            .or(resolved["description"].as_str())
            .map(|text| format!(": {text}"))
            .unwrap_or_default();
        lines.push(format!(
            "{}{}",
            " ".repeat(depth),
            one_line(&format!("{name}{mark} {}{meaning}", form(root, property, 0)))
        ));
        if depth < MAX_DEPTH {
            let forms = resolved["anyOf"].as_array().into_iter().flatten().chain([resolved]);
            let items = forms.filter_map(|form| form.get("items")).next();
            parameters(root, items.unwrap_or(resolved), depth + 1, lines);
        }
    }
}

fn form(root: &Value, schema: &Value, depth: usize) -> String {
    let inner = |schema: &Value| {
        if depth < MAX_DEPTH { form(root, schema, depth + 1) } else { "any".into() }
    };
    let either = |forms: Vec<String>| {
        indexmap::IndexSet::<String>::from_iter(forms).into_iter().collect::<Vec<_>>().join("|")
    };
    let kind = |name: &Value| match name.as_str().unwrap_or_default() {
        "string" if schema["format"] == "date" => "YYYY-MM-DD".into(),
        "string" => schema["format"].as_str().unwrap_or("text").to_owned(),
        "array" => format!("[{}]", inner(&schema["items"])),
        "integer" => "int".into(),
        "boolean" => "bool".into(),
        other => other.into(),
    };
    let branches = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    let mut text = match (&schema["enum"], schema.get("const"), &schema["type"]) {
        (Value::Array(options), ..) => either(options.iter().map(plain).collect()),
        (_, Some(only), _) => plain(only),
        (_, _, Value::Array(kinds)) => either(kinds.iter().map(kind).collect()),
        (_, _, one @ Value::String(_)) => kind(one),
        _ => match (branches, target(root, schema).or(schema["allOf"].get(0))) {
            (Some(branches), _) => either(branches.iter().take(16).map(inner).collect()),
            (_, Some(part)) => inner(part),
            _ => "any".into(),
        },
    };
    for (keyword, label) in BOUNDS {
        text.extend(schema.get(keyword).map(|bound| format!(" {label}{}", plain(bound))));
    }
    text
}
