//! Media types, and the choice among those of a body or a reply.

use serde_json::{Map, Value};

pub(super) const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const MULTIPART: &str = "multipart/form-data";

fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_lowercase()
}

pub(super) fn is_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json") || essence == "*/*"
}

pub(super) fn is_file(schema: &Value) -> bool {
    let is_encoded = schema.get("contentEncoding").is_some();
    schema["type"] == "file"
        || schema["format"] == "binary"
        || (schema["contentMediaType"].is_string() && !is_encoded)
}

/// One entry of a `content` object.
#[derive(Clone, Copy)]
pub(super) struct Media<'a> {
    pub(super) media_type: &'a str,
    pub(super) schema: &'a Value,
    pub(super) encoding: &'a Value,
}

impl<'a> Media<'a> {
    pub(super) fn all_in(holder: &'a Value) -> impl Iterator<Item = Self> {
        let content = holder["content"].as_object().into_iter().flat_map(Map::iter);
        content.map(|(media_type, it)| Self {
            media_type,
            schema: &it["schema"],
            encoding: &it["encoding"],
        })
    }

    /// Of several kinds of JSON, the plainest.
    pub(super) fn json_in(holder: &'a Value) -> Option<Self> {
        let rank = |it: &Self| {
            (!it.is("application/json"), it.is("application/json-patch+json"), it.is_a_range())
        };
        Self::all_in(holder).filter(|it| is_json(it.media_type)).min_by_key(rank)
    }

    pub(super) fn is(&self, media_type: &str) -> bool {
        essence(self.media_type) == media_type
    }

    /// Such as `image/*`, which cannot be sent as a `Content-Type`.
    pub(super) fn is_a_range(&self) -> bool {
        self.media_type.contains('*')
    }
}
