//! Measures the checks against public data in the folder that `SKILLWAY_DATA` names.

use serde_json::{Value, json};
use skillway_contracts::diff::{Change, Diff, Kind, Verdict, diff};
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

fn contract_of(tool: &Value) -> Contract {
    let document = json!({
        "name": tool["name"], "version": "1.0.0", "description": tool["description"],
        "input_schema": tool["inputSchema"], "output_schema": tool["outputSchema"],
    });
    let contract =
        Contract::from_value(document).and_then(|contract| contract.compile().map(|_| contract));
    contract.unwrap_or_else(|error| panic!("{}: {error}", tool["name"]))
}

fn real_tools() -> Vec<(Value, Contract)> {
    let tools = rows("tool-history", |name| name == "tools.jsonl");
    tools.into_iter().map(|tool| (tool.clone(), contract_of(&tool))).collect()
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

/// The diff, once the real checks have agreed with every witness.
fn compare(old: &Contract, new: &Contract) -> Diff {
    let changes = diff(old, new).expect("both compile");
    for change in changes.changes.iter().filter(|change| change.place.starts_with("arguments")) {
        if let Some(witness) = change.witness.as_ref().map(Value::to_string) {
            let takes =
                |it: &Contract| it.compile().expect("sound").arguments(witness.as_bytes()).is_ok();
            assert!(takes(old) && !takes(new), "{witness}");
        }
    }
    changes
}

#[test]
fn labelled_schema_changes_are_decided() {
    let pairs = rows("schema-changes", |name| name == "pairs.jsonl");
    let (mut decided, mut against_label) = (0, 0);
    for pair in &pairs {
        let load = |side: &str| {
            let mut schema = pair[side].clone();
            if schema.is_object() {
                let number = pair["draft"].as_str().unwrap().trim_start_matches("draft");
                schema["$schema"] =
                    format!("http://json-schema.org/draft-0{number}/schema#").into();
            }
            let document = json!({"name": "a", "version": "1", "validation": "schema", "input_schema": schema});
            Contract::from_value(document).ok().filter(|contract| contract.compile().is_ok())
        };
        let verdict = load("old").zip(load("new")).map(|(old, new)| compare(&old, &new).verdict);
        assert!(
            pair.get("witness").is_none() || verdict != Some(Verdict::Compatible),
            "{}",
            pair["id"]
        );
        match verdict {
            None | Some(Verdict::Unknown) => println!("{verdict:?}: {}", pair["id"]),
            Some(verdict) => {
                decided += 1;
                if pair["every_old_instance_valid_under_new"] != (verdict == Verdict::Compatible) {
                    against_label += 1;
                    println!("{verdict:?} against its label: {}", pair["id"]);
                }
            }
        }
    }
    println!(
        "schema changes: {decided} of {} decided, {against_label} against the label",
        pairs.len()
    );
    assert!(decided * 100 >= pairs.len() * 95);
}

#[test]
fn real_changes_to_tools_are_decided() {
    let (pairs, mut counts) = (rows("tool-history", |name| name == "pairs.jsonl"), [0; 3]);
    for pair in &pairs {
        let changes = compare(&contract_of(&pair["old"]), &contract_of(&pair["new"]));
        counts[changes.verdict as usize] += 1;
        assert!(
            pair["witness_declared_only"] != true || changes.verdict != Verdict::Compatible,
            "{}",
            pair["id"]
        );
        let listed =
            |side: &str, key: &str, name: &str| pair[side][key]["properties"].get(name).is_some();
        let is_only_an_addition = |change: &&Change| {
            let (root, name) = change.place.split_once('.').unwrap_or_default();
            let key = if root == "result" { "outputSchema" } else { "inputSchema" };
            !listed("old", key, name)
                && listed("new", key, name)
                && change.message != "is now required"
        };
        let mut breaks = changes.changes.iter().filter(|change| change.kind == Kind::Breaking);
        assert!(
            changes.verdict != Verdict::Breaking || !breaks.all(|it| is_only_an_addition(&it)),
            "{} {changes:?}",
            pair["id"]
        );
        if changes.verdict == Verdict::Unknown {
            println!("unknown: {} {:?}", pair["id"], changes.changes[0]);
        }
    }
    println!("tool history: {counts:?} compatible, unknown and breaking, of {}", pairs.len());
    assert!(counts[1] * 100 <= pairs.len() * 2);
}
