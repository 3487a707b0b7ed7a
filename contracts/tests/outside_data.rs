//! Measures the checks against public data in the folder that `SKILLWAY_DATA` names.

use serde_json::{Value, json};
use skillway_contracts::search::Index;
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Contract, SkillId};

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

fn real_tools() -> Vec<(Value, Contract)> {
    let load = |tool: Value| {
        let document = json!({
            "name": tool["name"], "version": "1.0.0", "description": tool["description"],
            "input_schema": tool["inputSchema"], "output_schema": tool["outputSchema"],
        });
        let contract = Contract::from_value(document)
            .and_then(|contract| contract.compile().map(|_| contract));
        let contract = contract.unwrap_or_else(|error| panic!("{}: {error}", tool["name"]));
        (tool, contract)
    };
    rows("tool-history", |name| name == "tools.jsonl").into_iter().map(load).collect()
}

#[test]
fn every_real_tool_loads_as_a_contract() {
    assert_eq!(real_tools().len(), 142);
}

#[test]
fn real_tools_export_to_every_provider() {
    let tools = real_tools();
    for (provider, strict) in
        [Provider::OpenAi, Provider::Anthropic, Provider::Gemini, Provider::Mcp]
            .into_iter()
            .flat_map(|p| [(p, false), (p, true)])
    {
        let left_out: Vec<String> = tools
            .iter()
            .filter_map(|(_, contract)| views::tool(contract, provider, strict).err())
            .collect();
        println!(
            "{provider:?}, strict {strict}: {} of {} left out {left_out:?}",
            left_out.len(),
            tools.len()
        );
        assert!(strict || left_out.is_empty());
    }
    let prompt: usize =
        tools.iter().map(|(_, contract)| views::prompt(contract).unwrap().len() + 1).sum();
    let schemas: usize = tools.iter().map(|(tool, _)| json!({"name": tool["name"], "description": tool["description"], "inputSchema": tool["inputSchema"]}).to_string().len()).sum();
    println!(
        "the prompt takes {prompt} bytes, {:.0}% of the {schemas} of names, descriptions and input schemas",
        100.0 * prompt as f64 / schemas as f64
    );
    assert!(prompt < schemas);
}

#[test]
fn search_finds_the_expected_tool() {
    let id = |name: &Value| SkillId::new("default", name.as_str().unwrap()).unwrap();
    let mut index = Index::default();
    for tool in rows("tool-selection", |name| name == "catalog.jsonl") {
        index.insert(
            &id(&tool["name"]),
            &json!({"description": tool["description"], "input_schema": tool["parameters"]}),
        );
    }
    let queries = rows("tool-selection", |name| name == "queries.jsonl");
    let recall = |limit| {
        let is_found = |query: &&Value| {
            index
                .search(query["utterance"].as_str().unwrap(), limit, |_| true)
                .iter()
                .any(|found| found.0 == id(&query["expected"]))
        };
        100.0 * queries.iter().filter(is_found).count() as f64 / queries.len() as f64
    };
    println!(
        "search: recall at 1 is {:.1}%, at 5 {:.1}%, on {} queries",
        recall(1),
        recall(5),
        queries.len()
    );
    assert!(recall(5) >= 78.0);
}
