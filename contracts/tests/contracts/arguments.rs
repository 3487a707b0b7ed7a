use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::load;

fn messages(schema: &Value, arguments: Value) -> Vec<String> {
    let outcome =
        load(json!({"input_schema": schema})).unwrap().arguments(arguments.to_string().as_bytes());
    outcome.err().map_or_else(Vec::new, |problems| {
        problems.list().iter().map(|p| p.message.clone()).collect()
    })
}

fn forecast() -> Value {
    json!({"type": "object", "required": ["city", "date"], "properties": {
        "city": {"type": "string"}, "date": {"type": "string", "format": "date"},
        "days": {"anyOf": [{"type": "integer", "maximum": 14}, {"type": "null"}]},
        "dryRun": {"type": "boolean"}, "units": {"enum": ["metric", "imperial"]}}})
}

#[test]
fn every_problem_states_the_expected_form() {
    assert_eq!(
        messages(
            &forecast(),
            json!({"date": "tomorrow", "days": 30, "units": "si", "dry_run": true})
        ),
        [
            "city is required (a string)",
            r#"date must be YYYY-MM-DD; got "tomorrow""#,
            "days must be at most 14; got 30",
            r#"units must be one of "metric", "imperial"; got "si""#,
            "dry_run is not a known field; did you mean dryRun?",
        ]
    );
}

#[test]
fn plain_schema_mode_asserts_no_format_and_allows_other_fields() {
    let checker = load(json!({"validation": "schema", "input_schema": forecast()})).unwrap();
    checker.arguments(br#"{"city": "Oslo", "date": "tomorrow", "dry_run": true}"#).unwrap();
}

#[test]
fn with_no_schema_any_object_will_do() {
    let checker = load(json!({})).unwrap();
    checker.arguments(br#"{"any": [1]}"#).unwrap();
    assert!(checker.arguments(b"[]").is_err());
    assert!(checker.arguments(br#"{"a": 1, "a": 2}"#).unwrap_err().to_string().contains("twice"));
}

#[test]
fn a_field_declared_in_any_branch_that_applies_is_known() {
    let split = json!({"allOf": [
        {"properties": {"o": {"properties": {"a": {}}}}}, {"properties": {"o": {"$ref": "#/$defs/b"}}}],
        "$defs": {"b": {"properties": {"b": {}}}}});
    assert!(messages(&split, json!({"o": {"a": 1, "b": 2}})).is_empty());
    assert_eq!(
        messages(&split, json!({"o": {"zzz": 1}})),
        ["o.zzz is not a known field; the fields are a, b"]
    );

    let tagged = json!({"oneOf": [
        {"properties": {"kind": {"const": "file"}, "path": {}}}, {"properties": {"kind": {"const": "web"}, "url": {}}}]});
    assert!(messages(&tagged, json!({"kind": "web", "url": 1})).is_empty());
    assert_eq!(messages(&tagged, json!({"kind": "web", "path": 1})).len(), 1);

    let conditional = json!({"properties": {"a": {}}, "if": {"required": ["a"]}, "then": {"properties": {"b": {}}}});
    assert!(messages(&conditional, json!({"a": 1, "b": 1})).is_empty());
    assert_eq!(messages(&conditional, json!({"b": 1})).len(), 1);
}

#[test]
fn a_schema_that_speaks_of_other_fields_is_obeyed() {
    for open in [json!({"properties": {}, "additionalProperties": true}), json!({"type": "object"})]
    {
        assert!(messages(&open, json!({"extra": 1})).is_empty());
    }
    let closed = json!({"type": "object", "additionalProperties": false});
    assert_eq!(
        messages(&closed, json!({"extra": 1})),
        ["extra is not a known field; none is taken here"]
    );
    let rows = json!({"properties": {"rows": {"items": {"properties": {"name": {}}, "patternProperties": {"^x_": {}}}}}});
    let found = messages(&rows, json!({"rows": [{"x_a": 1}, {"nmae": 1}]}));
    assert_eq!(found, ["rows[1].nmae is not a known field; did you mean name?"]);
}

#[test]
fn injected_properties_may_not_be_sent_and_are_not_missed() {
    let schema = json!({"required": ["root", "path"], "properties": {"root": {}, "path": {}}});
    let checker = load(json!({"input_schema": schema, "injected": ["root"]})).unwrap();
    checker.arguments(br#"{"path": "a"}"#).unwrap();
    assert!(
        checker
            .arguments(br#"{"path": "a", "root": "/"}"#)
            .unwrap_err()
            .to_string()
            .contains("set by the router")
    );
}

#[test]
fn errors_stay_short_whatever_the_input() {
    let checker =
        load(json!({"input_schema": {"additionalProperties": {"type": "integer"}}})).unwrap();
    let arguments: serde_json::Map<_, _> =
        (0..50).map(|n| (format!("{n}{}", "k".repeat(900)), "v".repeat(900).into())).collect();
    let problems = checker.arguments(Value::from(arguments).to_string().as_bytes()).unwrap_err();
    assert_eq!(problems.list().len(), 20);
    assert!(
        problems.to_string().len() < 600 && problems.to_string().ends_with("(and 47 more)"),
        "{problems}"
    );
}

#[test]
fn a_schema_that_refers_to_itself_ends() {
    for schema in [
        json!({"$ref": "#"}),
        json!({"allOf": [{"$ref": "#"}], "properties": {"a": {"$ref": "#"}}}),
    ] {
        assert!(messages(&schema, json!({"a": {"a": {}}})).is_empty());
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let key = prop::sample::select(vec!["city", "date", "days", "units", "", "a/b~", "订单"]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        ".{0,80}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_assisted_passes_on_fits_the_plain_schema(arguments in any_json()) {
        let plain = load(json!({"validation": "schema", "input_schema": forecast()})).unwrap();
        let refused = plain.arguments(arguments.to_string().as_bytes()).is_err();
        let checker = load(json!({"input_schema": forecast()})).unwrap();
 if let Ok(checked) = checker.arguments(arguments.to_string().as_bytes()) {
 prop_assert_eq!(refused, checked.rewritten.is_some());
 prop_assert!(checked.rewritten.is_none_or(|repaired| plain.arguments(&repaired).is_ok()));
 }
    }
}

#[test]
fn a_mistake_deep_in_a_recursive_union_is_refused_without_trying_every_branch() {
    let node = |op| json!({"properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}, "type": "object"});
    let filter = json!({"anyOf": [node("and"), node("or"), node("not"), {"type": "string"}]});
    let nest = |leaf: Value, levels| {
        (0..levels).fold(leaf, |inner, _| json!({"op": "and", "args": [inner]}))
    };
    assert!(messages(&filter, nest(json!("a"), 40)).is_empty());
    assert!(messages(&filter, nest(json!(5), 40))[0].contains("at this size or depth"));
    assert!(messages(&filter, nest(json!(5), 2))[0].starts_with("args[0].args[0] must be"));
}
