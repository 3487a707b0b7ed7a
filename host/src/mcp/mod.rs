//! MCP servers as skills: one connection to each, shared by all calls, and made again when it is lost.

pub(crate) mod config;
mod progress;
mod tool;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{
    ClientCacheConfig, ClientLifecycleMode, NotificationContext, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::transport::IntoTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};
use rmcp::{ClientHandler, Peer, RoleClient};
use skillway_contracts::text::nearest;
use skillway_proto::{MAX_MESSAGE_BYTES, NOT_ANSWERING};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::child::Process;
use crate::environment::Environment;
use crate::unit::Reporter;
use config::{Server, Transport};

/// Long enough for `npx` to download a server first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
/// The list is read again this often. That catches changes that a server does not announce, and is
/// the one sign of life that both revisions have.
const RELIST_EVERY: Duration = Duration::from_secs(10);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGES: usize = 100;
const DRAIN: Duration = Duration::from_secs(30);

/// What the tools of one server share, from one connection to the next.
struct Shared {
    server: Server,
    reporter: Reporter,
    peer: Mutex<Option<Peer<RoleClient>>>,
    secrets: Mutex<Environment>,
    calls: TaskTracker,
    /// Over this connection.
    has_had_calls: AtomicBool,
    relist: Notify,
    listeners: progress::Listeners,
}

struct Client(Arc<Shared>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(
            Default::default(),
            Implementation::new("skillway", env!("CARGO_PKG_VERSION")),
        )
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.relist.notify_one();
    }
}

pub(crate) async fn run(server: Server, reporter: Reporter) {
    let shared = Arc::new(Shared {
        server,
        reporter: reporter.clone(),
        peer: Mutex::default(),
        secrets: Mutex::default(),
        calls: TaskTracker::new(),
        has_had_calls: AtomicBool::new(false),
        relist: Notify::new(),
        listeners: progress::Listeners::default(),
    });
    shared.calls.close();
    // Some older servers exit, or fall silent for good, at a request that comes before `initialize`.
    let tries_discovery = Mutex::new(true);
    let run_once = || async {
        let is_modern = *tries_discovery.lock();
        let outcome = run_once(&shared, is_modern).await;
        *tries_discovery.lock() =
            if shared.peer.lock().take().is_some() { is_modern } else { !is_modern };
        shared.secrets.lock().redact(&outcome.unwrap_or_else(|reason| reason))
    };
    reporter.supervise(run_once).await;
}

async fn run_once(shared: &Arc<Shared>, tries_discovery: bool) -> Result<String, String> {
    let mut secrets = Environment::default();
    shared.has_had_calls.store(false, Ordering::SeqCst);
    match &shared.server.transport {
        Transport::Stdio(launch) => {
            let mut process =
                Process::spawn(&shared.server.domain, launch, &[], true, &mut secrets)?;
            *shared.secrets.lock() = secrets;
            let (output, input) = process
                .child
                .stdout
                .take()
                .zip(process.child.stdin.take())
                .ok_or("it has no pipes")?;
            let transport =
                AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_MESSAGE_BYTES);
            let reason = tokio::select! {
                reason = process.ended(&shared.has_had_calls) => return Ok(reason),
                reason = converse(shared, transport, tries_discovery) => reason,
            };
            // If it is ending, its own last words explain more than a closed pipe does.
            let reason = timeout(Duration::from_millis(300), process.ended(&shared.has_had_calls))
                .await
                .unwrap_or(reason);
            process.stop(Duration::from_secs(2)).await;
            Ok(reason)
        }
        Transport::Http { url, headers } => {
            let url = secrets.fill(url)?;
            secrets.hide(&url);
            let mut config =
                StreamableHttpClientTransportConfig::with_uri(url).max_concurrent_requests(1024);
            (config.max_json_response_size, config.max_sse_event_size) =
                (MAX_MESSAGE_BYTES, MAX_MESSAGE_BYTES);
            for (name, value) in headers {
                let value = secrets.fill(value)?;
                secrets.hide(value.rsplit(' ').next().unwrap_or_default());
                let header = name.parse().ok().zip(value.parse().ok());
                config.custom_headers.extend(Some(header.ok_or_else(|| {
                    format!("the header {name:?} holds characters that HTTP does not allow")
                })?));
            }
            *shared.secrets.lock() = secrets;
            let client =
                crate::http_skill::client(5000, false).map_err(|error| error.to_string())?;
            Ok(converse(
                shared,
                StreamableHttpClientTransport::with_client(client, config),
                tries_discovery,
            )
            .await)
        }
    }
}

