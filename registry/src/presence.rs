//! Which routers are alive, and which features each has.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Lease, USUAL_TTL, pause};
use crate::records::encode;
use crate::store::{LeaseId, Op, Store};
use crate::{Error, Registry, random_id};

const KIND: &str = "routers";

/// A router of release 445ce4d says neither.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RouterRecord {
    name: String,
    features: Vec<String>,
}

/// While it exists, other routers can see that this one lives.
pub struct Presence {
    id: String,
    record: Bytes,
    /// The lease of the record, once it is written.
    lease: watch::Receiver<Option<LeaseId>>,
    _announcing: AbortOnDropHandle<()>,
}

impl Registry {
    /// `name` is for people, such as its host and port.
    #[doc(hidden)]
    pub fn announce_router(&self, name: &str, features: &[&str]) -> Arc<Presence> {
        let id = random_id();
        let features = features.iter().map(|feature| (*feature).into()).collect();
        let record = encode(&RouterRecord { name: name.into(), features });
        let (announce, lease) = watch::channel(None);
        let announcing =
            keep_announcing(self.store.clone(), Presence::key_of(&id), record.clone(), announce);
        Arc::new(Presence {
            id,
            record,
            lease,
            _announcing: AbortOnDropHandle::new(tokio::spawn(announcing)),
        })
    }

    /// The ids of the routers that are alive.
    #[doc(hidden)]
    pub async fn routers(&self) -> Result<Vec<String>, Error> {
        Ok(self.shelf::<RouterRecord>(KIND).all().await?.into_keys().collect())
    }

    /// Their names, by their ids. A router of release 445ce4d has none.
    #[doc(hidden)]
    pub async fn router_names(&self) -> Result<BTreeMap<String, String>, Error> {
        let routers = self.shelf::<RouterRecord>(KIND).all().await?;
        Ok(routers.into_iter().map(|(id, router)| (id, router.name)).collect())
    }

    /// The names of those that lack `feature`, or their ids if they have none.
    #[doc(hidden)]
    pub async fn routers_without(&self, feature: &str) -> Result<Vec<String>, Error> {
        let routers = self.shelf::<RouterRecord>(KIND).all().await?.into_iter();
        let lacking = routers.filter(|(_, router)| !router.features.iter().any(|it| it == feature));
        Ok(lacking
            .map(|(id, router)| if router.name.is_empty() { id } else { router.name })
            .collect())
    }
}

async fn keep_announcing(
    store: Arc<dyn Store>,
    key: String,
    record: Bytes,
    announce: watch::Sender<Option<LeaseId>>,
) {
    let mut lease = Lease::hold(store.clone(), USUAL_TTL);
    loop {
        let current = *lease.current.borrow_and_update();
        let put = Op::put(&key, record.clone(), current);
        if current.is_some() && store.commit(Vec::new(), vec![put]).await.is_err() {
            pause().await;
            continue;
        }
        announce.send_replace(current);
        let _ = lease.current.changed().await;
    }
}

impl Presence {
    /// New for each run of a router.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Where its record is.
    pub fn key(&self) -> String {
        Self::key_of(&self.id)
    }

    /// Where the record of the router with this id is.
    pub fn key_of(router: &str) -> String {
        format!("/skillway/v1/{KIND}/{router}")
    }

    /// Waits until the record has been written.
    pub async fn announced(&self) -> Result<LeaseId, Error> {
        let mut lease = self.lease.clone();
        let announced = lease.wait_for(Option::is_some).await.ok().and_then(|lease| *lease);
        announced.ok_or(Error::LeaseGone)
    }

    /// Changes whenever the record was lost and is written again.
    pub fn announcements(&self) -> watch::Receiver<Option<LeaseId>> {
        let mut announcements = self.lease.clone();
        announcements.mark_unchanged();
        announcements
    }

    /// Writes the same record again, which changes its revision.
    pub async fn rewrite(&self) -> Result<Op, Error> {
        Ok(Op::put(&self.key(), self.record.clone(), Some(self.announced().await?)))
    }
}
