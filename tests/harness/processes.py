"""Running a program to its end, and starting one that is killed when its owner is done."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from .paths import TOOLS
from .ports import is_open
from .waiting import PATIENCE, Found, GaveUp, until

# One word of a command.
Word = str | Path | int | float
Variables = Mapping[str, str]

# A folder's children announce themselves too, after their names and a colon.
_LISTENING = r"(?<!: worker )listening on (?:\w+://)?([\d.]+:\d+)\s"
_LOG_TAIL_CHARACTERS = 3000


def _environment(variables: Variables | None) -> dict[str, str]:
    """As in the image, python3 has the SDK and nothing else is set, so the user's shell changes no default."""
    folders = [str(Path(sys.executable).parent), str(TOOLS / "bin"), os.environ["PATH"]]
    return {"PATH": os.pathsep.join(folders), **(variables or {})}


def run(
    *command: Word,
    status: int | None = 0,
    cwd: Path | None = None,
    env: Variables | None = None,
    input: str | None = None,
    timeout: float | None = 120,
    capture_output: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, which must come with `status`. With None, any status will do."""
    ran = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=_environment(env),
        input=input,
        timeout=timeout,
        capture_output=capture_output,
        text=True,
    )
    assert status in (None, ran.returncode), f"exit {ran.returncode}\n{ran.stdout}{ran.stderr}"
    return ran


class Process(subprocess.Popen[str]):
    """Its output goes to the file `log`. If it is `piped`, only its standard error does."""

    def __init__(self, command: Sequence[Word], log: Path, cwd: Path, env: Variables | None, piped: bool) -> None:
        self.log = log
        with log.open("w") as output:
            super().__init__(
                [str(word) for word in command],
                cwd=cwd,
                env=_environment(env),
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                stderr=output,
                text=True,
            )

    def log_tail(self) -> str:
        return f"--- {self.log.name}\n{self.log.read_text()[-_LOG_TAIL_CHARACTERS:]}"

    def until(
        self, condition: Callable[[], Found | None], what: str, *, patience: float = PATIENCE, pause: float = 0.05
    ) -> Found:
        """Like `waiting.until`, but it gives up as soon as this process ends, and shows the log."""

        def condition_while_running() -> Found | None:
            if self.poll() is not None:
                raise GaveUp(f"exit {self.returncode} while waiting for {what}")
            return condition()

        try:
            return until(condition_while_running, what, patience=patience, pause=pause)
        except GaveUp as failure:
            raise GaveUp(f"{failure}\n{self.log_tail()}") from None

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return self.until(lambda: re.search(pattern, self.log.read_text()), f"{pattern} in the log")

    def wait_for_port(self, port: int) -> None:
        self.until(lambda: is_open(port), f"port {port} to open")

    def address(self) -> str:
        """The host and port that a router or a worker announces, once it has."""
        return self.wait_for_log(_LISTENING)[1]

    def stop(self, patience: float = PATIENCE) -> int:
        """Lets it drain, and gives its exit status."""
        self.terminate()
        return self.wait(patience)

    def kill_and_wait(self) -> None:
        self.kill()
        self.wait()

    def tree(self) -> list[int]:
        """Its id, and those of its descendants."""
        pids = [self.pid]
        for pid in pids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids.extend(map(int, children.read_text().split()))
        return pids

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def memory_kb(self, field: str) -> int:
        return memory_kb(self.pid, field)


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads."""
    # The id that clock_getcpuclockid(3) gives, which Python does not wrap. /proc counts only in steps of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def memory_kb(pid: int, field: str) -> int:
    """A field of /proc/PID/status, such as VmHWM for the peak. It is 0 for a process that has just ended."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)
    return int(found[1]) if found else 0


class Processes(ExitStack):
    """Processes that end with the block. They work and log in `folder`, which by default is a temporary one."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder or Path(self.enter_context(tempfile.TemporaryDirectory(prefix="skillway-")))
        self.started: list[Process] = []

    def unused_name(self, name: str) -> str:
        """`name`, with a number after it if a process already has it."""
        taken = {process.log.stem for process in self.started}
        return f"{name}-{len(self.started)}" if name in taken else name

    def start(
        self, name: str, *command: Word, cwd: Path | None = None, env: Variables | None = None, piped: bool = False
    ) -> Process:
        log = self.folder / f"{self.unused_name(name)}.log"
        process = Process(command, log, cwd or self.folder, env, piped)
        self.started.append(process)
        self.callback(process.kill_and_wait)
        return process
