"""The programs that scripts/setup-bench installs."""

from pathlib import Path

from harness.paths import TOOLS
from harness.processes import Word

PROGRAMS = TOOLS / "bench/bin"


def envoy_command(config: Path) -> list[Word]:
    flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"]
    return [PROGRAMS / "envoy", "--config-path", config, *flags]
