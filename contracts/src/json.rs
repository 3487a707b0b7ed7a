//! Reading and editing JSON without changing what it says.
//!
//! `Value` rounds integers past 64 bits, so it is used only to look at data. Anything that is passed
//! on is cut from the original text.

use std::cell::Cell;
use std::fmt;

use indexmap::IndexMap;
use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;
use serde::de::{
    self, Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess,
    Visitor,
};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Error, Map, Value};
use sha2::{Digest, Sha256};

use crate::text::clip;

/// An object's members in their order, each still in its own text.
pub type Members<'a> = IndexMap<String, &'a RawValue>;

/// Parses JSON of at most 127 levels. A repeated key is an error, since readers differ on which wins.
pub fn parse(bytes: &[u8]) -> Result<Value, Error> {
    parse_within(bytes, usize::MAX)
}

/// Like [`parse`], with a limit on the values in it. Each takes far more memory than its text.
pub(crate) fn parse_within(bytes: &[u8], max_values: usize) -> Result<Value, Error> {
    let (count, mut reader) = (Cell::new(0), serde_json::Deserializer::from_slice(bytes));
    let room = if bytes.len() <= 4096 { 7 } else { 1 };
    let value = StrictVisitor { count: &count, max_values, room }.deserialize(&mut reader)?;
    reader.end().map(|()| value)
}

/// Like [`parse`], for a file, which an editor may have begun with a byte order mark.
pub fn parse_file(bytes: &[u8]) -> Result<Value, Error> {
    parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// Parses JSON as editors allow it, with comments and with commas before closing brackets. Into a `Value`, the
/// last of a repeated key wins, as it does for them.
pub fn parse_with_comments<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = jsonc_parser::ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &options)
        .map_err(|error| error.to_string())
}

/// Like [`parse_with_comments`], and a repeated key is an error.
#[doc(hidden)]
pub fn parse_edited(text: &str) -> Result<Value, String> {
    parse_with_comments(text).map(|Strict(value)| value)
}

/// Parses YAML into the same values. The error gives the line, and quotes nothing, since the text may
/// hold a credential.
pub fn parse_yaml(text: &str) -> Result<Value, String> {
    // The default allows far less than the largest real OpenAPI documents hold.
    let budget = serde_saphyr::budget! { max_nodes: 5_000_000, max_events: 10_000_000 };
    let options =
        serde_saphyr::options! { strict_booleans: true, with_snippet: false, budget: budget };
    serde_saphyr::from_str_with_options(text, options)
        .map(|Strict(value)| value)
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

/// Whether valid JSON holds an integer that `Value` would round.
pub fn has_long_integer(raw: &RawValue) -> bool {
    let mut scanner = Scanner::new(raw.get(), &Default::default());
    let mut tokens = std::iter::from_fn(|| scanner.scan().ok()?);
    tokens.any(|token| matches!(token, Token::Number(number) if is_long_integer(number)))
}

pub(crate) fn is_long_integer(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<i64>().is_err()
        && text.parse::<u64>().is_err()
}

/// A SHA-256, in hex, that ignores key order, spacing and how strings are escaped.
pub fn digest(bytes: &[u8]) -> Result<String, Error> {
    digest_with(bytes, |number| number.into())
}

/// Like [`digest`], and `900`, `900.0` and `9e2` are one number, since a model may write any of them.
pub fn digest_by_value(bytes: &[u8]) -> Result<String, Error> {
    digest_with(bytes, canonical_number)
}

fn digest_with(bytes: &[u8], spell_number: fn(&str) -> String) -> Result<String, Error> {
    // Bounds the depth of the recursion below.
    parse(bytes)?;
    let mut text = String::with_capacity(bytes.len());
    write_canonical(serde_json::from_slice(bytes)?, spell_number, &mut text)?;
    Ok(sha256(&[text.as_bytes()]))
}

/// Its significant digits and its exponent. A double would make long numbers equal that are not.
fn canonical_number(text: &str) -> String {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return text.into() };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return "0".into();
    }
    let zeros = digits.len() - significant.len();
    let exponent = i64::from(exponent) + zeros as i64 - fraction.len() as i64;
    format!("{}{significant}e{exponent}", if text.starts_with('-') { "-" } else { "" })
}

/// A SHA-256, in hex, of `parts`. Moving a byte from one part to the next changes it.
pub fn sha256(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    Hex(&hash.finalize()).to_string()
}

struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn write_canonical(
    raw: &RawValue,
    spell_number: fn(&str) -> String,
    out: &mut String,
) -> Result<(), Error> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'{') => {
            let mut members: Members = serde_json::from_str(text)?;
            members.sort_keys();
            out.push('{');
            for (key, value) in members {
                out.push_str(&serde_json::to_string(&key)?);
                out.push(':');
                write_canonical(value, spell_number, out)?;
                out.push(',');
            }
            out.push('}');
        }
        Some(b'[') => {
            out.push('[');
            for item in serde_json::from_str::<Vec<&RawValue>>(text)? {
                write_canonical(item, spell_number, out)?;
                out.push(',');
            }
            out.push(']');
        }
        Some(b'"') => out.push_str(&serde_json::from_str::<Value>(text)?.to_string()),
        Some(b'-' | b'0'..=b'9') => out.push_str(&spell_number(text)),
        _ => out.push_str(text),
    }
    Ok(())
}

