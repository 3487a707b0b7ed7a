//! An operation's parameters as arguments.

use serde_json::{Value, json};

use super::draft::Draft;
use super::media::Media;

/// The request sets these itself.
const OWN_HEADERS: [&str; 7] = [
    "accept",
    "content-type",
    "content-length",
    "authorization",
    "host",
    "transfer-encoding",
    "connection",
];

/// Returns the optional ones that are left out. `fixed_query` holds the credentials' `name=value`.
pub(super) fn add_all(
    draft: &mut Draft,
    parameters: &[&Value],
    fixed_query: &[String],
) -> Result<Vec<String>, String> {
    let mut omissions = Vec::new();
    let mut parameters = parameters.to_vec();
    // The path's names come first, since the URL uses them as they are.
    parameters.sort_by_key(|parameter| parameter["in"] != "path");
    for parameter in parameters {
        let place = parameter["in"].as_str().unwrap_or_default();
        let name = parameter["name"].as_str().unwrap_or_default();
        let is_set_by_us = match place {
            "header" => {
                draft.has_header(name) || OWN_HEADERS.contains(&name.to_lowercase().as_str())
            }
            "query" => fixed_query.iter().any(|pair| pair.split('=').next() == Some(name)),
            "cookie" => draft.endpoint["headers"]["Cookie"]
                .as_str()
                .is_some_and(|it| it.starts_with(&format!("{name}="))),
            "path" => !draft.path.contains(&format!("{{{name}}}")),
            _ if parameter["required"] == true => {
                return Err(format!("it needs the {place} parameter {name}, which cannot be sent"));
            }
            _ => {
                omissions.push(format!("the {place} parameter {name}, which cannot be sent"));
                continue;
            }
        };
        if !is_set_by_us {
            add(draft, place, name, parameter)?;
        }
    }
    let holes =
        draft.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()));
    for name in Vec::from_iter(holes) {
        if !draft.has(&name) {
            draft.add(&name, &json!({"type": "string"}), &Value::Null, true);
        }
    }
    Ok(omissions)
}

fn add(draft: &mut Draft, place: &str, name: &str, parameter: &Value) -> Result<(), String> {
    let as_json = Media::json_in(parameter);
    let schema =
        as_json.or(Media::all_in(parameter).next()).map_or(&parameter["schema"], |it| it.schema);
    draft.document.resolve(schema)?;
    let argument = draft.free_name(name, place);
    draft.add(
        &argument,
        schema,
        &parameter["description"],
        place == "path" || parameter["required"] == true,
    );

    let mut placement = if as_json.is_some() {
        json!({"in": place, "style": "json"})
    } else {
        placement(draft, place, schema, parameter)
    };
    if argument != name {
        placement["name"] = name.into();
    }
    if place == "path" {
        add_path_style(draft, name, parameter, &mut placement);
    }
    let is_usual = placement == json!({"in": place})
        && (place == "path" || (place == "query" && draft.has_no_usual_body()));
    if !is_usual {
        draft.place(&argument, placement);
    }
    Ok(())
}

/// `written` has the `style` and `explode` of a parameter, or of a form's field.
pub(super) fn placement(draft: &Draft, place: &str, schema: &Value, written: &Value) -> Value {
    let is_object = draft.document.may_be("object", schema);
    let is_array = draft.document.may_be("array", schema);
    let has_pairs = !["path", "header"].contains(&place);
    let style = written["style"].as_str().unwrap_or(if has_pairs { "form" } else { "simple" });
    let explodes = written["explode"].as_bool().unwrap_or(style == "form");
    let separator = match style {
        "spaceDelimited" => " ",
        "tabDelimited" => "\t",
        "pipeDelimited" => "|",
        _ => ",",
    };
    if style == "deepObject" && has_pairs {
        json!({"in": place, "style": "deep_object"})
    } else if is_object && explodes {
        json!({"in": place, "style": "spread"})
    } else if is_object || (is_array && !(explodes && has_pairs)) {
        json!({"in": place, "separator": separator})
    } else {
        json!({"in": place})
    }
}

/// `label` and `matrix` put something before the value, which becomes part of the URL.
fn add_path_style(draft: &mut Draft, name: &str, parameter: &Value, placement: &mut Value) {
    if parameter["x-multi-segment"] == true || parameter["allowReserved"] == true {
        placement["style"] = "segments".into();
    }
    let is_spread = placement["style"] == "spread";
    let prefix = match parameter["style"].as_str() {
        Some("label") => ".".to_owned(),
        Some("matrix") if is_spread => ";".to_owned(),
        Some("matrix") => format!(";{name}="),
        _ => return,
    };
    draft.path = draft.path.replace(&format!("{{{name}}}"), &format!("{prefix}{{{name}}}"));
    if parameter["explode"] == true {
        placement["separator"] = prefix.into();
    }
}
