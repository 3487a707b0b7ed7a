//! Runs what the console uploads. Each request gets a folder and workers of its own, which end with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::diff::sample_arguments;
use skillway_contracts::search::warnings;
use tokio::sync::Semaphore;

use crate::chaos::{self, Fault};
use crate::{Error, Rig, Setup, Suite, all_contracts_on, test};

const MAX_FILES: usize = 64;
const MAX_AT_ONCE: usize = 2;
const TIME_LIMIT: Duration = Duration::from_secs(90);
const MAX_CHAOS_MS: u64 = 30_000;
const MAX_LOG_LINES: usize = 40;
const LOG_DELAY: Duration = Duration::from_millis(200);
const MAX_LOG_DELAY: Duration = Duration::from_secs(3);
const MEMORY_MB: u64 = 2048;
/// Its code can read its own folder and Python's, and can write nowhere and connect to nothing.
const CONFINED: &str = "[confine]\nnetwork = false\n";

/// Clones share their limit.
#[derive(Clone)]
pub struct Sandbox {
    program: PathBuf,
    python: Option<String>,
    places: Arc<Semaphore>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    /// Text, by name.
    files: BTreeMap<String, String>,
    skill: Option<String>,
    /// JSON as text, so that it reaches the router as it was typed.
    arguments: Option<String>,
    delay_ms: Option<u64>,
    memory_mb: Option<u64>,
    #[serde(default)]
    faults: Vec<Fault>,
    duration_ms: Option<u64>,
}

/// Nothing that would start a program, choose an interpreter or loosen the confinement.
fn may_be_uploaded(name: &str) -> bool {
    let is_plain = name.len() <= 100
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || " ._-".contains(c));
    is_plain
        && name.to_lowercase() != "mcp.json"
        && ["py", "json", "yaml", "yml", "txt", "csv", "md"]
            .iter()
            .any(|end| name.ends_with(&format!(".{end}")))
}

impl Sandbox {
    /// `program` is the `skillway` binary.
    pub fn new(program: PathBuf, python: Option<String>) -> Self {
        Self { program, python, places: Semaphore::new(MAX_AT_ONCE).into() }
    }

    /// `action` is `inspect`, `call`, `test` or `chaos`.
    pub async fn run(self, action: String, request: Value) -> Result<Value, String> {
        let _place = self.places.try_acquire().map_err(|_| {
            format!("the sandbox runs {MAX_AT_ONCE} things at once; wait for one to end")
        })?;
        let request: Request =
            serde_path_to_error::deserialize(request).map_err(|error| error.to_string())?;
        if !(1..=MAX_FILES).contains(&request.files.len()) {
            return Err(format!("upload from 1 to {MAX_FILES} files"));
        }
        let dir = tempfile::Builder::new()
            .prefix("skillway-sandbox-")
            .tempdir()
            .map_err(|error| error.to_string())?;
        for (name, text) in &request.files {
            if !may_be_uploaded(name) {
                return Err(format!(
                    "{name:?} cannot be uploaded: the sandbox takes Python files, contracts, scenarios and their samples, in one folder"
                ));
            }
            std::fs::write(dir.path().join(name), text).map_err(|error| error.to_string())?;
        }
        std::fs::write(dir.path().join("skills.toml"), CONFINED)
            .map_err(|error| error.to_string())?;
        let setup = Setup {
            python: self.python.clone(),
            patience: Duration::from_secs(20),
            is_sealed: true,
            ..Setup::new(self.program.clone(), dir.path())
        };
        let outcome = tokio::time::timeout(TIME_LIMIT, act(&action, request, &setup))
            .await
            .map_err(|_| format!("it was stopped after {} s", TIME_LIMIT.as_secs()))?;
        outcome.map_err(|error| {
            error
                .to_string()
                .replace(&format!("{}/", dir.path().display()), "")
                .replace(&dir.path().display().to_string(), "the upload")
                .replace(
                    "contract, Python file with @skill, mcp.json or skills.toml",
                    "contract, and no Python file with @skill",
                )
        })
    }
}

