//! Takes a server's messages, and brings each to whoever waits for it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillway_contracts::json::Members;
use skillway_contracts::text::clip;
use skillway_worker::Call;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::{Answer, Failure, METHOD_NOT_FOUND};
use crate::peer_json;

static ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""id"\s*:\s*"?([0-9]+)"#).expect("the pattern is valid"));

/// The changes of its lists that a server has announced.
#[derive(Default)]
pub(in crate::mcp) struct Announcements {
    pub(in crate::mcp) tools: Notify,
    /// These two are counted.
    pub(in crate::mcp) resources: AtomicU64,
    pub(in crate::mcp) prompts: AtomicU64,
}

impl Announcements {
    /// For a new session, in which anything may be different.
    pub(in crate::mcp) fn note_resources_and_prompts(&self) {
        self.resources.fetch_add(1, Ordering::Relaxed);
        self.prompts.fetch_add(1, Ordering::Relaxed);
    }
}

struct Waiter {
    answer: oneshot::Sender<Answer>,
    progress: Option<Call>,
}

pub(super) struct Inbox {
    /// By the request's id, which is also its progress token. Callers' own tokens never get this far.
    waiters: Mutex<HashMap<u64, Waiter>>,
    /// Why nothing more can come.
    closed: watch::Sender<Option<String>>,
    replies: mpsc::Sender<Value>,
    pub(super) announcements: Arc<Announcements>,
}

pub(super) fn ended() -> Failure {
    Failure::Lost("it closed the connection".into())
}

/// Some servers send a number back as text.
fn id_in(raw: &RawValue) -> Option<u64> {
    raw.get().trim_matches('"').trim_end_matches(".0").parse().ok()
}

fn value_of(raw: Option<&&RawValue>) -> Value {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

impl Inbox {
    pub(super) fn new(
        replies: mpsc::Sender<Value>,
        announcements: Arc<Announcements>,
    ) -> Arc<Self> {
        Arc::new(Self {
            waiters: Mutex::default(),
            closed: watch::Sender::new(None),
            replies,
            announcements,
        })
    }

    pub(super) fn expect(
        &self,
        id: u64,
        progress: Option<Call>,
    ) -> Result<oneshot::Receiver<Answer>, Failure> {
        let mut waiters = self.waiters.lock();
        if let Some(reason) = self.closed.borrow().clone() {
            return Err(Failure::NotSent(reason));
        }
        let (answer, receiver) = oneshot::channel();
        waiters.insert(id, Waiter { answer, progress });
        Ok(receiver)
    }

    pub(super) fn is_waiting_for(&self, id: u64) -> bool {
        self.waiters.lock().contains_key(&id)
    }

    /// Returns whether it was still unanswered.
    pub(super) fn forget(&self, id: u64) -> bool {
        self.waiters.lock().remove(&id).is_some()
    }

    pub(super) fn close(&self, reason: &str) {
        let mut waiters = self.waiters.lock();
        self.closed.send_modify(|first| {
            first.get_or_insert_with(|| reason.into());
        });
        for (_, waiter) in waiters.drain() {
            let _ = waiter.answer.send(Err(Failure::Lost(reason.into())));
        }
    }

    pub(super) async fn closed(&self) -> String {
        let mut closed = self.closed.subscribe();
        closed
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|reason| reason.clone())
            .unwrap_or_default()
    }

    fn answer(&self, id: u64, answer: Answer) {
        if let Some(waiter) = self.waiters.lock().remove(&id) {
            let _ = waiter.answer.send(answer);
        }
    }

    /// Takes one message or a batch. Whatever is no message, such as a line of a log, is passed over.
    pub(super) fn take(&self, text: &str) {
        let text = peer_json::mend(text.trim_start_matches('\u{feff}').trim());
        if let Ok(batch) = serde_json::from_str::<Vec<Members>>(&text) {
            return batch.iter().for_each(|message| self.take_message(message));
        }
        // A server that prints without a line break puts its words in front of the next message.
        let start = text.find('{').unwrap_or(0);
        match serde_json::from_str::<Members>(&text[start..]) {
            Ok(message) if start == 0 || !message.contains_key("method") => {
                self.take_message(&message)
            }
            Err(error) if start == 0 => {
                self.fail_request_named_in(&text, Failure::Unreadable(error.to_string()))
            }
            _ => {}
        }
    }

    /// For a message that cannot be read, so that its own request fails at once, and no other.
    pub(super) fn fail_request_named_in(&self, text: &str, failure: Failure) {
        let mut ids = ID.captures_iter(text).filter_map(|found| found[1].parse().ok());
        let is_an_answer = text.contains("\"result\"") || text.contains("\"error\"");
        if let Some(id) = ids.find(|id| is_an_answer && self.is_waiting_for(*id)) {
            self.answer(id, Err(failure));
        }
    }

    fn take_message(&self, message: &Members) {
        let given = |key: &str| message.get(key).filter(|raw| raw.get() != "null");
        let is_an_answer = message.contains_key("result") || given("error").is_some();
        if let Some(method) = value_of(given("method")).as_str().filter(|_| !is_an_answer) {
            return match given("id") {
                Some(id) => self.reply_to(method, value_of(Some(id))),
                None => self.take_notification(method, &value_of(given("params"))),
            };
        }
        // A line of a JSON log may quote a request's id too.
        let has_other_members =
            message.keys().any(|key| !["id", "result", "error"].contains(&key.as_str()));
        if has_other_members && !message.contains_key("jsonrpc") {
            return;
        }
        let Some(id) = given("id").and_then(|raw| id_in(raw)) else { return };
        match (given("error"), message.get("result")) {
            (Some(error), _) => self.answer(id, Err(refusal(&value_of(Some(error))))),
            (None, Some(result)) => self.answer(id, Ok((*result).to_owned())),
            (None, None) if message.contains_key("jsonrpc") => self.answer(
                id,
                Err(Failure::Unreadable("it has neither a result nor an error".into())),
            ),
            (None, None) => {}
        }
    }

    fn reply_to(&self, method: &str, id: Value) {
        let reply = match method {
            "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
            _ => {
                let message = format!("this client cannot answer {}", clip(method, 80));
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": METHOD_NOT_FOUND, "message": message}})
            }
        };
        let _ = self.replies.try_send(reply);
    }

    fn take_notification(&self, method: &str, params: &Value) {
        let count = |changes: &AtomicU64| {
            changes.fetch_add(1, Ordering::Relaxed);
        };
        match method {
            "notifications/tools/list_changed" => self.announcements.tools.notify_one(),
            "notifications/resources/list_changed" => count(&self.announcements.resources),
            "notifications/prompts/list_changed" => count(&self.announcements.prompts),
            "notifications/progress" => self.pass_on_progress(params).unwrap_or_default(),
            _ => {}
        }
    }

    fn pass_on_progress(&self, report: &Value) -> Option<()> {
        let token = &report["progressToken"];
        let id = token.as_u64().or_else(|| token.as_str()?.parse().ok())?;
        let call = self.waiters.lock().get(&id)?.progress.clone()?;
        let message = report["message"].as_str().unwrap_or_default();
        call.progress(report["progress"].as_f64()?, report["total"].as_f64(), message);
        Some(())
    }
}

fn refusal(error: &Value) -> Failure {
    let message =
        error["message"].as_str().or(error.as_str()).unwrap_or("it gave an error with no message");
    Failure::Refused {
        code: error["code"].as_i64().unwrap_or(0),
        message: clip(message, 2000).into(),
    }
}
