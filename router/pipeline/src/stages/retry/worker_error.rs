//! Makes a worker's error fit to show a model: short, with a hint, and with no stack trace.

use std::time::Duration;

use skillway_contracts::text::clip;
use skillway_contracts::{Contract, GUARD_ERRORS, RESERVED_ERRORS};
use skillway_proto::v1 as wire;

use crate::outcome::{Code, Failure};

const MAX_DETAIL_BYTES: usize = 1000;
const MAX_HINT_BYTES: usize = 400;
const MAX_CODE_BYTES: usize = 64;

pub(super) fn fault(error: &wire::SkillError) -> Failure {
    let mut detail = tidy(&error.detail);
    if !["", "execution_failed"].contains(&error.code.as_str()) {
        detail = format!("{}: {detail}", clip(&error.code, MAX_CODE_BYTES));
    }
    with_advice(Failure::new(Code::ExecutionFailed, detail), error, None)
}

fn is_reserved(code: &str, contract: &Contract) -> bool {
    RESERVED_ERRORS.contains(&code)
        || (GUARD_ERRORS.contains(&code) && !contract.spec().errors.contains_key(code))
}

pub(super) fn own(error: &wire::SkillError, contract: &Contract) -> Failure {
    let code = match error.code.as_str() {
        "invalid_parameters" => Code::InvalidParameters,
        "permission_denied" => Code::PermissionDenied,
        "" => Code::Own("skill_error".into()),
        // Callers act on the router's codes, so a skill may not speak in them.
        reserved if is_reserved(reserved, contract) => Code::Own(format!("skill_{reserved}")),
        own => Code::Own(clip(own, MAX_CODE_BYTES).into()),
    };
    let mut failure = Failure::new(code, tidy(&error.detail));
    if error.retry_after_ms > 0 {
        failure = failure.hint("Wait for retry_after_ms, then call again.");
    }
    let declared =
        contract.spec().errors.get(&error.code).and_then(|declared| declared.hint.as_deref());
    with_advice(failure, error, declared)
}

fn with_advice(failure: Failure, error: &wire::SkillError, declared_hint: Option<&str>) -> Failure {
    let failure = failure.retry_after(Duration::from_millis(error.retry_after_ms.into()));
    match Some(error.hint.as_str()).filter(|hint| !hint.is_empty()).or(declared_hint) {
        Some(hint) => failure.hint(clip(&tidy(hint), MAX_HINT_BYTES)),
        None => failure,
    }
}

/// `text` without the frames of a Python, JVM, JavaScript, .NET, Go or Rust stack trace.
pub(super) fn tidy(text: &str) -> String {
    let mut kept = Vec::new();
    let mut in_python_frames = false;
    for line in text.lines() {
        let trimmed = line.trim();
        let is_indented = line.starts_with([' ', '\t']);
        if trimmed.eq_ignore_ascii_case("stack backtrace:")
            || (trimmed.starts_with("goroutine ") && trimmed.ends_with("]:"))
        {
            break;
        }
        if let Some((before, _)) = line.split_once("Traceback (most recent call last)") {
            kept.extend(Some(before.trim()).filter(|before| !before.is_empty()));
            in_python_frames = true;
            continue;
        }
        in_python_frames = is_indented && (in_python_frames || trimmed.starts_with("File \""));
        if !in_python_frames
            && !(is_indented && (trimmed.starts_with("at ") || trimmed.starts_with("... ")))
        {
            kept.push(line);
        }
    }
    clip(kept.join("\n").trim(), MAX_DETAIL_BYTES).into()
}

#[cfg(test)]
mod tests {
    use super::tidy;

    #[test]
    fn stack_traces_are_cut_down_to_their_message() {
        let python = "Traceback (most recent call last):\n  File \"/srv/a.py\", line 3, in f\n    1 / 0\nZeroDivisionError: division by zero\n";
        assert_eq!(tidy(python), "ZeroDivisionError: division by zero");
        assert_eq!(
            tidy("TypeError: no\n    at f (/srv/a.js:1:2)\n    at g (/srv/a.js:3:4)"),
            "TypeError: no"
        );
        assert_eq!(tidy("disk full\n\nStack backtrace:\n   0: main"), "disk full");
        assert_eq!(tidy("two problems:\n  - one\n  - two"), "two problems:\n  - one\n  - two");
    }
}
