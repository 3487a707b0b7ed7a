//! What the skills of one server share, from one connection to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use skillway_contracts::Contract;
use skillway_worker::{Call, Health, Skill, SkillError};
use tokio_util::task::TaskTracker;

use super::client::{Announcements, Answer, Client, Failure, Request};
use super::config::Server;
use crate::environment::Secrets;
use crate::unit::{HEALTH_EVERY, Reporter};

const INVALID_PARAMS: i64 = -32602;
/// HTTP statuses by which a server, or a proxy before it, turns a request away unread.
const TURNED_AWAY: [u16; 5] = [401, 403, 404, 405, 429];

pub(super) struct Shared {
    pub(super) server: Server,
    pub(super) reporter: Reporter,
    /// Present once the server has listed its tools.
    pub(super) client: Mutex<Option<Arc<Client>>>,
    pub(super) instructions: Mutex<Option<String>>,
    pub(super) secrets: Mutex<Secrets>,
    pub(super) calls: TaskTracker,
    /// Over this connection.
    pub(super) has_had_calls: AtomicBool,
    pub(super) announcements: Arc<Announcements>,
}

impl Shared {
    pub(super) fn new(server: Server, reporter: Reporter) -> Arc<Self> {
        let calls = TaskTracker::new();
        calls.close();
        Arc::new(Self {
            server,
            reporter,
            client: Mutex::default(),
            instructions: Mutex::default(),
            secrets: Mutex::default(),
            calls,
            has_had_calls: AtomicBool::new(false),
            announcements: Arc::default(),
        })
    }

    pub(super) fn redact(&self, text: &str) -> String {
        self.secrets.lock().redact(text)
    }

    /// One that is as well as the server is.
    pub(super) fn skill<F>(
        &self,
        contract: &Contract,
        serve: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Skill
    where
        F: Future<Output = Result<Vec<u8>, SkillError>> + Send + 'static,
    {
        let reporter = self.reporter.clone();
        let check = move || {
            std::future::ready(reporter.trouble().map_or_else(Health::healthy, Health::unavailable))
        };
        Skill::raw(contract, serve).health(check).health_every(HEALTH_EVERY)
    }

    pub(super) fn client_for(&self, call: &Call) -> Result<Arc<Client>, SkillError> {
        self.client.lock().clone().ok_or_else(|| {
            call.report(&Health::unavailable(
                self.reporter.trouble().unwrap_or_else(|| "restarting".into()),
            ));
            SkillError::refusal()
        })
    }

    /// The parameters that tell the server who is calling, if its entry asks for that.
    pub(super) fn context_of(&self, call: &Call) -> Map<String, Value> {
        if !self.server.forwards_context {
            return Map::new();
        }
        let context = [
            ("skillway/caller", Some(call.caller())),
            ("skillway/user", call.user()),
            ("skillway/session", call.session()),
            ("skillway/idempotency-key", call.idempotency_key()),
        ];
        let known =
            context.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into())));
        Map::from_iter([("_meta".into(), Value::Object(known.collect()))])
    }

    /// Sends a request on behalf of `call`. The outer error means that it was not sent, or was cancelled.
    pub(super) async fn ask(
        &self,
        call: &Call,
        mut request: Request<'_>,
    ) -> Result<Answer, SkillError> {
        let _running = self.calls.token();
        let client = self.client_for(call)?;
        if let Some(params) = request.params.as_object_mut() {
            params.extend(self.context_of(call));
        }
        self.has_had_calls.store(true, Ordering::SeqCst);
        // Dropping the request is what tells the server that it is cancelled.
        tokio::select! {
            answer = client.request(&request) => Ok(answer),
            () = call.cancelled() => Err(SkillError::fault("cancelled")),
        }
    }

    pub(super) fn error_of(&self, failure: &Failure) -> SkillError {
        let detail = self.redact(&failure.to_string());
        match failure {
            // Older servers refuse bad arguments this way, which says nothing against the server.
            Failure::Refused { code: INVALID_PARAMS, .. } => {
                SkillError::new("invalid_parameters", detail)
            }
            Failure::Status(status) if TURNED_AWAY.contains(&status.as_u16()) => {
                SkillError::fault(detail).not_started()
            }
            Failure::Refused { .. } | Failure::Status(_) | Failure::Unreadable(_) => {
                SkillError::fault(detail)
            }
            Failure::TooLong => {
                SkillError::from_wire(skillway_proto::v1::SkillError::result_too_large())
            }
            Failure::NotSent(_) | Failure::Lost(_) => {
                self.announcements.tools.notify_one();
                let fault = SkillError::fault(format!("the MCP server was lost: {detail}"));
                if matches!(failure, Failure::Lost(_)) { fault } else { fault.not_started() }
            }
        }
    }
}
