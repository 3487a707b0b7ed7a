//! People who answer approvals at random, late, and against each other.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{LoadBalancer, sleep_up_to};
use crate::AnswerError;
use crate::identity::Caller;
use crate::outcome::Verdict;
use crate::simulation::worker::Run;

#[derive(Debug)]
struct Answer {
    verdict: Verdict,
    sent: Instant,
    /// `None` if the router could not say.
    was_accepted: Option<bool>,
}

/// By call id. No call here needs more than one approval.
#[derive(Debug, Default)]
pub(super) struct Answers(HashMap<String, Vec<Answer>>);

impl Answers {
    pub(super) fn check_was_approved(&self, run: &Run) {
        let answers = self.0.get(&run.call_id).map_or(&[][..], Vec::as_slice);
        let may_have_approved = |answer: &Answer| {
            answer.verdict == Verdict::Approved
                && answer.sent <= run.sent
                && answer.was_accepted != Some(false)
        };
        let has_denied = |answer: &Answer| {
            answer.verdict == Verdict::Denied && answer.was_accepted == Some(true)
        };
        let was_approved = answers.iter().any(may_have_approved) && !answers.iter().any(has_denied);
        assert!(was_approved, "it ran unapproved: {run:#?}\n{answers:#?}");
    }
}

pub(super) async fn keep_answering(balancer: &LoadBalancer, answers: &Mutex<Answers>) -> ! {
    let admin = Caller::anonymous(true);
    loop {
        sleep_up_to(600).await;
        let waiting = balancer.pick().waiting_calls().await.unwrap_or_default();
        let Some(wanted) = fastrand::choice(waiting) else { continue };
        sleep_up_to(600).await;

        let verdict = if fastrand::u8(..4) == 0 { Verdict::Denied } else { Verdict::Approved };
        let index = {
            let mut answers = answers.lock();
            let earlier = answers.0.entry(wanted.call_id.clone()).or_default();
            earlier.push(Answer { verdict, sent: Instant::now(), was_accepted: None });
            earlier.len() - 1
        };
        let router = balancer.pick();
        let was_accepted =
            match router.answer_approval(&admin, &wanted.call_id, None, verdict, "").await {
                Ok(_) => Some(true),
                Err(AnswerError::NotWanted(_)) => Some(false),
                Err(AnswerError::Refused(_)) => None,
            };

        let mut answers = answers.lock();
        let of_call = answers.0.get_mut(&wanted.call_id).unwrap();
        of_call[index].was_accepted = was_accepted;
        let accepted = of_call.iter().filter(|answer| answer.was_accepted == Some(true));
        assert!(accepted.count() <= 1, "two answers counted: {of_call:#?}");
    }
}
