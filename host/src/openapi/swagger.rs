//! Swagger 2's operations, servers and security schemes in the form of OpenAPI 3.

use serde_json::{Map, Value, json};

use super::Document;
use super::media::{FORM, MULTIPART, is_json};

/// These say where a parameter goes. Its other keys are its schema.
const NOT_OF_THE_SCHEMA: [&str; 6] =
    ["name", "in", "required", "description", "collectionFormat", "allowEmptyValue"];

/// Adds what OpenAPI 3 keeps at the root.
pub(super) fn upgrade_root(root: &mut Value) {
    let base_path = root["basePath"].as_str().unwrap_or_default();
    let schemes = root["schemes"].as_array().filter(|all| !all.is_empty());
    let scheme = match schemes {
        // The one by which the document came.
        None => "",
        Some(all) if all.contains(&"https".into()) => "https:",
        Some(_) => "http:",
    };
    let host = root["host"].as_str().filter(|host| !host.is_empty());
    let url = host.map_or_else(|| base_path.into(), |host| format!("{scheme}//{host}{base_path}"));
    root["servers"] = json!([{"url": url}]);

    let definitions = root["securityDefinitions"].as_object().into_iter().flatten();
    let schemes: Map<String, Value> =
        definitions.map(|(name, it)| (name.clone(), security_scheme(it))).collect();
    root["components"] = json!({"securitySchemes": schemes});
}

fn security_scheme(old: &Value) -> Value {
    match old["type"].as_str() {
        Some("basic") => json!({"type": "http", "scheme": "basic"}),
        Some("oauth2") if old["flow"] == "application" => {
            json!({"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": old["tokenUrl"]}}})
        }
        _ => old.clone(),
    }
}

/// `parameters` are those of the operation and of its path, with their references followed.
pub(super) fn upgrade_operation(
    document: &Document,
    old: &Value,
    parameters: &[&Value],
) -> Result<Value, String> {
    let media_types = |key: &str| -> Vec<&str> {
        let listed = old.get(key).unwrap_or(&document.root[key]).as_array().into_iter().flatten();
        listed.filter_map(Value::as_str).collect()
    };
    let mut new = Value::Object(old.as_object().cloned().unwrap_or_default());
    let (in_body, others): (Vec<&Value>, Vec<&Value>) =
        parameters.iter().partition(|it| it["in"] == "body" || it["in"] == "formData");
    new["parameters"] = others.into_iter().map(parameter).collect();
    new["requestBody"] = request_body(&in_body, &media_types("consumes"));
    let mut responses = Map::new();
    for (status, response) in old["responses"].as_object().into_iter().flatten() {
        if status.starts_with('2') {
            responses.insert(
                status.clone(),
                self::response(document, document.resolve(response)?, &media_types("produces")),
            );
        }
    }
    new["responses"] = responses.into();
    Ok(new)
}

fn schema_of(parameter: &Value) -> Value {
    let mut schema = parameter.as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !NOT_OF_THE_SCHEMA.contains(&key.as_str()));
    // Some generators write one, as in OpenAPI 3.
    schema.shift_remove("schema").unwrap_or(schema.into())
}

/// Unlike in OpenAPI 3, an array's items are joined by commas unless it says otherwise.
fn style_of(parameter: &Value) -> Value {
    match parameter["collectionFormat"].as_str() {
        Some("multi") => json!({"explode": true}),
        Some("ssv") => json!({"explode": false, "style": "spaceDelimited"}),
        Some("tsv") => json!({"explode": false, "style": "tabDelimited"}),
        Some("pipes") => json!({"explode": false, "style": "pipeDelimited"}),
        _ => json!({"explode": false}),
    }
}

fn parameter(old: &Value) -> Value {
    let mut new = style_of(old);
    for key in ["name", "in", "required", "description"] {
        new[key] = old[key].clone();
    }
    new["schema"] = schema_of(old);
    new
}

fn content(media_types: &[&str], media: &Value) -> Value {
    media_types.iter().map(|media_type| (*media_type, media.clone())).collect()
}

fn request_body(parameters: &[&Value], consumes: &[&str]) -> Value {
    if let Some(body) = parameters.iter().find(|it| it["in"] == "body") {
        let media_types = if consumes.is_empty() { &["application/json"] } else { consumes };
        let content = content(media_types, &json!({"schema": body["schema"]}));
        return json!({"required": body["required"], "description": body["description"], "content": content});
    }
    if parameters.is_empty() {
        return Value::Null;
    }
    let mut media = json!({"schema": {"type": "object", "properties": {}}});
    for field in parameters {
        let name = field["name"].as_str().unwrap_or_default();
        let mut schema = schema_of(field);
        if schema.is_object() && field["description"].is_string() {
            schema["description"] = field["description"].clone();
        }
        media["schema"]["properties"][name] = schema;
        media["encoding"][name] = style_of(field);
    }
    let required = parameters.iter().filter(|field| field["required"] == true);
    media["schema"]["required"] = required.map(|field| field["name"].clone()).collect();
    let has_file =
        parameters.iter().any(|field| field["type"] == "file" || field["items"]["type"] == "file");
    let only_multipart =
        consumes.contains(&MULTIPART) && !consumes.iter().any(|it| it.starts_with(FORM));
    json!({"content": content(&[if has_file || only_multipart { MULTIPART } else { FORM }], &media)})
}

fn response(document: &Document, old: &Value, produces: &[&str]) -> Value {
    let Some(schema) = old.get("schema") else { return json!({}) };
    let target = document.resolve(schema).unwrap_or(schema);
    let mut media_types =
        if produces.is_empty() { vec!["application/json"] } else { produces.to_vec() };
    // One list often stands for all operations, so a reply that is bare text may be any of its types.
    if target["type"] == "string" && media_types.iter().any(|it| !is_json(it)) {
        media_types.retain(|it| !is_json(it));
    }
    json!({"content": content(&media_types, &json!({"schema": schema}))})
}
