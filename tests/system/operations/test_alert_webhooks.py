"""Webhooks when a skill changes state, or breaks a promise."""

import base64
import hmac
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cli import run_skillway
from harness.servers import WebServer, failing_at_first
from harness.waiting import until
from harness.workers import start_lab_worker
from operations_support import CappedRouter, contract

SIGNING_KEY = b"the key that signs alerts"
CONFIG = """
[[alerts]]
url_env = "HOOK"
secret_env = "HOOK_SECRET"
skills = ["t.watched"]
"""


def watched(processes, hook, **keys):
    worker = start_lab_worker(processes, [contract("watched", **keys), contract("unwatched")])
    secret = f"whsec_{base64.b64encode(SIGNING_KEY).decode()}"
    return CappedRouter(
        processes, [worker], config=CONFIG, env={"HOOK": f"{hook.url}/hook", "HOOK_SECRET": secret}
    ), worker


def alerts(hook, kind):
    messages = [post.json() for post in hook.requests if post.status == 200]
    assert all(message["skill"] == "t.watched" for message in messages)
    return [message for message in messages if message["type"] == kind]


def test_each_change_of_state_is_told_once_with_its_reason(processes):
    with WebServer() as hook:
        router, worker = watched(processes, hook, capabilities=["uv_index"])
        for count, health in enumerate(["degraded", "healthy"], 1):
            router.call("lab.control", {"health": health})
            until(lambda: router.call("t.watched") and len(alerts(hook, "skill.state")) >= count)  # noqa: B023
        worker.kill()
        until(lambda: router.call("t.watched") and len(alerts(hook, "skill.state")) >= 3)
    told = alerts(hook, "skill.state")
    assert [(it["was"], it["state"]) for it in told] == [
        ("healthy", "degraded"),
        ("degraded", "healthy"),
        ("healthy", "down"),
    ]
    assert told[0]["problems"][0]["reason"] == "degraded: uv_feed_down"
    assert len({post.headers["webhook-id"] for post in hook.requests}) == 3


def test_a_refused_alert_is_sent_again_signed_and_under_the_same_id(processes):
    with WebServer(failing_at_first(1, status=500)) as hook:
        router, worker = watched(processes, hook)
        worker.kill()
        until(lambda: router.call("t.watched") and alerts(hook, "skill.state"))
    first, second = hook.requests
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    signed = f"{second.headers['webhook-id']}.{second.headers['webhook-timestamp']}.".encode() + second.body
    tag = base64.b64encode(hmac.digest(SIGNING_KEY, signed, "sha256")).decode()
    assert second.headers["webhook-signature"] == f"v1,{tag}"


def call_until_told(router, hook, count, arguments):
    with ThreadPoolExecutor(20) as threads:

        def told():
            list(threads.map(lambda _: router.call("t.watched", arguments), range(20)))
            return alerts(hook, "skill.qos")[count - 1 :]

        return until(told)[0]


def test_a_broken_latency_promise_is_told_with_what_was_measured(processes):
    with WebServer() as hook:
        router, _ = watched(processes, hook, qos={"p95_latency_ms": 10})
        alert = call_until_told(router, hook, 1, {"sleep_ms": 50})
    assert (alert["version"], alert["broken"]) == ("1.0.0", ["p95_latency_ms"])
    assert alert["promised"] == {"p95_latency_ms": 10}
    assert alert["measured"]["calls"] >= 50 and alert["measured"]["p95_ms"] >= 50


def test_faults_break_a_promise_until_they_stop(processes):
    with WebServer() as hook:
        router, _ = watched(processes, hook, qos={"availability": "99%", "max_error_rate": 0.01})
        router.call("lab.control", {"mode": "fail"})
        assert call_until_told(router, hook, 1, {})["broken"] == ["max_error_rate", "availability"]
        router.call("lab.control", {"mode": "well"})
        assert call_until_told(router, hook, 2, {})["broken"] == []


@pytest.mark.parametrize(
    ("alert", "why"),
    [('url_env = "HOOK"', "HOOK, which is not set"), ('url = "file:///hook"', "http://"), ("", "url or url_env")],
)
def test_a_router_does_not_start_with_an_alert_that_it_cannot_send(tmp_path, alert, why):
    (tmp_path / "router.toml").write_text(f"[[alerts]]\n{alert}")
    flags = ["--listen", "127.0.0.1:0", "--config", tmp_path / "router.toml"]
    assert why in run_skillway("router", *flags, status=2).stderr
