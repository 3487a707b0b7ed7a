"""Changes of meaning that no schema shows, found by replay and by a shadow."""

import itertools
import json
import threading

import pytest

from harness.servers import Response
from harness.waiting import until
from releases_support import Fleet, contract

DATE_DRIFT = {"where": "result.due", "message": "was a date as YYYY-MM-DD, and is now DD/MM/YYYY"}


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, routers=2)


class Backend:
    """Every answer has a new `request` number, which is noise."""

    numbers = itertools.count()

    def __init__(self, due):
        self.due = due
        self.orders = []

    def __call__(self, request):
        order = request.query()["order"]
        self.orders.append(order)
        return Response({"order": order, "due": self.due, "request": next(self.numbers)})


def serve_both(fleet, skill, new_due="25/12/2026", old_effect="read", new_effect="read"):
    old = Backend("2026-12-25")
    new = Backend(new_due)
    fleet.serve(contract(skill, "1.0.0", effect=old_effect), old)
    fleet.serve(contract(skill, "1.0.1", effect=new_effect), new)
    return old, new


def replay(fleet, skill, *flags, status=0):
    return fleet.cli("contract", "replay", skill, "--to", "1.0.1", *flags, status=status)


def scenarios(folder, skill, *orders, field="order"):
    path = folder / "order.scenario.json"
    cases = [{"arguments": {field: order}} for order in orders]
    path.write_text(json.dumps({"skill": skill, "scenarios": [{"name": "orders", "cases": cases}]}))
    return ["--scenarios", path]


def test_replayed_scenarios_show_a_new_date_format_that_the_diff_misses(fleet, tmp_path):
    skill = "order.scenarios"
    serve_both(fleet, skill)
    assert fleet.report("contract", "diff", skill, f"{skill}@1.0.1")["changes"] == []
    flags = scenarios(tmp_path, skill, "A1", "A2")
    drift = json.loads(replay(fleet, skill, *flags, "--json", status=1).stdout)
    assert (drift["findings"], drift["ignored"]) == ([DATE_DRIFT | {"calls": 2}], ["result.request"])
    assert f"result.due {DATE_DRIFT['message']} (2 calls)" in replay(fleet, skill, *flags, status=1).stdout


def test_noise_alone_is_no_drift(fleet, tmp_path):
    skill = "order.steady"
    serve_both(fleet, skill, new_due="2026-12-25")
    drift = json.loads(replay(fleet, skill, *scenarios(tmp_path, skill, "A1"), "--json").stdout)
    assert (drift["compared"], drift["findings"], drift["ignored"]) == (1, [], ["result.request"])


def test_the_newest_valid_logged_calls_are_replayed(fleet):
    skill = "order.logged"
    _, new = serve_both(fleet, skill)
    for order in ("A1", "A2", "A3"):
        fleet.call(skill, order=order)
    assert fleet.call(skill, order="A4", colour="red")["error"] == "invalid_parameters"
    until(lambda: len(fleet.logged(skill)) == 4)
    ran = replay(fleet, skill, "--call-log", fleet.routers[0].call_log, "--limit", "2", "--json", status=1)
    assert json.loads(ran.stdout)["findings"] == [DATE_DRIFT | {"calls": 2}]
    assert sorted(new.orders) == ["A2", "A3"]


def test_a_replay_in_which_nothing_ran_does_not_pass(fleet, tmp_path):
    skill = "order.refused"
    serve_both(fleet, skill)
    assert "no call" in replay(fleet, skill, *scenarios(tmp_path, skill, "A1", field="number"), status=2).stderr


def test_an_owners_replay_does_not_keep_the_old_version_in_use(fleet, tmp_path):
    skill = "order.checked"
    serve_both(fleet, skill, new_due="2026-12-25")
    replay(fleet, skill, *scenarios(tmp_path, skill, "A1"))
    fleet.cli("rollout", "start", skill, "--to", "1.0.1", "--percent", "100")
    fleet.cli("rollout", "promote", skill)
    assert "is retired" in fleet.cli("contract", "retire", skill, "1.0.0").stdout


@pytest.mark.parametrize("effects", [("write", "write"), ("read", "write"), ("idempotent", "read")])
def test_only_reads_are_shadowed_or_replayed_unasked(fleet, tmp_path, effects):
    skill = "order." + "_".join(effects)
    old, new = serve_both(fleet, skill, old_effect=effects[0], new_effect=effects[1])
    assert "not a read" in fleet.cli("rollout", "shadow", skill, "--to", "1.0.1", "--percent", "100", status=1).stderr
    assert fleet.call(skill, order="live")["ok"]
    flags = scenarios(tmp_path, skill, "replayed")
    assert "--allow-writes" in replay(fleet, skill, *flags, status=2).stderr
    assert (old.orders, new.orders) == (["live"], [])
    replay(fleet, skill, *flags, "--allow-writes", status=1)
    assert (old.orders, new.orders) == (["live", "replayed", "replayed"], ["replayed"])


def test_a_shadow_finds_drift_on_all_routers_and_that_holds_the_release(fleet):
    skill = "order.shadowed"
    serve_both(fleet, skill)
    fleet.cli("rollout", "shadow", skill, "--to", "1.0.1", "--percent", "100")
    until(lambda: all(fleet.rollout(skill, it).get("shadow") for it in fleet.routers))
    assert {fleet.call(skill, router=it)["result"]["due"] for it in fleet.routers * 2} == {"2026-12-25"}

    until(lambda: fleet.rollout(skill)["shadow"]["compared"] == 4)
    shadow = fleet.report("rollout", "status", skill)["shadow"]
    assert (shadow["findings"], shadow["ignored"]) == ([DATE_DRIFT | {"calls": 4}], ["result.request"])
    assert len(fleet.logged(skill)) == 4

    held = fleet.report("rollout", "start", skill, "--to", "1.0.1", "--percent", "10", status=1)
    assert held["reviews"][0]["waiting_for"] == ["billing"]
    assert "DD/MM/YYYY" in fleet.cli("consumer", "pending", caller="billing").stdout
    assert not fleet.report("rollout", "shadow", skill, "--percent", "0").get("shadow")


def test_a_caller_does_not_wait_for_the_shadow(fleet):
    skill = "order.stuck"
    arrived = threading.Event()
    released = threading.Event()

    def stuck(_request):
        arrived.set()
        released.wait()
        return Response({})

    fleet.serve(contract(skill, "1.0.0", timeout_ms=600_000))
    fleet.serve(contract(skill, "1.0.1", timeout_ms=600_000), stuck)
    fleet.cli("rollout", "shadow", skill, "--to", "1.0.1", "--percent", "100")
    try:
        assert fleet.call(skill)["ok"]
        until(arrived.is_set)
        assert fleet.call(skill)["ok"]
    finally:
        released.set()