/// Serves over one connection until it fails or the unit is stopped. Returns why it ended.
async fn converse<T, E, A>(shared: &Arc<Shared>, transport: T, tries_discovery: bool) -> String
where
    T: IntoTransport<RoleClient, E, A>,
    E: std::error::Error + Send + Sync + 'static,
{
    shared.reporter.waiting("starting; it has not answered the MCP handshake yet");
    let lifecycle = match tries_discovery {
        true => ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        },
        false => ClientLifecycleMode::Initialize,
    };
    let transport = progress::InOrder::new(transport.into_transport(), shared.clone());
    let handshake = timeout(
        HANDSHAKE_TIMEOUT,
        serve_client_with_lifecycle(Client(shared.clone()), transport, lifecycle),
    );
    let service: RunningService<RoleClient, Client> =
        match shared.reporter.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(service))) => service,
            Some(Ok(Err(error))) => {
                return format!("the MCP handshake failed: {}", tool::root_cause(&error));
            }
            _ => {
                return format!(
                    "it did not answer the MCP handshake in {} s",
                    HANDSHAKE_TIMEOUT.as_secs()
                );
            }
        };
    let peer = service.peer().clone();
    peer.set_response_cache_config(ClientCacheConfig::disabled()).await;
    let stopped = async {
        shared.reporter.stop.cancelled().await;
        let _ = timeout(DRAIN, shared.calls.wait()).await;
    };
    tokio::select! {
        reason = follow_tools(shared, &peer) => reason,
        () = listen(shared, &peer) => String::new(),
        _ = service.waiting() => "it closed the connection".into(),
        () = stopped => String::new(),
    }
}

async fn follow_tools(shared: &Arc<Shared>, peer: &Peer<RoleClient>) -> String {
    loop {
        match timeout(LIST_TIMEOUT, peer.list_all_tools_with_max_pages(MAX_PAGES)).await {
            Ok(Ok(mut tools)) => {
                // A misspelt name would leave a write to be retried, or a tool that should be off served.
                let Server { effects, disabled_tools, .. } = &shared.server;
                let names = || tools.items.iter().map(|tool| tool.name.as_ref());
                for unknown in effects
                    .keys()
                    .chain(disabled_tools)
                    .filter(|name| !names().any(|known| known == *name))
                {
                    if let [meant] = nearest(unknown, names(), 1)[..]
                        && shared.peer.lock().is_none()
                    {
                        tracing::warn!(
                            "{}: mcp.json names {unknown:?}, which is no tool of this server; did you mean {meant}?",
                            shared.server.domain
                        );
                    }
                }
                tools.items.retain(|tool| !disabled_tools.iter().any(|name| *name == tool.name));
                *shared.peer.lock() = Some(peer.clone());
                shared
                    .reporter
                    .provide(tools.items.iter().map(|tool| tool::provide(tool, shared)).collect());
                let _ = timeout(RELIST_EVERY, shared.relist.notified()).await;
            }
            Ok(Err(error)) => {
                return format!("it cannot list its tools: {}", tool::root_cause(&error));
            }
            // A restart would lose its state, so it is given time for as long as it is working on a call.
            Err(_) if !shared.calls.is_empty() => shared.reporter.fail(NOT_ANSWERING.into()),
            Err(_) if shared.reporter.trouble().as_deref() != Some(NOT_ANSWERING) => {
                shared.reporter.fail(NOT_ANSWERING.into())
            }
            Err(_) => return "it has stopped answering".into(),
        }
        // However often a server announces changes, it is asked at most ten times a second.
        sleep(Duration::from_millis(100)).await;
    }
}

/// Under 2026-07-28, changes are announced only to those who ask. Never completes.
async fn listen(shared: &Shared, peer: &Peer<RoleClient>) {
    let is_modern = peer
        .peer_info()
        .is_some_and(|info| info.protocol_version >= ProtocolVersion::NO_INITIALIZE);
    if is_modern
        && let Ok(mut subscription) =
            peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
    {
        while let Ok(Some(_)) = subscription.next().await {
            shared.relist.notify_one();
        }
    }
    std::future::pending().await
}
