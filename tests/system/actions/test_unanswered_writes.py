"""With no setting at all, the repeat of a write whose caller left gets that write's answer."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from actions_support import AGENT, OTHER, STORES, Fleet, new_entry, step
from harness.callers import bearer
from harness.contracts import contract
from harness.etcd import from_base64, to_base64
from harness.rpc import open_channel
from harness.waiting import until
from skillway._wire import message

CONTRACTS = [
    contract("shop.pay"),
    contract("shop.export", job={"wait_ms": 30_000}),
    contract("shop.both", flow={"steps": [step("one", "shop.pay", sleep_ms=1500), step("two", "shop.pay")]}),
]
NOTICES = "/skillway/v1/unanswered"


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS)


def notices(fleet):
    found = fleet.etcd.request("kv/range", key=to_base64(NOTICES + "/"), range_end=to_base64(NOTICES + "0"))
    return {from_base64(entry["key"]) for entry in found.get("kvs", [])}


def wait_until_known_everywhere(fleet, earlier_notices):
    until(lambda: notices(fleet) - earlier_notices, "the notice")
    # Changes come to a router in order, so one that has heard of a later worker has heard of the notice.
    marker = f"marker.m{new_entry()}"
    worker = fleet.start_worker([contract(marker)])
    until(lambda: fleet.second.serves(marker), "a later change")
    worker.stop()


def hang_up(fleet, skill, arguments, router=None):
    earlier_notices = notices(fleet)
    with (router or fleet.first).call_and_hang_up(skill, arguments):
        fleet.wait_for_runs(arguments["entry"])
    wait_until_known_everywhere(fleet, earlier_notices)


@pytest.mark.parametrize("skill", ["shop.pay", "shop.export"])
def test_the_repeat_on_another_router_gets_the_answer_once(fleet, skill):
    arguments = {"entry": new_entry(), "sleep_ms": 2000}
    hang_up(fleet, skill, arguments)
    repeat = fleet.second.call(skill, arguments)
    assert (repeat["result"]["echo"], repeat["meta"]["replayed"]) == (arguments, True)
    assert len(fleet.runs(arguments["entry"])) == 1

    assert "replayed" not in fleet.first.call(skill, arguments)["meta"]
    assert len(fleet.runs(arguments["entry"])) == 2


def test_identical_calls_whose_callers_both_wait_are_two_calls(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 500}
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda router: router.call("shop.pay", arguments), [fleet.first, fleet.second]))
    assert all(reply["ok"] and "replayed" not in reply["meta"] for reply in replies)
    assert len(fleet.runs(arguments["entry"])) == 2


def test_only_the_same_owner_with_the_same_arguments_gets_it(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 1000}
    hang_up(fleet, "shop.pay", arguments)
    assert "replayed" not in fleet.second.call("shop.pay", arguments, token=OTHER)["meta"]
    assert "replayed" not in fleet.second.call("shop.pay", {**arguments, "sleep_ms": 1})["meta"]
    assert fleet.second.call("shop.pay", dict(reversed(arguments.items())))["meta"]["replayed"]


def test_a_repeat_that_hangs_up_too_leaves_the_answer_for_the_next(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 6000}
    hang_up(fleet, "shop.pay", arguments)
    with fleet.second.call_and_hang_up("shop.pay", arguments):
        fleet.second.call("shop.pay", {"entry": new_entry()})
    assert fleet.first.call("shop.pay", arguments)["meta"]["replayed"]
    assert len(fleet.runs(arguments["entry"])) == 1


def test_a_flow_runs_to_its_end_and_is_replayed_whole(fleet):
    arguments = {"entry": new_entry()}
    hang_up(fleet, "shop.both", arguments)
    assert fleet.second.call("shop.both", arguments)["meta"]["replayed"]
    assert fleet.runs(arguments["entry"]) == ["one", "two"]


def test_a_grpc_caller_whose_deadline_passes_is_not_given_a_second_write(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 3000}
    request = message("CallRequest")(skill="shop.pay", arguments=json.dumps(arguments).encode())
    earlier_notices = notices(fleet)
    with open_channel(fleet.first.address) as channel, pytest.raises(grpc.RpcError):
        grpc.channel_ready_future(channel).result()
        call = channel.unary_unary("/skillway.v1.SkillRouter/Call")
        call(request.SerializeToString(), metadata=list(bearer(AGENT).items()), timeout=1)
    wait_until_known_everywhere(fleet, earlier_notices)
    repeat = fleet.second.call("shop.pay", arguments)
    assert (repeat["error"], repeat["meta"]["replayed"]) == ("outcome_unknown", True)
    assert len(fleet.runs(arguments["entry"])) == 1


def test_if_the_router_dies_too_the_repeat_is_told_that_the_outcome_is_unknown(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 20_000}
    doomed = fleet.start_router()
    hang_up(fleet, "shop.pay", arguments, doomed)
    doomed.process.kill_and_wait()
    assert fleet.second.outcome("shop.pay", arguments) == "outcome_unknown"
    assert len(fleet.runs(arguments["entry"])) == 1
