"""Consumers' say in a release that may break them."""

import base64
import hmac
import json
from datetime import datetime, timedelta

import pytest

from harness.callers import key_of
from harness.cli import run_skillway
from harness.servers import Response
from harness.waiting import until
from releases_support import WEBHOOK_KEY, Fleet, actions, breaking, contract


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, routers=2)


class Receiver:
    """A consumer's webhook, which fails its first few deliveries."""

    def __init__(self, failures=0):
        self.failures = failures
        self.requests = []

    def __call__(self, request):
        self.requests.append((request.headers, request.body))
        return Response({}, status=503 if len(self.requests) <= self.failures else 200)

    def notice(self):
        until(lambda: len(self.requests) > self.failures, patience=30)
        return json.loads(self.requests[-1][1])


def is_signed(headers, body):
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    return headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(WEBHOOK_KEY, signed, "sha256")).decode()


def register(fleet, name, skill, receiver=None):
    webhook = ["--webhook", fleet.url_for(receiver)] if receiver else []
    fleet.cli("consumer", "add", name, "--skills", skill, *webhook)


def serve_both(fleet, skill):
    return fleet.serve(contract(skill, "1.0.0")), fleet.serve(breaking(skill))


def start(fleet, skill, *flags, to="2.0.0", status=0):
    report = fleet.report("rollout", "start", skill, "--to", to, "--percent", "100", *flags, status=status)
    fleet.settled(skill, held=report["held"], canary=report["canary"])
    return report


