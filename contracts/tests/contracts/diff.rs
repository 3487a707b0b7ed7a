//! `diff`: what it says of each kind of change, and that the validator never contradicts it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use skillway_contracts::diff::{Diff, Kind, Verdict, diff};

use crate::{contract, load};

fn between(old: Value, new: Value) -> Diff {
    diff(&contract(old).unwrap(), &contract(new).unwrap()).unwrap()
}

fn lines(changes: &Diff) -> Vec<String> {
    changes.changes.iter().map(|it| format!("{:?} {} {}", it.kind, it.place, it.message)).collect()
}

#[test]
fn additions_and_faster_promises_break_nothing() {
    let (city, hot) = (json!({"type": "string"}), json!({"type": "number"}));
    let changes = between(
        json!({"input_schema": {"properties": {"city": city}}, "output_schema": {"properties": {"t": hot}}, "qos": {"p95_latency_ms": 800}}),
        json!({"version": "1.0.1", "description": "New words.", "errors": {"no_city": {}}, "qos": {"p95_latency_ms": 500},
               "input_schema": {"properties": {"city": city, "days": hot}}, "output_schema": {"properties": {"t": hot, "uv": hot}}}),
    );
    let expected = [
        "Behavioural description changed, so a model may pick the skill at other times",
        "NonBreaking arguments.days is a new optional input",
        "NonBreaking result.uv is a new output field",
        "NonBreaking errors \"no_city\" was added",
        "NonBreaking qos.p95_latency_ms 800 is now 500",
    ];
    assert_eq!(
        (changes.verdict, lines(&changes)),
        (Verdict::Compatible, expected.map(String::from).into())
    );
    assert!(changes.bump_too_small.unwrap().contains("use 1.1.0"));
}

#[test]
fn each_break_has_its_place_and_a_whole_witness() {
    let order = |id: Value| {
        json!({"type": "object", "required": ["user", "lines"], "properties": {"user": {"type": "string", "format": "email"},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}}}, "$defs": {"line": {"type": "object", "required": ["id"], "properties": {"id": id}}}})
    };
    let changes = between(
        json!({"effect": "read", "input_schema": order(json!({"type": "string"})), "output_schema": {"required": ["uv"]}}),
        json!({"version": "2", "input_schema": order(json!({"type": "integer"})), "output_schema": {"required": ["uv"]}, "capabilities": ["uv"],
               "permissions": {"scopes": ["a"]}}),
    );
    let breaks: Vec<_> = changes
        .changes
        .iter()
        .filter(|it| it.kind == Kind::Breaking)
        .map(|it| (it.place.as_str(), it.witness.clone()))
        .collect();
    let witness = json!({"user": "a@example.com", "lines": [{"id": breaks[0].1.as_ref().unwrap()["lines"][0]["id"]}]});
    assert_eq!(
        breaks,
        [
            ("arguments.lines[].id", Some(witness)),
            ("result.uv", Some(json!({}))),
            ("effect", None),
            ("permissions.scopes", None)
        ]
    );
    assert_eq!(changes.bump_too_small, None);
}

#[test]
fn the_argument_rules_count() {
    let (one, two) = (
        json!({"properties": {"a": {}}}),
        json!({"properties": {"a": {}, "b": {"type": "string"}}}),
    );
    let verdict = |old: (&Value, &str), new: (&Value, &str)| {
        between(
            json!({"input_schema": old.0, "validation": old.1}),
            json!({"input_schema": new.0, "validation": new.1}),
        )
        .verdict
    };
    assert_eq!(verdict((&two, "assisted"), (&one, "assisted")), Verdict::Breaking);
    assert_eq!(verdict((&two, "schema"), (&one, "schema")), Verdict::Compatible);
    assert_eq!(verdict((&one, "schema"), (&two, "schema")), Verdict::Breaking);
    assert_eq!(verdict((&one, "schema"), (&one, "assisted")), Verdict::Breaking);
    let object = json!({"type": "object"});
    assert_eq!(verdict((&object, "assisted"), (&object, "schema")), Verdict::Breaking);
}

