use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::views::{Provider, prompt, request_tools, tool};

fn contract(input: Value) -> Contract {
    Contract::from_value(json!({"name": "a", "version": "1", "description": "Does\nit.", "injected": ["root"], "input_schema": input})).unwrap()
}

fn for_openai(input: Value, strict: bool) -> Result<Value, String> {
    tool(&contract(input), Provider::OpenAi, strict)
        .map(|tool| tool["function"]["parameters"].clone())
}

/// What the skill gets when a model sends `sent`, which has to fit the schema that it was `shown`.
fn round_trip(input: Value, shown: &Value, sent: Value) -> Value {
    assert!(jsonschema::is_valid(shown, &sent), "{shown}");
    serde_json::from_slice(
        &contract(input)
            .compile()
            .unwrap()
            .arguments(sent.to_string().as_bytes())
            .unwrap()
            .rewritten
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn awkward_roots_and_arrays_get_a_looser_form_that_openai_takes() {
    assert_eq!(
        for_openai(json!({"type": "object"}), false).unwrap(),
        json!({"type": "object", "properties": {}})
    );
    assert_eq!(
        for_openai(json!({"properties": {"l": {"type": "array"}}}), false).unwrap()["properties"]["l"]
            ["items"],
        json!({})
    );
    let union = json!({"oneOf": [{"properties": {"a": {"type": "string"}}, "required": ["a"]}, {"properties": {"b": {"type": "integer"}}, "required": ["b"]}]});
    let shown = for_openai(union.clone(), false).unwrap();
    assert!(
        shown.get("oneOf").is_none() && jsonschema::is_valid(&shown, &json!({"b": 1})),
        "{shown}"
    );
    assert!(contract(union.clone()).compile().unwrap().arguments(b"{}").is_err());
    assert!(for_openai(union, true).unwrap_err().contains("several forms"));
}

#[test]
fn keywords_go_only_where_they_are_keywords_and_old_drafts_are_converted() {
    let input = json!({"$schema": "http://json-schema.org/draft-07/schema#", "required": ["root"], "definitions": {"s": {"type": "string"}}, "properties": {
        "default": {"$ref": "#/definitions/s"}, "$schema": {"type": "array", "items": [{"type": "integer"}]}, "root": {}}});
    let properties = json!({"default": {"$ref": "#/$defs/d0"}, "$schema": {"type": "array", "prefixItems": [{"type": "integer"}], "items": {}}});
    assert_eq!(
        for_openai(input, false).unwrap(),
        json!({"type": "object", "properties": properties, "$defs": {"d0": {"type": "string"}}})
    );
}

#[test]
fn what_strict_mode_makes_a_model_send_is_mapped_back() {
    let input = json!({"required": ["url"], "properties": {
        "url": {"type": "string", "format": "uri"}, "labels": {"type": "object"}, "kind": {"enum": ["a"]},
        "page": {"type": "object", "properties": {"size": {"type": "integer", "default": 10}}}}});
    let shown = for_openai(input.clone(), true).unwrap();
    assert_eq!(
        (shown["required"].as_array().unwrap().len(), &shown["additionalProperties"]),
        (4, &json!(false))
    );
    assert_eq!(
        shown["properties"]["url"],
        json!({"type": "string", "description": "(format: \"uri\")"})
    );
    let sent = json!({"url": "a:b", "labels": "{\"x\": 1}", "kind": null, "page": {"size": null}});
    assert_eq!(
        round_trip(input, &shown, sent),
        json!({"url": "a:b", "labels": {"x": 1}, "page": {}})
    );
    assert!(
        for_openai(json!({"properties": {"next": {"$ref": "#"}}}), true)
            .unwrap_err()
            .contains("recursive")
    );
}

#[test]
fn a_name_that_anthropic_refuses_is_changed_and_changed_back() {
    let input = json!({"required": ["城市"], "properties": {"城市": {"type": "string"}, "n": {"type": "integer", "maximum": 5}}});
    let shown =
        tool(&contract(input.clone()), Provider::Anthropic, true).unwrap()["input_schema"].clone();
    let name = shown["required"][0].as_str().unwrap();
    assert!(name.is_ascii() && shown["properties"]["n"].get("maximum").is_none());
    assert_eq!(round_trip(input, &shown, json!({name: "Oslo"})), json!({"城市": "Oslo"}));
}

#[test]
fn a_providers_limit_is_named_and_never_met_by_cutting() {
    assert_eq!(
        request_tools(vec![json!({}); 129], Provider::OpenAi, false).unwrap_err(),
        "that is 129 tools, and OpenAI takes at most 128 in one request"
    );
}

#[test]
fn the_prompt_gives_each_parameters_form_bounds_and_meaning() {
    let input = json!({"required": ["day"], "properties": {
        "day": {"type": "string", "format": "date", "description": "When."}, "root": {},
        "rows": {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}}}});
    assert_eq!(
        prompt(&contract(input)).unwrap(),
        "a: Does it.\n day* YYYY-MM-DD: When.\n rows [object]\n  n int >=1"
    );
}
