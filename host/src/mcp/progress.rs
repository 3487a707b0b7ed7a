//! Brings a server's progress notifications to the call that each is about.
//!
//! The tokens are the connection's own. Callers' tokens never get this far, so they cannot collide.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResponse, JsonRpcMessage, JsonRpcNotification,
    ProgressNotificationParam, ProgressToken, ServerNotification, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle, RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{Peer, RoleClient, ServiceError};
use skillway_worker::Call;

use super::Shared;

/// Takes progress off the transport. rmcp would hand over each report in a task of its own, which a
/// later report or the answer could overtake.
pub(super) struct InOrder<T> {
    inner: T,
    shared: Arc<Shared>,
    /// Kept here, since rmcp may drop `receive` at any await.
    held: Option<ProgressNotificationParam>,
}

impl<T> InOrder<T> {
    pub(super) fn new(inner: T, shared: Arc<Shared>) -> Self {
        Self { inner, shared, held: None }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for InOrder<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(item)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            if let Some(report) = self.held.clone() {
                self.shared.listeners.pass_on(report).await;
                self.held = None;
            }
            match self.inner.receive().await? {
                JsonRpcMessage::Notification(JsonRpcNotification {
                    notification: ServerNotification::ProgressNotification(report),
                    ..
                }) => self.held = Some(report.params),
                other => return Some(other),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}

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
    async fn pass_on(&self, report: ProgressNotificationParam) {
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

        match answer.map_err(|_| ServiceError::TransportClosed)?? {
            ServerResult::CallToolResult(result) => Ok(result.into()),
            ServerResult::InputRequiredResult(request) => {
                Ok(CallToolResponse::InputRequired(request))
            }
            _ => Err(ServiceError::UnexpectedResponse),
        }
    }
}
