//! Measures the checks against public data in the folder that `SKILLWAY_DATA` names.

use serde_json::{Value, json};
use skillway_contracts::Contract;

fn rows(folder: &str, keep: impl Fn(&str) -> bool) -> Vec<Value> {
    let root = std::env::var("SKILLWAY_DATA").expect("SKILLWAY_DATA names the data folder");
    let files =
        std::fs::read_dir(std::path::Path::new(&root).join(folder)).expect("the folder is there");
    let files = files.flatten().filter(|file| keep(&file.file_name().to_string_lossy()));
    let text: String =
        files.map(|file| std::fs::read_to_string(file.path()).expect("readable") + "\n").collect();
    text.lines()
        .filter(|line| !line.is_empty())
        .map(|line| serde_json::from_str(line).expect("JSON"))
        .collect()
}

#[test]
fn every_required_case_of_the_schema_suite_agrees() {
    let mut cases = rows("schema-suite", |name| name.ends_with(".jsonl"));
    cases.retain(|case| !case["file"].as_str().unwrap().starts_with("optional"));
    let disagrees = |case: &&Value| {
        let mut schema = case["schema"].clone();
        if case["draft"] == "draft7" && schema.is_object() {
            schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        }
        let document =
            json!({"name": "case", "version": "1", "validation": "schema", "input_schema": schema});
        let checker = Contract::from_value(document).and_then(|contract| contract.compile());
        checker.map(|checker| checker.arguments(case["data"].to_string().as_bytes()).is_ok()).ok()
            != case["valid"].as_bool()
    };
    let wrong: Vec<String> = cases.iter().filter(disagrees).map(Value::to_string).collect();
    println!("{} of {} required cases agree", cases.len() - wrong.len(), cases.len());
    assert!(cases.len() > 2000);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_real_tool_loads_as_a_contract() {
    let tools = rows("tool-history", |name| name == "tools.jsonl");
    assert_eq!(tools.len(), 142);
    for tool in tools {
        let document = json!({
            "name": tool["name"], "version": "1.0.0", "description": tool["description"],
            "input_schema": tool["inputSchema"], "output_schema": tool["outputSchema"],
        });
        let loaded = Contract::from_value(document).and_then(|contract| contract.compile());
        assert!(loaded.is_ok(), "{}: {}", tool["name"], loaded.unwrap_err());
    }
}
