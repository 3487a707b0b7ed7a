//! `skillway chaos`.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use skillway_lab::chaos::{Fault, Options, apply, run};

use super::{Folder, Reporting, explain, unless_interrupted};
use crate::remote::Connection;
use crate::{Verdict, units};

#[derive(clap::Args)]
#[command(mut_arg("router", |arg| arg.help("The router for --apply; no fault ever reaches it [default: http://127.0.0.1:7400]")))]
pub(crate) struct Chaos {
    #[command(flatten)]
    folder: Folder,
    /// Put load only on these skills
    #[arg(long, env = "SKILLWAY_SKILL", value_name = "ID", value_delimiter = ',')]
    skill: Vec<String>,
    /// Only these of delay, memory, disk, errors, kills and freezes
    #[arg(long, visible_alias = "faults", env = "SKILLWAY_FAULT", value_delimiter = ',', value_parser = fault)]
    fault: Vec<Fault>,
    /// Inflict them all at once, and not in turns
    #[arg(long, env = "SKILLWAY_TOGETHER", value_parser = BoolishValueParser::new())]
    together: bool,
    /// For how long, such as 2h
    #[arg(long, env = "SKILLWAY_DURATION", value_name = "TIME", default_value = "70s", value_parser = units::duration)]
    duration: Duration,
    /// Decides the order, size and timing of the faults
    #[arg(long, env = "SKILLWAY_SEED", value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many workers to start
    #[arg(long, env = "SKILLWAY_WORKERS", value_name = "N", default_value_t = 2)]
    workers: usize,
    /// The network's delay, or its least and most
    #[arg(long, env = "SKILLWAY_DELAY_MS", value_name = "MS[-MS]", default_value = "200-2000", value_parser = range)]
    delay_ms: RangeInclusive<u64>,
    /// The memory limit of each process that runs skills
    #[arg(long, env = "SKILLWAY_MEMORY_MB", value_name = "MB", default_value_t = 512)]
    memory_mb: u64,
    /// The disk limit of each worker, in MB a second
    #[arg(long, env = "SKILLWAY_DISK_MBPS", value_name = "MB", default_value_t = 1.0)]
    disk_mbps: f64,
    /// If a promise is missed, put the overrides that it works out in force on every router
    #[arg(long, env = "SKILLWAY_APPLY", value_parser = BoolishValueParser::new())]
    apply: bool,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    connection: Connection,
}

fn fault(name: &str) -> Result<Fault, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn range(text: &str) -> Result<RangeInclusive<u64>, std::num::ParseIntError> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    Ok(least.parse()?..=most.parse()?)
}

impl Chaos {
    pub(crate) async fn run(self) -> Verdict {
        let mut options = Options::default();
        options.faults.retain(|fault| self.fault.is_empty() || self.fault.contains(fault));
        (options.skills, options.together, options.time, options.seed, options.workers) =
            (self.skill, self.together, self.duration, self.seed, self.workers);
        (options.delay_ms, options.memory_mb, options.disk_mb_per_second) =
            (self.delay_ms, self.memory_mb, self.disk_mbps);
        let (client, (setup, suite), tell) =
            (self.connection.client()?, self.folder.read()?, |line: &str| {
                self.reporting.tell(line)
            });
        if self.apply {
            // Now, and not hours from now.
            client.status().await.map_err(crate::remote::explain)?;
            for skill in suite.skills().filter(|id| {
                options.skills.is_empty() || options.skills.iter().any(|only| only == id)
            }) {
                client.rollout(skill).await.map_err(crate::remote::explain)?;
            }
        }
        unless_interrupted(async {
            let report = run(&setup, &suite, &options, &tell).await?;
            for subject in report.subjects.iter().filter(|subject| !subject.overrides.is_null()) {
                tell(&format!(
                    "\n{} degraded. These overrides would contain it{}:\n  {}",
                    subject.id,
                    if self.apply { "" } else { " (see --apply)" },
                    subject.overrides
                ));
            }
            let verdict = self.reporting.conclude(&report);
            if self.apply {
                apply(&client, &report)
                    .await
                    .map_err(explain)?
                    .iter()
                    .for_each(|id| tell(&format!("The overrides for {id} are in force.")));
            }
            verdict
        })
        .await
    }
}
