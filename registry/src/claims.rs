//! Idempotency keys: the first router to claim one runs the call, and later ones read its answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Lease, pause};
use crate::records::{decode, encode};
use crate::store::{Condition, Entry, LeaseId, Op, Store};
use crate::{Error, Registry, keys, now_ms, random_id};

/// An answer up to this size is kept inside its claim: 100,000 of them take 400 MiB at worst.
const SMALL_ANSWER_BYTES: usize = 4 << 10;
/// Larger ones have a count of their own: 256 MiB at worst.
const LARGE_ANSWER_BYTES: usize = 256 << 10;
const MAX_LARGE_ANSWERS: u64 = 1024;
/// Counting is a scan in etcd, so in between each router adds its own writes to the last count.
const RECOUNT_EVERY: Duration = Duration::from_secs(2);
/// Allows for clocks that differ, and for storing the answer.
const OVERDUE_AFTER_MS: i64 = 10_000;

/// What became of an attempt to claim a key.
#[derive(Debug)]
#[non_exhaustive]
pub enum Claim {
    /// The key is new. Run the call, then [`Claims::finish`] or [`Claims::release`].
    Won,
    /// The key was used with other arguments.
    Mismatch,
    /// The first call is still running.
    Running,
    /// The first call's router died, or could not store the answer.
    Abandoned,
    /// The first call's answer.
    Answered(Box<RawValue>),
    /// The first call ended, with an answer too large to keep.
    AnswerDropped,
    /// The registry holds as many keys as it may.
    Full,
}

/// One call's stake in a key.
#[derive(Clone, Debug)]
pub struct Ticket {
    key: String,
    call: String,
    arguments: String,
    deadline_ms: i64,
}

impl Ticket {
    /// `key` and `arguments` are digests. `timeout` is the longest that the call can run.
    pub fn new(key: &str, call_id: &str, arguments: &str, timeout: Duration) -> Self {
        let deadline_ms =
            now_ms().saturating_add(timeout.as_millis().try_into().unwrap_or(i64::MAX));
        Self { key: key.into(), call: call_id.into(), arguments: arguments.into(), deadline_ms }
    }
}

#[derive(Serialize, Deserialize)]
struct ClaimRecord {
    call: String,
    router: String,
    arguments: String,
    deadline_ms: i64,
    done: bool,
    answer: Option<Box<RawValue>>,
}

#[derive(Serialize, Deserialize)]
struct LargeAnswer {
    call: String,
    answer: Box<RawValue>,
}

/// A router's access to idempotency keys. While it exists, other routers can see that this one lives.
pub struct Claims {
    store: Arc<dyn Store>,
    router: String,
    ttl: Duration,
    max_keys: u64,
    /// Keys claimed at about the same time expire together, which spares etcd a lease for each.
    shared_lease: Mutex<Option<(LeaseId, Instant)>>,
    counted_at: Mutex<Option<Instant>>,
    running: parking_lot::Mutex<HashMap<String, Ticket>>,
    keys: AtomicU64,
    large_answers: AtomicU64,
    _presence: AbortOnDropHandle<()>,
    present: watch::Receiver<bool>,
}

impl Registry {
    /// Keys last for `ttl`, or a little longer. Past `max_keys` of them, new ones are refused.
    pub fn claims(&self, ttl: Duration, max_keys: u64) -> Claims {
        let router = random_id();
        let (announce, present) = watch::channel(false);
        let presence = tokio::spawn(stay_present(
            self.store.clone(),
            format!("{}{router}", keys::ROUTERS),
            announce,
        ));
        Claims {
            store: self.store.clone(),
            router,
            ttl,
            max_keys,
            shared_lease: Mutex::default(),
            counted_at: Mutex::default(),
            running: Default::default(),
            keys: AtomicU64::default(),
            large_answers: AtomicU64::default(),
            _presence: AbortOnDropHandle::new(presence),
            present,
        }
    }
}

