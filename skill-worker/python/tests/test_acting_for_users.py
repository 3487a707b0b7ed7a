"""Both clients naming a user, and the skill learning who it is."""

from contextlib import closing
from pathlib import Path

import pytest

from harness.callers import callers, key_of
from harness.router import Router
from harness.waiting import PATIENCE
from harness.workers import start_python_worker
from sdk_support import BlockingAsyncClient, failure, raised
from skillway import Client

SKILLS = Path(__file__).with_name("user_skills.py")


@pytest.fixture(scope="module")
def router(module_processes):
    worker = start_python_worker(module_processes, SKILLS)
    config = callers(bot="acts_for_users = true", plain="")
    router = Router(module_processes, workers=[worker], config=config, log_calls=True)
    router.wait_until_callable("u.who", token=key_of("bot"))
    return router


@pytest.fixture(params=[Client, BlockingAsyncClient], ids=["sync", "async"])
def connect(request, processes, router):
    def connect(caller="bot", **settings):
        return processes.enter_context(closing(request.param(router.url, token=key_of(caller), **settings)))

    return connect


def test_a_skill_sees_the_user_and_the_session_or_none(connect):
    client = connect()
    assert client.call("u.who", user="Zoë 李", session="s-1").result == {"user": "Zoë 李", "session": "s-1"}
    assert client.call("u.who").result == {"user": None, "session": None}


def test_a_calls_own_user_takes_the_place_of_the_clients(connect):
    client = connect(user="Zoë")
    assert [client.call("u.who", user=user).result["user"] for user in [None, "ben", None]] == ["Zoë", "ben", "Zoë"]


def test_a_caller_without_the_right_is_refused(connect):
    error = failure(connect("plain"), "u.who", user="ana")
    assert (error.error, error.executed) == ("permission_denied", "no")


@pytest.mark.parametrize("name", ["", " ana", "ana ", "ana\n", "a\x00b"])
def test_a_name_that_a_header_cannot_carry_is_not_sent(router, name):
    with pytest.raises(ValueError, match="a user must have a name"):
        Client(router.url, user=name)
    with Client(router.url) as client, pytest.raises(ValueError, match="a user must have a name"):
        client.call("u.who", user=name)


def test_waiting_for_a_pending_call_keeps_its_user(connect):
    assert connect().call("u.who", user="ana", respond_async=True, wait=PATIENCE).result["user"] == "ana"


def test_a_pending_call_is_fetched_and_cancelled_for_its_user(connect):
    client = connect()
    call_id = failure(client, "u.asks_first", user="ana").call_id
    for other in ["ben", None]:
        assert raised(client.result, call_id, user=other).error == "call_not_found"
        assert raised(client.cancel, call_id, user=other).error == "call_not_found"
    assert raised(client.result, call_id, user="ana").state == "awaiting_approval"
    assert client.cancel(call_id, user="ana")["cancelled"]


def test_feedback_on_a_call_is_given_for_its_user(connect, router):
    client = connect()
    call_id = client.call("u.who", user="ana").meta["call_id"]
    client.feedback(call_id=call_id, right_skill=True, user="ana")
    line = router.process.until(
        lambda: next((line for line in router.logged_calls() if "feedback" in line and call_id in str(line)), None),
        "the feedback in the call log",
    )
    assert line["user"] == "ana"
