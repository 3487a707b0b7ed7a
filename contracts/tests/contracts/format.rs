use serde_json::{Value, json};
use skillway_contracts::model::Effect;
use skillway_contracts::{Contract, format_schema};

use crate::load;

const RATES: &str = r#"{
  "name": "get_exchange_rate",
  "version": "v1.4",
  "endpoints": [{"method": "GET", "url": "https://rates.example.com/latest", "timeout_ms": 2000,
                 "retry_policy": {"max_attempts": 4, "backoff_factor": 2.0}}],
  "description": "no",
  "qos": {"p95_latency_ms": 800, "availability": "99.9%"}
}"#;

fn refusal(keys: Value) -> String {
    load(keys).unwrap_err().to_string()
}

#[test]
fn defaults_follow_from_the_endpoints() {
    let contract = Contract::from_json(RATES.as_bytes()).unwrap();
    assert_eq!(contract.id().as_str(), "default.get_exchange_rate");
    assert_eq!(contract.version().to_string(), "1.4.0");
    assert_eq!(contract.effect(), Effect::Read);
    assert_eq!(contract.retry_policy().max_attempts, Some(4));
}

#[test]
fn every_spelling_has_one_digest() {
    let yaml = "\u{feff}version: 1.4.0\r\nname: get_exchange_rate\r\ndescription: no\r\n\
        qos: {availability: 99.9%, p95_latency_ms: 800}\r\nendpoints:\r\n- method: GET # the source\r\n  \
        url: https://rates.example.com/latest\r\n  timeout_ms: 2000\r\n  retry_policy: {max_attempts: 4, backoff_factor: 2.0}\r\n";
    let plain = Contract::from_json(RATES.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", RATES.replace('\n', "\r\n"));
    assert_eq!(Contract::from_yaml(yaml).unwrap().digest(), plain.digest());
    assert_eq!(Contract::from_json(windows.as_bytes()).unwrap().digest(), plain.digest());
    assert_eq!(Contract::from_json(plain.as_json().as_bytes()).unwrap().digest(), plain.digest());
}

#[test]
fn syntax_errors_give_the_line() {
    assert!(Contract::from_json(b"{\n\"name\": }").unwrap_err().to_string().contains("line 2"));
    assert!(Contract::from_yaml("name: a\nname: b\n").unwrap_err().to_string().contains("line 2"));
    assert!(
        Contract::from_json(b"[1]")
            .unwrap_err()
            .to_string()
            .contains("the contract must be an object")
    );
}

#[test]
fn an_unknown_key_suggests_the_nearest_and_x_keys_are_free() {
    assert_eq!(
        refusal(json!({"timeout": 5})),
        "timeout is not a known field; did you mean timeout_ms?"
    );
    assert!(
        refusal(json!({"retry_policy": {"maxAttempts": 2}})).contains("did you mean max_attempts?")
    );
    load(json!({"x-team": "search", "qos": {"x-note": 1}, "$schema": "contract.schema.json"}))
        .unwrap();
}

#[test]
fn contradictions_are_named() {
    let object = json!({"type": "object", "required": ["n"]});
    for (keys, expected) in [
        (json!({"version": 1.1}), "must be quoted"),
        (json!({"effect": "reed"}), r#"one of "read", "idempotent", "write""#),
        (json!({"errors": {"timeout": {}}}), "router's codes"),
        (json!({"fallback": [{"value": 1}]}), "fallback[0] answers without running"),
        (json!({"effect": "read", "fallback": [{"value": 1, "skill": "a"}]}), "exactly one of"),
        (
            json!({"effect": "read", "output_schema": object, "fallback": [{"value": {}}]}),
            "n is required",
        ),
        (json!({"fallback": [{"skill": "a", "arguments": {"a": "$.["}}]}), "not a JSONPath"),
        (
            json!({"capabilities": ["uv_index"], "degraded": {"uvindex": {}}}),
            "did you mean uv_index?",
        ),
        (json!({"retry_policy": {"hedge": true}}), "read skills only"),
        (json!({"qos": {"availability": 99.9}}), "percentage"),
        (json!({"endpoints": [{"url": "https://{host}/a"}]}), "choose the host"),
        (json!({"endpoints": [{"url": "ftp://example.com"}]}), "https://"),
        (json!({"input_schema": {"type": "text"}}), "input_schema.type is not valid JSON Schema"),
        (json!({"input_schema": {"$ref": "file:///etc/hostname"}}), "not inside it"),
        (json!({"input_schema": {"$ref": "http://127.0.0.1:1/schema"}}), "not inside it"),
    ] {
        let message = refusal(keys);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn credentials_are_refused_without_being_quoted() {
    let token = format!("ghp_{}", "hunter2".repeat(6));
    for keys in [
        json!({"endpoints": [{"url": "https://me:hunter2@example.com/"}]}),
        json!({"endpoints": [{"url": "https://example.com/?api_key=hunter2"}]}),
        json!({"endpoints": [{"url": "https://example.com/", "headers": {"Authorization": "Bearer hunter2"}}]}),
        json!({"timeout_ms": token}),
    ] {
        let message = refusal(keys);
        assert!(
            message.contains("holds a credential") && !message.contains("hunter2"),
            "{message}"
        );
    }
    let url = "${BASE}/v1?key=${KEY}&page_token={page}";
    load(json!({"endpoints": [{"url": url, "headers": {"X-Api-Key": "${KEY}"}}]})).unwrap();
}

#[test]
fn the_published_schema_is_current() {
    let published: Value =
        serde_json::from_str(include_str!("../../../docs/contract.schema.json")).unwrap();
    assert!(
        published == format_schema(),
        "run: skillway contract schema > docs/contract.schema.json"
    );
}
