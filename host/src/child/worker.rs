//! Keeps the processes of a program that speaks the worker protocol running, and follows their health.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;
use skillway_contracts::{Contract, json};
use skillway_proto::STUCK;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::channel::Channel;
use super::connection::Connection;
use super::grpc::Grpc;
use super::pool::{Member, Pool};
use super::skill::{Shared, id_in, provide};
use super::{Input, Launch, Process};
use crate::environment::Secrets;
use crate::unit::Reporter;

const PROBE_EVERY: Duration = Duration::from_millis(250);
/// Long enough for `cargo run` to build a program first.
const START_WITHIN: Duration = Duration::from_secs(900);
/// A child that is silent for this long, with no call to work on, is started again.
const MAX_SILENCE: Duration = Duration::from_secs(60);
/// How long a stuck child is kept at least, so that none is replaced in a tight loop.
const KEEP_WHEN_NEW: Duration = Duration::from_secs(5);
const KEEP_AFTER_FAILURE: Duration = Duration::from_secs(30);
const DRAIN: Duration = Duration::from_secs(32);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Program {
    pub(crate) launch: Launch,
    pub(crate) processes: usize,
    /// Its standard input is a [`Channel`], which it may take up in place of gRPC.
    pub(crate) is_offered_channel: bool,
}

/// One of a program's processes, from one run to the next.
struct Place<'a> {
    name: &'a str,
    program: &'a Program,
    shared: &'a Arc<Shared>,
    /// In the pool.
    index: usize,
}

/// One run of the child.
struct Run {
    process: Process,
    connection: Arc<Connection>,
}

/// Why a run cannot go on serving.
enum Ending {
    Over(String),
    /// It still answers, and says that one of its skills needs a new process.
    Stuck(String),
}

pub(crate) async fn run(name: String, program: Program, reporter: Reporter) {
    let shared = Arc::new(Shared {
        reporter: reporter.clone(),
        folder: program.launch.folder.clone(),
        pool: Pool::new(program.processes),
    });
    let place_at = |index| Place { name: &name, program: &program, shared: &shared, index };
    let places: Vec<Place> = (0..program.processes).map(place_at).collect();
    join_all(places.iter().map(|place| reporter.supervise(|| serve(place)))).await;
}

/// From below the ports that the system hands out, so that nothing gets it while the child starts.
fn unused_address() -> Option<String> {
    let try_one = || {
        let port = 10_000 + getrandom::u32().ok()? % 10_000;
        std::net::TcpListener::bind(("127.0.0.1", port as u16)).ok()?.local_addr().ok()
    };
    (0..100).find_map(|_| try_one()).map(|address| address.to_string())
}

/// Returns why no run serves any more.
async fn serve(place: &Place<'_>) -> String {
    let Place { name, shared, index, .. } = *place;
    let stop = &shared.reporter.stop;
    let mut run = match Run::start(place) {
        Ok(run) => run,
        Err(reason) => return reason,
    };
    if !shared.pool.has_other_than(index) {
        shared.reporter.waiting("starting; it does not serve on SKILLWAY_LISTEN yet");
    }
    let mut retiring = JoinSet::new();
    let mut outcome = run.take_over(place).await;
    let mut keep_for = KEEP_WHEN_NEW;
    while outcome.is_ok() {
        match run.watch(place, keep_for).await {
            Ending::Over(reason) => outcome = Err(reason),
            Ending::Stuck(reason) => {
                tracing::warn!("{name} gets a new process, since {reason}");
                match run.start_successor(place).await {
                    Ok(next) => {
                        while retiring.try_join_next().is_some() {}
                        retiring.spawn(std::mem::replace(&mut run, next).retire(stop.clone()));
                        keep_for = KEEP_WHEN_NEW;
                    }
                    Err(reason) => {
                        tracing::warn!(
                            "{name} keeps its process, since a new one did not start: {reason}"
                        );
                        keep_for = KEEP_AFTER_FAILURE;
                    }
                }
            }
        }
    }
    shared.pool.members()[index] = Member::default();
    run.process.stop(DRAIN).await;
    if stop.is_cancelled() {
        retiring.join_all().await;
    } else {
        retiring.detach_all();
    }
    outcome.err().unwrap_or_default()
}

impl Run {
    fn start(Place { name, program, .. }: &Place) -> Result<Self, String> {
        let address = unused_address().ok_or("no port is free")?;
        // Keeps other local users out.
        let token = super::process::random_name()?;
        let settings = [
            ("SKILLWAY_LISTEN", address.as_str()),
            ("SKILLWAY_WORKER_TOKEN", &token),
            ("PYTHONDONTWRITEBYTECODE", "1"),
            ("PYTHONUNBUFFERED", "1"),
        ];
        let grpc = Grpc::new(&address, &token).map_err(|error| error.to_string())?;
        let (channel, input) = if program.is_offered_channel {
            let (channel, socket) = Channel::pair().map_err(|error| error.to_string())?;
            (Some(channel), Input::Socket(socket))
        } else {
            (None, Input::Nothing)
        };
        let process =
            Process::spawn(name, &program.launch, &settings, input, &mut Secrets::default())?;
        Ok(Self { process, connection: Connection::new(grpc, channel).into() })
    }

