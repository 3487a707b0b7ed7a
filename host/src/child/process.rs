//! A child in a process group of its own, of which nothing survives this process.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use skillway_contracts::text::clip;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::env_file;
use crate::environment::Secrets;

/// Leads the group, and kills it when its input closes. The kernel closes that even if this process
/// gets SIGKILL, and unlike a parent-death signal it reaches grandchildren too. Those that have left the
/// group are found by the mark in their environment, where there is a `/proc`. Reading that can
/// hang, so the group has two seconds at most.
const WATCHDOG: &str = r#"
trap '' TERM INT HUP
read _
(sleep 2; kill -s KILL 0) &
for file in $(grep -lsF "$1" /proc/[0-9]*/environ); do
    folder=${file%/environ}
    kill -s KILL "${folder#/proc/}"
done
kill -s KILL 0"#;
const MARK: &str = "SKILLWAY_PROCESS_TREE";
const MAX_LINE_BYTES: u64 = 4096;
/// How the Python SDK begins the line that says why a file cannot be served. The host reports that itself, and
/// once, however often the child is started again.
const CANNOT_LOAD: &str = "cannot load: ";
/// Nobody but the host has any use for a child's port.
const LISTENING: &str = "worker listening on ";

pub(super) fn random_name() -> Result<String, String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

fn is_basic(name: &str) -> bool {
    let whole = [
        "HOME",
        "LANG",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TERM",
        "TMPDIR",
        "TZ",
        "USER",
        "NODE_EXTRA_CA_CERTS",
    ];
    let starts = ["LC_", "XDG_", "SSL_CERT_", "NPM_CONFIG_", "PIP_", "UV_"];
    let is_tooling = starts.iter().any(|start| name.starts_with(start)) && !sounds_secret(name);
    whole.contains(&name) || name.ends_with("_PROXY") || is_tooling
}

fn sounds_secret(name: &str) -> bool {
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"].iter().any(|word| name.contains(word))
}

/// How to start a program. `${NAME}` in the command and in `env` is filled in.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Launch {
    pub(crate) command: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    /// A file of `NAME=VALUE` lines, which `env` wins over.
    pub(crate) env_file: Option<PathBuf>,
    /// Variables of the worker's that it must not inherit.
    pub(crate) withheld: Vec<String>,
    pub(crate) folder: PathBuf,
    pub(crate) confine: Option<super::Confinement>,
}

/// What a child's standard input is.
pub(crate) enum Input {
    Nothing,
    Socket(OwnedFd),
    /// A pipe, as is its output. Both are left for the caller to take.
    Pipe,
}

pub(crate) struct Process {
    pub(crate) child: Child,
    /// Holds its pipe open. Being unreaped, it also keeps the group's id from being reused.
    watchdog: Child,
    last_words: Option<JoinHandle<String>>,
}

impl Process {
    pub(crate) fn spawn(
        name: &str,
        launch: &Launch,
        extra: &[(&str, &str)],
        input: Input,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        let speaks_stdio = matches!(input, Input::Pipe);
        let words: Vec<String> =
            launch.command.iter().map(|word| secrets.fill(word)).collect::<Result<_, _>>()?;
        let (program, arguments) = words.split_first().ok_or("its command is empty")?;
        let mut command = Command::new(if program.contains('/') {
            launch.folder.join(program)
        } else {
            program.into()
        });
        command.args(arguments).current_dir(&launch.folder);
        if !launch.folder.is_dir() {
            return Err(format!("{} is not a folder to run it in", launch.folder.display()));
        }
        // The worker's own settings, its token among them, are not the child's. An MCP server is
        // usually someone else's code, and gets only what any program needs.
        for (variable, value) in std::env::vars_os() {
            let name = variable.to_string_lossy().to_uppercase();
            let is_ours =
                name.starts_with("SKILLWAY_") || launch.withheld.iter().any(|it| variable == **it);
            if is_ours || (speaks_stdio && !is_basic(&name)) {
                command.env_remove(variable);
            } else if sounds_secret(&name) {
                secrets.hide(&value.to_string_lossy());
            }
        }
        for (before, word) in words.iter().zip(arguments) {
            let (flag, value) = word.split_once('=').unwrap_or((before, word));
            if flag.starts_with('-') && sounds_secret(&flag.to_uppercase()) {
                secrets.hide(value);
            }
        }
        for (variable, value) in
            launch.env_file.as_deref().map(env_file::read).transpose()?.unwrap_or_default()
        {
            secrets.hide(&value);
            command.env(variable, value);
        }
        for (variable, value) in &launch.env {
            let value = secrets.fill(value)?;
            secrets.hide(&value);
            command.env(variable, value);
        }
        command.envs(extra.iter().copied()).stdin(match input {
            Input::Nothing => Stdio::null(),
            Input::Socket(socket) => socket.into(),
            Input::Pipe => Stdio::piped(),
        });

        let mark = random_name()?;
        command.env(MARK, &mark);
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", WATCHDOG, "watchdog", &format!("{MARK}={mark}")])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let watchdog = watchdog.spawn().map_err(|error| format!("cannot run /bin/sh: {error}"))?;
        command
            .process_group(watchdog.id().unwrap_or_default() as i32)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = match &launch.confine {
            Some(confinement) => confinement.spawn(name, launch, &mut command),
            None => command.spawn(),
        };
        let mut child =
            child.map_err(|error| format!("cannot run {}: {error}", launch.command[0]))?;

        if let Some(stdout) = child.stdout.take_if(|_| !speaks_stdio) {
            tokio::spawn(relay(name.to_owned(), stdout, secrets.clone(), false));
        }
        let last_words = child.stderr.take().map(|stderr| {
            tokio::spawn(relay(name.to_owned(), stderr, secrets.clone(), !speaks_stdio))
        });
        Ok(Self { child, watchdog, last_words })
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.watchdog.id() {
            let _ = killpg(Pid::from_raw(group as i32), signal);
        }
    }

