//! A pending call as a task, for clients that declare MCP's tasks extension. A task's id is its call's.

use rmcp::ErrorData;
use rmcp::model::{Task, TaskStatus};
use serde_json::json;
use skillway_pipeline::CallResult;
use skillway_pipeline::clock::{now_ms, time_at};
use skillway_pipeline::outcome::{Code, Failure, PendingState, Verdict};

const POLL_RUNNING_MS: u64 = 1000;
const POLL_WAITING_MS: u64 = 3000;

/// A wait for approval counts as `working`, since `input_required` would ask the client itself.
pub(super) fn of_pending(pending: &Failure) -> Task {
    let now = time_at(now_ms()).to_string();
    let is_running = pending.state == Some(PendingState::Running);
    Task::new(&pending.meta.call_id, TaskStatus::Working, &now, &now)
        .with_status_message(&pending.detail)
        .with_poll_interval_ms(if is_running { POLL_RUNNING_MS } else { POLL_WAITING_MS })
}

pub(super) fn of_result(call_id: &str, result: &CallResult) -> Task {
    let mut task = match &result.outcome {
        Err(pending) if pending.is_pending() => of_pending(pending),
        Err(failure) if was_cancelled(failure) => {
            Task::new(call_id, TaskStatus::Cancelled, "", "").with_status_message(&failure.detail)
        }
        _ => Task::new(call_id, TaskStatus::Completed, "", ""),
    };
    task.created_at = time_at(result.about.since_ms).to_string();
    task.last_updated_at = time_at(result.ended_ms.unwrap_or(result.about.since_ms)).to_string();
    task
}

/// A denial is a result, since the model has to hear it. So is a cancellation that has left steps done.
fn was_cancelled(failure: &Failure) -> bool {
    let was_refused = failure
        .meta
        .approvals
        .iter()
        .any(|it| matches!(it.verdict, Verdict::Denied | Verdict::Expired));
    failure.error == Code::CallDenied
        && !was_refused
        && failure.completed_steps.as_ref().is_none_or(Vec::is_empty)
}

pub(super) fn refusal(failure: Failure) -> ErrorData {
    let message = failure.detail.clone();
    if failure.error.is_outage() {
        ErrorData::internal_error(message, Some(json!(failure)))
    } else {
        ErrorData::invalid_params(message, Some(json!(failure)))
    }
}
