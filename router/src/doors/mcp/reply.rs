//! An outcome as a tool result. Models do not see `_meta`, so whatever they must know is in the text.

use rmcp::ErrorData;
use serde_json::{Value, json};
use skillway_pipeline::outcome::{Answer, Code, Content, Executed, Failure, Meta, Path};

pub(super) fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

pub(super) fn success(Answer { result, content, meta }: Answer) -> Value {
    let value: Value = serde_json::from_slice(&result).unwrap_or_default();
    let own_blocks = |blocks: Value| {
        serde_json::from_value::<Vec<rmcp::model::ContentBlock>>(blocks.clone())
            .ok()
            .and(blocks.as_array().cloned())
    };
    let blocks = match &content {
        Content::InResult => own_blocks(value["content"].clone()),
        Content::Beside(blocks) => serde_json::from_str(blocks.get()).ok().and_then(own_blocks),
        Content::None => None,
    };
    // The result's own text, in which a long integer still has its digits.
    let mut blocks = blocks.unwrap_or_else(|| {
        vec![text(value.as_str().map_or_else(|| String::from_utf8_lossy(&result), Into::into))]
    });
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

fn caveat(meta: &Meta) -> Option<String> {
    let mut notes = Vec::new();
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
    (!notes.is_empty()).then(|| format!("Note: {}.", notes.join("; ")))
}

pub(super) fn error(failure: &Failure) -> Value {
    let mut lines = match (failure.error.name(), &failure.problems[..]) {
        // A wrapped tool's own words arrive as it said them.
        ("tool_error", _) if failure.failed_step.is_none() => {
            return json!({"content": [text(&failure.detail)], "isError": true, "_meta": {"skillway/error": failure}});
        }
        (code, [] | [_]) => vec![format!("{code}: {}", failure.detail)],
        (code, several) => [format!("{code}:")]
            .into_iter()
            .chain(several.iter().map(|problem| format!("- {}", problem.message)))
            .collect(),
    };
    lines.extend(
        failure
            .completed_steps
            .as_ref()
            .map(|steps| format!("Completed steps: [{}]", steps.join(", "))),
    );
    lines.extend(failure.resume_token.as_ref().map(|token| format!("resume_token: {token}")));
    lines.extend(failure.retry_after_ms.map(|pause| format!("retry_after_ms: {pause}")));
    lines.extend(
        (failure.error.is_outage() && failure.executed == Executed::No)
            .then(|| "Nothing ran.".into()),
    );
    lines.push(failure.hint.clone());
    json!({"content": [text(lines.join("\n"))], "isError": true, "_meta": {"skillway/error": failure}})
}
