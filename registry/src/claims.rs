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
/// A commit that took longer may have been sent twice, with the first copy still on its way.
const PROMPT_COMMIT: Duration = Duration::from_millis(500);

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
    sent: Option<String>,
    owner: Option<String>,
    deadline_ms: i64,
    /// While a claim may yet reach the registry, the condition on this router's presence that it carries.
    claim_in_transit: Arc<parking_lot::Mutex<Option<Condition>>>,
}

impl Ticket {
    /// `key` and `arguments` are digests. `timeout` is the longest that the call can run.
    pub fn new(key: &str, call_id: &str, arguments: &str, timeout: Duration) -> Self {
        let deadline_ms =
            now_ms().saturating_add(timeout.as_millis().try_into().unwrap_or(i64::MAX));
        Self {
            key: key.into(),
            call: call_id.into(),
            arguments: arguments.into(),
            sent: None,
            owner: None,
            deadline_ms,
            claim_in_transit: Arc::default(),
        }
    }

    /// Adds a digest of the arguments before their repairs and defaults, which differ by version.
    pub fn sent_as(self, digest: &str) -> Self {
        Self { sent: Some(digest.into()), ..self }
    }

    /// Adds a digest that differs between owners who share a caller's name.
    pub fn owned_by(self, digest: &str) -> Self {
        Self { owner: Some(digest.into()), ..self }
    }

    fn repeats(&self, owner: &Option<String>, arguments: &str, sent: &Option<String>) -> bool {
        let has_same_owner = owner.is_none() || self.owner == *owner;
        has_same_owner && (self.arguments == arguments || (sent.is_some() && self.sent == *sent))
    }

    fn claim_key(&self) -> String {
        format!("{}{}", keys::CLAIMS, self.key)
    }
}

#[derive(Serialize, Deserialize)]
struct ClaimRecord {
    call: String,
    router: String,
    arguments: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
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
    /// The lease of its presence record, once that is written.
    present: watch::Receiver<Option<LeaseId>>,
    /// That record as last read. Every claim requires it unchanged, so rewriting it voids those that
    /// are still on their way.
    presence_seen: parking_lot::Mutex<Option<Entry>>,
}

impl Registry {
    /// Keys last for `ttl`, or a little longer. Past `max_keys` of them, new ones are refused.
    pub fn claims(&self, ttl: Duration, max_keys: u64) -> Claims {
        let router = random_id();
        let (announce, present) = watch::channel(None);
        let presence =
            tokio::spawn(stay_present(self.store.clone(), presence_key(&router), announce));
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
            presence_seen: Default::default(),
        }
    }
}

fn presence_key(router: &str) -> String {
    format!("{}{router}", keys::ROUTERS)
}

fn put_presence(key: &str, lease: Option<LeaseId>) -> Op {
    Op::put(key, encode(&serde_json::Map::new()), lease)
}

async fn stay_present(store: Arc<dyn Store>, key: String, present: watch::Sender<Option<LeaseId>>) {
    let mut lease = Lease::hold(store.clone());
    loop {
        let current = *lease.current.borrow_and_update();
        let put = put_presence(&key, current);
        if current.is_some() && store.commit(Vec::new(), vec![put]).await.is_err() {
            pause().await;
            continue;
        }
        present.send_replace(current);
        let _ = lease.current.changed().await;
    }
}

impl Claims {
    /// Claims the ticket's key, or says who has it. After an error the claim may stand all the same,
    /// so release it.
    pub async fn claim(&self, ticket: &Ticket) -> Result<Claim, Error> {
        // Without its presence record, this router's running calls would look abandoned.
        let _ = self.present.clone().wait_for(Option::is_some).await;
        // The registry may have been emptied and not yet been told again.
        if let Some(first) =
            self.running.lock().get(&ticket.key).filter(|first| first.call != ticket.call)
        {
            return Ok(if ticket.repeats(&first.owner, &first.arguments, &first.sent) {
                Claim::Running
            } else {
                Claim::Mismatch
            });
        }
        self.recount().await?;
        for _ in 0..4 {
            let has_room = self.keys.load(Relaxed) < self.max_keys;
            if has_room && self.write_claim(ticket).await? {
                self.keys.fetch_add(1, Relaxed);
                return Ok(Claim::Won);
            }
            let claim_key = ticket.claim_key();
            let found =
                self.store.get_many(&[claim_key.clone(), presence_key(&self.router)]).await?;
            *self.presence_seen.lock() = found.iter().find(|entry| entry.key != claim_key).cloned();
            match found.into_iter().find(|entry| entry.key == claim_key) {
                Some(entry) => return self.judge(ticket, entry).await,
                None if !has_room => return Ok(Claim::Full),
                None => {}
            }
        }
        Err(Error::Away("the key kept changing hands".into()))
    }

