//! How one argument's value is written in a query, a header, a form or a file.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Placement, Style};

pub(super) type Pair = (String, String);

/// Brackets go this deep, and what lies below is JSON text.
const MAX_BRACKETS: usize = 8;

/// A string's content, or any other value's own text, so that numbers keep their digits.
pub(super) fn plain(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

pub(super) fn items_of(value: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value])
}

fn members_of(value: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(value.get()).ok()
}

/// An array gives one text for each item, unless a separator joins them. A null gives none.
pub(super) fn texts(
    value: &RawValue,
    style: Option<Style>,
    separator: Option<&str>,
) -> Vec<String> {
    let texts: Vec<String> = match (style, members_of(value)) {
        (Some(Style::Json), _) => return vec![value.get().into()],
        (Some(Style::Spread), Some(members)) => {
            members.iter().filter_map(|(key, it)| Some(format!("{key}={}", plain(it)?))).collect()
        }
        (None, Some(members)) if separator.is_some() => {
            members.into_iter().filter_map(|(key, it)| Some([key, plain(it)?])).flatten().collect()
        }
        _ => items_of(value).into_iter().filter_map(plain).collect(),
    };
    match separator {
        Some(separator) if !texts.is_empty() => vec![texts.join(separator)],
        _ => texts,
    }
}

/// For a query, a form or cookies.
pub(super) fn pairs(name: &str, value: &RawValue, placement: Option<&Placement>) -> Vec<Pair> {
    let style = placement.and_then(|it| it.style);
    match (style, members_of(value)) {
        (Some(Style::DeepObject), _) => bracketed(name.into(), value, MAX_BRACKETS),
        (Some(Style::Spread), Some(members)) => {
            members.iter().flat_map(|(key, member)| pairs(key, member, None)).collect()
        }
        _ => {
            let separator = placement.and_then(|it| it.separator.as_deref());
            texts(value, style, separator).into_iter().map(|text| (name.into(), text)).collect()
        }
    }
}

fn bracketed(name: String, value: &RawValue, levels_left: usize) -> Vec<Pair> {
    let inner: Vec<(String, &RawValue)> = match members_of(value) {
        Some(members) if levels_left > 0 => members.into_iter().collect(),
        None if levels_left > 0 && value.get().starts_with('[') => items_of(value)
            .into_iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        _ => return Vec::from_iter(plain(value).map(|text| (name, text))),
    };
    let within = |(key, member)| bracketed(format!("{name}[{key}]"), member, levels_left - 1);
    inner.into_iter().flat_map(within).collect()
}

pub(super) struct File {
    pub(super) content: Vec<u8>,
    pub(super) filename: Option<String>,
    pub(super) media_type: Option<String>,
}

impl File {
    /// It is never a path: nothing is read from the worker's disk.
    pub(super) fn read(name: &str, value: &RawValue) -> Result<Self, String> {
        #[derive(Default, Deserialize)]
        struct Written {
            text: Option<String>,
            base64: Option<String>,
            filename: Option<String>,
            media_type: Option<String>,
        }
        let form = || format!("{name} must be text, or an object with either text or base64");
        let written = match members_of(value) {
            Some(_) => serde_json::from_str(value.get()).map_err(|_| form())?,
            None => Written { text: plain(value), ..Written::default() },
        };
        if written.filename.as_ref().is_some_and(|it| it.contains(char::is_control)) {
            return Err(format!("{name}.filename must be one line of text"));
        }
        let content = match (written.text, written.base64) {
            (Some(text), None) => text.into(),
            (None, Some(encoded)) => {
                let decoded = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], ""));
                decoded.map_err(|error| format!("{name}.base64 is not base64: {error}"))?
            }
            _ => return Err(form()),
        };
        Ok(Self { content, filename: written.filename, media_type: written.media_type })
    }
}
