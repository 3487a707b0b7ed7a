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

/// A pause before trying the registry again, spread out so that a fleet does not return all at once.
pub(crate) async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(250..750))).await;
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
    loop {
        let held = *current.borrow();
        let outcome = match held {
            Some(lease) => store.renew(lease).await.map(|alive| alive.then_some(lease)),
            None => store.grant(ttl).await.map(Some),
        };
        match outcome {
            Ok(lease) => {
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
                pause().await;
            }
        }
    }
}