#[test]
fn what_cannot_be_proved_is_unknown() {
    let matching = |pattern| json!({"input_schema": {"properties": {"a": {"type": "string", "pattern": pattern}}}});
    assert_eq!(between(matching("^(?=a)a+$"), matching("^a(?!b)a*$")).verdict, Verdict::Unknown);
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = json!([{}, {"type": "string"}, {"type": "integer"}, {"type": "number"}, {"type": "null"}, {"type": "object"},
        {"type": "integer", "minimum": 1}, {"maximum": 1}, {"enum": [1, "a"]}, {"type": "string", "format": "date"},
        {"type": "string", "maxLength": 1}, {"required": ["a"]}, {"$ref": "#/$defs/d"}]);
    prop::sample::select(leaves.as_array().unwrap().clone()).prop_recursive(3, 8, 2, |inner| {
        (0..11, inner.clone(), inner).prop_map(|(form, a, b)| match form {
            0 | 1 => json!({"type": "object", "properties": {"a": a}}),
            2 => json!({"type": "object", "properties": {"a": a, "b": b}}),
            3 => json!({"properties": {"b": a}, "required": ["b"]}),
            4 => json!({"type": "object", "properties": {"a": a}, "additionalProperties": b}),
            5 => json!({"type": "array", "items": a}),
            6 => json!({"anyOf": [a, b]}),
            7 => json!({"oneOf": [a, b]}),
            8 => json!({"allOf": [a, b]}),
            9 => json!({"properties": {"a": a}, "anyOf": [b, {"required": ["a"]}]}),
            _ => json!({"not": a}),
        })
    })
}

fn values() -> Vec<String> {
    let flat = ["null", "0", "1", "2", "1.5", r#""a""#, r#""2026-01-01""#, "{}", "[]"]
        .map(String::from)
        .to_vec();
    let around = |inner: &[String]| -> Vec<String> {
        let forms = |it: &String| {
            [
                format!("[{it}]"),
                format!(r#"{{"a":{it}}}"#),
                format!(r#"{{"b":{it}}}"#),
                format!(r#"{{"a":{it},"b":1}}"#),
                format!(r#"{{"a":"a","c":{it}}}"#),
            ]
        };
        inner.iter().flat_map(forms).collect()
    };
    [around(&around(&flat)), around(&flat), flat].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_validator_never_contradicts_a_verdict(mut old in schemas(), other in schemas(), place: prop::sample::Index, is_assisted: bool) {
        old["$defs"] = json!({"d": {"type": "object", "properties": {"a": {"type": "integer"}}}});
        let places = ["/properties/a", "/properties/b", "/items", "/anyOf/0", "/oneOf/1", "/allOf/0", "/not", "/$defs/d/properties/a", "/anyOf/1/properties/a"];
        let places: Vec<_> = places.into_iter().filter(|at| old.pointer(at).is_some()).collect();
        let mut new = old.clone();
        *new.pointer_mut(place.get::<&str>(&places)).unwrap() = other;
        let keys = |schema: &Value| json!({"input_schema": schema, "validation": if is_assisted { "assisted" } else { "schema" }});
        let (changes, was, is) = (between(keys(&old), keys(&new)), load(keys(&old)).unwrap(), load(keys(&new)).unwrap());
        let breaks = |text: &String| was.arguments(text.as_bytes()).is_ok_and(|it| it.rewritten.is_none()) && is.arguments(text.as_bytes()).is_err();
        match changes.verdict {
            Verdict::Compatible => prop_assert_eq!(values().into_iter().find(breaks), None, "{} {}", old, new),
            Verdict::Breaking => prop_assert!(breaks(&changes.changes[0].witness.as_ref().unwrap().to_string())),
            Verdict::Unknown => prop_assert_eq!(changes.changes[0].kind, Kind::Unknown),
        }
    }
}
