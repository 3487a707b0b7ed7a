//! `skillway_result`: how a model follows a pending call, reads a long result, and continues a flow.

use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use skillway_pipeline::MAX_WAIT;
use skillway_pipeline::outcome::{Code, Failure};

use super::own_tool::OwnTool;
use super::reply::RESULT_TOOL;

/// Short of the 5 s after which some agent frameworks give a tool up.
const USUAL_WAIT_MS: u64 = 3000;

static TOOL: LazyLock<OwnTool> = LazyLock::new(|| {
    let properties = json!({
        "call_id": {"type": "string", "description": "As the earlier reply gave it."},
        "offset": {"type": "integer", "minimum": 0, "description": "For a long result: the byte to read on from."},
        "path": {"type": "string", "description": "For a long result: a JSONPath to one part, such as $.items[20] or $.items[20:30]."},
        "wait_ms": {"type": "integer", "minimum": 0, "maximum": MAX_WAIT.as_millis() as u64, "description": "How long to wait if the call is still pending."},
        "cancel": {"type": "boolean", "description": "Withdraws the pending call. Only if the user wants that."},
        "resume_token": {"type": "string", "description": "In place of call_id: goes on from the step at which a call failed."},
    });
    let description = "Gets the result of an earlier call that was pending, or more of one that was too long. Use it only when a reply tells you to, and never repeat that call instead.";
    // Going on with a flow can write, though never twice.
    OwnTool::new(RESULT_TOOL, "idempotent", description, &[], properties)
});

pub(super) fn definition() -> Option<Value> {
    TOOL.definition()
}

pub(super) enum Request {
    Fetch { call_id: String, wait: Duration, path: Option<String>, offset: Option<usize> },
    Cancel { call_id: String },
    Resume { token: String },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    call_id: String,
    offset: Option<f64>,
    path: String,
    wait_ms: Option<f64>,
    cancel: bool,
    resume_token: String,
}

impl Request {
    pub(super) fn read(sent: &[u8]) -> Result<Self, Failure> {
        let Arguments { call_id, offset, path, wait_ms, cancel, resume_token } = TOOL.read(sent)?;
        if !resume_token.is_empty() {
            return Ok(Self::Resume { token: resume_token });
        }
        if call_id.is_empty() {
            return Err(Failure::new(
                Code::InvalidParameters,
                "call_id or resume_token is required",
            ));
        }
        if cancel {
            return Ok(Self::Cancel { call_id });
        }
        Ok(Self::Fetch {
            call_id,
            wait: Duration::from_millis(wait_ms.map_or(USUAL_WAIT_MS, |it| it as u64)),
            path: Some(path.trim().to_owned()).filter(|path| !path.is_empty()),
            offset: offset.map(|it| it as usize),
        })
    }
}
