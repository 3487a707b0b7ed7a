//! A result that is longer than `max_result_bytes`, in the parts that a model reads it in.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::{Value, json};
use skillway_contracts::Template;
use skillway_contracts::text::clip;
use skillway_control::state::RouterState;
use skillway_pipeline::call::CallOptions;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Answer, Code, Content, Failure};

use super::reply::{RESULT_TOOL, as_text, caveat, own_blocks, text};

/// No skill has a lower limit.
const LOWEST_LIMIT: usize = 1000;
/// For a model that asks for part of a result which has no limit.
pub(super) const USUAL_LIMIT: usize = 16_000;
const MAX_SHAPE_DEPTH: usize = 4;
const MAX_SHAPE_MEMBERS: usize = 20;

/// That of the version which the caller's list shows, since the list says whether to expect the whole.
pub(super) fn limit_of(
    shared: &RouterState,
    caller: &Caller,
    headers: &HeaderMap,
    skill: &str,
) -> Option<usize> {
    let skill = shared.pipeline.called_skill(skill)?;
    if skill.versions.iter().all(|version| version.published.max_result_bytes().is_none()) {
        return None;
    }
    let mut options = CallOptions::default();
    options.read(headers).ok()?;
    let route = skill.route(None, options.placement(&caller.name)).ok()?;
    route.version.published.max_result_bytes()
}

/// Roughly what a model would get of it.
pub(super) fn size_of(answer: &Answer) -> usize {
    match &answer.content {
        Content::Beside(blocks) => answer.result.len().max(blocks.get().len()),
        Content::None | Content::InResult => answer.result.len(),
    }
}

/// The skill's limit, if a fresh answer is past it.
pub(super) fn exceeded_limit(
    shared: &RouterState,
    caller: &Caller,
    headers: &HeaderMap,
    skill: &str,
    answer: &Answer,
) -> Option<usize> {
    if size_of(answer) <= LOWEST_LIMIT {
        return None;
    }
    limit_of(shared, caller, headers, skill).filter(|limit| size_of(answer) > *limit)
}

/// Stores the answer, and gives its start.
pub(super) async fn cut(
    shared: &Arc<RouterState>,
    caller: &Caller,
    skill: &str,
    answer: Answer,
    limit: usize,
) -> Result<Value, Failure> {
    let id =
        shared.pipeline.called_skill(skill).map(|skill| skill.id.to_string()).unwrap_or_default();
    let call_id = shared.pipeline.keep_result(caller, &id, &answer).await;
    Part { call_id, limit, ..Part::default() }.of(answer).await
}

#[derive(Default)]
pub(super) struct Part {
    /// `None` if the answer could not be stored.
    pub(super) call_id: Option<String>,
    pub(super) limit: usize,
    pub(super) path: Option<String>,
    /// In bytes, within what `path` selects.
    pub(super) offset: usize,
}

fn bad_part(detail: String) -> Failure {
    Failure::new(Code::InvalidParameters, detail)
        .hint(format!("The call is not at fault. Correct this, and call {RESULT_TOOL} again."))
}

impl Part {
    /// On another thread, since a result may take megabytes.
    pub(super) async fn of(self, answer: Answer) -> Result<Value, Failure> {
        let reading = tokio::task::spawn_blocking(move || self.read(&answer));
        reading.await.map_err(|error| Failure::outcome_unknown(&error.to_string()))?
    }

    fn read(&self, answer: &Answer) -> Result<Value, Failure> {
        let (mut document, mut other_blocks) = self.split(answer);
        if let Some(path) = &self.path {
            document = select(&document, path)?;
        }
        if self.offset > document.len() {
            return Err(bad_part(format!(
                "offset is past the end, which is at {}",
                document.len()
            )));
        }
        let is_first = self.offset == 0 && self.path.is_none();
        if !is_first {
            other_blocks.clear();
        }
        let caveat = caveat(&answer.meta)
            .filter(|_| is_first)
            .map(|it| clip(&it, self.limit / 5).into_owned());
        let room = self.limit - caveat.as_ref().map_or(0, String::len);

        let start = document.floor_char_boundary(self.offset);
        let mut blocks = vec![text(&document[start..])];
        if document.len() - start > room {
            let shape = (start == 0).then(|| self.shape_of(&document)).flatten();
            // The note is at its longest with the largest number in it.
            let note_bytes = self.note(&document, start, document.len(), shape.as_ref()).len();
            let end = document.floor_char_boundary(
                start + room.saturating_sub(note_bytes).max(LOWEST_LIMIT / 10),
            );
            blocks = vec![
                text(&document[start..end]),
                text(self.note(&document, start, end, shape.as_ref())),
            ];
        }
        blocks.extend(other_blocks);
        blocks.extend(caveat.map(text));
        Ok(json!({"content": blocks, "isError": false, "_meta": {"skillway/meta": answer.meta}}))
    }

