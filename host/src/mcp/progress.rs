//! Brings a server's progress notifications to the call that each is about.
//!
//! The tokens are the connection's own. Callers' tokens never get this far, so they cannot collide.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResponse, ProgressNotificationParam,
    ProgressToken, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{Peer, RoleClient, ServiceError};
use skillway_worker::Call;

/// rmcp hands over each notification in a task of its own, which the answer can overtake.
const LAST_REPORT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Listeners {
    calls: Mutex<HashMap<ProgressToken, Call>>,
    /// Held from sending a request until its token is known, so that no early report is missed.
    sending: tokio::sync::RwLock<()>,
}

/// A request that is cancelled at the server if it is dropped unanswered.
struct Pending<'a> {
    listeners: &'a Listeners,
    handle: Option<RequestHandle<RoleClient>>,
    is_answered: bool,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        self.listeners.calls.lock().remove(&handle.progress_token);
        if !self.is_answered {
            tokio::spawn(handle.cancel(None));
        }
    }
}

impl Listeners {
    pub(super) async fn pass_on(&self, report: ProgressNotificationParam) {
        let _known = self.sending.read().await;
        if let Some(call) = self.calls.lock().get(&report.progress_token) {
            call.progress(report.progress, report.total, &report.message.unwrap_or_default());
        }
    }

    pub(super) async fn call(
        &self,
        peer: &Peer<RoleClient>,
        parameters: CallToolRequestParams,
        call: &Call,
    ) -> Result<CallToolResponse, ServiceError> {
        if !call.wants_progress() {
            return peer.call_tool_once(parameters).await;
        }
        let sending = self.sending.write().await;
        let handle = peer
            .send_cancellable_request(
                CallToolRequest::new(parameters).into(),
                PeerRequestOptions::no_options(),
            )
            .await?;
        self.calls.lock().insert(handle.progress_token.clone(), call.clone());
        drop(sending);

        let mut pending = Pending { listeners: self, handle: None, is_answered: false };
        let answer = (&mut pending.handle.insert(handle).rx).await;
        pending.is_answered = true;
        tokio::time::sleep(LAST_REPORT).await;
        match answer.map_err(|_| ServiceError::TransportClosed)?? {
            ServerResult::CallToolResult(result) => Ok(result.into()),
            ServerResult::InputRequiredResult(request) => {
                Ok(CallToolResponse::InputRequired(request))
            }
            _ => Err(ServiceError::UnexpectedResponse),
        }
    }
}
