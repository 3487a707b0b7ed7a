//! A request's body: JSON, a URL-encoded form, a multipart form, or a file.

use futures_util::TryStreamExt;
use reqwest::multipart::{Form, Part};
use serde_json::value::RawValue;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Endpoint, Place, Placement, Style};
use url::form_urlencoded;

use super::values::{self, File};

const ANY_FILE: &str = "application/octet-stream";

pub(super) struct Body {
    pub(super) media_type: String,
    pub(super) bytes: Vec<u8>,
}

/// `placement` is that of the argument which is the whole body, if one is.
pub(super) async fn encode(
    endpoint: &Endpoint,
    value: &RawValue,
    placement: Option<&Placement>,
) -> Result<Body, String> {
    if placement.is_some_and(|it| it.style == Some(Style::File)) {
        let File { content, media_type, .. } = File::read("the body", value)?;
        return Ok(Body { media_type: media_type.unwrap_or(ANY_FILE.into()), bytes: content });
    }
    if !endpoint.form && !endpoint.multipart {
        return Ok(Body { media_type: "application/json".into(), bytes: value.get().into() });
    }
    let fields: Members =
        serde_json::from_str(value.get()).map_err(|_| "the body must be an object")?;
    if endpoint.multipart {
        return multipart(endpoint, &fields).await;
    }
    let pairs = fields
        .iter()
        .flat_map(|(name, value)| values::pairs(name, value, placement_of(endpoint, name)));
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    Ok(Body { media_type: "application/x-www-form-urlencoded".into(), bytes: form.into() })
}

fn placement_of<'a>(endpoint: &'a Endpoint, field: &str) -> Option<&'a Placement> {
    let is_its = |(argument, placement): &(&String, &Placement)| {
        placement.place == Place::Field && placement.name.as_ref().unwrap_or(argument) == field
    };
    endpoint.arguments.iter().find(is_its).map(|(_, placement)| placement)
}

/// It is written out whole, so that it has a length and can be sent again with a new token.
async fn multipart(endpoint: &Endpoint, fields: &Members<'_>) -> Result<Body, String> {
    let mut form = Form::new();
    for (name, value) in fields.iter().filter(|(_, value)| value.get() != "null") {
        for (name, part) in parts(name, value, placement_of(endpoint, name))? {
            form = form.part(name, part);
        }
    }
    let media_type = format!("multipart/form-data; boundary={}", form.boundary());
    let chunks: Vec<_> =
        form.into_stream().try_collect().await.map_err(|error| error.to_string())?;
    Ok(Body { media_type, bytes: chunks.concat() })
}

fn parts(
    name: &str,
    value: &RawValue,
    placement: Option<&Placement>,
) -> Result<Vec<(String, Part)>, String> {
    let typed = |part: Part, media_type: &str| {
        let part = part
            .mime_str(media_type)
            .map_err(|_| format!("{name}.media_type is not a media type"))?;
        Ok::<_, String>((name.to_owned(), part))
    };
    let file_part = |item| {
        let File { content, filename, media_type } = File::read(name, item)?;
        let part = Part::bytes(content).file_name(filename.unwrap_or_else(|| name.into()));
        typed(part, media_type.as_deref().unwrap_or(ANY_FILE))
    };
    match placement.and_then(|it| it.style) {
        Some(Style::File) => values::items_of(value).into_iter().map(file_part).collect(),
        Some(Style::Json) => {
            Ok(vec![typed(Part::text(value.get().to_owned()), "application/json")?])
        }
        _ => Ok(values::pairs(name, value, placement)
            .into_iter()
            .map(|(name, text)| (name, Part::text(text)))
            .collect()),
    }
}
