"""The scenarios and selection cases that the examples carry."""

import shutil

import pytest
import yaml

from harness.files import replace_in_file
from harness.paths import ROOT
from harness.servers import Response, WebServer
from lab_support import assert_check, report_of

FOLDERS = sorted(path.name for path in (ROOT / "examples").iterdir() if path.is_dir() and path.name[0].isalpha())


def written(key, folder=""):
    files = (ROOT / "examples" / folder).rglob("*.scenario.yaml")
    return [item for file in files for item in yaml.safe_load(file.read_text()).get(key, [])]


@pytest.fixture
def rates():
    return {"USD": 1.1, "NOK": 11.8}


@pytest.fixture
def examples(tmp_path, rates):
    """A copy, in which a server on loopback stands in for the public API."""
    copy = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with WebServer(lambda _: Response({"rates": rates})) as server:
        replace_in_file(copy / "exchange_rate/exchange_rate.contract.yaml", "https://api.frankfurter.dev", server.url)
        yield copy


@pytest.mark.parametrize("folder", FOLDERS)
def test_an_example_has_scenarios_and_selection_cases(folder):
    assert written("scenarios", folder) and written("selection", folder)


def test_every_scenario_passes(examples):
    report = report_of("test", examples, "--load", "500ms")
    for scenario in written("scenarios"):
        assert_check(report.check(scenario["name"]), "passed")


def test_search_picks_every_expected_skill(examples):
    report = report_of("eval", examples, "--min-accuracy", "1")
    assert len(report["details"]["cases"]) == len(written("selection"))


def test_the_checker_of_rates_refuses_a_rate_of_zero(examples, rates):
    rates["NOK"] = 0
    report = report_of("test", examples / "exchange_rate", status=1)
    assert_check(report.check("gives a positive rate for other currencies"), "failed", "the rate of NOK is 0")
