//! Schemas and values that would take too long.

use serde_json::{Value, json};

use crate::load;

fn accepts(schema: Value, text: String) -> bool {
    let checker = load(json!({"input_schema": {"properties": {"a": schema}}})).unwrap();
    checker.arguments(json!({"a": text}).to_string().as_bytes()).is_ok()
}

#[test]
fn only_look_around_that_scans_again_and_again_limits_a_string() {
    let takes_a_long_string = |pattern| accepts(json!({"pattern": pattern}), "a".repeat(3000));
    for cheap in ["^(?=.*a)(?!.*x).+$", "^(?:(?!xy).)*$", "(?<!x)a"] {
        assert!(takes_a_long_string(cheap), "{cheap}");
    }
    for costly in ["(?=.*a)", "^(?:(?!.*x).)*$", "^b|(?=.*a)", "^.*(?!.*x)"] {
        assert!(!takes_a_long_string(costly), "{costly}");
    }
}

#[test]
fn giving_up_on_a_pattern_does_not_satisfy_its_negation() {
    let without = |pattern| json!({"not": {"pattern": pattern}});
    assert!(accepts(without("(?=.*DROP)"), "SELECT".into()));
    assert!(!accepts(without("(?=.*DROP)"), format!("DROP{}", " ".repeat(3000))));
    assert!(!accepts(without(r"^(a+)+\1b$|DROP"), format!("{}DROP", "a".repeat(60))));
}

#[test]
fn a_long_chain_is_refused_however_its_links_are_named() {
    for (keyword, prefix) in [("title", "#/$defs/"), ("$anchor", "#"), ("$id", "")] {
        let chain = |length: usize| {
            let link = |n| json!({keyword: format!("d{n}"), "$ref": format!("{prefix}d{}", n + 1)});
            let mut links: Value = (0..length).map(|n| (format!("d{n}"), link(n))).collect();
            links[format!("d{length}")] = json!({keyword: format!("d{length}")});
            links["namesake"] = json!({"$id": "elsewhere/d30"});
            let a = json!({"$ref": format!("{prefix}d0")});
            load(json!({"input_schema": {"$defs": links, "properties": {"a": a}}}))
        };
        chain(5).unwrap();
        assert!(chain(60).unwrap_err().to_string().contains("chain of more"), "{keyword}");
    }
}

#[test]
fn a_hidden_argument_does_not_limit_how_deep_the_others_go() {
    let tree = json!({"$ref": "#/$defs/tree"});
    let schema = json!({"required": ["tenant"], "properties": {"tenant": {}, "a": tree},
        "$defs": {"tree": {"anyOf": [{"type": "null"}, {"type": "array", "items": tree}]}}});
    let checker = load(json!({"input_schema": schema, "injected": ["tenant"]})).unwrap();
    checker.arguments(br#"{"a": [[[[[[[[[[[[null]]]]]]]]]]]]}"#).unwrap();
}
