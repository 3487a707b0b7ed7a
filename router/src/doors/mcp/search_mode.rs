//! `/mcp?mode=search`: three tools that stand in for a catalog too large to list.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};
use skillway_contracts::{Checker, Contract};
use skillway_control::catalog::{Filters, listing, offered};
use skillway_control::state::RouterState;
use skillway_pipeline::call::CallOptions;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};

use super::reply::text;

/// They are contracts too, so that their arguments are checked and repaired like any others.
static TOOLS: LazyLock<[(Contract, Checker); 3]> = LazyLock::new(|| {
    let skill = json!({"type": "string", "description": "Its name, as find_skills gave it."});
    let tool = |name: &str, effect: &str, description: &str, required: &str, properties: Value| {
        let input = json!({"type": "object", "required": [required], "properties": properties});
        let document = json!({"name": name, "version": "1", "effect": effect, "description": description, "input_schema": input});
        Contract::from_value(document)
            .and_then(|contract| Ok((contract.clone(), contract.compile()?)))
            .expect("these are sound")
    };
    let find = json!({"query": {"type": "string", "description": "What you need done, in a few words."}, "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 5}});
    let resume = json!({"type": "string", "description": "Only to go on with a failed flow, whose error gave it."});
    [
        tool(
            "find_skills",
            "read",
            "Finds the skills that fit a task, with their parameters. Use it before call_skill.",
            "query",
            find,
        ),
        tool(
            "describe_skill",
            "read",
            "Gives one skill's exact schemas. Use it when the summary from find_skills is not enough.",
            "skill",
            json!({"skill": skill}),
        ),
        tool(
            "call_skill",
            "write",
            "Calls a skill that find_skills has found.",
            "skill",
            json!({"skill": skill, "arguments": {"type": "object"}, "resume_token": resume}),
        ),
    ]
});

pub(super) fn tools() -> Value {
    TOOLS
        .iter()
        .filter_map(|(contract, _)| views::tool(contract, Provider::Mcp, false).ok())
        .collect()
}

pub(super) enum Request {
    Find { query: String, limit: Option<usize> },
    Describe { skill: String },
    Call { skill: String, arguments: Bytes, resume: Option<String> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    query: String,
    limit: Option<usize>,
    skill: String,
    arguments: Option<Box<RawValue>>,
    resume_token: Option<String>,
}

impl Request {
    /// `None` if `name` is not one of the three.
    pub(super) fn read(name: &str, sent: &[u8]) -> Option<Result<Self, Failure>> {
        let (_, checker) = TOOLS.iter().find(|(contract, _)| contract.id().name() == name)?;
        let sent = if sent.is_empty() { b"{}" } else { sent };
        let read = checker.arguments(sent).map_err(Failure::bad_arguments).and_then(|checked| {
            let unreadable =
                |error: serde_json::Error| Failure::new(Code::InvalidParameters, error.to_string());
            serde_json::from_slice(checked.rewritten.as_deref().unwrap_or(sent)).map_err(unreadable)
        });
        Some(read.map(|Arguments { query, limit, skill, arguments, resume_token }| match name {
            "find_skills" => Self::Find { query, limit },
            "describe_skill" => Self::Describe { skill },
            _ => Self::Call {
                skill,
                arguments: arguments.map(|raw| raw.get().to_owned().into()).unwrap_or_default(),
                resume: resume_token,
            },
        }))
    }
}

pub(super) async fn find(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    filters: Filters,
    headers: &HeaderMap,
    query: String,
    limit: Option<usize>,
) -> Result<Value, Failure> {
    let (found, _) = listing(
        shared,
        caller,
        Filters { q: Some(query), limit, ..filters },
        headers,
        views::prompt,
    )
    .await?;
    let words = if found.is_empty() {
        "No skill fits. Try other words.".into()
    } else {
        format!("Best first. A * marks a required parameter.\n{}", found.join("\n"))
    };
    Ok(json!({"content": [text(words)]}))
}

pub(super) fn describe(
    shared: &RouterState,
    caller: &Caller,
    headers: &HeaderMap,
    name: &str,
) -> Result<Value, Failure> {
    let skill = shared.pipeline.find(caller, name)?;
    let mut options = CallOptions::default();
    options.read(headers)?;
    let published = offered(shared, caller, &skill, options.session.as_deref())
        .ok_or_else(|| caller.denied(format_args!("call {}", skill.id)))?;
    let tool = published
        .stored
        .parse()
        .map_err(|error| error.to_string())
        .and_then(|contract| views::tool(&contract, Provider::Mcp, false));
    Ok(
        json!({"content": [text(tool.map_err(|why| Failure::new(Code::Unavailable, why))?.to_string())]}),
    )
}
