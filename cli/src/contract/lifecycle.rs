//! `skillway contract publish`, `deprecate` and `retire`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use serde_json::json;
use skillway_client::Error;
use skillway_contracts::Contract;
use skillway_contracts::text::list;
use skillway_control::api::contracts::{ContractPublished, NewContract, NewState, StateSet};
use skillway_lab::Report;
use skillway_registry::VersionState;

use super::{archive, diff, files_in, read};
use crate::Verdict;
use crate::output::{note, or_blank, say};
use crate::remote::Remote;
use crate::rollout::Consent;

#[derive(clap::Args)]
struct Keeping {
    /// The archive to keep it in [default: contracts, if that is one]
    #[arg(long, env = "SKILLWAY_ARCHIVE", value_name = "DIR")]
    archive: Option<PathBuf>,
}

impl Keeping {
    fn dir(&self) -> Option<PathBuf> {
        self.archive
            .clone()
            .or(Some("contracts".into()).filter(|dir: &PathBuf| archive::exists(dir)))
    }
}

#[derive(clap::Args)]
pub(crate) struct Publish {
    /// Contract files, or folders of them. With none, the contracts in the reports
    #[arg(value_name = "FILE", required_unless_present = "report")]
    paths: Vec<PathBuf>,
    /// What test, chaos or eval wrote with --report. It must cover the contract and pass; may be repeated
    #[arg(long, env = "SKILLWAY_REPORT", value_name = "FILE")]
    report: Vec<PathBuf>,
    /// For review only: consumers are asked, and only an exact pin reaches it
    #[arg(long, env = "SKILLWAY_DRAFT", value_parser = BoolishValueParser::new())]
    draft: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    remote: Remote,
}

impl Publish {
    /// What stops a contract before any router hears of it.
    fn objection(&self, contract: &Contract, reports: &[Report]) -> anyhow::Result<Option<String>> {
        let name = format!("{} {}", contract.id(), contract.version());
        let against = |(path, report): (&PathBuf, &Report)| match report.about(contract) {
            None => Some(format!("{} does not cover {name} as it is now", path.display())),
            Some(part) => {
                (part["ok"] != true).then(|| format!("{name} did not pass in {}", path.display()))
            }
        };
        let mut objection = self.report.iter().zip(reports).find_map(against);
        if let Some(dir) = self.keeping.dir() {
            let before = archive::versions(&dir, contract.id().as_str())?
                .into_iter()
                .rfind(|it| it.version() < contract.version());
            let bump = before
                .map(|before| skillway_contracts::diff::diff(&before, contract))
                .transpose()?
                .and_then(|diff| diff.bump_too_small);
            objection = objection
                .or(archive::flaws(&dir, None)?.pop())
                .or(archive::clash(&dir, contract))
                .or(bump);
        }
        Ok(objection)
    }

    pub(crate) async fn run(self) -> Verdict {
        let reports =
            self.report.iter().map(|path| Report::read(path)).collect::<Result<Vec<_>, _>>()?;
        let mut contracts: Vec<Contract> = match self.paths.is_empty() {
            true => reports.iter().take(1).flat_map(Report::contracts).collect(),
            false => files_in(self.paths.clone())?
                .iter()
                .map(|path| read(path))
                .collect::<anyhow::Result<_>>()?,
        };
        contracts.sort_by(|a, b| (a.id(), a.version()).cmp(&(b.id(), b.version())));
        if let Some(detail) = contracts
            .iter()
            .find_map(|contract| self.objection(contract, &reports).transpose())
            .transpose()?
        {
            let hint = "Nothing was published.".into();
            self.remote.refused(Error::Refused { error: "not_published".into(), detail, hint })?;
            return Ok(false);
        }
        let client = self.remote.client()?;
        let mut ok = true;
        for contract in contracts {
            let body = NewContract {
                contract: serde_json::value::to_raw_value(&contract.to_value())?,
                draft: self.draft,
                ask: self.consent.ask,
                r#override: self.consent.overriding.clone(),
            };
            let reply = client.post(&["v1", "admin", "contracts"], &json!(body)).await;
            let has_passed = self.remote.report(reply, print_published)?.is_some_and(|it| it.ok);
            if let Some(dir) = self.keeping.dir().filter(|_| has_passed && !self.draft) {
                archive::add(&dir, &contract, &reports)?
                    .iter()
                    .for_each(|path| note(format_args!("added {}", path.display())));
            }
            ok &= has_passed;
        }
        Ok(ok)
    }
}

