//! `skillway test`.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use skillway_lab::Outcome;
use skillway_lab::test::{Options, run};

use super::{Folder, Reporting, explain, unless_interrupted};
use crate::remote::Connection;
use crate::{Verdict, units};

#[derive(clap::Args)]
#[command(mut_arg("router", |arg| arg.help("Test this running fleet, and start nothing")))]
pub(crate) struct Test {
    #[command(flatten)]
    folder: Folder,
    /// Test only these skills
    #[arg(long, env = "SKILLWAY_SKILL", value_name = "ID", value_delimiter = ',')]
    skill: Vec<String>,
    /// How long to put load on each skill that has a qos; 0s leaves those promises unchecked
    #[arg(long, env = "SKILLWAY_LOAD", value_name = "TIME", default_value = "3s", value_parser = units::duration)]
    load: Duration,
    /// On a running fleet, also call skills that are not reads
    #[arg(long, env = "SKILLWAY_ALLOW_WRITES", value_parser = BoolishValueParser::new())]
    allow_writes: bool,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    connection: Connection,
}

impl Test {
    pub(crate) async fn run(self) -> Verdict {
        let mut options = Options::default();
        (options.skills, options.load, options.allow_writes) =
            (self.skill, self.load, self.allow_writes);
        unless_interrupted(async {
            let (rig, suite) = self.folder.rig(&self.connection).await?;
            let tell = |line: &str| self.reporting.tell(line);
            let (subject, advice) = if self.connection.is_named() {
                (
                    "the running fleet that --router or SKILLWAY_ROUTER names".into(),
                    "add scenarios, or see --allow-writes",
                )
            } else if self.folder.dir == std::path::Path::new(".") {
                ("this folder".into(), "add scenarios")
            } else {
                (self.folder.dir.display().to_string(), "add scenarios")
            };
            tell(&format!("Testing {subject}"));
            let report = run(&rig, &suite, &options, &tell).await.map_err(explain)?;
            let mut checks = report.subjects.iter().flat_map(|subject| &subject.checks);
            anyhow::ensure!(
                checks.any(|check| check.outcome != Outcome::Unchecked),
                "nothing was checked; {advice}"
            );
            self.reporting.conclude(&report)
        })
        .await
    }
}