/// The end of what the upload's code has printed, which shows the line of an exception in `answer`.
async fn traceback(rig: &Rig, setup: &Setup, answer: &Value) -> String {
    let Some(instance) = rig.instances.first() else { return String::new() };
    let output = async || instance.process.lock().await.output();
    // It was printed before the answer was sent, but has two pipes to pass.
    let may_have_raised = answer.to_string().contains("execution_failed");
    let arrival = async {
        while may_have_raised && !output().await.contains("Traceback") {
            tokio::time::sleep(LOG_DELAY).await;
        }
    };
    let _ = tokio::time::timeout(MAX_LOG_DELAY, arrival).await;
    tokio::time::sleep(LOG_DELAY).await;
    let output = output().await.replace(&format!("{}/", setup.dir.display()), "");
    // The worker logs each line of a child after the name of the child's file.
    let lines = Vec::from_iter(output.lines().filter_map(|line| Some(line.split_once(".py: ")?.1)));
    lines[lines.len().saturating_sub(MAX_LOG_LINES)..].join("\n")
}

async fn act(action: &str, request: Request, setup: &Setup) -> Result<Value, Error> {
    let (suite, skills) =
        (Suite::read_as(&setup.dir, true)?, Vec::from_iter(request.skill.clone()));
    if action == "chaos" {
        let mut faults = request.faults;
        faults.extend(
            request
                .delay_ms
                .map(|_| Fault::Delay)
                .into_iter()
                .chain(request.memory_mb.map(|_| Fault::Memory))
                .filter(|fault| !faults.contains(fault))
                .collect::<Vec<_>>(),
        );
        let (usual, time) = (
            chaos::Options::default(),
            Duration::from_millis(request.duration_ms.unwrap_or(8000).min(MAX_CHAOS_MS)),
        );
        let (delay_ms, memory_mb) = (
            request.delay_ms.map_or(usual.delay_ms.clone(), |ms| ms..=ms),
            request.memory_mb.unwrap_or(usual.memory_mb).min(MEMORY_MB),
        );
        return Ok(json!(
            chaos::run(
                setup,
                &suite,
                &chaos::Options {
                    skills,
                    faults,
                    together: true,
                    time,
                    delay_ms,
                    memory_mb,
                    ..usual
                },
                &|_| {}
            )
            .await?
        ));
    }
    let rig = Rig::local(setup, &suite).await?;
    for instance in &rig.instances {
        instance.process.lock().await.limit_memory(Some(MEMORY_MB << 20))?;
    }
    match action {
        "inspect" => {
            let contracts = all_contracts_on(&rig.client).await?;
            let warnings = warnings(&contracts.iter().collect::<Vec<_>>());
            let skills = contracts.iter().zip(warnings).map(|(it, warnings)| json!({"id": it.id(), "contract": it.to_value(), "sample_arguments": sample_arguments(it), "warnings": warnings}));
            Ok(
                json!({"skills": skills.collect::<Vec<_>>(), "problems": rig.problems(), "scenarios": suite.scenarios.len()}),
            )
        }
        "call" => {
            let reply = rig
                .client
                .call(&request.skill.unwrap_or_default(), request.arguments.unwrap_or_default())
                .send()
                .await?;
            let log = if reply.json()["error"].is_string() {
                traceback(&rig, setup, reply.json()).await
            } else {
                String::new()
            };
            Ok(json!({"reply": reply.json(), "text": reply.text(), "log": log}))
        }
        "test" => {
            let options = test::Options { skills, ..Default::default() };
            let mut report = json!(test::run(&rig, &suite, &options, &|_| {}).await?);
            if report["verdict"] == "failed" {
                report["log"] = traceback(&rig, setup, &report).await.into();
            }
            Ok(report)
        }
        _ => Err(Error::Setup("the actions are inspect, call, test and chaos".into())),
    }
}
