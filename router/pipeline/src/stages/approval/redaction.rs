//! What an approver is not shown.
//!
//! A step may get under another name what an enclosing flow, or an earlier step, marks as sensitive. So
//! values are hidden by where they came from. Hiding them by their text would let a caller choose what to hide.

use bytes::Bytes;
use skillway_contracts::Template;
use skillway_contracts::json::Members;

use crate::call::Call;
use crate::stages::target::{SkillRequest, Target};

/// `arguments`, which are those of `target`, without what any contract on their way marks as sensitive.
pub(in crate::stages) fn redacted(
    arguments: &[u8],
    request: &SkillRequest,
    target: &Target,
) -> String {
    let inherited = request
        .redacted
        .as_ref()
        .and_then(|redacted| hide_as_in(redacted, &request.arguments, arguments));
    let text = inherited.unwrap_or_else(|| String::from_utf8_lossy(arguments).into());
    target.skill.redactor().clone().json(&text)
}

/// `checked` is `sent` after its repairs. Each member that `redacted` has otherwise is taken from there.
fn hide_as_in(redacted: &[u8], sent: &[u8], checked: &[u8]) -> Option<String> {
    let Ok(hidden) = serde_json::from_slice::<Members>(redacted) else {
        return Some(String::from_utf8_lossy(redacted).into());
    };
    let sent: Members = serde_json::from_slice(sent).ok()?;
    let mut shown: Members = serde_json::from_slice(checked).ok()?;
    for (name, value) in hidden {
        if sent.get(&name).is_some_and(|plain| plain.get() != value.get()) {
            shown.insert(name, value);
        }
    }
    serde_json::to_string(&shown).ok()
}

/// Fills `template` from `data`, without what `redacted_data` hides.
pub(in crate::stages) fn render_redacted(
    template: &Template,
    data: &[u8],
    redacted_data: &[u8],
    call: &Call,
) -> Bytes {
    let render = || {
        let scope = call.caller.scope(data).ok()?;
        let redacted = call.caller.scope(redacted_data).ok()?;
        template.render_hiding(&scope, &redacted)
    };
    render().map_or(Bytes::from_static(b"null"), |text| text.get().to_owned().into())
}
