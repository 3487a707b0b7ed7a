//! `skillway rollout status --wait`.

use std::time::Duration;

use anyhow::{Context, bail};
use serde::Deserialize;
use skillway_client::Error;
use skillway_control::api::releases::{Decision, RolloutReport};
use skillway_registry::{Label, RolloutState};
use tokio::time::{Instant, sleep};

use super::print::{describe, print_report};
use crate::Verdict;
use crate::output::note;
use crate::remote::Remote;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// The router may be restarted, or lose the registry for a moment, while a rollout takes its hour.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

/// Whether the rollout of `watched` has come out well. `None` while that is open.
fn verdict_on(watched: Option<&Label>, report: &RolloutReport) -> Option<bool> {
    let rollout = &report.rollout;
    let Some(watched) = watched else { return Some(rollout.state == RolloutState::Promoted) };
    if rollout.held.as_ref() == Some(watched) {
        return None;
    }
    if rollout.canary.as_ref() != Some(watched) {
        return Some(rollout.stable == *watched);
    }
    // Nobody but the pipeline will move a manual rollout on.
    match report.verdict.as_ref().filter(|_| rollout.auto.is_none())?.decision {
        Decision::Hold => None,
        decision => Some(decision == Decision::Advance),
    }
}

fn is_outage(error: &Error) -> bool {
    !matches!(error, Error::Refused { error, .. } if error != "unavailable")
}

pub(super) async fn for_verdict(
    remote: &Remote,
    path: &[&str],
    timeout: Option<Duration>,
) -> Verdict {
    let client = remote.client()?;
    let started = Instant::now();
    let mut answered_at = None::<Instant>;
    let mut watched = None;
    let mut last_said = String::new();
    loop {
        match client.get(path, &[]).await {
            Ok(body) => {
                let report =
                    RolloutReport::deserialize(&body).context("cannot read the router's answer")?;
                answered_at = Some(Instant::now());
                watched = watched.or(report.rollout.canary.clone()).or(report.rollout.held.clone());
                if let Some(is_well) = verdict_on(watched.as_ref(), &report) {
                    remote.show(Ok(body), print_report)?;
                    return Ok(is_well);
                }
                if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                    remote.show(Ok(body), print_report)?;
                    bail!("the rollout has no verdict yet, and goes on");
                }
                let progress = format!("waiting; {}", describe(&report.rollout));
                if std::mem::replace(&mut last_said, progress.clone()) != progress {
                    note(progress);
                }
            }
            Err(error)
                if is_outage(&error)
                    && answered_at.is_some_and(|at| at.elapsed() < OUTAGE_PATIENCE) => {}
            // Not 1, which a pipeline would take for a verdict.
            Err(error) => return Err(crate::remote::explain(error)),
        }
        sleep(LOOK_EVERY).await;
    }
}
