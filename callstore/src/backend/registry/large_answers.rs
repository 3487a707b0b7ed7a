//! Answers that are kept beside their records, and in pieces if one request to etcd could not hold them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillway_registry::raw::{Store, decode, encode};

use super::LIMITS;
use crate::Error;
use crate::record::Record;

const LARGE_ANSWERS: &str = "/skillway/v1/idempotency/answers/";

#[derive(Serialize, Deserialize)]
struct LargeAnswer {
    call: String,
    answer: Option<Box<RawValue>>,
    /// Where its pieces are, in order, if it is not here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pieces: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    text: String,
}

pub(super) fn key_of(key: &str) -> String {
    format!("{LARGE_ANSWERS}{key}")
}

/// The value for [`key_of`], and the pieces with their keys.
pub(super) fn split(
    key: &str,
    record: &Record,
    answer: Box<RawValue>,
) -> (Bytes, Vec<(String, Bytes)>) {
    let call = record.call.clone();
    if answer.get().len() <= LIMITS.answer_bytes {
        return (
            encode(&LargeAnswer { call, answer: Some(answer), pieces: Vec::new() }),
            Vec::new(),
        );
    }
    let mut pieces = Vec::new();
    let mut rest = answer.get();
    while !rest.is_empty() {
        let (text, after) = rest.split_at(rest.floor_char_boundary(LIMITS.answer_bytes));
        // By holder, so that a router which has lost the call overwrites nothing.
        let piece_key = format!("{}/{}/{}", key_of(key), record.holder, pieces.len());
        pieces.push((piece_key, encode(&Piece { text: text.into() })));
        rest = after;
    }
    let keys = pieces.iter().map(|(key, _)| key.clone()).collect();
    (encode(&LargeAnswer { call, answer: None, pieces: keys }), pieces)
}

pub(super) async fn read(
    store: &dyn Store,
    key: &str,
    call: &str,
) -> Result<Option<Box<RawValue>>, Error> {
    let large: Option<LargeAnswer> =
        store.get(&key_of(key)).await?.as_ref().map(decode).transpose()?;
    let Some(large) = large.filter(|large| large.call == call) else { return Ok(None) };
    let mut text = String::new();
    for key in &large.pieces {
        let Some(entry) = store.get(key).await? else { return Ok(None) };
        text += &decode::<Piece>(&entry)?.text;
    }
    Ok(large.answer.or_else(|| RawValue::from_string(text).ok()))
}