    /// Completes if its process ends, or if the host wants it to.
    async fn ended(
        process: &mut Process,
        connection: &Connection,
        stop: &CancellationToken,
    ) -> String {
        let ended = process.ended(&connection.has_had_calls);
        stop.run_until_cancelled(ended).await.unwrap_or_default()
    }

    /// Waits until it serves, and sends it all calls from then on.
    async fn take_over(&mut self, place: &Place<'_>) -> Result<(), String> {
        tokio::select! {
            reason = Self::ended(&mut self.process, &self.connection, &place.shared.reporter.stop) => Err(reason),
            outcome = provide_skills(&self.connection, place) => outcome,
        }
    }

    async fn watch(&mut self, place: &Place<'_>, keep_for: Duration) -> Ending {
        tokio::select! {
            reason = Self::ended(&mut self.process, &self.connection, &place.shared.reporter.stop) => Ending::Over(reason),
            ending = follow_health(&self.connection, place, keep_for) => ending,
        }
    }

    /// This one serves its other skills, and is watched, until the next has taken over.
    async fn start_successor(&mut self, place: &Place<'_>) -> Result<Self, String> {
        let mut next = Self::start(place)?;
        tokio::select! {
            outcome = next.take_over(place) => outcome?,
            _ = self.watch(place, Duration::MAX) => return Err("the old one has ended".into()),
        }
        Ok(next)
    }

    /// Ends it once the calls that it has are over.
    async fn retire(self, stop: CancellationToken) {
        self.connection.calls.close();
        stop.run_until_cancelled(self.connection.calls.wait()).await;
        self.process.stop(DRAIN).await;
    }
}

async fn provide_skills(connection: &Arc<Connection>, place: &Place<'_>) -> Result<(), String> {
    let Place { shared, index, .. } = *place;
    let started = Instant::now();
    let contracts = loop {
        if let Some(description) = connection.describe().await {
            break description.contracts;
        }
        if started.elapsed() > START_WITHIN {
            return Err(format!("it did not serve in {} s", START_WITHIN.as_secs()));
        }
        sleep(Duration::from_millis(25).max(started.elapsed() / 50).min(PROBE_EVERY)).await
    };
    let documents: Result<Vec<_>, _> = contracts.iter().map(|text| json::parse(text)).collect();
    let documents =
        documents.map_err(|error| format!("it describes a contract that is not JSON: {error}"))?;
    let health = connection.probe().await;
    let outline_of = |it: &Value| [id_in(it), it["version"].to_string(), it["effect"].to_string()];
    let mut outline = Vec::from_iter(documents.iter().map(outline_of));
    outline.sort();
    shared.pool.join(index, connection.clone(), health, outline);
    // The first to serve has provided the contracts, and each further process must not make a new version.
    if shared.pool.has_other_than(index) {
        if shared.pool.is_whole() {
            shared.reporter.recover();
        }
        return Ok(());
    }

    let mut provided = Vec::new();
    let mut refused = Vec::new();
    for (text, document) in contracts.iter().zip(documents) {
        match Contract::check_integers(&String::from_utf8_lossy(text), &document) {
            Ok(()) => provided.push(provide(document, shared)),
            Err(error) => refused.push((id_in(&document), error.to_string())),
        }
    }
    shared.reporter.provide(provided, refused);
    Ok(())
}

async fn follow_health(connection: &Connection, place: &Place<'_>, keep_for: Duration) -> Ending {
    let started = Instant::now();
    let mut excused_at = started;
    while excused_at.elapsed() < MAX_SILENCE {
        sleep(PROBE_EVERY).await;
        if place.shared.pool.members()[place.index].connection.is_none() {
            return Ending::Over("its file has changed".into());
        }
        connection.has_answered.store(false, Ordering::SeqCst);
        let health = connection.probe().await;
        if health.is_some() || !connection.calls.is_empty() {
            excused_at = Instant::now();
        }
        let mut reports = health.iter().flat_map(|all| all.values());
        let stuck = reports.find(|report| report.reason.starts_with(STUCK));
        let stuck = stuck.map(|report| format!("{} is {}", report.skill, report.reason));
        // One that has answered a call meanwhile is busy, not gone.
        if health.is_some() || !connection.has_answered.load(Ordering::SeqCst) {
            place.shared.pool.members()[place.index].health = health;
        }
        if let Some(reason) = stuck.filter(|_| started.elapsed() >= keep_for) {
            return Ending::Stuck(reason);
        }
    }
    Ending::Over("it has stopped answering".into())
}