    async fn write_claim(&self, ticket: &Ticket) -> Result<bool, Error> {
        let presence =
            Condition::unchanged(&presence_key(&self.router), self.presence_seen.lock().as_ref());
        let conditions = vec![Condition::unchanged(&ticket.claim_key(), None), presence.clone()];
        let earlier = ticket.claim_in_transit.lock().replace(presence);
        let started = Instant::now();
        let is_written = self.write(ticket, conditions, None).await?;
        if earlier.is_none() && started.elapsed() < PROMPT_COMMIT {
            ticket.claim_in_transit.lock().take();
        }
        Ok(is_written)
    }

    async fn judge(&self, ticket: &Ticket, entry: Entry) -> Result<Claim, Error> {
        let first: ClaimRecord = decode(&entry)?;
        Ok(if first.call == ticket.call {
            // Our own write, resent after its reply was lost.
            Claim::Won
        } else if !ticket.repeats(&first.owner, &first.arguments, &first.sent) {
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
            let alive = self.store.get(&presence_key(&first.router)).await?.is_some();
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
        let _listed = Listed(self, &ticket.key);
        let mut present = self.present.clone();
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
        match self.store.get(&ticket.claim_key()).await? {
            Some(entry) => self.judge(ticket, entry).await.map(Some),
            None => Ok(None),
        }
    }

    /// Stores the answer that repeats will get.
    pub async fn finish(&self, ticket: &Ticket, answer: &RawValue) -> Result<(), Error> {
        let key = ticket.claim_key();
        loop {
            let entry = self.store.get(&key).await?;
            // With no record at all the registry has lost it, and it is worth writing again.
            let is_ours = entry.as_ref().is_none_or(|entry| is_held_by(entry, ticket));
            let unchanged = vec![Condition::unchanged(&key, entry.as_ref())];
            if !is_ours || self.write(ticket, unchanged, Some(answer)).await? {
                return Ok(());
            }
        }
    }

    /// Frees the key of a call that may be made again, even if its claim has yet to arrive.
    pub async fn release(&self, ticket: &Ticket) -> Result<(), Error> {
        self.void_claim_in_transit(ticket).await?;
        let key = ticket.claim_key();
        if let Some(entry) = self.store.get(&key).await?.filter(|entry| is_held_by(entry, ticket)) {
            self.store
                .commit(vec![Condition::unchanged(&key, Some(&entry))], vec![Op::Delete(key)])
                .await?;
        }
        Ok(())
    }

    async fn void_claim_in_transit(&self, ticket: &Ticket) -> Result<(), Error> {
        let Some(presence) = ticket.claim_in_transit.lock().clone() else { return Ok(()) };
        let lease = self.present.borrow().ok_or(Error::LeaseGone)?;
        // If the condition fails, the record has changed already, which is all that is wanted.
        let rewrite = put_presence(&presence_key(&self.router), Some(lease));
        self.store.commit(vec![presence], vec![rewrite]).await?;
        Ok(())
    }

    /// With an `answer`, the call is done.
    async fn write(
        &self,
        ticket: &Ticket,
        conditions: Vec<Condition>,
        answer: Option<&RawValue>,
    ) -> Result<bool, Error> {
        let Ticket { key, call, arguments, sent, owner, deadline_ms, .. } = ticket.clone();
        let done = answer.is_some();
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
            sent,
            owner,
            deadline_ms,
            done,
            answer: small,
        });
        let claim_key = ticket.claim_key();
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
            match self.store.commit(conditions.clone(), ops).await {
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
