//! A worker for tests and benchmarks, which misbehaves on request.
//!
//! `LAB_CONTRACTS` names a JSON file with one list of contracts for each instance to run. One function
//! serves them all. The `lab.control` skill, present unless `LAB_BARE` is set, changes how it behaves.
//! From SIGUSR1 on, it replaces one instance each second.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use clap::Parser;
use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_worker::{Call, Health, Options, Serving, Skill, SkillError, Worker};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// The settings that `lab.control` has merged in, and the counts of what has run.
fn state() -> MutexGuard<'static, Value> {
    static STATE: LazyLock<Mutex<Value>> =
        LazyLock::new(|| Mutex::new(json!({"runs": 0, "running": 0, "cancelled": 0})));
    STATE.lock().expect("nothing panics under the lock")
}

fn bump(counter: &str, by: i64) {
    let mut state = state();
    state[counter] = (state[counter].as_i64().unwrap_or(0) + by).into();
}

struct Running {
    finished: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        bump("running", -1);
        bump("cancelled", i64::from(!self.finished));
    }
}

fn health(name: &Value) -> Health {
    match name.as_str() {
        Some("degraded") => Health::degraded("uv_feed_down").without("uv_index"),
        Some("unavailable") => Health::unavailable("backend_down"),
        _ => Health::healthy(),
    }
}

async fn serve(call: Call) -> Result<Vec<u8>, SkillError> {
    let (arguments, settings): (Value, Value) =
        (serde_json::from_slice(call.arguments())?, state().clone());
    bump("runs", 1);
    bump("running", 1);
    let mut running = Running { finished: false };
    if settings["mode"] == "refuse" {
        running.finished = true;
        return Err(SkillError::fault("the backend refused the connection").not_started());
    }
    // The entries of reads, which may well run twice, are left out.
    if let (Some(entry), Ok(path)) = (
        arguments["entry"].as_str().filter(|entry| !entry.starts_with("weather")),
        std::env::var("LAB_LEDGER"),
    ) {
        std::fs::OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)?
            .write_all(format!("{entry}\n").as_bytes())?;
    }
    if arguments["report"].is_string() {
        call.report(&health(&arguments["report"]));
    }
    let pause =
        arguments["sleep_ms"].as_u64().unwrap_or(0) + settings["delay_ms"].as_u64().unwrap_or(0);
    if pause > 0 {
        tokio::select! {
            () = tokio::time::sleep(Duration::from_millis(pause)) => {}
            () = call.cancelled() => return Err(SkillError::fault("cancelled")),
        }
    }
    running.finished = true;
    assert!(arguments["panic"] != true, "asked to panic, with a secret: hunter2");
    match settings["mode"].as_str() {
        Some("fail") => Err(SkillError::fault("the backend is down")
            .retry_after(Duration::from_millis(settings["retry_after_ms"].as_u64().unwrap_or(0)))),
        Some("wrong_shape") => Ok(br#"{"temperature": "warm"}"#.into()),
        _ if arguments["order"] == "missing" => {
            Err(SkillError::new("order_not_found", "there is no such order"))
        }
        _ => {
            let uv = if call.has("uv_index") { r#""uv":3,"# } else { "" };
            Ok(format!(
                r#"{{"temperature":21,{uv}"echo":{}}}"#,
                String::from_utf8_lossy(call.arguments())
            )
            .into())
        }
    }
}

async fn control(changes: serde_json::Map<String, Value>) -> Result<Value, SkillError> {
    let mut state = state();
    changes.into_iter().for_each(|(key, value)| state[key] = value);
    Ok(state.clone())
}

async fn start(contracts: &[Contract], options: &Options) -> anyhow::Result<Serving> {
    let is_bare = std::env::var_os("LAB_BARE").is_some();
    let pause = if is_bare { Duration::from_secs(86_400) } else { Duration::from_millis(50) };
    let skill = |contract: &Contract| {
        Skill::raw(contract, serve).health(async || health(&state()["health"])).health_every(pause)
    };
    let control = (!is_bare).then(|| Skill::new("lab.control", "1.0.0", control));
    let worker = contracts.iter().map(skill).chain(control).fold(Worker::new(), Worker::skill);
    let serving = worker.serve(options).await?;
    eprintln!("worker listening on {}", serving.address());
    Ok(serving)
}

/// As in a rolling deploy, the oldest drains once its successor is registered. It ends only if one cannot start.
async fn keep_replacing(
    all: &mut VecDeque<Serving>,
    instances: &[Vec<Contract>],
    options: &Options,
) -> anyhow::Result<()> {
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    for contracts in instances.iter().cycle() {
        seconds.tick().await;
        let serving = start(contracts, options).await?;
        serving.published().await;
        all.push_back(serving);
        if let Some(oldest) = all.pop_front() {
            oldest.drain().await;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Flags::parse().options;
    let terminated = skillway_worker::termination();
    let mut told_to_replace = signal(SignalKind::user_defined1())?;
    let _telemetry = skillway_telemetry::init("lab-worker");
    let instances: Vec<Vec<Contract>> =
        serde_json::from_slice(&std::fs::read(std::env::var("LAB_CONTRACTS")?)?)?;
    let mut all = VecDeque::new();
    for contracts in &instances {
        all.push_back(start(contracts, &options).await?);
    }
    let replacing = async {
        told_to_replace.recv().await;
        keep_replacing(&mut all, &instances, &options).await
    };
    tokio::select! {
        () = terminated => {}
        outcome = replacing => outcome?,
    }
    futures_util::future::join_all(all.into_iter().map(Serving::drain)).await;
    Ok(())
}