    /// The watchdog does the rest within moments.
    fn kill_all(&mut self) {
        let _ = self.child.start_kill();
        self.watchdog.stdin = None;
    }

    /// Waits for it to end, and says how it did. Every caller may be shown that, so its last words are
    /// left out once it `has_had_calls`, whose values they may quote.
    pub(crate) async fn ended(&mut self, has_had_calls: &AtomicBool) -> String {
        let status = self
            .child
            .wait()
            .await
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        // Its own children may be holding the pipe open.
        self.kill_all();
        let said = match self.last_words.as_mut() {
            Some(relay) => timeout(Duration::from_secs(1), relay)
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default(),
            None => String::new(),
        };
        self.last_words = None;
        if let Some(cause) =
            said.strip_prefix(CANNOT_LOAD).filter(|_| !has_had_calls.load(Ordering::SeqCst))
        {
            cause.into()
        } else if said.is_empty() {
            format!("it ended ({status})")
        } else if has_had_calls.load(Ordering::SeqCst) {
            format!("it ended ({status}); the worker's log has its last words")
        } else {
            format!("{said} ({status})")
        }
    }

    /// Asks it to end, and after `patience` makes it.
    pub(crate) async fn stop(mut self, patience: Duration) {
        self.signal(Signal::SIGTERM);
        let _ = timeout(patience, self.child.wait()).await;
        self.kill_all();
        let _ = timeout(Duration::from_secs(1), self.watchdog.wait()).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// A problem is shown under its file's `name`, so `shop.py:7: ...` need only say `line 7: ...`.
fn without_own_name(name: &str, cause: &str) -> String {
    let file = name.rsplit('/').next().unwrap_or(name);
    match cause.strip_prefix(file).and_then(|rest| rest.strip_prefix(':')) {
        Some(rest) if rest.starts_with(|first: char| first.is_ascii_digit()) => {
            format!("line {rest}")
        }
        Some(rest) => rest.trim_start().into(),
        None => cause.into(),
    }
}

/// Copies a child's output to the log. Returns the line most likely to say what went wrong: the last
/// that mentions an error, or else the last.
async fn relay(
    name: String,
    output: impl AsyncRead + Unpin,
    secrets: Secrets,
    is_workers_stderr: bool,
) -> String {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    let (mut best, mut lines_since_error) = (String::new(), u32::MAX);
    while let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let text = secrets
            .redact(String::from_utf8_lossy(&line).trim_end())
            .replace(char::is_control, " ");
        line.clear();
        if text.trim().is_empty() {
            continue;
        }
        if is_workers_stderr && text.starts_with(LISTENING) {
            tracing::debug!("{name}: {text}");
            continue;
        }
        if let Some(cause) = text.strip_prefix(CANNOT_LOAD).filter(|_| is_workers_stderr) {
            best = format!("{CANNOT_LOAD}{}", without_own_name(&name, &clip(cause, 1000)));
            lines_since_error = 0;
            continue;
        }
        tracing::info!("{name}: {text}");
        lines_since_error = if text.to_lowercase().contains("error") {
            0
        } else {
            lines_since_error.saturating_add(1)
        };
        if lines_since_error == 0 || lines_since_error > 20 {
            best = clip(text.trim(), 400).into();
        }
    }
    best
}
