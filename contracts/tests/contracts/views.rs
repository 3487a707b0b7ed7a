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

#[test]
fn the_responses_api_gets_a_flat_definition_under_the_same_rules() {
    let contract = contract(json!({"properties": {"city": {"type": "string"}, "root": {}}}));
    let mut expected = tool(&contract, Provider::OpenAi, true).unwrap()["function"].clone();
    expected["type"] = "function".into();
    assert_eq!(tool(&contract, Provider::OpenAiResponses, true).unwrap(), expected);
}

#[test]
fn options_past_openais_limit_are_described_and_still_checked() {
    let options =
        |count: usize| json!({"enum": Vec::from_iter((0..count).map(|n| format!("o{n}")))});
    let input =
        json!({"required": ["a", "b"], "properties": {"a": options(600), "b": options(600)}});

    let shown = for_openai(input.clone(), true).unwrap();

    assert_eq!(shown["properties"]["a"]["enum"].as_array().unwrap().len(), 600);
    assert_eq!(shown["properties"]["b"].get("enum"), None);
    assert!(shown["properties"]["b"]["description"].as_str().unwrap().contains("600 values"));
    let checker = contract(input).compile().unwrap();
    assert!(checker.arguments(br#"{"a": "o1", "b": "other"}"#).is_err());
}

#[test]
fn a_pattern_that_a_strict_provider_refuses_is_left_out() {
    for (pattern, is_kept) in [(r"^\d+$", true), (r"\\b", true), (r"\bx", false), (r"(a)\1", false)]
    {
        let input =
            json!({"required": ["a"], "properties": {"a": {"type": "string", "pattern": pattern}}});
        let shown = for_openai(input, true).unwrap();
        assert_eq!(shown["properties"]["a"].get("pattern").is_some(), is_kept, "{pattern}");
    }
}

#[test]
fn more_tools_than_a_provider_takes_are_refused() {
    for (provider, most) in [(Provider::Gemini, 512), (Provider::OpenAiResponses, 128)] {
        let one = tool(&contract(json!({"type": "object"})), provider, false).unwrap();
        assert!(request_tools(vec![one.clone(); most], provider, false).is_ok());
        let refusal = request_tools(vec![one; most + 1], provider, false).unwrap_err();
        assert!(refusal.contains(&most.to_string()), "{refusal}");
    }
}

#[test]
fn a_listed_output_schema_promises_only_what_is_enforced() {
    let listed = |result_check: &str| {
        let when = json!({"type": "string", "format": "date-time", "pattern": "^2"});
        let output = json!({"type": "object", "properties": {"when": when}});
        let keys = json!({"name": "a", "version": "1", "output_schema": output, "result_check": result_check});
        let definition = tool(&Contract::from_value(keys).unwrap(), Provider::Mcp, false).unwrap();
        definition.get("outputSchema").cloned()
    };
    assert_eq!(listed("enforce").unwrap()["properties"]["when"], json!({"type": "string"}));
    assert_eq!(listed("report"), None);
}
