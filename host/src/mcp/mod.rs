//! MCP servers as skills: one connection to each, shared by all calls, and made again when it is lost.

mod annotations;
mod client;
pub(crate) mod config;
mod definition;
mod lists;
mod parts;
mod shared;
mod tool;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use client::{Client, Failure, Target};
use config::{Remote, Server, Transport};
use shared::Shared;
use tokio::time::{sleep, timeout};

use crate::child::{Input, Launch, Process};
use crate::environment::Secrets;
use crate::oauth::Tokens;
use crate::unit::Reporter;
use crate::web;

/// Long enough for `npx` to download a server first.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const DRAIN: Duration = Duration::from_secs(30);
/// A connection that is refused costs nothing, so a server at a URL is looked for this often.
const RECONNECT_EVERY: Duration = Duration::from_millis(500);

/// Why a connection is over.
enum Ending {
    /// The server has ended it, so its process may have more to say.
    Closed(String),
    /// There was nothing to connect to.
    Unreachable(String),
    /// This side has.
    GivenUp(String),
}

pub(crate) async fn run(server: Server, reporter: Reporter) {
    let shared = Shared::new(server, reporter.clone());
    // Some older servers exit, or fall silent for good, at a request that comes before `initialize`.
    let tries_discovery = AtomicBool::new(true);
    let run_once = || async {
        shared.has_had_calls.store(false, Ordering::SeqCst);
        let discovers = tries_discovery.load(Ordering::SeqCst);
        let outcome = match &shared.server.transport {
            Transport::Stdio(launch) => run_process(&shared, launch, discovers).await,
            Transport::Http(remote) => connect(&shared, remote, discovers).await,
        };
        let has_served = shared.client.lock().take().is_some();
        tries_discovery.store(if has_served { discovers } else { !discovers }, Ordering::SeqCst);
        shared.redact(&outcome.unwrap_or_else(|reason| reason))
    };
    reporter.supervise(run_once).await;
}

/// Returns why it is over, or as an error why it could not begin. So does `connect`.
async fn run_process(
    shared: &Arc<Shared>,
    launch: &Launch,
    tries_discovery: bool,
) -> Result<String, String> {
    let mut secrets = Secrets::default();
    let mut process =
        Process::spawn(&shared.server.domain, launch, &[], Input::Pipe, &mut secrets)?;
    *shared.secrets.lock() = secrets;
    let (output, input) =
        process.child.stdout.take().zip(process.child.stdin.take()).ok_or("it has no pipes")?;
    let client = Client::on_stdio(output, input, shared.announcements.clone());
    let ending = tokio::select! {
        reason = process.ended(&shared.has_had_calls) => return Ok(reason),
        ending = serve_connection(shared, client, tries_discovery) => ending,
    };
    let reason = match ending {
        Ending::GivenUp(reason) => reason,
        Ending::Closed(reason) | Ending::Unreachable(reason) => {
            timeout(Duration::from_millis(300), process.ended(&shared.has_had_calls))
                .await
                .unwrap_or(reason)
        }
    };
    process.stop(Duration::from_secs(2)).await;
    Ok(reason)
}

async fn connect(
    shared: &Arc<Shared>,
    remote: &Remote,
    tries_discovery: bool,
) -> Result<String, String> {
    let target = target_of(shared, remote)?;
    loop {
        let client = Client::on_http(target.clone(), shared.announcements.clone());
        match serve_connection(shared, client, tries_discovery).await {
            Ending::Unreachable(reason) => shared.reporter.fail(shared.redact(&reason)),
            Ending::Closed(reason) | Ending::GivenUp(reason) => return Ok(reason),
        }
        shared.reporter.stop.run_until_cancelled(sleep(RECONNECT_EVERY)).await;
    }
}

fn target_of(shared: &Shared, remote: &Remote) -> Result<Target, String> {
    let mut secrets = Secrets::default();
    let url = secrets.fill(&remote.url)?;
    secrets.hide(&url);
    let headers = web::fixed_headers(&remote.headers, &mut secrets)?;
    for value in headers.values().filter_map(|value| value.to_str().ok()) {
        secrets.hide(value.rsplit(' ').next().unwrap_or_default());
    }
    let tokens =
        remote.auth.as_ref().map(|auth| Tokens::shared(&auth.oauth2, &mut secrets)).transpose()?;
    *shared.secrets.lock() = secrets;
    Ok(Target {
        client: web::client(5000, true).map_err(|error| web::cause_of(&error))?,
        url: url.trim().parse().map_err(|error| format!("its url is not one: {error}"))?,
        headers,
        tokens,
        is_said_to_be_sse: remote.is_sse,
    })
}

/// Serves over one connection until it fails or the unit is stopped.
async fn serve_connection(
    shared: &Arc<Shared>,
    mut client: Client,
    tries_discovery: bool,
) -> Ending {
    shared.reporter.waiting("starting; it has not answered the MCP handshake yet");
    let handshake = timeout(HANDSHAKE_TIMEOUT, client.handshake(tries_discovery));
    let introduction = match shared.reporter.stop.run_until_cancelled(handshake).await {
        Some(Ok(Ok(introduction))) => introduction,
        Some(Ok(Err(failure))) => {
            let reason = format!("the MCP handshake failed: {failure}");
            return match failure {
                Failure::NotSent(_) => Ending::Unreachable(reason),
                Failure::Lost(_) => Ending::Closed(reason),
                _ => Ending::GivenUp(reason),
            };
        }
        _ => {
            let seconds = HANDSHAKE_TIMEOUT.as_secs();
            return Ending::GivenUp(format!("it did not answer the MCP handshake in {seconds} s"));
        }
    };
    shared.instructions.lock().clone_from(&introduction.instructions);
    shared.announcements.note_resources_and_prompts();
    let client = Arc::new(client);
    let stopped = async {
        shared.reporter.stop.cancelled().await;
        let _ = timeout(DRAIN, shared.calls.wait()).await;
    };
    let ending = tokio::select! {
        biased;
        reason = client.closed() => Ending::Closed(reason),
        () = stopped => Ending::GivenUp(String::new()),
        reason = watch::follow_tools(shared, &client, &introduction) => Ending::GivenUp(reason),
        () = client.listen() => Ending::GivenUp(String::new()),
    };
    client.close().await;
    ending
}
