//! `/mcp?mode=search`: three tools that stand in for a catalog too large to list.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillway_contracts::views::{self, Provider};

use skillway_control::catalog::{self, Filters, listing, offered};
use skillway_control::state::RouterState;
use skillway_pipeline::call::CallOptions;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};

use super::own_tool::OwnTool;
use super::reply::text;

static TOOLS: LazyLock<[OwnTool; 3]> = LazyLock::new(|| {
    let skill = json!({"type": "string", "description": "Its name, as find_skills gave it."});
    let find = json!({"query": {"type": "string", "description": "What you need done, in a few words."}, "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 5}});
    let resume = json!({"type": "string", "description": "Only to go on with a failed flow, whose error gave it."});
    [
        OwnTool::new(
            "find_skills",
            "read",
            "Finds the skills that fit a task, with their parameters. Use it before call_skill.",
            &["query"],
            find,
        ),
        OwnTool::new(
            "describe_skill",
            "read",
            "Gives one skill's exact schemas. Use it when the summary from find_skills is not enough.",
            &["skill"],
            json!({"skill": skill}),
        ),
        OwnTool::new(
            "call_skill",
            "write",
            "Calls a skill that find_skills has found.",
            &["skill"],
            json!({"skill": skill, "arguments": {"type": "object"}, "resume_token": resume}),
        ),
    ]
});

pub(super) fn tools() -> Vec<Value> {
    TOOLS.iter().filter_map(OwnTool::definition).collect()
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
        let read = TOOLS.iter().find(|tool| tool.name() == name)?.read(sent);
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
        |contract, _| views::prompt(contract),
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
    let skill = shared.pipeline.called_skill(name).filter(|skill| !skill.is_internal());
    let skill = skill.ok_or_else(|| shared.pipeline.not_found(caller, name))?;
    let mut options = CallOptions::default();
    options.read(headers)?;
    let published = offered(shared, caller, &skill, options.placement(&caller.name))
        .ok_or_else(|| caller.denied(format_args!("call {}", skill.id)))?;
    let tool = published
        .stored
        .parse()
        .map_err(|error| error.to_string())
        .and_then(|contract| catalog::tool(&contract, &published, Provider::Mcp, false));
    Ok(
        json!({"content": [text(tool.map_err(|why| Failure::new(Code::Unavailable, why))?.to_string())]}),
    )
}
