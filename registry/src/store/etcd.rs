//! The store on etcd, 3.4 or later.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmType, Certificate, Client, Compare, CompareOp, ConnectOptions, EventType,
    GetOptions, Identity, KeyValue, KvClient, LeaseKeepAliveStream, LeaseKeeper, PutOptions,
    TlsOptions, Txn, TxnOp, TxnOpResponse, WatchOptions, WatchStream,
};
use futures_util::StreamExt;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{Condition, Entry, Event, HEARTBEAT, LeaseId, Op, Store, Watch};
use crate::Error;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_REFUSED: &str = "the watch was refused";
const FIRST_PAGE_KEYS: i64 = 2000;
/// For each page, etcd walks all the keys that remain. With pages of one size, a list would cost the square of
/// its length.
const MAX_PAGES: i64 = 16;
const MAX_REPLY_BYTES: usize = i32::MAX as usize;

/// How to prove who is who to etcd. The files are read again whenever a connection is made.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct EtcdOptions {
    /// PEM certificates that vouch for etcd.
    pub ca: Option<PathBuf>,
    /// A PEM certificate and its key, to present to etcd.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A user and its password.
    pub user: Option<(String, String)>,
}

impl EtcdOptions {
    fn tls(&self) -> Result<Option<TlsOptions>, String> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let Some(ca) = &self.ca else { return Ok(None) };
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(ca)?));
        Ok(Some(match &self.identity {
            Some((cert, key)) => tls.identity(Identity::from_pem(read(cert)?, read(key)?)),
            None => tls,
        }))
    }
}

/// The client's own balancer keeps using a dead member, so there is one client for each, and a
/// failure moves everyone on to the next.
pub(crate) struct Etcd {
    members: Vec<(String, Member)>,
    options: EtcdOptions,
    turn: Arc<AtomicUsize>,
    last_renewal: parking_lot::Mutex<Option<Renewal>>,
}

/// An open stream that renews one lease. Renewals are most of etcd's work in a quiet fleet, and opening a stream
/// costs it more than the renewal does.
struct Renewal {
    /// Says which member it leads to.
    turn: usize,
    keeper: LeaseKeeper,
    answers: LeaseKeepAliveStream,
}

impl Renewal {
    /// False if anything is wrong. A new stream then says what.
    async fn renew(&mut self) -> bool {
        self.keeper.keep_alive().await.is_ok()
            && matches!(self.answers.message().await, Ok(Some(answer)) if answer.ttl() > 0)
    }
}

/// A client is dropped after any failure, so that the next has fresh certificates and a fresh token.
type Member = parking_lot::Mutex<Arc<OnceCell<Client>>>;

impl Etcd {
    pub(crate) fn new(urls: &[String], options: EtcdOptions) -> Result<Self, Error> {
        let has_tls = options.tls().map_err(Error::Setup)?.is_some();
        let scheme = if has_tls { "https://" } else { "http://" };
        if !has_tls
            && (options.identity.is_some()
                || urls.iter().any(|url| url.trim().starts_with("https://")))
        {
            return Err(Error::Setup("TLS to etcd needs --etcd-ca".into()));
        }
        let member = |url: &String| {
            let address = url.trim().trim_start_matches(scheme).trim_end_matches('/');
            // The text is not quoted, since the usual mistake is to put a password in it.
            let is_plain = address
                .parse::<tonic::codegen::http::uri::Authority>()
                .is_ok_and(|a| a.port().is_some());
            match is_plain && !address.contains('@') {
                true => Ok((format!("{scheme}{address}"), Member::default())),
                false => Err(Error::Setup(format!(
                    "an etcd address must look like {scheme}HOST:PORT; for a user, see --etcd-user"
                ))),
            }
        };
        let members: Vec<_> = urls.iter().map(member).collect::<Result<_, _>>()?;
        if members.is_empty() {
            return Err(Error::Setup("name at least one etcd address".into()));
        }
        let turn = Arc::new(fastrand::usize(..members.len()).into());
        Ok(Self { members, options, turn, last_renewal: None.into() })
    }

