//! Recent answers by attempt id, so that another router can finish a call whose own has died.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prost::Message;
use skillway_proto::v1::skill_worker_recall_server::SkillWorkerRecall;
use skillway_proto::v1::{InvokeResponse, RecallRequest, RecallResponse};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use crate::service::Service;

const KEEP_FOR: Duration = Duration::from_secs(3600);
const MAX_BYTES: usize = 64 << 20;
/// Roughly what an answer costs besides its id and its message.
const ENTRY_BYTES: usize = 200;

#[derive(Default)]
pub(crate) struct RecentAnswers(Mutex<State>);

#[derive(Default)]
struct State {
    running: HashMap<String, Running>,
    /// Encoded, which is compact and holds on to no network buffer.
    answers: HashMap<String, Box<[u8]>>,
    oldest_first: VecDeque<(Instant, String)>,
    bytes: usize,
}

#[derive(Default)]
struct Running {
    /// It closes when the attempt ends.
    ended: watch::Sender<()>,
    cancel: CancellationToken,
}

fn cost(attempt: &str, answer: &[u8]) -> usize {
    ENTRY_BYTES + 2 * attempt.len() + answer.len()
}

impl State {
    fn forget_old(&mut self) {
        while let Some((ended, _)) = self.oldest_first.front()
            && (self.bytes > MAX_BYTES || ended.elapsed() > KEEP_FOR)
            && let Some((_, attempt)) = self.oldest_first.pop_front()
        {
            self.bytes -= self.answers.remove(&attempt).map_or(0, |answer| cost(&attempt, &answer));
        }
    }
}

impl RecentAnswers {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns what a router can cancel it by.
    pub(crate) fn begin(&self, attempt: &str) -> CancellationToken {
        self.state().running.entry(attempt.into()).or_default().cancel.clone()
    }

    fn cancel(&self, attempt: &str) {
        if let Some(running) = self.state().running.get(attempt) {
            running.cancel.cancel();
        }
    }

    pub(crate) fn end(&self, attempt: &str, answer: &InvokeResponse) {
        let answer: Box<[u8]> = answer.encode_to_vec().into();
        let mut state = self.state();
        state.running.remove(attempt);
        if !state.answers.contains_key(attempt) {
            state.bytes += cost(attempt, &answer);
            state.answers.insert(attempt.into(), answer);
            state.oldest_first.push_back((Instant::now(), attempt.into()));
        }
        state.forget_old();
    }

    async fn recall(&self, attempt: &str) -> Option<InvokeResponse> {
        let running = self.state().running.get(attempt).map(|running| running.ended.subscribe());
        if let Some(mut running) = running {
            let _ = running.changed().await;
        }
        let mut state = self.state();
        state.forget_old();
        InvokeResponse::decode(&**state.answers.get(attempt)?).ok()
    }
}

#[tonic::async_trait]
impl SkillWorkerRecall for Service {
    async fn recall(
        &self,
        request: Request<RecallRequest>,
    ) -> Result<Response<RecallResponse>, Status> {
        self.authenticate(&request)?;
        let RecallRequest { attempt_id, cancel } = request.get_ref();
        if *cancel {
            self.recent.cancel(attempt_id);
            return Ok(Response::new(RecallResponse { answer: None }));
        }
        let answer = self.recent.recall(attempt_id).await;
        Ok(Response::new(RecallResponse { answer }))
    }
}

#[cfg(test)]
mod tests {
    use skillway_proto::v1::invoke_response::Outcome;

    use super::*;

    #[tokio::test]
    async fn the_oldest_answers_go_when_the_room_is_full() {
        let recent = RecentAnswers::default();
        let large = InvokeResponse {
            outcome: Some(Outcome::Result(vec![0; MAX_BYTES / 3].into())),
            ..Default::default()
        };
        for attempt in ["a", "b", "c"] {
            recent.begin(attempt);
            recent.end(attempt, &large);
        }
        assert!(recent.recall("a").await.is_none());
        assert!(recent.recall("b").await.is_some_and(|answer| answer == large));
        assert!(recent.state().bytes <= MAX_BYTES);
    }
}
