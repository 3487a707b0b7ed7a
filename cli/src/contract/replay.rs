//! `skillway contract replay`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_contracts::model::Effect;
use skillway_contracts::parse_version;
use skillway_lab::{Suite, contract_on};

use crate::lab::explain;
use crate::output::say;
use crate::remote::Remote;
use crate::{Verdict, rollout};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("calls").args(["scenarios", "call_log"]).required(true).multiple(true))]
pub(crate) struct Replay {
    /// The skill's id or alias
    id: String,
    /// The new version
    #[arg(long, env = "SKILLWAY_TO", value_name = "VERSION")]
    to: String,
    /// The old version [default: the stable one]
    #[arg(long, env = "SKILLWAY_FROM", value_name = "VERSION")]
    from: Option<String>,
    /// Take the calls from this scenario file, or folder of them
    #[arg(long, env = "SKILLWAY_SCENARIOS", value_name = "PATH")]
    scenarios: Option<PathBuf>,
    /// Take the newest calls from this log
    #[arg(long, env = "SKILLWAY_CALL_LOG", value_name = "FILE")]
    call_log: Option<PathBuf>,
    /// The most calls to take from the log
    #[arg(long, env = "SKILLWAY_LIMIT", value_name = "N", default_value_t = 200)]
    limit: usize,
    /// Replay a skill that is not a read: each call runs three times
    #[arg(long, env = "SKILLWAY_ALLOW_WRITES", value_parser = BoolishValueParser::new())]
    allow_writes: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Replay {
    pub(crate) async fn run(self) -> Verdict {
        let (client, from) =
            (self.remote.client()?, self.from.as_deref().map(parse_version).transpose()?);
        let old = contract_on(&client, &self.id, from.as_ref()).await.map_err(explain)?;
        let new = contract_on(&client, &self.id, Some(&parse_version(&self.to)?))
            .await
            .map_err(explain)?;
        ensure!(
            self.allow_writes || old.effect().max(new.effect()) == Effect::Read,
            "{} is not a read, so a replay would act on the world; pass --allow-writes if you mean that",
            old.id()
        );

        let suite = self.scenarios.as_deref().map(Suite::read).transpose()?;
        let mut calls = indexmap::IndexSet::<String>::from_iter(
            suite.iter().flat_map(|suite| suite.arguments_for(&old)),
        );
        if let Some(log) = &self.call_log {
            log.metadata().with_context(|| format!("cannot read {}", log.display()))?;
            let logged = skillway_calllog::newest_first(log, u64::MAX, old.id().as_str());
            let wanted = calls.len() + self.limit;
            for line in
                logged.filter(|line| line.skill == old.id().as_str() && line.is_replayable())
            {
                if calls.len() >= wanted {
                    break;
                }
                calls.insert(line.raw_arguments);
            }
        }
        ensure!(!calls.is_empty(), "there are no calls to {} there that can be replayed", old.id());
        let drift = skillway_lab::replay(&client, &old, &new, calls).await.map_err(explain)?;
        ensure!(
            drift.compared() > 0,
            "no call got an answer from both versions; see skillway status"
        );
        let ok = drift.findings().is_empty();
        let report = json!({"ok": ok, "skill": old.id(), "from": old.version(), "to": new.version(), "compared": drift.compared(), "findings": drift.findings(), "ignored": drift.ignored()});
        self.remote.show(Ok(report), |report| {
            say(format_args!("{} {} to {}:", old.id(), old.version(), new.version()));
            rollout::print_drift(report);
        })?;
        Ok(ok)
    }
}