    /// Tries each member once, starting with the last one that worked.
    async fn request<T, F>(
        &self,
        within: Duration,
        request: impl Fn(Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let mut failure = String::new();
        for _ in &self.members {
            let turn = self.turn.load(Relaxed);
            let (url, member) = &self.members[turn % self.members.len()];
            let attempt = async || {
                let client = member.lock().clone();
                request(client.get_or_try_init(|| connect(url, &self.options)).await?.clone()).await
            };
            let with_fresh_token = async {
                match attempt().await {
                    Err(error) if is_about_the_token(&error) => *member.lock() = Arc::default(),
                    outcome => return outcome,
                }
                attempt().await
            };
            failure = match timeout(within, with_fresh_token).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) if error.to_string().contains("lease not found") => {
                    return Err(Error::LeaseGone);
                }
                Ok(Err(error)) if error.to_string().contains("database space exceeded") => {
                    return Err(Error::Full);
                }
                Ok(Err(error)) => match describe(&error) {
                    cause
                        if ["permission denied", "authentication failed"]
                            .iter()
                            .any(|words| cause.contains(words)) =>
                    {
                        format!("{url} refused this user: {cause}")
                    }
                    cause => format!("{url}: {cause}"),
                },
                Err(_) => format!("{url}: no answer in {} s", within.as_secs()),
            };
            *member.lock() = Arc::default();
            move_on(&self.turn, turn);
        }
        Err(Error::Away(failure))
    }
}

fn move_on(turn: &AtomicUsize, failed: usize) {
    let _ = turn.compare_exchange(failed, failed.wrapping_add(1), Relaxed, Relaxed);
}

/// etcd says these before it applies anything, so the request can be sent again.
fn is_about_the_token(error: &etcd_client::Error) -> bool {
    let phrases = ["invalid auth token", "revision of auth store is old", WATCH_REFUSED];
    phrases.iter().any(|phrase| error.to_string().contains(phrase))
}

async fn connect(url: &str, access: &EtcdOptions) -> Result<Client, etcd_client::Error> {
    // Without the first, a member that is cut off from the rest keeps a watch open and silent.
    // etcd hangs up on clients that ping more often than every five seconds.
    let options = ConnectOptions::new()
        .with_require_leader(true)
        .with_connect_timeout(Duration::from_secs(1))
        .with_keep_alive(Duration::from_secs(6), Duration::from_secs(3))
        .with_keep_alive_while_idle(false);
    let options = access
        .user
        .iter()
        .fold(options, |options, (name, password)| options.with_user(name, password));
    let tls = access.tls().map_err(etcd_client::Error::InvalidArgs)?;
    Client::connect([url], Some(tls.into_iter().fold(options, ConnectOptions::with_tls))).await
}

fn describe(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let causes =
                std::iter::successors(std::error::Error::source(status), |cause| cause.source());
            causes.last().map_or_else(|| status.message().into(), ToString::to_string)
        }
        other => other.to_string(),
    }
}

fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(MAX_REPLY_BYTES)
}

fn entry(pair: &KeyValue) -> Entry {
    let key = String::from_utf8_lossy(pair.key()).into();
    Entry { key, value: pair.value().to_vec().into(), revision: pair.mod_revision() }
}

/// The next batch of events, or an empty one once a quiet stream has proved to be alive.
async fn next_batch(stream: &mut WatchStream) -> Result<Vec<Event>, String> {
    let message = match timeout(HEARTBEAT, stream.message()).await {
        Ok(message) => message,
        Err(_) => {
            stream.request_progress().await.map_err(|error| describe(&error))?;
            timeout(REQUEST_TIMEOUT, stream.message()).await.map_err(|_| "the watch has stalled")?
        }
    };
    let message = message.map_err(|error| describe(&error))?.ok_or("the watch was closed")?;
    if message.canceled() {
        return Err(format!(
            "the watch was cancelled (compacted at {})",
            message.compact_revision()
        ));
    }
    let event = |event: &etcd_client::Event| {
        let entry = entry(event.kv()?);
        Some(match event.event_type() {
            EventType::Put => Event::Put(entry),
            EventType::Delete => Event::Delete { key: entry.key, revision: entry.revision },
        })
    };
    Ok(message.events().iter().filter_map(event).collect())
}

#[async_trait::async_trait]
impl Store for Etcd {
    async fn get_many(&self, keys: &[String]) -> Result<Vec<Entry>, Error> {
        let txn = Txn::new()
            .and_then(keys.iter().map(|key| TxnOp::get(key.as_str(), None)).collect::<Vec<_>>());
        let txn = &txn;
        let reply = self
            .request(REQUEST_TIMEOUT, |client| async move { kv(&client).txn(txn.clone()).await })
            .await?;
        let found = |response| match response {
            TxnOpResponse::Get(get) => get.kvs().first().map(entry),
            _ => None,
        };
        Ok(reply.op_responses().into_iter().filter_map(found).collect())
    }

