//! Replacing a session that an HTTP server has forgotten.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::{Answer, Client, Failure, Request};

const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Sessions {
    replaced: u64,
    /// How the server refused the last one that was replaced.
    last_refusal: Option<Failure>,
}

/// The specification asks for 404. The TypeScript SDK's examples answer 400, and others 401 or an error.
fn may_be_about_the_session(failure: &Failure) -> bool {
    match failure {
        Failure::Status(status) => [400, 401, 404, 410].contains(&status.as_u16()),
        Failure::Refused { message, .. } => {
            let message = message.to_lowercase();
            message.contains("session") || message.contains("not initialized")
        }
        _ => false,
    }
}

impl Client {
    /// Dropping the future cancels the request. If the server has lost the session, it is sent again in a new one.
    pub(in crate::mcp) async fn request(&self, request: &Request<'_>) -> Answer {
        let session = self.sessions.lock().await.replaced;
        let answer = self.request_once(request, self.is_stateless).await;
        let has_session = self.http.as_ref().is_some_and(|http| http.has_session());
        if let Err(failure) = &answer
            && has_session
            && may_be_about_the_session(failure)
            && self.replace_if_lost(session, failure).await?
        {
            return self.request_once(request, self.is_stateless).await;
        }
        answer
    }

    /// Returns whether `refusal` was about the session. A tool that has run may fail in just the same way, so
    /// that is proved only if a request which no tool sees is refused alike.
    async fn replace_if_lost(&self, session: u64, refusal: &Failure) -> Result<bool, Failure> {
        let mut sessions = self.sessions.lock().await;
        if sessions.replaced != session {
            return Ok(sessions.last_refusal.as_ref() == Some(refusal));
        }
        let ping = Request::new("ping", json!({}));
        let answer = timeout(PING_TIMEOUT, self.request_once(&ping, false)).await;
        if !matches!(answer, Ok(Err(failure)) if failure == *refusal) {
            return Ok(false);
        }
        self.initialize().await.map_err(|failure| {
            Failure::NotSent(format!(
                "its session is lost, and a new one cannot be made: {failure}"
            ))
        })?;
        sessions.replaced += 1;
        sessions.last_refusal = Some(refusal.clone());
        self.inbox.announcements.tools.notify_one();
        self.inbox.announcements.note_resources_and_prompts();
        Ok(true)
    }
}