async fn stay_present(store: Arc<dyn Store>, key: String, present: watch::Sender<bool>) {
    let mut lease = Lease::hold(store.clone());
    loop {
        let current = *lease.current.borrow_and_update();
        let put = Op::put(&key, encode(&serde_json::Map::new()), current);
        if current.is_some() && store.commit(Vec::new(), vec![put]).await.is_err() {
            pause().await;
            continue;
        }
        present.send_replace(current.is_some());
        let _ = lease.current.changed().await;
    }
}

impl Claims {
    /// Claims the ticket's key, or says who has it. After an error the claim may stand all the same,
    /// so release it.
    pub async fn claim(&self, ticket: &Ticket) -> Result<Claim, Error> {
        // Without its presence record, this router's running calls would look abandoned.
        let _ = self.present.clone().wait_for(|present| *present).await;
        // The registry may have been emptied and not yet been told again.
        if let Some(first) =
            self.running.lock().get(&ticket.key).filter(|first| first.call != ticket.call)
        {
            return Ok(if first.arguments == ticket.arguments {
                Claim::Running
            } else {
                Claim::Mismatch
            });
        }
        self.recount().await?;
        let key = format!("{}{}", keys::CLAIMS, ticket.key);
        for _ in 0..3 {
            let has_room = self.keys.load(Relaxed) < self.max_keys;
            if has_room && self.write(ticket, None, false, None).await? {
                self.keys.fetch_add(1, Relaxed);
                return Ok(Claim::Won);
            }
            match self.store.get(&key).await? {
                Some(entry) => return self.judge(ticket, entry).await,
                None if !has_room => return Ok(Claim::Full),
                None => {}
            }
        }
        Ok(Claim::Running)
    }

    async fn judge(&self, ticket: &Ticket, entry: Entry) -> Result<Claim, Error> {
        let first: ClaimRecord = decode(&entry)?;
        Ok(if first.call == ticket.call {
            // Our own write, resent after its reply was lost.
            Claim::Won
        } else if first.arguments != ticket.arguments {
            Claim::Mismatch
        } else if let Some(answer) = first.answer {
            Claim::Answered(answer)
        } else if first.done {
            let large = self.store.get(&format!("{}{}", keys::LARGE_ANSWERS, ticket.key)).await?;
            let large: Option<LargeAnswer> = large.as_ref().map(decode).transpose()?;
            large
                .filter(|large| large.call == first.call)
                .map_or(Claim::AnswerDropped, |large| Claim::Answered(large.answer))
        } else {
            let alive =
                self.store.get(&format!("{}{}", keys::ROUTERS, first.router)).await?.is_some();
            let overdue = now_ms() > first.deadline_ms.saturating_add(OVERDUE_AFTER_MS);
            if alive && !overdue { Claim::Running } else { Claim::Abandoned }
        })
    }

    /// Runs the call that has won `ticket`, and claims its key again if the registry loses it meanwhile.
    pub async fn hold<T>(&self, ticket: &Ticket, call: impl Future<Output = T>) -> T {
        struct Listed<'a>(&'a Claims, &'a str);
        impl Drop for Listed<'_> {
            fn drop(&mut self) {
                self.0.running.lock().remove(self.1);
            }
        }
        self.running.lock().insert(ticket.key.clone(), ticket.clone());
        let (_listed, mut present) = (Listed(self, &ticket.key), self.present.clone());
        present.mark_unchanged();
        let reclaim = async {
            while present.changed().await.is_ok() {
                let _ = self.claim(ticket).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = call => outcome,
            never = reclaim => never,
        }
    }

    /// What is on record for the ticket's key, without claiming it.
    pub async fn find(&self, ticket: &Ticket) -> Result<Option<Claim>, Error> {
        match self.store.get(&format!("{}{}", keys::CLAIMS, ticket.key)).await? {
            Some(entry) => self.judge(ticket, entry).await.map(Some),
            None => Ok(None),
        }
    }

