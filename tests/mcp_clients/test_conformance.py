"""The official conformance suite, against tools, resources and prompts that the router wraps."""

import json
import re
import shutil
from fnmatch import fnmatch

import pytest

from harness.mcp import LEGACY, MODERN
from harness.paths import NODE_MODULES, ROOT
from harness.processes import run
from harness.waiting import until
from mcp_support import HERE, NODE, serving

APPLIES = {
    "caching",
    "completion-complete",
    "dns-rebinding-protection",
    "http-header-validation",
    "json-schema-2020-12",
    "ping",
    "prompts-get-embedded-resource",
    "prompts-get-simple",
    "prompts-get-with-args",
    "prompts-get-with-image",
    "prompts-list",
    "resources-list",
    "resources-read-binary",
    "resources-read-text",
    "resources-templates-read",
    "sep-2164-resource-not-found",
    "server-initialize",
    "server-sse-multiple-streams",
    "server-stateless",
    "tasks-capability-negotiation",
    "tasks-dispatch-and-envelope",
    "tasks-lifecycle",
    "tasks-request-headers",
    "tasks-request-state-removal",
    "tasks-wire-fields",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-error",
    "tools-call-image",
    "tools-call-mixed-content",
    "tools-call-simple-text",
    "tools-call-with-progress",
    "tools-list",
}
# docs/agents.md gives the reasons.
DOES_NOT_APPLY = {
    "elicitation-*",
    "http-custom-header-server-validation",
    "input-required-result-*",
    "logging-set-level",
    "resources-subscribe",
    "resources-unsubscribe",
    "sep-2640-skills-*",
    "server-session-lifecycle",
    "server-sse-polling",
    "tasks-mrtr-*",
    "tasks-required-task-error",
    "tasks-status-notifications",
    "tools-call-elicitation",
    "tools-call-sampling",
    "tools-call-with-logging",
}
NEEDS_A_SESSION = ("server-sse-multiple-streams", LEGACY)
# In scenarios that otherwise apply, these need a tool that asks the client for something.
CHECKS_THAT_DO_NOT_APPLY = {
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-rejects-undeclared-capability",
    "tasks-result-type-complete-on-non-task-responses",
    # It needs a task that ends in an error of the protocol. A skill's failure is always a result.
    "sep-2663-tasks-get-status-failed",
}


def conformance(suite, *arguments):
    return run(NODE, NODE_MODULES / f"conformance-{suite}/dist/index.js", *arguments, status=None, timeout=90)


def scenarios(suite):
    """Each scenario's name, and the revisions that it is for."""
    listed = conformance(suite, "list", "--server")
    found = dict(re.findall(r"^ +- (\S+)(.*)$", listed.stdout, re.MULTILINE))
    assert "tools-list" in found, listed
    # The extensions came with this revision.
    return {name: revisions.replace("extension", MODERN) for name, revisions in found.items()}


SUITES = {suite: scenarios(suite) for suite in ("stable", "next")}
RUNS = [
    (suite, scenario, revision)
    for suite, listed in SUITES.items()
    for scenario, revisions in listed.items()
    for revision in (LEGACY, MODERN)
    if scenario in APPLIES and revision in revisions and (scenario, revision) != NEEDS_A_SESSION
]


@pytest.fixture(scope="module")
def router_with_jobs(module_processes):
    """Apart from `router`, whose lists would otherwise have `skillway_result` in them."""
    folder = shutil.copytree(HERE / "task_skills", module_processes.folder / "skills")
    with serving(module_processes, folder) as router:
        until(lambda: router.serves("default.greet", "default.slow_compute", "default.failing_job"), "the skills")
        yield router


def test_every_scenario_is_accounted_for():
    names = {name for listed in SUITES.values() for name in listed}
    excused = {name for name in names if any(fnmatch(name, pattern) for pattern in DOES_NOT_APPLY)}
    assert names - excused == APPLIES == {scenario for _, scenario, _ in RUNS}


def test_the_manual_lists_those_that_do_not_apply():
    table = (ROOT / "docs/agents.md").read_text().partition("| Scenarios |")[2].partition("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in re.findall("`(.+?)`", row.split("|")[1])}
    assert listed == DOES_NOT_APPLY | {NEEDS_A_SESSION[0]}


@pytest.mark.parametrize("suite, scenario, revision", RUNS)
def test_scenario(router, router_with_jobs, tmp_path, suite, scenario, revision):
    if scenario.startswith("tasks-"):
        # Given a revision, the suite leaves out the extensions.
        arguments = ["--url", f"{router_with_jobs.url}/mcp", "--scenario", scenario]
    else:
        arguments = ["--url", f"{router.url}/mcp", "--scenario", scenario, "--spec-version", revision]
    ran = conformance(suite, "server", *arguments, "--output-dir", tmp_path)
    checks = [check for report in tmp_path.glob("*/checks.json") for check in json.loads(report.read_text())]
    judged = [check for check in checks if check["status"] != "INFO" and check["id"] not in CHECKS_THAT_DO_NOT_APPLY]
    assert judged, ran
    assert [check for check in judged if check["status"] != "SUCCESS"] == []
