use serde_json::json;
use skillway_contracts::Checker;

use crate::load;

fn weather() -> Checker {
    let hour = json!({"required": ["unit"], "properties": {"unit": {"default": "C"}}});
    load(json!({"output_schema": {
        "required": ["temperature", "uv"], "$defs": {"hour": hour},
        "properties": {"temperature": {"type": "number"}, "uv": {"type": "integer"}, "hours": {"items": {"$ref": "#/$defs/hour"}}}}}))
    .unwrap()
}

#[test]
fn a_valid_result_is_not_written_again() {
    assert!(
        weather()
            .result(br#"{"uv": 1, "temperature": 2, "more": 3}"#, &[])
            .unwrap()
            .rewritten
            .is_none()
    );
}

#[test]
fn a_wrong_shape_is_named() {
    let problems = weather().result(br#"{"temperature": "warm"}"#, &[]).unwrap_err().to_string();
    assert!(
        problems.contains("uv is required") && problems.contains("temperature must be a number"),
        "{problems}"
    );
    assert!(weather().result(b"<html>", &[]).is_err());
}

#[test]
fn defaults_are_filled_and_the_rest_keeps_its_order_and_digits() {
    let result =
        br#"{"uv":1,"temperature":2,"hours":[{"unit":"F"},{"id":123456789012345678901234567890}]}"#;
    let checked = weather().result(result, &[]).unwrap();
    assert_eq!(checked.filled, ["/hours/1/unit"]);
    assert_eq!(
        String::from_utf8(checked.rewritten.unwrap()).unwrap(),
        r#"{"uv":1,"temperature":2,"hours":[{"unit":"F"},{"id":123456789012345678901234567890,"unit":"C"}]}"#
    );
}

#[test]
fn fields_of_a_lost_capability_are_removed_and_excused() {
    let lost = ["uv".to_owned()];
    assert_eq!(
        weather().result(br#"{"temperature":2,"uv":null}"#, &lost).unwrap().rewritten.unwrap(),
        br#"{"temperature":2}"#
    );
    assert!(weather().result(br#"{"uv":1}"#, &lost).is_err());
}

#[test]
fn under_report_a_misfit_is_passed_on_as_it_came_and_named() {
    let schema = json!({"properties": {"nickname": {"type": "string"}}});
    let checker = load(json!({"output_schema": schema, "result_check": "report"})).unwrap();

    let checked = checker.result_to_pass_on(br#"{"id": 1, "nickname": null}"#, &[]).unwrap();

    assert!(checked.rewritten.is_none());
    assert_eq!(Vec::from_iter(checked.mismatches.iter().map(|it| &it.path)), ["/nickname"]);
    assert!(checker.result_to_pass_on(b"<html>", &[]).is_err());
}