    /// The answer's text, and a wrapped tool's images and the like, which are not counted.
    fn split(&self, answer: &Answer) -> (String, Vec<Value>) {
        let value: Value = serde_json::from_slice(&answer.result).unwrap_or_default();
        let Some(blocks) = own_blocks(&answer.content, &value) else {
            return (as_text(&answer.result, &value), Vec::new());
        };
        let (texts, others): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|block| text_in(block).is_some());
        let texts = Vec::from_iter(texts.iter().filter_map(text_in)).join("\n");
        // Some tools give the same in both forms, and others only sum their structured result up in text.
        let is_summary = answer.result.len() > self.limit && texts.len() < answer.result.len() / 4;
        if matches!(answer.content, Content::Beside(_)) && is_summary {
            return (as_text(&answer.result, &value), others);
        }
        (texts, others)
    }

    /// In words, and a path to try. `None` if the text is not JSON.
    fn shape_of(&self, document: &str) -> Option<(String, String)> {
        let value: Value = serde_json::from_str(document).ok()?;
        let root = self.path.as_deref().filter(|path| !path.contains(['*', ':'])).map(as_json_path);
        let example = match (&root, &self.path) {
            (None, Some(_)) => String::new(),
            _ => root.unwrap_or("$".into()) + &example_path(&value),
        };
        Some((clip(&shape(&value, 0), self.limit / 5).into(), clip(&example, 100).into()))
    }

    fn note(
        &self,
        document: &str,
        start: usize,
        end: usize,
        shape: Option<&(String, String)>,
    ) -> String {
        let mut note = format!(
            "Note: this is only part of the result: bytes {start} to {end} of {}.",
            document.len()
        );
        if let Some((shape, _)) = shape {
            note += &format!(" Its shape is {shape}.");
        }
        let Some(call_id) = &self.call_id else {
            return note
                + " The rest could not be stored, so it cannot be read. If the tool can give less, ask it for that.";
        };
        let same_path = if self.path.is_some() { ", the same path" } else { "" };
        note += &format!(
            " To read on, call {RESULT_TOOL} with call_id \"{call_id}\"{same_path} and offset {end}."
        );
        if let Some((_, example)) = shape.filter(|(_, example)| !example.is_empty()) {
            note += &format!(" To read one part, give it a path instead, such as {example}");
        }
        note
    }
}

/// That of a text block, or of an embedded resource.
fn text_in(block: &Value) -> Option<&str> {
    block["text"].as_str().or(block["resource"]["text"].as_str())
}

/// Models often leave out the start.
fn as_json_path(path: &str) -> String {
    match path.chars().next() {
        Some('$') => path.into(),
        Some('[' | '.') => format!("${path}"),
        _ => format!("$.{path}"),
    }
}

fn select(document: &str, path: &str) -> Result<String, Failure> {
    let path = as_json_path(path);
    // Each of these can make a short path cost far more than one pass over the result.
    let unquoted: String = path.split(['\'', '"']).step_by(2).collect();
    if unquoted.contains(['?', ',']) || unquoted.contains("..") {
        return Err(bad_part(
            "path may have only names, indices, slices such as [10:20], and *".into(),
        ));
    }
    let template = Template::path(&path).map_err(|error| bad_part(error.to_string()))?;
    match template.render(document.as_bytes()) {
        Ok(Some(found)) => Ok(found.get().into()),
        Ok(None) => {
            let whole = shape(&serde_json::from_str(document).unwrap_or_default(), 0);
            Err(bad_part(format!(
                "nothing is at this path. Indices start at 0, and the shape is {}",
                clip(&whole, 400)
            )))
        }
        Err(_) => Err(bad_part("this result is not JSON, so read it by offset".into())),
    }
}

/// A list is described by its first item.
fn shape(value: &Value, depth: usize) -> String {
    match value {
        Value::Array(items) => match items.first().filter(|_| depth < MAX_SHAPE_DEPTH) {
            Some(first) => format!("[{} × {}]", items.len(), shape(first, depth + 1)),
            None => format!("[{} items]", items.len()),
        },
        Value::Object(members) if depth >= MAX_SHAPE_DEPTH => {
            format!("{{{} members}}", members.len())
        }
        Value::Object(members) => {
            let describe = |(name, member): (&String, _)| {
                format!("{}: {}", clip(name, 40), shape(member, depth + 1))
            };
            let mut listed: Vec<String> =
                members.iter().take(MAX_SHAPE_MEMBERS).map(describe).collect();
            if members.len() > listed.len() {
                listed.push(format!("and {} more", members.len() - listed.len()));
            }
            format!("{{{}}}", listed.join(", "))
        }
        Value::String(_) => "string".into(),
        Value::Number(_) => "number".into(),
        Value::Bool(_) => "boolean".into(),
        Value::Null => "null".into(),
    }
}

/// From `value` to the first item of its longest list, or else to a member.
fn example_path(value: &Value) -> String {
    match value {
        Value::Array(_) => "[0]".into(),
        Value::Object(members) => {
            let longest =
                members.iter().max_by_key(|(_, member)| member.as_array().map_or(0, Vec::len));
            let Some((name, member)) = longest else { return String::new() };
            let is_plain = name.starts_with(char::is_alphabetic)
                && name.chars().all(|it| it.is_alphanumeric() || it == '_');
            let segment = if is_plain { format!(".{name}") } else { format!("[{}]", json!(name)) };
            segment + &example_path(member)
        }
        _ => String::new(),
    }
}
