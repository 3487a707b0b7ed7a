//! Whose doing a failure is, as far as its line of the log shows.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::Line;

/// Whose doing a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The model asked for a skill that is not there, or not the one for the job.
    WrongSkill,
    /// The skill was right, and what was sent to it was not.
    WrongArguments,
    /// The skill, its worker or its backend.
    SkillFault,
    /// Keys, permissions, a caller's rate limit, approvals and the off switch.
    Access,
    /// The caller left, or allowed too little time.
    CallerGaveUp,
    /// A limit or a quota was reached, or the store was away.
    Capacity,
    /// The skill said no, and nothing shows that the arguments were the reason.
    Declined,
}

/// `error` is the line's own, or what stands for one, such as `fallback`.
pub(crate) fn cause_of(error: &str, line: &Line) -> Cause {
    let has_reached_a_worker = line.attempts.iter().any(|attempt| attempt.counted);
    match error {
        _ if line.cut_short => Cause::CallerGaveUp,
        _ if line.overloaded => Cause::Capacity,
        "skill_not_found" | "version_not_found" | "wrong_skill" => Cause::WrongSkill,
        "invalid_parameters" | "too_large" | "idempotency_conflict" | "call_not_found" => {
            Cause::WrongArguments
        }
        "rate_limited" if has_reached_a_worker => Cause::Capacity,
        "unauthenticated" | "permission_denied" | "rate_limited" | "call_denied"
        | "skill_disabled" => Cause::Access,
        "cancelled" => Cause::CallerGaveUp,
        "execution_failed" | "invalid_result" | "outcome_unknown" | "unavailable" | "timeout"
        | "fallback" | "degraded" => Cause::SkillFault,
        _ if quotes_an_argument(line) => Cause::WrongArguments,
        _ => Cause::Declined,
    }
}

fn quotes_an_argument(line: &Line) -> bool {
    fn is_quoted(value: &Value, detail: &str) -> bool {
        let has_word = |word: &str| {
            let is_whole = |(start, _): (usize, &str)| {
                let is_apart = |neighbour: Option<char>| {
                    !neighbour.is_some_and(|it| it.is_ascii_alphanumeric())
                };
                is_apart(detail[..start].chars().next_back())
                    && is_apart(detail[start + word.len()..].chars().next())
            };
            !word.is_empty() && detail.match_indices(word).any(is_whole)
        };
        match value {
            Value::String(text) => has_word(&text.to_lowercase()),
            Value::Number(number) => has_word(&number.to_string()),
            Value::Array(items) => items.iter().any(|item| is_quoted(item, detail)),
            Value::Object(members) => members.values().any(|member| is_quoted(member, detail)),
            _ => false,
        }
    }
    let detail = line.detail.as_deref().unwrap_or_default().to_lowercase();
    is_quoted(&serde_json::from_str(&line.raw_arguments).unwrap_or_default(), &detail)
}
