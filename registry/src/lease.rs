//! Holding a lease for as long as the process lives, through any outage.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::store::{LeaseId, Store};

/// Long enough to ride out an election. Routers find dead workers by probing, so it need not be short.
pub(crate) const USUAL_TTL: Duration = Duration::from_secs(6);
const RENEWALS_PER_TTL: u32 = 3;
const PAUSE_MS: std::ops::Range<u64> = 250..750;

/// A pause before trying the registry again, spread out so that a fleet does not return all at once.
pub(crate) async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(PAUSE_MS))).await;
}

/// Pauses that grow while tries keep failing. A fleet that retries at full pace keeps an overloaded etcd down.
pub(crate) struct Backoff {
    factor: u32,
    largest_factor: u32,
}

impl Backoff {
    /// Its longest pause is a quarter of `ttl`, so that a lease which outlives an outage is still renewed in time.
    pub(crate) fn within(ttl: Duration) -> Self {
        let largest_factor = (ttl / 4).div_duration_f64(Duration::from_millis(PAUSE_MS.end)) as u32;
        Self { factor: 1, largest_factor }
    }

    pub(crate) fn next_pause(&mut self) -> Duration {
        let pause = Duration::from_millis(fastrand::u64(PAUSE_MS)) * self.factor;
        self.factor = (2 * self.factor).min(self.largest_factor);
        pause
    }

    pub(crate) fn reset(&mut self) {
        self.factor = 1;
    }
}

/// One lease at a time: when it is lost, the next is granted.
pub(crate) struct Lease {
    pub(crate) current: watch::Receiver<Option<LeaseId>>,
    _renewal: AbortOnDropHandle<()>,
}

impl Lease {
    pub(crate) fn hold(store: Arc<dyn Store>, ttl: Duration) -> Self {
        let (sender, current) = watch::channel(None);
        Self { current, _renewal: AbortOnDropHandle::new(tokio::spawn(renew(store, ttl, sender))) }
    }
}

async fn renew(store: Arc<dyn Store>, ttl: Duration, current: watch::Sender<Option<LeaseId>>) {
    let mut warned = false;
    let mut backoff = Backoff::within(ttl);
    loop {
        let held = *current.borrow();
        let outcome = match held {
            Some(lease) => store.renew(lease).await.map(|alive| alive.then_some(lease)),
            None => store.grant(ttl).await.map(Some),
        };
        match outcome {
            Ok(lease) => {
                backoff.reset();
                if std::mem::take(&mut warned) {
                    tracing::info!("the registry is back");
                }
                current.send_if_modified(|current| std::mem::replace(current, lease) != lease);
                if lease.is_some() {
                    sleep(ttl / RENEWALS_PER_TTL).await;
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!("{error}; trying again until it answers");
                }
                sleep(backoff.next_pause()).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_at_most_a_quarter_of_the_lease() {
        let ttl = Duration::from_secs(60);
        let mut backoff = Backoff::within(ttl);
        let pauses: Vec<Duration> = (0..20).map(|_| backoff.next_pause()).collect();
        assert!(pauses[0] < Duration::from_secs(1));
        assert!(pauses[10..].iter().all(|pause| (ttl / 12..=ttl / 4).contains(pause)));
        backoff.reset();
        assert!(backoff.next_pause() < Duration::from_secs(1));
    }
}
