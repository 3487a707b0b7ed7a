//! One store, and whether it is answering.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::backend::{Backend, Found};
use crate::record::Record;

const CHECK_IN_EVERY: Duration = Duration::from_secs(1);
const TRY_AGAIN_AFTER: Duration = Duration::from_millis(200);
/// A store may let a router check in and still fail its calls' writes. That is reported for this long.
const FAILED_WRITE_COUNTS_FOR: Duration = Duration::from_secs(60);
/// An outage makes every router look dead. Each gets this long to check in again, and to store its answers.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(6);

pub(crate) struct MonitoredStore {
    pub(crate) backend: Box<dyn Backend>,
    key_lifetime: Duration,
    last_failed_check_in: Mutex<Option<Instant>>,
    /// The last check-in: the store's id, or why there was none.
    contact: watch::Sender<Option<Result<String, Error>>>,
    /// Outlasts an outage.
    id: Mutex<Option<String>>,
    failed_write: Mutex<Option<(Instant, Error)>>,
}

impl MonitoredStore {
    pub(crate) fn new(backend: impl Backend + 'static, key_lifetime: Duration) -> Arc<Self> {
        Arc::new(Self {
            backend: Box::new(backend),
            key_lifetime,
            last_failed_check_in: Mutex::default(),
            contact: watch::Sender::new(None),
            id: Mutex::default(),
            failed_write: Mutex::default(),
        })
    }

    pub(crate) async fn keep_in_touch(&self) {
        let checking_in = async {
            loop {
                let contact = self.backend.check_in().await;
                let pause = if contact.is_ok() { CHECK_IN_EVERY } else { TRY_AGAIN_AFTER };
                if let Ok(id) = &contact {
                    *self.id.lock() = Some(id.clone());
                } else {
                    *self.last_failed_check_in.lock() = Some(Instant::now());
                }
                self.contact.send_replace(Some(contact));
                sleep(pause).await;
            }
        };
        tokio::join!(biased; checking_in, self.backend.keep_sweeping());
    }

    /// The store's id, once the first check-in has ended.
    pub(crate) async fn first_contact(&self) -> Result<String, Error> {
        let _ = self.contact.subscribe().wait_for(Option::is_some).await;
        self.contact()
    }

    pub(crate) fn contact(&self) -> Result<String, Error> {
        let not_yet = || Err(Error::Away(format!("{} has not answered yet", self.backend.label())));
        self.contact.borrow().clone().unwrap_or_else(not_yet)
    }

    pub(crate) fn has_id(&self, id: &str) -> bool {
        self.id.lock().as_deref() == Some(id)
    }

    /// Fails at once while the store is known to be away, so that no call waits for it.
    pub(crate) fn reachable(&self) -> Result<&dyn Backend, Error> {
        match &*self.contact.borrow() {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(&*self.backend),
        }
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Option<Found>, Error> {
        let mut found = self.reachable()?.get(key).await?;
        let can_judge_others =
            self.last_failed_check_in.lock().is_none_or(|at| at.elapsed() >= GRACE_AFTER_OUTAGE);
        if let Some(found) = &mut found {
            found.is_abandoned &= can_judge_others || found.record.router.is_empty();
        }
        Ok(found)
    }

    pub(crate) async fn insert(
        &self,
        key: &str,
        record: &Record,
        generation: i64,
    ) -> Result<bool, Error> {
        self.note(self.reachable()?.insert(key, record, self.keep_for(record), generation).await)
    }

    pub(crate) async fn update(&self, key: &str, record: &Record) -> Result<bool, Error> {
        self.note(self.reachable()?.update(key, record, self.keep_for(record)).await)
    }

    pub(crate) async fn take_over(
        &self,
        key: &str,
        seen: &Found,
        record: &Record,
    ) -> Result<bool, Error> {
        self.note(self.reachable()?.take_over(key, seen, record, self.keep_for(record)).await)
    }

    pub(crate) fn keep_for(&self, record: &Record) -> Duration {
        record.keep_for(self.key_lifetime)
    }

    /// Notes how the write of a call's record went.
    fn note(&self, written: Result<bool, Error>) -> Result<bool, Error> {
        match &written {
            Ok(true) => *self.failed_write.lock() = None,
            Ok(false) => {}
            Err(error) => *self.failed_write.lock() = Some((Instant::now(), error.clone())),
        }
        written
    }

    pub(crate) fn trouble(&self) -> Option<Error> {
        let failed_write = self.failed_write.lock().clone();
        let recent = failed_write.filter(|(at, error)| {
            // The check-in is the better witness of whether it can be reached.
            let counts_for = if matches!(error, Error::Full(_)) {
                FAILED_WRITE_COUNTS_FOR
            } else {
                3 * CHECK_IN_EVERY
            };
            at.elapsed() < counts_for
        });
        self.reachable().err().or(recent.map(|(_, error)| error))
    }
}
