//! `skillway contract publish`, `deprecate` and `retire`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use serde_json::{Value, json};
use skillway_client::Error;
use skillway_contracts::Contract;
use skillway_contracts::text::list;
use skillway_lab::Report;

use super::{archive, diff, files_in, read};
use crate::Verdict;
use crate::output::{items, note, plain, say};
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
            return self.remote.show(
                Err(Error::Refused {
                    error: "not_published".into(),
                    detail,
                    hint: "Nothing was published.".into(),
                }),
                |_| {},
            );
        }
        let (client, mut ok) = (self.remote.client()?, true);
        for contract in contracts {
            let body = json!({"contract": contract.to_value(), "draft": self.draft, "ask": self.consent.ask, "override": self.consent.overriding});
            let outcome = client.post(&["v1", "admin", "contracts"], &body).await;
            let has_passed = outcome.as_ref().is_ok_and(|outcome| outcome["ok"] == true);
            self.remote.show(outcome, print_published)?;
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

fn print_published(outcome: &Value) {
    let state = match (outcome["new"] == true, outcome["state"]["state"] == "draft") {
        (_, true) => "is published as a draft",
        (true, _) => "is published",
        _ => "was published already",
    };
    say(format_args!("{} {} {state}", plain(&outcome["skill"]), plain(&outcome["version"])));
    if let Ok(diff) = serde_json::from_value(outcome["diff"].clone()) {
        say(format_args!("against {}:\n{}", plain(&outcome["from"]), diff::text(&diff)));
    }
    if let names @ [_, ..] = items(&outcome["waiting_for"]) {
        say(format_args!(
            "Its release is held for {}. Run this again when they have agreed.",
            list(names.iter().map(plain), 10)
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
    async fn mark(&self, mut body: Value) -> anyhow::Result<Result<Value, Error>> {
        let named = self
            .version
            .as_deref()
            .map(|version| (self.id.as_str(), version))
            .or(self.id.split_once('@'));
        let (id, version) = named.context("name the version too, as in weather.get 1.2.0")?;
        body["reason"] = self.reason.clone().into();
        Ok(self.remote.client()?.post(&["v1", "admin", "contracts", id, version], &body).await)
    }

    fn show(&self, outcome: Result<Value, Error>) -> Verdict {
        self.remote.show(outcome, |it| {
            say(format_args!(
                "{} {} is {}{}",
                plain(&it["skill"]),
                plain(&it["version"]),
                plain(&it["state"]["state"]),
                it["state"]["until"]
                    .as_str()
                    .map(|day| format!(" until {day}"))
                    .unwrap_or_default()
            ))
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
        self.named.show(self.named.mark(json!({"state": if self.undo { "active" } else { "deprecated" }, "until": self.until})).await?)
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
        let outcome = self.named.mark(json!({"state": "retired", "force": self.force})).await?;
        if let (Some(dir), Ok(outcome)) = (dir, &outcome) {
            archive::add(&dir, &Contract::from_value(outcome["contract"].clone())?, &[])?
                .iter()
                .for_each(|path| note(format_args!("added {}", path.display())));
        }
        self.named.show(outcome)
    }
}