    /// Stores the answer that repeats will get.
    pub async fn finish(&self, ticket: &Ticket, answer: &RawValue) -> Result<(), Error> {
        let entry = self.store.get(&format!("{}{}", keys::CLAIMS, ticket.key)).await?;
        // With no record at all the registry has lost it, and it is worth writing again.
        if entry.as_ref().is_none_or(|entry| is_held_by(entry, ticket)) {
            self.write(ticket, entry.as_ref(), true, Some(answer)).await?;
        }
        Ok(())
    }

    /// Frees the key of a call that did not run.
    pub async fn release(&self, ticket: &Ticket) -> Result<(), Error> {
        let key = format!("{}{}", keys::CLAIMS, ticket.key);
        if let Some(entry) = self.store.get(&key).await?.filter(|entry| is_held_by(entry, ticket)) {
            self.store
                .commit(vec![Condition::unchanged(&key, Some(&entry))], vec![Op::Delete(key)])
                .await?;
        }
        Ok(())
    }

    async fn write(
        &self,
        ticket: &Ticket,
        over: Option<&Entry>,
        done: bool,
        answer: Option<&RawValue>,
    ) -> Result<bool, Error> {
        let Ticket { key, call, arguments, deadline_ms } = ticket.clone();
        let (small, large) = match answer {
            Some(answer) if answer.get().len() <= SMALL_ANSWER_BYTES => {
                (Some(answer.to_owned()), None)
            }
            other => (None, other.filter(|answer| answer.get().len() <= LARGE_ANSWER_BYTES)),
        };
        let large = large.filter(|_| self.large_answers.fetch_add(1, Relaxed) < MAX_LARGE_ANSWERS);
        let large = large
            .map(|answer| encode(&LargeAnswer { call: call.clone(), answer: answer.to_owned() }));
        let record = encode(&ClaimRecord {
            call,
            router: self.router.clone(),
            arguments,
            deadline_ms,
            done,
            answer: small,
        });
        let claim_key = format!("{}{key}", keys::CLAIMS);
        let running_for = Duration::from_millis(if done {
            0
        } else {
            (deadline_ms - now_ms()).max(0).unsigned_abs()
        });
        let mut stale = None;
        loop {
            let lease = self.lease(running_for, stale).await?;
            let mut ops = vec![Op::put(&claim_key, record.clone(), Some(lease))];
            ops.extend(large.clone().map(|large| {
                Op::put(&format!("{}{key}", keys::LARGE_ANSWERS), large, Some(lease))
            }));
            match self.store.commit(vec![Condition::unchanged(&claim_key, over)], ops).await {
                Err(Error::LeaseGone) if stale.is_none() => stale = Some(lease),
                outcome => return outcome,
            }
        }
    }

    /// A lease that outlasts both the keys' lifetime and a call that runs for `running_for`.
    async fn lease(&self, running_for: Duration, stale: Option<LeaseId>) -> Result<LeaseId, Error> {
        if running_for > self.ttl {
            return self.store.grant(running_for + self.ttl).await;
        }
        let shared_for = (self.ttl / 20).max(Duration::from_secs(1));
        let mut shared = self.shared_lease.lock().await;
        if let Some((lease, _)) =
            shared.filter(|(lease, since)| since.elapsed() < shared_for && Some(*lease) != stale)
        {
            return Ok(lease);
        }
        Ok(shared.insert((self.store.grant(self.ttl + shared_for).await?, Instant::now())).0)
    }

    async fn recount(&self) -> Result<(), Error> {
        // Whoever finds a count under way goes by the last one.
        let Ok(mut counted_at) = self.counted_at.try_lock() else { return Ok(()) };
        if counted_at.is_none_or(|at| at.elapsed() >= RECOUNT_EVERY) {
            self.keys.store(self.store.count(keys::CLAIMS).await?, Relaxed);
            self.large_answers.store(self.store.count(keys::LARGE_ANSWERS).await?, Relaxed);
            *counted_at = Some(Instant::now());
        }
        Ok(())
    }
}

fn is_held_by(entry: &Entry, ticket: &Ticket) -> bool {
    decode::<ClaimRecord>(entry).is_ok_and(|record| record.call == ticket.call && !record.done)
}