def moment(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def test_a_breaking_change_goes_through_notice_acceptance_grace_expiry_promotion_and_the_archive(fleet, tmp_path):
    skill = "order.get"
    receiver = Receiver(failures=1)
    old_worker, _ = serve_both(fleet, skill)
    register(fleet, "billing", "order.get", receiver)
    first, second = fleet.routers
    fleet.call(skill, "billing", router=first)
    fleet.call(skill, "billing", router=second)
    fleet.call(skill, "billing", router=second, region="eu")
    fleet.call(skill, "support", router=first)
    # It stays on the old version whatever is released, so it is neither a consumer nor a call that would fail.
    fleet.call(skill, "owner", version="v1")
    until(lambda: len(fleet.logged(skill)) == 5)

    held = start(fleet, skill, status=1)
    assert (held["held"], held["reviews"][0]["waiting_for"]) == ("2.0.0", ["billing", "support"])

    notice = receiver.notice()
    (refused, _), (taken, body) = receiver.requests
    assert all(is_signed(*request) for request in receiver.requests)
    assert not is_signed(taken, body.replace(b"2.0.0", b"1.0.1"))
    assert refused["webhook-id"] == taken["webhook-id"]
    assert (notice["type"], notice["consumer"], notice["skill"]) == ("release.review", "billing", skill)
    assert [consumer["name"] for consumer in notice["consumers"]] == ["billing", "support"]
    assert "X-Skill-Version: v1.0.0" in " ".join(notice["how_to_stay_compatible"])
    (change,) = notice["diff"]["changes"]
    assert (change["kind"], change["where"]) == ("breaking", "arguments.region")
    until(lambda: fleet.rollout(skill)["reviews"][0]["logged_calls"]["checked"] >= 4)
    assert fleet.rollout(skill)["reviews"][0]["logged_calls"] == {"checked": 4, "would_fail": 3}
    assert fleet.rollout(skill)["reviews"][0]["consumers"][0]["logged_calls"] == {"checked": 3, "would_fail": 2}

    accepted = fleet.report("consumer", "accept", skill, caller="billing")
    assert (accepted["started"], accepted["waiting_for"]) == (False, ["support"])
    assert fleet.versions_reached(skill, "billing") == {"1.0.0"}

    assert fleet.report("consumer", "grace", skill, "--for", "8s", caller="support")["started"]
    fleet.settled(skill, canary="2.0.0")
    assert fleet.versions_reached(skill, "support") == {"1.0.0"}
    assert "grace" in fleet.call(skill, "support")["meta"]["notice"]
    assert fleet.versions_reached(skill, "billing") == {"2.0.0"}

    fleet.settled(skill, graces=[])
    assert fleet.versions_reached(skill, "support") == {"2.0.0"}

    fleet.cli("rollout", "promote", skill, "--reason", "everyone has moved")
    fleet.settled(skill, state="promoted", stable="2.0.0")
    assert fleet.call(skill, "support")["error"] == "invalid_parameters"

    fleet.cli("contract", "archive", cwd=tmp_path)
    old_worker.terminate()
    fleet.cli("contract", "retire", skill, "1.0.0", cwd=tmp_path)
    assert "retired" in fleet.call(skill, version="v1.0.0")["detail"]
    run_skillway("contract", "archive", "--check", cwd=tmp_path)
    archived = run_skillway("contract", "diff", f"{skill}@1.0.0", f"{skill}@2.0.0", "--json", cwd=tmp_path, status=1)
    assert json.loads(archived.stdout) == notice["diff"]

    events = fleet.history(skill)
    assert actions(events) == [
        ("owner", "notify"),
        ("owner", "hold"),
        ("billing", "accept"),
        ("support", "grace"),
        ("router", "start"),
        ("router", "grace_ended"),
        ("owner", "promote"),
        ("owner", "retire"),
    ]
    assert "everyone has moved" in events[6]["detail"]
    assert abs(moment(notice["due"]) - moment(events[0]["time"]) - timedelta(hours=24)) < timedelta(seconds=1)
    assert len(receiver.requests) == 2


def test_grace_outlasts_promotion_and_keeps_the_old_version_and_its_tool(fleet):
    skill = "order.graced"
    serve_both(fleet, skill)
    register(fleet, "support", skill)
    start(fleet, skill, status=1)
    assert "7 days" in fleet.cli("consumer", "grace", skill, "--for", "8d", caller="support", status=1).stderr
    fleet.cli("consumer", "grace", skill, caller="support")
    fleet.cli("rollout", "promote", skill)
    fleet.settled(skill, stable="2.0.0")

    def required(caller):
        tools = fleet.routers[0].get("/v1/tools", token=key_of(caller), format="mcp").json()["tools"]
        return next(tool["inputSchema"]["required"] for tool in tools if tool["name"] == "order_graced")

    assert fleet.versions_reached(skill, "support") == {"1.0.0"}
    assert fleet.versions_reached(skill, "support", version="v2") == {"2.0.0"}
    assert (required("support"), required("billing")) == (["order"], ["order", "region"])
    assert "grace" in fleet.cli("contract", "retire", skill, "1.0.0", "--force", status=1).stderr

    fleet.cli("consumer", "accept", skill, caller="support")
    fleet.settled(skill, graces=[])
    assert fleet.versions_reached(skill, "support") == {"2.0.0"}


def test_a_consumer_under_grace_is_told_when_its_version_has_stopped(fleet):
    skill = "order.stranded"
    old_worker, _ = serve_both(fleet, skill)
    register(fleet, "support", skill)
    start(fleet, skill, status=1)
    fleet.cli("consumer", "grace", skill, caller="support")
    old_worker.terminate()
    until(lambda: not fleet.instances(skill)["1.0.0"])
    reply = fleet.call(skill, "support", region="eu")
    assert reply["error"] == "unavailable" and "grace" in reply["detail"]


def test_silence_past_the_deadline_is_not_consent(fleet):
    skill = "order.silent"
    serve_both(fleet, skill)
    register(fleet, "billing", skill)
    start(fleet, skill, status=1)

    fleet.age_review(skill, "2.0.0", timedelta(hours=25))
    until(lambda: all(fleet.rollout(skill, it)["reviews"][0]["overdue"] for it in fleet.routers))
    assert start(fleet, skill, status=1)["held"] == "2.0.0"
    assert "held" in fleet.cli("rollout", "promote", skill, "--force", status=1).stderr
    assert "were due" in fleet.cli("rollout", "status", skill).stdout
    assert fleet.versions_reached(skill, "billing") == {"1.0.0"}
    assert "waits for its answer" in fleet.call(skill, "billing")["meta"]["notice"]
    assert fleet.report("consumer", "accept", skill, caller="billing")["started"]


def test_a_rejection_holds_the_release_until_it_is_taken_back(fleet):
    skill = "order.rejected"
    serve_both(fleet, skill)
    register(fleet, "billing", skill)
    register(fleet, "support", skill)
    start(fleet, skill, status=1)
    fleet.cli("consumer", "reject", skill, "--note", "we have no region", caller="support")
    assert fleet.report("consumer", "accept", skill, caller="billing")["waiting_for"] == ["support"]
    assert start(fleet, skill, status=1)["held"] == "2.0.0"
    assert "we have no region" in fleet.cli("rollout", "status", skill).stdout
    assert fleet.versions_reached(skill, "billing") == {"1.0.0"}
    assert fleet.report("consumer", "accept", skill, caller="support")["started"]


def test_a_consumer_learns_the_answers_of_others_but_not_their_notes(fleet):
    skill = "order.private"
    receiver = Receiver(failures=1)
    serve_both(fleet, skill)
    register(fleet, "billing", skill, receiver)
    register(fleet, "support", skill)
    start(fleet, skill, status=1)
    fleet.cli("consumer", "reject", skill, "--note", "for the owner", caller="support")
    (pending,) = [it for it in fleet.report("consumer", "pending", caller="billing")["reviews"] if it["skill"] == skill]
    assert pending["consumers"][1] == {"name": "support", "answer": "reject"}
    assert receiver.notice()["consumers"][1].keys() == {"name", "answer"}


def test_only_a_consumer_or_an_admin_answers_for_it(fleet):
    skill = "order.proxied"
    serve_both(fleet, skill)
    register(fleet, "billing", skill)
    start(fleet, skill, status=1)
    by_another = fleet.report("consumer", "accept", skill, "--as", "billing", caller="support", status=1)
    assert by_another["error"] == "permission_denied"
    fleet.cli("consumer", "accept", skill, caller="support", status=1)
    assert fleet.report("consumer", "accept", skill, "--as", "billing")["started"]
    assert ("owner", "accept") in actions(fleet.history(skill))


def test_an_override_goes_ahead_is_recorded_and_still_tells_the_consumer(fleet):
    skill = "order.overridden"
    receiver = Receiver()
    serve_both(fleet, skill)
    register(fleet, "billing", skill, receiver)
    blank = fleet.cli("rollout", "start", skill, "--to", "2.0.0", "--percent", "100", "--override", " ", status=1)
    assert "reason" in blank.stderr

    assert start(fleet, skill, "--override", "a data leak")["state"] == "running"
    assert fleet.versions_reached(skill, "billing") == {"2.0.0"}
    (event,) = [event for event in fleet.history(skill) if event["action"] == "override"]
    assert (event["by"], event["detail"]) == ("owner", "without billing; a data leak")
    assert receiver.notice()["overridden"] and receiver.notice()["released"]

    fleet.cli("rollout", "promote", skill)
    fleet.cli("rollout", "rollback", skill)
    assert start(fleet, skill, status=1)["held"] == "2.0.0"


def test_unpinned_callers_on_any_router_become_consumers_and_pinned_ones_do_not(fleet):
    skill = "order.learned"
    serve_both(fleet, skill)
    fleet.call(skill, "support", version="v1", router=fleet.routers[1])
    fleet.call(skill, "reports", router=fleet.routers[1])
    consumers = until(lambda: fleet.report("consumer", "list", skill)["consumers"])
    assert [(it["name"], it["registered"]) for it in consumers] == [("reports", False)]
    assert start(fleet, skill, status=1)["reviews"][0]["waiting_for"] == ["reports"]


def test_a_consumer_who_arrives_during_the_hold_is_asked_too(fleet):
    skill = "order.joined"
    serve_both(fleet, skill)
    register(fleet, "billing", skill)
    start(fleet, skill, status=1)
    fleet.call(skill, "support")
    accepted = fleet.report("consumer", "accept", skill, caller="billing")
    assert (accepted["started"], accepted["waiting_for"]) == (False, ["support"])


def test_a_removed_consumer_no_longer_holds_the_release(fleet):
    skill = "order.left"
    serve_both(fleet, skill)
    register(fleet, "departed", skill)
    start(fleet, skill, status=1)
    fleet.cli("consumer", "remove", "departed")
    assert start(fleet, skill)["state"] == "running"


def test_a_compatible_change_is_held_only_on_request_and_rollback_ends_the_hold(fleet):
    skill = "order.reworded"
    fleet.serve(contract(skill, "1.0.0"))
    fleet.serve(contract(skill, "1.0.1", description="Finds an order."))
    register(fleet, "billing", skill)
    assert start(fleet, skill, "--ask", to="1.0.1", status=1)["held"] == "1.0.1"
    assert fleet.report("rollout", "rollback", skill)["held"] is None
    assert start(fleet, skill, to="1.0.1")["state"] == "running"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--webhook", "127.0.0.1/hook"], "http://"),
        (["--webhook", "http://billing:hunter2@127.0.0.1/hook"], "credential"),
        (["--webhook", "http://127.0.0.1/hook", "--secret-env", "NOT_SET"], "NOT_SET"),
    ],
)
def test_a_webhook_that_could_not_be_used_safely_is_refused(fleet, flags, complaint):
    assert complaint in fleet.cli("consumer", "add", "unsound", "--skills", "none.*", *flags, status=1).stderr
    assert "unsound" not in fleet.cli("consumer", "list").stdout
