//! What a caller is told while its call has not ended.

use crate::call::Approval;
use crate::clock::time_at;
use crate::outcome::{Code, Executed, Failure, PendingState, how_to_fetch};

fn pending(
    call_id: &str,
    skill: &str,
    state: PendingState,
    detail: String,
    advice: &str,
) -> Failure {
    let hint = format!("Do not call it again. {advice}{}", how_to_fetch(call_id));
    let mut failure = Failure::new(Code::CallPending, detail).hint(hint);
    failure.state = Some(state);
    failure.meta.call_id = call_id.into();
    failure.meta.skill = skill.into();
    failure
}

pub(super) fn running(call_id: &str, skill: &str) -> Failure {
    let detail = format!("{skill} is still running, as call {call_id}");
    pending(call_id, skill, PendingState::Running, detail, "It goes on by itself.")
        .executed(Executed::Unknown)
}

/// `executed` is what the call did before it came to `approval`.
pub(super) fn awaiting(
    call_id: &str,
    skill: &str,
    approval: &Approval,
    executed: Executed,
) -> Failure {
    let so_far = if executed == Executed::No {
        "Nothing has run"
    } else {
        "Earlier steps have taken effect"
    };
    let detail = format!(
        "{} needs a person's approval, and waits for it until {}, as call {call_id}. {so_far}",
        approval.skill,
        time_at(approval.until_ms),
    );
    let advice = "It runs by itself once it is approved. Tell the user that it is waiting.";
    pending(call_id, skill, PendingState::AwaitingApproval, detail, advice).executed(executed)
}
