use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use skillway_contracts::Checker;

use crate::load;

fn schema() -> Value {
    json!({"type": "object", "properties": {
        "n": {"type": "integer"}, "on": {"type": "boolean"}, "text": {"type": "string"}, "day": {"type": "string", "format": "date"},
        "units": {"enum": ["metric", "MB", "Mb"]}, "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "inner": {"type": "object", "properties": {"list": {"type": "array", "items": {"type": "number"}}}},
    }})
}

fn checker() -> Checker {
    load(json!({"input_schema": schema()})).unwrap()
}

#[test]
fn lossless_mistakes_are_repaired_and_reported() {
    for (sent, passed_on) in [
        (
            r#"{"n":"123456789012345678901234567890","on":"true"}"#,
            r#"{"n":123456789012345678901234567890,"on":true}"#,
        ),
        (r#"{"maybe":"5","units":" Metric "}"#, r#"{"maybe":5,"units":"metric"}"#),
        (r#"{"n":null,"maybe":null,"text":"007"}"#, r#"{"maybe":null,"text":"007"}"#),
        (
            r#"{"inner":"{\"list\": [\"1.5\"]}","text":"{\"a\":1}"}"#,
            r#"{"inner":{"list":[1.5]},"text":"{\"a\":1}"}"#,
        ),
        (r#""{\"inner\":\"{}\"}""#, r#"{"inner":{}}"#),
        (r#"{"day":"2026/12/25"}"#, r#"{"day":"2026-12-25"}"#),
        (r#"{"day":"2026年1月5日"}"#, r#"{"day":"2026-01-05"}"#),
        (r#"{"day":"Dec 25, 2026"}"#, r#"{"day":"2026-12-25"}"#),
    ] {
        let checked = checker().arguments(sent.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(checked.rewritten.unwrap()).unwrap(), passed_on);
        assert!(!checked.repairs.is_empty());
        assert!(
            load(json!({"input_schema": schema(), "validation": "schema"}))
                .unwrap()
                .arguments(sent.as_bytes())
                .ok()
                .is_none_or(|plain| plain.rewritten.is_none())
        );
    }
}

#[test]
fn nothing_is_guessed_and_no_unknown_field_is_dropped() {
    let days =
        ["tomorrow", "03/04/2026", "25/12/2026", "2026/02/30"].map(|day| json!({"day": day}));
    let others = [
        json!({"n": true}),
        json!({"n": "007"}),
        json!({"n": "1.5"}),
        json!({"on": 1}),
        json!({"text": 5}),
        json!({"units": "mb"}),
    ];
    let texts = [
        json!({"inner": "{\"list\": [1"}),
        json!({"inner": "\"{}\""}),
        json!({"inner": r#"{"list":[],"list":[]}"#}),
        json!({"unknown": null}),
    ];
    for sent in days.into_iter().chain(others).chain(texts) {
        assert!(checker().arguments(sent.to_string().as_bytes()).is_err(), "{sent}");
    }
}

#[test]
fn an_error_lists_only_what_could_not_be_repaired() {
    assert_eq!(
        checker().arguments(br#"{"n": "5", "day": "soon"}"#).unwrap_err().to_string(),
        r#"day must be YYYY-MM-DD; got "soon""#
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn valid_arguments_are_never_changed(n: i64, text in r#"0*[0-9]{1,4}|true|null|\{"a":1\}|\[1\]|2026/1/2|.{0,9}"#, maybe: Option<i32>, list: Vec<i8>) {
        let sent = json!({"n": n, "text": text, "maybe": maybe, "inner": {"list": list}});
        let checked = checker().arguments(sent.to_string().as_bytes()).unwrap();
        prop_assert!(checked.rewritten.is_none() && checked.repairs.is_empty());
    }
}