/// The items of an array, or the members of an object.
pub(crate) fn inside(value: &Value) -> impl Iterator<Item = &Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    value.as_array().into_iter().flatten().chain(members)
}

/// One step of a JSON Pointer, escaped.
pub(crate) fn escape(token: &str) -> String {
    token.replace('~', "~0").replace('/', "~1")
}

/// The steps of a JSON Pointer, unescaped.
pub(crate) fn tokens(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")).collect()
}

/// A path, and the JSON to put there. With `None`, an object's member is removed.
pub(crate) type Edit<'a> = (&'a [String], Option<&'a str>);

/// `raw` with `edits` made. Everything else keeps its text and its order.
pub(crate) fn edit(raw: &RawValue, edits: &[Edit]) -> Result<Box<RawValue>, Error> {
    let mut by_step: IndexMap<&str, Vec<Edit>> = IndexMap::new();
    for (path, text) in edits {
        match path.split_first() {
            Some((step, rest)) => by_step.entry(step).or_default().push((rest, *text)),
            None => return RawValue::from_string(text.unwrap_or("null").into()),
        }
    }
    if raw.get().starts_with('[') {
        let mut items: Vec<Box<RawValue>> = serde_json::from_str(raw.get())?;
        for (step, inner) in by_step {
            if let Some(item) = step.parse::<usize>().ok().and_then(|index| items.get_mut(index)) {
                *item = edit(item, &inner)?;
            }
        }
        return to_raw_value(&items);
    }
    let mut members: IndexMap<String, Box<RawValue>> = serde_json::from_str(raw.get())?;
    members.retain(|name, _| {
        by_step.get(name.as_str()).is_none_or(|inner| !inner.contains(&(&[], None)))
    });
    for (step, inner) in by_step.into_iter().filter(|(_, inner)| !inner.contains(&(&[], None))) {
        let member = members.entry(step.to_owned()).or_default();
        *member = edit(member, &inner)?;
    }
    to_raw_value(&members)
}

/// A `Value` that was read with no repeated keys.
pub(crate) struct Strict(pub(crate) Value);

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StrictVisitor { count: &Cell::new(0), max_values: usize::MAX, room: 1 }
            .deserialize(deserializer)
            .map(Strict)
    }
}

#[derive(Clone, Copy)]
struct StrictVisitor<'a> {
    count: &'a Cell<usize>,
    max_values: usize,
    /// The capacity that objects and arrays start with: spare in a small document, and tight in a large one.
    room: usize,
}

impl<'de> DeserializeSeed<'de> for StrictVisitor<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.count.replace(self.count.get() + 1) == self.max_values {
            return Err(de::Error::custom(format!(
                "it may hold at most {} values",
                self.max_values
            )));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StrictVisitor<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }
    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }
    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }
    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }
    // YAML hands these over whole. JSON's reader rounds them, and both must give the same value.
    fn visit_i128<E>(self, value: i128) -> Result<Value, E> {
        Ok((value as f64).into())
    }
    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }
    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            if items.is_empty() {
                items.reserve_exact(self.room);
            }
            items.push(item);
        }
        Ok(items.into())
    }
    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut members = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            if members.is_empty() {
                members = Map::with_capacity(self.room);
            }
            match members.entry(key) {
                serde_json::map::Entry::Vacant(slot) => slot.insert(access.next_value_seed(self)?),
                serde_json::map::Entry::Occupied(first) => {
                    return Err(de::Error::custom(format!(
                        "the key {:?} appears twice",
                        clip(first.key(), 60)
                    )));
                }
            };
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_key_is_refused_however_it_is_spelled() {
        let error = parse(br#"{"a": {"id": 1, "\u0069d": 2}}"#).unwrap_err();
        assert!(error.to_string().contains(r#""id" appears twice"#), "{error}");
    }

    #[test]
    fn the_digest_follows_meaning() {
        let of = |text: &str| digest(text.as_bytes()).unwrap();
        assert_eq!(of(r#"{"a":1,"b":["\u0078"]}"#), of(r#" { "b": [ "x" ], "a": 1 }"#));
        assert_ne!(of("[123456789012345678901234567890]"), of("[123456789012345678901234567891]"));
        assert_eq!(of("1").len(), 64);
    }

    #[test]
    fn by_value_a_number_has_one_digest() {
        let of = |text: &str| digest_by_value(text.as_bytes()).unwrap();
        assert_eq!(of("[900, 0, 0.5, -1]"), of("[9.00e2, -0.0, 50E-2, -1.0]"));
        for other in ["90", "9000", "-900", "900.1", r#""900""#] {
            assert_ne!(of("900"), of(other));
        }
        assert_ne!(of("9007199254740992.0"), of("9007199254740993.0"));
    }

    #[test]
    fn deep_nesting_is_an_error() {
        assert!(digest(&[b"[".repeat(100_000), b"]".repeat(100_000)].concat()).is_err());
    }
}
