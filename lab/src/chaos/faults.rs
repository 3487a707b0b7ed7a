//! The faults themselves. Each lasts until a given time, and then undoes itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::Options;
use crate::Error;
use crate::rig::Instance;

/// The chance that a reply's piece resets its connection.
const LOSS: f64 = 0.1;

/// The first three befall every worker; the others only the first, so that there is one to turn to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// Replies are held back on the wire.
    Delay,
    /// Allocations past a limit fail, and a process that already holds more is killed.
    Memory,
    /// A skill's processes are stopped until they are back within a rate of disk traffic.
    Disk,
    /// Connections are reset.
    Errors,
    /// SIGKILL, and a new worker.
    Kills,
    /// SIGSTOP, for one to three seconds at a time.
    Freezes,
}

impl Fault {
    pub(super) const ALL: [Self; 6] =
        [Self::Delay, Self::Memory, Self::Disk, Self::Errors, Self::Kills, Self::Freezes];

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn befalls_all(self) -> bool {
        matches!(self, Self::Delay | Self::Memory | Self::Disk)
    }

    /// Returns the most memory that a process held when it was killed for passing the limit, if any was.
    pub(super) async fn inflict(
        self,
        on: &Instance,
        options: &Options,
        seed: u64,
        until: Instant,
    ) -> Result<Option<u64>, Error> {
        let mut killed_at_bytes = None;
        let (mut rng, pause) = (fastrand::Rng::with_seed(seed), |ms: u64| {
            sleep_until(until.min(Instant::now() + Duration::from_millis(ms)))
        });
        let mut disk = (on.process.lock().await.disk_bytes(), Instant::now());
        if self == Self::Errors {
            on.wire.set_loss(LOSS, seed);
        }
        while Instant::now() < until {
            match self {
                Self::Delay => {
                    on.wire.set_delay(Duration::from_millis(rng.u64(options.delay_ms.clone())));
                    pause(1000).await;
                }
                // Again and again, since a child that dies of it is replaced.
                Self::Memory => {
                    let mut process = on.process.lock().await;
                    process.limit_memory(Some(options.memory_mb << 20))?;
                    killed_at_bytes =
                        killed_at_bytes.max(process.kill_children_over(options.memory_mb << 20));
                    drop(process);
                    pause(250).await;
                }
                Self::Disk => {
                    let (bytes, (before, paid_until)) =
                        (on.process.lock().await.disk_bytes(), disk);
                    let cost = Duration::from_secs_f64(
                        bytes.saturating_sub(before) as f64
                            / (options.disk_mb_per_second * f64::from(1 << 20)),
                    );
                    disk =
                        (bytes, paid_until.max(Instant::now() - Duration::from_millis(100)) + cost);
                    if disk.1 > Instant::now() {
                        on.process.lock().await.freeze(true);
                        sleep_until(disk.1.min(until)).await;
                        on.process.lock().await.thaw();
                    }
                    sleep(Duration::from_millis(5)).await;
                }
                Self::Errors => pause(1000).await,
                Self::Kills => {
                    pause(rng.u64(100..500)).await;
                    on.process.lock().await.kill();
                    pause(rng.u64(200..1000)).await;
                    on.restart().await?;
                    pause(rng.u64(1000..4000)).await;
                }
                Self::Freezes => {
                    on.process.lock().await.freeze(false);
                    pause(rng.u64(1000..3000)).await;
                    on.process.lock().await.thaw();
                    pause(rng.u64(1000..3000)).await;
                }
            }
        }
        match self {
            Self::Delay => on.wire.set_delay(Duration::ZERO),
            Self::Errors => on.wire.set_loss(0.0, seed),
            Self::Memory => on.process.lock().await.limit_memory(None)?,
            _ => {}
        }
        Ok(killed_at_bytes)
    }
}
