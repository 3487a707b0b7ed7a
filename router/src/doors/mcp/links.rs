//! Links to a wrapped server's resources, in its tools' results.

use serde_json::Value;
use serde_json::value::to_raw_value;
use skillway_contracts::wrapped::Part;
use skillway_control::state::RouterState;
use skillway_pipeline::outcome::{Answer, Content};

use super::names;

/// Makes the links in a wrapped tool's content lead through the router.
pub(super) fn with_followable_links(shared: &RouterState, mut answer: Answer) -> Answer {
    let blocks = match &answer.content {
        Content::None => return answer,
        Content::InResult => &answer.result[..],
        Content::Beside(blocks) => blocks.get().as_bytes(),
    };
    let domain = answer.meta.skill.split('.').next().unwrap_or_default();
    let has_resources = || shared.pipeline.skill(&Part::Resources.id_in(domain)).is_some();
    if memchr::memmem::find(blocks, b"\"resource").is_none() || !has_resources() {
        return answer;
    }
    let mut whole: Value = serde_json::from_slice(blocks).unwrap_or_default();
    let list = if whole.is_object() { &mut whole["content"] } else { &mut whole };
    for block in list.as_array_mut().into_iter().flatten() {
        names::show_uri_in_block(domain, block);
    }
    match (&mut answer.content, to_raw_value(&whole)) {
        (Content::Beside(blocks), Ok(text)) => *blocks = text,
        _ => answer.result = whole.to_string().into(),
    }
    answer
}
