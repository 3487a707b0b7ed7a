"""The Grafana dashboard's queries, put to a real Prometheus that scrapes two routers in the middle of a rollout."""

import json
import math
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

from deploy_support import DEPLOY, SECRETS, alert_rules
from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.router import Router
from harness.traffic import Traffic
from harness.waiting import until
from harness.workers import start_folder_worker
from prometheus_server import Prometheus

DASHBOARD = json.loads((DEPLOY / "grafana/skillway.json").read_text())
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
ALL_SKILLS = VARIABLES["skill"]["allValue"]

LIMITS = """
[skills."t.capped"]
max_concurrency = 1

[quotas.vendor]
skills = ["t.metered"]
per_second = 2
max_wait_ms = 0
"""
SKILLS = ["t.steady", "t.failing", "t.rescued", "t.degraded", "t.declining", "t.mismatched", "t.slow", "t.metered"]
# Well over the 64 threads of a Python skill, so that some calls always wait.
CROWD = 90


def start_build(processes, etcd, routers, build):
    folder = processes.folder / build
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("dashboard_skills.py"), folder)
    start_folder_worker(processes, folder, *etcd.flags, "--deployment", "shop", "--build", build)
    for router in routers:
        router.wait_until_callable("t.steady", headers={"x-skill-build": build})


def start_fleet_in_rollout(processes):
    etcd = Etcd(processes)
    config = (DEPLOY / "compose/config/router.toml").read_text() + LIMITS
    admin = SECRETS["ADMIN_KEY"]
    # Without keep-alive, since many threads that share a pool of connections hold each other up.
    routers = [
        Router(processes, *etcd.flags, config=config, env=SECRETS, token=admin, keep_alive=False) for _ in range(2)
    ]
    start_build(processes, etcd, routers, "old")
    start_build(processes, etcd, routers, "new")
    rollout = ["rollout", "start", "--deployment", "shop", "--to", "new", "--percent", "50"]
    run_skillway(*rollout, env={"SKILLWAY_ROUTER": routers[0].url, "SKILLWAY_TOKEN": admin})
    return routers


def call_each_skill(router):
    for skill in [*SKILLS, "t.unknown"]:
        router.call(skill)


@pytest.fixture(scope="module")
def prometheus(module_processes):
    routers = start_fleet_in_rollout(module_processes)
    first = routers[0]
    assert first.outcome("t.refund") == "call_pending"
    assert first.call("t.steady", headers={"idempotency-key": "one"})["ok"]

    calls = [partial(call_each_skill, router) for router in routers]
    calls += [partial(first.call, "t.crowded", headers={"x-skill-build": "old"})] * CROWD
    calls += [partial(first.call, "t.capped")] * 2
    with Traffic(*calls, pause=0.1):
        yield Prometheus(module_processes, routers)


def interpolate(expression, skill):
    """As Grafana fills in the variables."""
    return expression.replace("$__rate_interval", "1m").replace("$skill", skill)


def lines(prometheus, target, skill=ALL_SKILLS):
    """The values that Grafana would draw for a query, by their names in the legend."""
    drawn = {}
    for series in prometheus.query(interpolate(target["expr"], skill)):
        legend = target.get("legendFormat", "")
        for label in re.findall(r"\{\{(\w+)\}\}", legend):
            legend = legend.replace("{{" + label + "}}", series["metric"][label])
        assert legend not in drawn, f"two lines are named {legend!r}"
        drawn[legend] = float(series["value"][1])
    return {legend: value for legend, value in drawn.items() if math.isfinite(value)}


def panel_lines(prometheus, title, skill=ALL_SKILLS):
    targets = PANELS[title]["targets"]
    return {legend: value for target in targets for legend, value in lines(prometheus, target, skill).items()}


def wait_for_lines(prometheus, title, *legends):
    """A rate needs two scrapes that have its series."""
    until(lambda: set(legends) <= panel_lines(prometheus, title).keys(), f"{legends} in {title}")
    return panel_lines(prometheus, title)


def stat(prometheus, title, skill=ALL_SKILLS):
    [value] = until(lambda: panel_lines(prometheus, title, skill), f"a value in {title}").values()
    return value


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_returns_data(prometheus, title):
    assert PANELS[title]["datasource"]["uid"] == "${datasource}"
    for target in PANELS[title]["targets"]:
        assert until(partial(lines, prometheus, target), f"data from {target['expr']}")


def test_paths_and_errors_are_told_apart(prometheus):
    paths = {"healthy", "degraded", "fallback"}
    assert wait_for_lines(prometheus, "Answers by path", *paths).keys() == paths
    errors = wait_for_lines(prometheus, "Errors by code", "skill_error", "skill_not_found", "rate_limited")
    assert not errors.keys() & {*paths, "call_pending"}


def test_the_skill_filter_offers_the_called_skills_and_narrows_the_panels(prometheus):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", VARIABLES["skill"]["query"]).groups()
    wait_for_lines(prometheus, "Failures by skill", "t.failing")
    assert set(SKILLS) <= set(prometheus.get(f"/label/{label}/values", **{"match[]": metric}))

    assert stat(prometheus, "Failures", "t.failing") == pytest.approx(1)
    assert stat(prometheus, "Failures", "t.declining") == 0
    assert 0 < stat(prometheus, "Failures") < 1
    for title, panel in PANELS.items():
        if "{{skill}}" in panel["targets"][0].get("legendFormat", ""):
            assert {legend.split()[0] for legend in panel_lines(prometheus, title, "t.slow")} <= {"t.slow"}, title


def test_a_rollout_shows_both_builds_and_leaves_out_a_skill_that_reaches_only_one(prometheus):
    builds = ["t.steady 1.0.0 old", "t.steady 1.0.0 new"]
    wait_for_lines(prometheus, "p95 queue wait", "t.crowded")
    shares = wait_for_lines(prometheus, "Traffic by version and build", *builds)
    assert sum(shares[build] for build in builds) == pytest.approx(1)
    assert not [legend for legend in shares if legend.startswith("t.crowded")]


def test_what_both_routers_report_of_the_fleet_is_counted_once(prometheus):
    until(lambda: len(prometheus.query("skillway_calls_awaiting_approval == 1")) == 2, "both to know of the call")
    assert stat(prometheus, "Routers up") == 2
    assert stat(prometheus, "Awaiting approval") == 1
    assert stat(prometheus, "Calls awaiting approval") == 1
    assert panel_lines(prometheus, "Skills and instances")["instances"] == 2
    assert set(panel_lines(prometheus, "Routers in trouble").values()) == {0}


def test_a_failure_means_the_same_as_in_the_alerts():
    [alert] = [rule for rule in alert_rules() if rule["alert"] == "SkillwayCallsFailing"]
    failures = re.search(r'outcome=~".*?"', alert["expr"])[0]
    for title in ("Failures", "Failures by skill", "Failures by version and build"):
        assert failures in PANELS[title]["targets"][0]["expr"]
