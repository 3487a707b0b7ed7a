//! An outcome as a tool result. Models do not see `_meta`, so whatever they must know is in the text.

use rmcp::ErrorData;
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_pipeline::outcome::{
    Answer, Code, Content, Executed, Failure, HOW_TO_RESUME, Meta, Path, Verdict, how_to_fetch,
};

pub(super) const RESULT_TOOL: &str = "skillway_result";

pub(super) fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

/// The content blocks that a wrapped tool gave. One that a client would refuse becomes text.
pub(super) fn own_blocks(content: &Content, result: &Value) -> Option<Vec<Value>> {
    let blocks = match content {
        Content::InResult => result["content"].clone(),
        Content::Beside(blocks) => serde_json::from_str(blocks.get()).ok()?,
        Content::None => return None,
    };
    let sound = |block: &Value| match rmcp::model::ContentBlock::deserialize(block) {
        Ok(_) => block.clone(),
        Err(_) => text(block.to_string()),
    };
    Some(blocks.as_array()?.iter().map(sound).collect())
}

/// The result's own text, in which a long integer still has its digits.
pub(super) fn as_text(result: &[u8], value: &Value) -> String {
    value.as_str().map_or_else(|| String::from_utf8_lossy(result).into(), Into::into)
}

pub(super) fn success(Answer { result, content, meta }: Answer) -> Value {
    let value: Value = serde_json::from_slice(&result).unwrap_or_default();
    let mut blocks =
        own_blocks(&content, &value).unwrap_or_else(|| vec![text(as_text(&result, &value))]);
    blocks.extend(caveat(&meta).map(text));
    let mut reply = json!({"content": blocks, "isError": false, "_meta": {"skillway/meta": meta}});
    if value.is_object() && !matches!(content, Content::InResult) {
        reply["structuredContent"] = value;
    }
    reply
}

/// What [`success`] gives, as text and from after its opening brace. The result keeps its own bytes.
pub(super) fn write_success(answer: &Answer, out: &mut Vec<u8>) {
    let result = answer.result.trim_ascii();
    // Writing to a `Vec` cannot fail.
    let _ = match (&answer.content, str::from_utf8(result)) {
        (Content::None, Ok(text)) if !text.starts_with('"') && caveat(&answer.meta).is_none() => {
            out.extend_from_slice(br#""content":[{"type":"text","text":"#);
            serde_json::to_writer(&mut *out, text).map(|()| out.extend_from_slice(b"}]"))
        }
        _ => {
            out.extend_from_slice(br#""content":"#);
            serde_json::to_writer(&mut *out, &success(answer.clone())["content"])
        }
    };
    if result.starts_with(b"{") && !matches!(answer.content, Content::InResult) {
        out.extend_from_slice(br#","structuredContent":"#);
        out.extend_from_slice(result);
    }
    out.extend_from_slice(br#","isError":false,"_meta":{"skillway/meta":"#);
    let _ = serde_json::to_writer(&mut *out, &answer.meta);
    out.extend_from_slice(b"}}");
}

/// The one failure that MCP wants as an error of the protocol, and not as a tool's result.
pub(super) fn unknown_tool(failure: &Failure) -> Option<ErrorData> {
    (failure.error == Code::SkillNotFound && failure.failed_step.is_none())
        .then(|| ErrorData::invalid_params(failure.detail.clone(), Some(json!(failure))))
}

fn replay_note(meta: &Meta) -> Option<String> {
    meta.replayed.then(|| {
        format!("this is a replay of the answer to the earlier call {}, which this one repeats, so it did not run again", meta.call_id)
    })
}

pub(super) fn caveat(meta: &Meta) -> Option<String> {
    let mut notes = Vec::from_iter(replay_note(meta));
    if !meta.replayed_steps.is_empty() {
        notes.push(format!(
            "these steps are replays of earlier calls, and did not run again: {}",
            meta.replayed_steps.join(", ")
        ));
    }
    for approval in meta.approvals.iter().filter(|it| it.verdict == Verdict::Approved) {
        let note =
            if approval.note.is_empty() { String::new() } else { format!(" ({})", approval.note) };
        notes.push(format!("{} approved {}{note}", approval.by, approval.skill));
    }
    match meta.path {
        Some(Path::Degraded) => notes.push(format!("this answer is degraded ({})", meta.reason)),
        Some(Path::Fallback) => {
            notes.push(format!("this is a fallback answer, because {}", meta.reason))
        }
        _ => {}
    }
    notes.extend(
        (!meta.missing_capabilities.is_empty())
            .then(|| format!("there is no fresh {}", meta.missing_capabilities.join(" or "))),
    );
    notes.extend(meta.cache_age_ms.map(|age| format!("it uses data cached {} s ago", age / 1000)));
    notes.extend(
        (!meta.filled_defaults.is_empty())
            .then(|| format!("defaults stand in for {}", meta.filled_defaults.join(", "))),
    );
    if let Some(first) = meta.mismatches.first() {
        notes.push(format!(
            "the result is not quite as its source documents it ({})",
            first.message
        ));
    }
    (!notes.is_empty()).then(|| format!("Note: {}.", notes.join("; ")))
}

pub(super) fn error(failure: &Failure) -> Value {
    let is_a_wrapped_tools = failure.error.name() == "tool_error" && failure.failed_step.is_none();
    // A wrapped tool's own words arrive as it said them.
    let mut blocks =
        vec![text(if is_a_wrapped_tools { failure.detail.clone() } else { explain(failure) })];
    blocks.extend(replay_note(&failure.meta).map(|note| text(format!("Note: {note}."))));
    json!({"content": blocks, "isError": true, "_meta": {"skillway/error": failure}})
}

fn explain(failure: &Failure) -> String {
    let code = failure.error.name();
    let mut lines = match &failure.problems[..] {
        [] | [_] => vec![format!("{code}: {}", failure.detail)],
        several => [format!("{code}:")]
            .into_iter()
            .chain(several.iter().map(|problem| format!("- {}", problem.message)))
            .collect(),
    };
    for (name, steps) in
        [("Completed", &failure.completed_steps), ("Undone", &failure.undone_steps)]
    {
        lines.extend(steps.as_ref().map(|steps| format!("{name} steps: [{}]", steps.join(", "))));
    }
    lines.extend(failure.resume_token.as_ref().map(|token| format!("resume_token: {token}")));
    lines.extend(failure.retry_after_ms.map(|pause| format!("retry_after_ms: {pause}")));
    let was_stopped = matches!(failure.error, Code::CallDenied | Code::SkillDisabled);
    if (failure.error.is_outage() || was_stopped) && failure.executed == Executed::No {
        lines.push("Nothing ran.".into());
    }
    let call_id = &failure.meta.call_id;
    lines.push(failure.hint.replace(&how_to_fetch(call_id), "").replace(HOW_TO_RESUME, ""));
    if failure.is_pending() {
        lines.push(format!("To get its result, call {RESULT_TOOL} with call_id \"{call_id}\"."));
    }
    if failure.resume_token.is_some() {
        lines.push(format!(
            "To go on from the failed step, call {RESULT_TOOL} with this resume_token."
        ));
    }
    lines.join("\n")
}
