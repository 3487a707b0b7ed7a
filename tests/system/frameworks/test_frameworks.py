"""The recipes of docs/frameworks.md, with only the router's address changed, against a refund that outlasts them."""

import re
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from balancer import Balancer
from harness.etcd import Etcd
from harness.files import json_lines
from harness.paths import ROOT, TOOLS
from harness.router import Router
from harness.waiting import PATIENCE
from harness.workers import start_folder_worker
from scripted_model import ScriptedModel

HERE = Path(__file__).resolve().parent
PYTHON = TOOLS / "frameworks/bin/python"
MANUAL = ROOT / "docs/frameworks.md"
FRAMEWORKS = ["openai-agents", "LangGraph", "pydantic-ai"]
# The others leave the request open after their timeout, so the router sees a caller who is still waiting.
HANGS_UP = {"LangGraph"}
# It gives its model the structured content alone.
DROPS_NOTES = {"pydantic-ai"}
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
# A framework's first start compiles its modules, which is slow on a busy machine.
PATIENCE_TO_START = 3 * PATIENCE


@dataclass
class Run:
    """What came of one run of a recipe."""

    # The id of each refund that was made.
    refunds: list[str]
    # The router that each `tools/call` went to.
    attempts: list[Router]
    told_to_model: list[str]
    printed: str


@pytest.fixture(scope="module")
def skills_folder(module_processes):
    return module_processes.folder / "skills"


@pytest.fixture(scope="module")
def routers(module_processes, skills_folder):
    etcd = Etcd(module_processes)
    shutil.copytree(HERE / "skills", skills_folder)
    start_folder_worker(module_processes, skills_folder, *etcd.flags)
    both = [Router(module_processes, *etcd.flags) for _ in range(2)]
    for router in both:
        router.wait_until_healthy("shop.refund")
        router.wait_until_healthy("shop.refund_with_no_key")
    return both


def recipe(framework):
    section = MANUAL.read_text().partition(f"\n## {framework}\n")[2].partition("\n## ")[0]
    [code] = re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    assert "http://127.0.0.1:7400" in code
    return code


@pytest.fixture
def run_recipe(processes, skills_folder, routers):
    assert PYTHON.exists(), "scripts/setup installs the frameworks"

    def run(framework, tool):
        order_id = uuid.uuid4().hex
        model = processes.enter_context(ScriptedModel(tool, order_id))
        balancer = processes.enter_context(Balancer(routers))
        program = processes.folder / "recipe.py"
        program.write_text(recipe(framework).replace("http://127.0.0.1:7400", balancer.url))
        variables = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "unused", **NO_TELEMETRY}
        agent = processes.start("agent", PYTHON, HERE / "loopback_only.py", program, env=variables)

        # The refund ends only now, so it is slower than the framework's timeout on any machine.
        agent.until(lambda: len(balancer.routers_of("tools/call")) > 1, "a retry", patience=PATIENCE_TO_START)
        (skills_folder / f"{order_id}.go").touch()
        assert agent.wait(PATIENCE) == 0, agent.log_tail()
        return Run(
            refunds=json_lines(skills_folder / f"{order_id}.refunds"),
            attempts=balancer.routers_of("tools/call"),
            told_to_model=model.tool_results(),
            printed=agent.log.read_text(),
        )

    return run


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_retried_refund_is_made_once_and_the_model_is_told(framework, run_recipe, routers):
    run = run_recipe(framework, "shop_refund")
    assert set(run.attempts) == set(routers)
    [refund_id] = run.refunds
    assert refund_id in run.told_to_model[-1]
    assert f"Done: {refund_id}" in run.printed
    if framework not in DROPS_NOTES:
        assert "this is a replay" in run.told_to_model[-1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_with_no_key_only_a_framework_that_hangs_up_makes_one_refund(framework, run_recipe):
    """The control, which shows that it is the key that prevents the second refund."""
    run = run_recipe(framework, "shop_refund_with_no_key")
    assert len(run.refunds) == (1 if framework in HANGS_UP else len(run.attempts))
    assert any(refund_id in run.told_to_model[-1] for refund_id in run.refunds)
