//! A process that a rig has started, with all that it has started in turn. Nothing else is ever touched.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::Error;

/// Of its output, only the start is kept.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// Finding its children means reading every process of the machine.
const CENSUS_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    pub(crate) peak_bytes: u64,
    pub(crate) cpu: Duration,
}

pub(crate) struct Process {
    /// Holds its standard input open. It ends when that closes, so it cannot outlive this program.
    child: Child,
    output: Arc<Mutex<Vec<u8>>>,
    system: System,
    /// Itself first.
    family: Vec<sysinfo::Pid>,
    counted_at: Option<Instant>,
}

fn pid(of: sysinfo::Pid) -> Option<Pid> {
    Pid::from_raw(of.as_u32() as i32)
}

impl Process {
    /// Returns it, with the rest of the line that has `marker`, once its output `is_ready` too.
    pub(super) async fn start(
        mut command: Command,
        marker: &str,
        is_ready: impl Fn(&str) -> bool,
        patience: Duration,
    ) -> Result<(Self, String), Error> {
        command
            .env("SKILLWAY_ENDS_WITH_STDIN", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        let (mut child, output) = (command.spawn()?, Arc::<Mutex<Vec<u8>>>::default());
        let (stderr, kept) = (child.stderr.take(), output.clone());
        let reading = tokio::spawn(async move {
            let (Some(mut stderr), mut chunk) = (stderr, [0; 4096]) else { return };
            while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
                let mut kept = kept.lock();
                if kept.len() < MAX_OUTPUT_BYTES {
                    kept.extend(&chunk[..count]);
                }
            }
        });
        let (process, give_up) = (
            Self { child, output, system: System::new(), family: Vec::new(), counted_at: None },
            Instant::now() + patience,
        );
        loop {
            let (has_ended, output) = (reading.is_finished(), process.output());
            if let Some(address) = output
                .lines()
                .find_map(|line| line.strip_prefix(marker))
                .filter(|_| is_ready(&output))
            {
                return Ok((process, address.into()));
            }
            if has_ended || Instant::now() > give_up {
                let said: Vec<&str> = output
                    .lines()
                    .filter(|line| line.starts_with("waiting for "))
                    .chain(output.lines().filter_map(|line| line.strip_prefix("error: ")))
                    .collect();
                let late = if has_ended {
                    String::new()
                } else {
                    format!("it did not start in {} s; ", patience.as_secs())
                };
                return Err(format!("{late}{}", said.join("\n")).into());
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Its whole lines so far.
    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock())
            .rsplit_once('\n')
            .map_or("", |parts| parts.0)
            .into()
    }

    fn census(&mut self) {
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::All,
            true,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        let mut children = HashMap::<_, Vec<_>>::new();
        self.system
            .processes()
            .values()
            .for_each(|process| children.entry(process.parent()).or_default().push(process.pid()));
        (self.family, self.counted_at) =
            (Vec::from_iter(self.child.id().map(sysinfo::Pid::from_u32)), Some(Instant::now()));
        let mut next = 0;
        while let Some(parent) = self.family.get(next).copied() {
            self.family.extend(children.remove(&Some(parent)).unwrap_or_default());
            next += 1;
        }
    }

    fn members(&mut self) -> impl Iterator<Item = &sysinfo::Process> {
        if self.counted_at.is_none_or(|at| at.elapsed() > CENSUS_EVERY) {
            self.census();
        }
        let figures = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cpu()
            .with_memory()
            .with_disk_usage();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&self.family),
            true,
            figures,
        );
        self.family.iter().filter_map(|pid| self.system.process(*pid))
    }

    pub(super) fn footprint(&mut self) -> Footprint {
        let (peak_bytes, ms) = self
            .members()
            .fold((0, 0), |(bytes, ms), it| (bytes + it.memory(), ms + it.accumulated_cpu_time()));
        Footprint { peak_bytes, cpu: Duration::from_millis(ms) }
    }

    /// All that it has read from and written to storage.
    pub(crate) fn disk_bytes(&mut self) -> u64 {
        self.members()
            .map(|it| it.disk_usage().total_read_bytes + it.disk_usage().total_written_bytes)
            .sum()
    }

    fn signal(&mut self, signal: Signal, spares_the_host: bool) {
        self.census();
        self.family
            .iter()
            .skip(spares_the_host.into())
            .copied()
            .filter_map(pid)
            .for_each(|pid| _ = kill_process(pid, signal));
    }

    pub(crate) fn freeze(&mut self, spares_the_host: bool) {
        self.signal(Signal::STOP, spares_the_host);
    }

    pub(crate) fn thaw(&mut self) {
        self.signal(Signal::CONT, false);
    }

    pub(crate) fn kill(&mut self) {
        self.signal(Signal::KILL, false);
    }

    /// Kills those of its children that hold more than `bytes`, which a cap alone would let them keep. Returns
    /// the most that any of them held.
    pub(crate) fn kill_children_over(&mut self, bytes: u64) -> Option<u64> {
        let host = self.child.id().map(sysinfo::Pid::from_u32);
        let over = self.members().filter(|it| Some(it.pid()) != host && it.memory() > bytes);
        over.inspect(|it| _ = it.kill()).map(sysinfo::Process::memory).max()
    }

    /// Caps the data of each of its children, so that allocations past that fail. `None` lifts the cap.
    #[cfg(target_os = "linux")]
    pub(crate) fn limit_memory(&mut self, bytes: Option<u64>) -> Result<(), Error> {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

        self.census();
        let own = getrlimit(Resource::Data);
        let limit = Rlimit { current: bytes.into_iter().chain(own.current).min(), ..own };
        // One may have ended since the census.
        self.family
            .iter()
            .skip(1)
            .copied()
            .filter_map(pid)
            .for_each(|pid| _ = prlimit(Some(pid), Resource::Data, limit));
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn limit_memory(&mut self, _: Option<u64>) -> Result<(), Error> {
        Err(Error::Setup("only Linux can limit the memory of a running process".into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
