"""Where the repository and the built programs are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
TOOLS = ROOT / ".tools"
NODE_MODULES = ROOT / "tests/mcp_servers/node_modules"


def skillway_binary() -> Path:
    """The one that SKILLWAY_BIN names, or else the debug build."""
    return Path(os.environ.get("SKILLWAY_BIN", TARGET / "debug/skillway")).resolve()


def example_binary(name: str) -> Path:
    return skillway_binary().parent / "examples" / name


def default_to_release_build() -> None:
    """For benchmarks, whose figures from a debug build would mean nothing."""
    os.environ.setdefault("SKILLWAY_BIN", str(TARGET / "release/skillway"))