    async fn list(&self, prefix: &str) -> Result<(Vec<Entry>, i64), Error> {
        // `0` is the character after `/`.
        let end = format!("{}0", prefix.trim_end_matches('/'));
        let (mut entries, mut revision, mut from) = (Vec::new(), 0, prefix.as_bytes().to_vec());
        let mut page_keys = FIRST_PAGE_KEYS;
        loop {
            let options = GetOptions::new()
                .with_range(end.as_str())
                .with_limit(page_keys)
                .with_revision(revision);
            let (options, start) = (&options, &from);
            let get =
                |client| async move { kv(&client).get(start.clone(), Some(options.clone())).await };
            let page = self.request(PAGE_TIMEOUT, get).await?;
            if revision == 0 {
                revision = page.header().map_or(0, |header| header.revision());
                page_keys = page_keys.max(page.count() / MAX_PAGES);
            }
            entries.extend(page.kvs().iter().map(entry));
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => from = [last.key(), &[0]].concat(),
                None => return Ok((entries, revision)),
            }
        }
    }

    async fn count(&self, prefix: &str) -> Result<u64, Error> {
        let count = |client| async move {
            kv(&client).get(prefix, Some(GetOptions::new().with_prefix().with_count_only())).await
        };
        Ok(self.request(REQUEST_TIMEOUT, count).await?.count().unsigned_abs())
    }

    async fn commit(&self, conditions: Vec<Condition>, ops: Vec<Op>) -> Result<bool, Error> {
        let compare =
            |Condition { key, revision }| Compare::mod_revision(key, CompareOp::Equal, revision);
        let op = |op| match op {
            Op::Put { key, value, lease } => {
                TxnOp::put(key, value, lease.map(|id| PutOptions::new().with_lease(id)))
            }
            Op::Delete(key) => TxnOp::delete(key, None),
        };
        let txn = Txn::new().when(conditions.into_iter().map(compare).collect::<Vec<_>>());
        let txn = &txn.and_then(ops.into_iter().map(op).collect::<Vec<_>>());
        Ok(self
            .request(REQUEST_TIMEOUT, |client| async move { kv(&client).txn(txn.clone()).await })
            .await?
            .succeeded())
    }

    async fn watch(&self, prefix: &str) -> Result<Watch, Error> {
        let open = |client: Client| async move {
            let mut watcher = client.watch_client().max_decoding_message_size(MAX_REPLY_BYTES);
            let mut stream = watcher.watch(prefix, Some(WatchOptions::new().with_prefix())).await?;
            match stream.message().await? {
                Some(first) if first.created() && !first.canceled() => Ok(stream),
                _ => Err(etcd_client::Error::WatchError(WATCH_REFUSED.into())),
            }
        };
        let stream = self.request(REQUEST_TIMEOUT, open).await?;
        let (turns, turn) = (self.turn.clone(), self.turn.load(Relaxed));
        let batches = futures_util::stream::try_unfold(stream, |mut stream| async move {
            next_batch(&mut stream).await.map(|batch| Some((batch, stream)))
        });
        let failed = move |cause| {
            move_on(&turns, turn);
            Error::Away(cause)
        };
        Ok(futures_util::TryStreamExt::map_err(batches, failed).boxed())
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        Ok(self
            .request(REQUEST_TIMEOUT, |mut client| async move {
                client.lease_grant(seconds, None).await
            })
            .await?
            .id())
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        let renew = |mut client: Client| async move {
            let turn = self.turn.load(Relaxed);
            let last = self.last_renewal.lock().take();
            let renewal = if let Some(mut last) =
                last.filter(|it| it.turn == turn && it.keeper.id() == lease)
                && last.renew().await
            {
                last
            } else {
                // Opening the stream sends one keep-alive and waits for its answer.
                let (keeper, answers) = client.lease_keep_alive(lease).await?;
                Renewal { turn, keeper, answers }
            };
            *self.last_renewal.lock() = Some(renewal);
            Ok(())
        };
        match self.request(HEARTBEAT, renew).await {
            Err(Error::LeaseGone) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    async fn is_full(&self) -> Result<bool, Error> {
        let list = |mut client: Client| async move {
            client.alarm(AlarmAction::Get, AlarmType::None, None).await
        };
        let raised = self.request(REQUEST_TIMEOUT, list).await?;
        Ok(raised.alarms().iter().any(|member| member.alarm() == AlarmType::Nospace))
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.request(REQUEST_TIMEOUT, |mut client| async move { client.lease_revoke(lease).await })
            .await
            .map(drop)
    }
}
