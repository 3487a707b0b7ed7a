//! An operation's request body as arguments.

use serde_json::{Map, Value, json};

use super::draft::Draft;
use super::media::{FORM, MULTIPART, Media, is_file};
use super::parameters::placement;

pub(super) fn add(draft: &mut Draft, body: &Value) -> Result<(), String> {
    let document = draft.document;
    let body = document.resolve(body)?;
    let of_type = |media_type| Media::all_in(body).find(|it| it.is(media_type));
    let json = Media::json_in(body).filter(|it| !document.resolve(it.schema).is_ok_and(is_file));
    let media = match (json, of_type(FORM), of_type(MULTIPART)) {
        (Some(json), ..) => {
            if !json.is("application/json") && !json.is_a_range() {
                draft.set_header_unless_fixed("Content-Type", json.media_type);
            }
            json
        }
        (None, Some(form), multipart) if multipart.is_none_or(|it| !has_files(draft, it)) => {
            draft.endpoint["form"] = true.into();
            form
        }
        (None, _, Some(multipart)) => {
            draft.endpoint["multipart"] = true.into();
            draft.take_files();
            multipart
        }
        _ => return add_file(draft, body),
    };

    let fields = plain_fields(document.resolve(media.schema)?);
    let is_closed = document.resolve(media.schema)?["additionalProperties"] == false;
    if draft.has_no_usual_body() && is_closed && fields.is_some_and(Map::is_empty) {
        return Ok(());
    }
    // A name that the path or query has too must not be merged with it, so then the body stays apart.
    let is_apart = draft.has_no_usual_body()
        || fields.is_none_or(|all| all.keys().any(|name| draft.has(name)));
    if is_apart {
        let argument = draft.free_name("body", "request");
        draft.add(&argument, media.schema, &body["description"], body["required"] == true);
        draft.place(&argument, json!({"in": "body"}));
    }
    let required = document.resolve(media.schema)?["required"].as_array();
    for (name, field) in fields.into_iter().flatten().filter(|_| !is_apart) {
        if !draft.is_absent(field) {
            let is_required = required.is_some_and(|names| names.contains(&name.as_str().into()));
            draft.add(name, field, &Value::Null, is_required);
        }
    }
    if json.is_none() {
        place_fields(draft, media, is_apart);
    }
    Ok(())
}

/// The properties of an object that is nothing more.
fn plain_fields(schema: &Value) -> Option<&Map<String, Value>> {
    let is_composed =
        ["allOf", "anyOf", "oneOf", "patternProperties"].iter().any(|it| schema.get(it).is_some());
    let is_closed = schema.get("additionalProperties").is_none_or(|others| *others == false);
    schema["properties"].as_object().filter(|_| is_closed && !is_composed)
}

fn holds_file(draft: &Draft, field: &Value) -> bool {
    let parts = draft.document.parts_of(field);
    let items = parts.iter().flat_map(|part| draft.document.parts_of(&part["items"]));
    parts.iter().copied().chain(items).any(is_file)
}

fn has_files(draft: &Draft, media: Media) -> bool {
    draft.document.fields_of(media.schema).values().any(|field| holds_file(draft, field))
}

/// Says how each field of a form is written, where that is not as plain text.
fn place_fields(draft: &mut Draft, media: Media, is_body_apart: bool) {
    let is_multipart = media.is(MULTIPART);
    for (name, field) in draft.document.fields_of(media.schema) {
        let encoding = &media.encoding[name];
        let has_style = encoding.get("style").or(encoding.get("explode")).is_some();
        let mut items = draft.document.parts_of(field).into_iter().map(|part| &part["items"]);
        let is_nested = draft.document.may_be("object", field)
            || items.any(|it| draft.document.may_be("object", it));
        let mut placement = if is_multipart && holds_file(draft, field) {
            json!({"in": "field", "style": "file"})
        } else if has_style {
            placement(draft, "field", field, encoding)
        } else if is_nested {
            // Servers that take nested forms nearly all expect brackets.
            let is_json = is_multipart || encoding["contentType"] == "application/json";
            json!({"in": "field", "style": if is_json { "json" } else { "deep_object" }})
        } else {
            continue;
        };
        if placement == json!({"in": "field"}) {
            continue;
        }
        if is_body_apart {
            placement["name"] = name.as_str().into();
            draft.place(&format!("body.{name}"), placement);
        } else {
            draft.place(name, placement);
        }
    }
}

/// For a body that is text or bytes. Documents often leave `required` off one that is the whole point.
fn add_file(draft: &mut Draft, body: &Value) -> Result<(), String> {
    let all: Vec<Media> = Media::all_in(body).collect();
    let Some(first) = all.first() else {
        if !draft.has_no_usual_body() {
            draft.endpoint["no_body"] = true.into();
        }
        return Ok(());
    };
    if first.media_type.starts_with("multipart/") {
        return Err(format!("its body is {}, which a skill cannot send", first.media_type));
    }
    let is_text = first.media_type.starts_with("text/") || first.media_type.contains("xml");
    if (all.len() == 1 || is_text) && !first.is_a_range() {
        draft.set_header_unless_fixed("Content-Type", first.media_type);
    }
    let media_types = Vec::from_iter(all.iter().map(|it| it.media_type).take(5)).join(" or ");
    let description =
        format!("{} Sent as {media_types}.", body["description"].as_str().unwrap_or_default());
    let schema = if is_text { json!({"type": "string"}) } else { json!({"type": "file"}) };
    let argument = draft.free_name("body", "request");
    draft.take_files();
    draft.add(&argument, &schema, &description.trim().into(), body["required"] == true);
    draft.place(&argument, json!({"in": "body", "style": "file"}));
    Ok(())
}
