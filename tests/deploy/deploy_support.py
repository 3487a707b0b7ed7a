import json
import os
import random
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", TARGET / "debug/skillway")).resolve()
SECRETS = {name: f"the-{name.lower()}-of-a-test" for name in ("WORKER_TOKEN", "ADMIN_KEY", "AGENT_KEY", "METRICS_KEY")}
# As in the image, python3 has the SDK, and nothing else is set.
BASE_ENVIRONMENT = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
# Below the ports that the system hands out, so that no connection takes one before its server starts.
UNTRIED_PORTS = random.sample(range(20000, 32000), 1000)


def free_port():
    while True:
        port = UNTRIED_PORTS.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition):
    deadline = time.monotonic() + 45
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def run(*command, **variables):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=60, env=BASE_ENVIRONMENT | variables)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


def get(url, key=None, **params):
    """The response, or one with the status 599 if nothing listens yet."""
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.get(url, params=params, headers=headers, trust_env=False)
    except httpx.TransportError:
        return httpx.Response(599)


def compose_services():
    """The Compose file, as Compose itself reads it. That needs no engine."""
    file = DEPLOY / "compose/compose.yaml"
    ran = run("docker-compose", "--env-file", os.devnull, "-f", file, "config", "--format", "json", **SECRETS)
    assert not ran.stderr
    return json.loads(ran.stdout)["services"]


def alert_rules():
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def assert_understood(arguments, variables):
    """Every flag and SKILLWAY_* variable is one that the subcommand's help lists."""
    known = set(re.findall(r"--[a-z-]+|SKILLWAY_[A-Z_]+", run(SKILLWAY, arguments[0], "--help").stdout))
    used = {word for word in [*arguments, *variables] if word.startswith(("--", "SKILLWAY_"))}
    assert used <= known, used - known


def default_drain_s(subcommand):
    text = run(SKILLWAY, subcommand, "--help").stdout
    return int(re.search(r"--drain-ms.*?\[default: (\d+)\]", text, re.DOTALL)[1]) / 1000