fn print_published(published: &ContractPublished) {
    let state = if published.state == VersionState::Draft {
        "is published as a draft"
    } else if published.new {
        "is published"
    } else {
        "was published already"
    };
    say(format_args!("{} {} {state}", published.skill, published.version));
    if let Some(diff) = &published.diff {
        say(format_args!("against {}:\n{}", or_blank(&published.from), diff::text(diff)));
    }
    if !published.waiting_for.is_empty() {
        say(format_args!(
            "Its release is held for {}. Run this again when they have agreed.",
            list(&published.waiting_for, 10)
        ));
    }
}

#[derive(clap::Args)]
struct Named {
    /// The skill's id or alias, or ID@VERSION
    id: String,
    /// The version
    version: Option<String>,
    /// Why, for the history
    #[arg(long, env = "SKILLWAY_REASON", default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    remote: Remote,
}

impl Named {
    async fn mark(&self, state: VersionState, force: bool) -> anyhow::Result<Option<StateSet>> {
        let named = self
            .version
            .as_deref()
            .map(|version| (self.id.as_str(), version))
            .or(self.id.split_once('@'));
        let (id, version) = named.context("name the version too, as in weather.get 1.2.0")?;
        let body = json!(NewState { state, force, revision: None, reason: self.reason.clone() });
        let reply =
            self.remote.client()?.post(&["v1", "admin", "contracts", id, version], &body).await;
        self.remote.report(reply, |set: &StateSet| {
            let state = match set.state {
                VersionState::Deprecated { until } => format!("deprecated until {until}"),
                VersionState::Retired => "retired".into(),
                _ => "active".into(),
            };
            say(format_args!("{} {} is {state}", set.skill, set.version));
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Deprecate {
    #[command(flatten)]
    named: Named,
    /// The day from which it may be gone
    #[arg(
        long,
        env = "SKILLWAY_UNTIL",
        value_name = "YYYY-MM-DD",
        required_unless_present = "undo"
    )]
    until: Option<jiff::civil::Date>,
    /// Make it active again
    #[arg(long, env = "SKILLWAY_UNDO", value_parser = BoolishValueParser::new(), conflicts_with = "until")]
    undo: bool,
}

impl Deprecate {
    pub(crate) async fn run(self) -> Verdict {
        let state = match self.until {
            Some(until) if !self.undo => VersionState::Deprecated { until },
            _ => VersionState::Active,
        };
        Ok(self.named.mark(state, false).await?.is_some())
    }
}

#[derive(clap::Args)]
pub(crate) struct Retire {
    #[command(flatten)]
    named: Named,
    /// Even if callers or other contracts still ask for it; never if it takes the calls that name no version
    #[arg(long, env = "SKILLWAY_FORCE", value_parser = BoolishValueParser::new())]
    force: bool,
    #[command(flatten)]
    keeping: Keeping,
}

impl Retire {
    pub(crate) async fn run(self) -> Verdict {
        let dir = self.keeping.dir();
        let flaws =
            dir.as_ref().map(|dir| archive::flaws(dir, None)).transpose()?.unwrap_or_default();
        ensure!(flaws.is_empty(), "the archive is not whole: {}", list(flaws, 3));
        let Some(retired) = self.named.mark(VersionState::Retired, self.force).await? else {
            return Ok(false);
        };
        if let Some(dir) = dir
            && let Some(path) = archive::add(&dir, &Contract::from_value(retired.contract)?, &[])?
        {
            note(format_args!("added {}", path.display()));
        }
        Ok(true)
    }
}
