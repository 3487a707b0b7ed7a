//! JSON text that can be checked where it lies, with no tree built from it.

use jsonschema::json::{Array, JsonText, JsonTextDocument, JsonTextNode, Node, Object};
use serde::de::Error as _;
use serde_json::{Error, Value};

use crate::json;

/// serde_json's `Value` reads an object with this key as the JSON that is inside the key's string. A worker would
/// then see other data than was checked, and the validator, which uses `Value` for its errors, could panic.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// It holds to the rules of [`json::parse_within`].
pub(super) struct Document<'a> {
    bytes: &'a [u8],
    tokens: JsonTextDocument<'a>,
}

impl<'a> Document<'a> {
    pub(super) fn read(bytes: &'a [u8], max_values: usize) -> Result<Self, Error> {
        // The validator's reader has no such limit.
        if bytes.len() >= max_values && most_values_in(bytes) > max_values {
            json::parse_within(bytes, max_values)?;
        }
        let tokens = JsonText::parse(bytes)?;
        // It also passes over the first of a repeated key, which then goes uncounted.
        if strings_under(tokens.root())? != strings_in(bytes) {
            json::parse(bytes)?;
        }
        Ok(Self { bytes, tokens })
    }

    pub(super) fn root(&self) -> JsonTextNode<'_> {
        self.tokens.root()
    }

    /// Whether it is an object with this key.
    pub(super) fn has(&self, key: &String) -> bool {
        member(self.root(), key).is_some()
    }

    /// For explanations and repairs, which only a document with a problem needs.
    pub(super) fn to_value(&self) -> Value {
        json::parse(self.bytes).unwrap_or_default()
    }

    pub(super) fn is_deeper_than(&self, levels: usize) -> bool {
        is_deeper(self.root(), levels)
    }
}

pub(super) fn member<'a>(node: JsonTextNode<'a>, key: &String) -> Option<JsonTextNode<'a>> {
    node.as_object()?.get(key)
}

fn inside(node: JsonTextNode<'_>) -> impl Iterator<Item = JsonTextNode<'_>> {
    let members = node.as_object().into_iter().flat_map(|object| object.members());
    let items = node.as_array().into_iter().flat_map(|array| array.elements());
    items.chain(members.map(|(_, value)| value))
}

fn is_deeper(node: JsonTextNode<'_>, levels: usize) -> bool {
    inside(node).any(|inner| levels == 0 || is_deeper(inner, levels - 1))
}

/// Each value but the outermost follows a comma or an opening bracket of its own.
fn most_values_in(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

/// Keys are counted too.
fn strings_under(node: JsonTextNode<'_>) -> Result<usize, Error> {
    if let Some(object) = node.as_object() {
        return object.members().try_fold(0, |count, (key, value)| {
            if key == RESERVED_KEY {
                return Err(Error::custom(format!("the key {RESERVED_KEY:?} is reserved")));
            }
            Ok(count + 1 + strings_under(value)?)
        });
    }
    match node.as_array() {
        Some(array) => array.elements().map(strings_under).sum(),
        None => Ok(node.is_string().into()),
    }
}

/// The same, from the quotation marks of valid JSON.
fn strings_in(bytes: &[u8]) -> usize {
    let is_escaped =
        |at: usize| bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', bytes).filter(|at| !is_escaped(*at)).count() / 2
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Few keys, in several spellings, so that repeats are common.
    fn json_text() -> impl Strategy<Value = String> {
        let strings = [r#""a""#, r#""\u0061""#, r#""b""#, r#""\\""#, r#""\",[""#, r#""\\\"""#];
        let string = proptest::sample::select(strings.to_vec());
        let others = proptest::sample::select(vec!["1", "null", "1e999", r#""\ud800""#, "-0.5"]);
        let leaf = prop_oneof![5 => string.clone(), 1 => others].prop_map(String::from);
        leaf.prop_recursive(4, 24, 3, move |value| {
            let member =
                (string.clone(), value.clone()).prop_map(|(key, it)| format!("{key}:{it}"));
            prop_oneof![
                prop::collection::vec(value, 0..4).prop_map(|all| format!("[{}]", all.join(","))),
                prop::collection::vec(member, 0..4)
                    .prop_map(|all| format!("{{{}}}", all.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_takes_exactly_what_the_strict_reader_takes(text in json_text(), limit in 1..30usize) {
            let expected = json::parse_within(text.as_bytes(), limit).ok();
            let found = Document::read(text.as_bytes(), limit).ok();
            prop_assert_eq!(found.map(|it| it.root().to_value().into_owned()), expected);
        }
    }

    #[test]
    fn the_reserved_key_is_refused_however_it_is_spelled() {
        let error = Document::read(br#"[{"\u0024serde_json::private::RawValue": 1}]"#, 9).err();
        assert!(error.unwrap().to_string().contains("is reserved"));
    }
}
