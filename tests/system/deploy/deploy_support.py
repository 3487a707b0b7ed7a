import json
import os
import re

import yaml

from harness.cli import run_skillway
from harness.paths import ROOT
from harness.processes import run

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/skillway"
SECRETS = {name: f"the-{name.lower()}-of-a-test" for name in ("WORKER_TOKEN", "ADMIN_KEY", "AGENT_KEY", "METRICS_KEY")}
# It would break a URL.
SECRETS["STORE_PASSWORD"] = "a p@ss/wo:rd? #100%"


def compose_services():
    """The Compose file, as Compose itself reads it. That needs no engine."""
    file = DEPLOY / "compose/compose.yaml"
    ran = run("docker-compose", "--env-file", os.devnull, "-f", file, "config", "--format", "json", env=SECRETS)
    assert not ran.stderr
    return json.loads(ran.stdout)["services"]


def render(tmp_path, values, *helm_flags):
    """The chart's objects, by kind and name."""
    file = tmp_path / "values.json"
    file.write_text(json.dumps(values))
    text = run("helm", "template", "test", CHART, "-f", file, *helm_flags, env={"HOME": str(tmp_path)}).stdout
    run("helm", "lint", "--strict", CHART, "-f", file, *helm_flags, env={"HOME": str(tmp_path)})
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def flag_value(arguments, flag):
    return arguments[arguments.index(flag) + 1] if flag in arguments else None


def alert_rules():
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def assert_understood(arguments, variables):
    """Every flag and SKILLWAY_* variable is one that the subcommand's help lists."""
    known = set(re.findall(r"--[a-z-]+|SKILLWAY_[A-Z_]+", run_skillway(arguments[0], "--help").stdout))
    used = {word for word in [*arguments, *variables] if word.startswith(("--", "SKILLWAY_"))}
    assert used <= known, used - known


def default_drain_s(subcommand):
    text = run_skillway(subcommand, "--help").stdout
    return int(re.search(r"--drain-ms.*?\[default: (\d+)\]", text, re.DOTALL)[1]) / 1000
