//! A child process that never outlives its test, and whose output is shown if the test fails.

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};
use tempfile::NamedTempFile;

use super::until;

/// `skillway`, or `examples/NAME`, from the same build as this program.
pub(crate) fn built(name: &str) -> Command {
    let path: PathBuf = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is missing; run cargo build --examples --bins", path.display());
    let mut command = Command::new(path);
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("SKILLWAY_") || name.starts_with("OTEL_"))
    {
        command.env_remove(name);
    }
    command.env("NO_PROXY", "*");
    command
}

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs `skillway` to its end.
pub(crate) async fn skillway(arguments: &[&str]) -> Ran {
    let mut command = tokio::process::Command::from(built("skillway"));
    let output = tokio::time::timeout(
        2 * super::PATIENCE,
        command.args(arguments).kill_on_drop(true).output(),
    )
    .await;
    let Output { status, stdout, stderr } = output.expect("the command ends").unwrap();
    Ran {
        code: status.code().unwrap(),
        stdout: String::from_utf8(stdout).unwrap(),
        stderr: String::from_utf8(stderr).unwrap(),
    }
}

pub(crate) struct Process {
    child: Child,
    name: String,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let (name, log) =
            (command.get_program().to_string_lossy().into_owned(), NamedTempFile::new().unwrap());
        let output = || log.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self {
            child: child.unwrap_or_else(|error| {
                panic!("cannot run {name} (scripts/setup installs it): {error}")
            }),
            name,
            log,
        }
    }

    pub(crate) fn output(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits until it has printed `count` lines with `marker`, and returns what follows it in each.
    pub(crate) async fn announced(&mut self, marker: &str, count: usize) -> Vec<String> {
        let mut found = Vec::new();
        until(&format!("{} prints {marker:?}", self.name.clone()), async || {
            let has_exited = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            let whole_lines = output.rsplit_once('\n').map_or("", |parts| parts.0).lines();
            found = whole_lines
                .filter_map(|line| Some(line.split_once(marker)?.1.to_owned()))
                .collect();
            assert!(found.len() >= count || !has_exited, "{} exited", self.name);
            found.len() >= count
        })
        .await;
        found
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Lets other processes go first when the cores are full.
    pub(crate) fn give_way(&self) {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let ids = threads.map(|thread| thread.unwrap().file_name());
        Command::new("renice").args(["-n", "15", "-p"]).args(ids).output().unwrap();
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// For a signal that is sure to end it soon.
    pub(crate) fn end_with(&mut self, signal: Signal) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal(signal);
        }
        let _ = self.child.wait();
    }

    pub(crate) async fn exited(&mut self) -> ExitStatus {
        until("the process exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }

    pub(crate) async fn terminate(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.exited().await.success());
    }

    /// User and system time so far.
    pub(crate) fn cpu(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let ticks: u64 = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|n| n.parse::<u64>().unwrap())
            .sum();
        Duration::from_secs_f64(
            ticks as f64 / sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64,
        )
    }

    pub(crate) fn peak_memory_mb(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap()
            .trim()
            .trim_end_matches(" kB");
        kilobytes.parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<&str> = output.lines().collect();
            eprintln!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
