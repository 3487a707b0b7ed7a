"""The config file changes under a running router."""

import hashlib
from functools import partial

import pytest

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.client import DOORS
from harness.router import Router
from harness.traffic import unbroken_traffic
from harness.workers import start_lab_worker
from security_support import contract

SOUND = callers(admin="admin = true", steady="")
PASTED = "sk-pasted-by-mistake-0123456789"
NEW = '[[callers]]\nname = "new"\n'
FLAWS = {
    SOUND + "[[callers]\n": "line 9",
    SOUND + NEW + f'key = "{PASTED}"': "unknown field `key`",
    SOUND + NEW + f'key_env = "{PASTED}"': "is not set",
    SOUND + NEW + f'key_sha256 = "{PASTED}"': "64 hex digits",
    SOUND + NEW + f'scopes = "{PASTED}"': "line 11",
    SOUND + NEW + 'key_env = "KEY_STEADY"': "same key",
    SOUND + NEW + 'skills = ["*.look"]': "only at its end",
    "": "open to anyone",
}


def hashed(name, secret):
    return f'[[callers]]\nname = "{name}"\nkey_sha256 = "{hashlib.sha256(secret.encode()).hexdigest()}"\n'


@pytest.fixture(scope="module")
def router(module_processes):
    router = Router(
        module_processes,
        workers=[start_lab_worker(module_processes, [contract("shop.buy")])],
        config=SOUND,
        log_calls=True,
    )
    router.wait_until_callable("shop.buy", token=key_of("steady"))
    return router


def load(router):
    slow_call = partial(router.outcome, "shop.buy", {"sleep_ms": 100}, token=key_of("steady"))
    return unbroken_traffic(*[partial(slow_call, door=door) for door in DOORS])


def test_callers_come_change_and_go_with_no_call_dropped(router):
    def outcomes():
        return [router.outcome("shop.buy", token=secret) for secret in ["first", "second"]]

    with load(router):
        router.reload(SOUND + hashed("guest", "first"))
        assert outcomes() == ["ok", "unauthenticated"]
        router.reload(SOUND + hashed("guest", "second") + "read_only = true")
        assert outcomes() == ["unauthenticated", "permission_denied"]
        router.reload(SOUND)
        assert outcomes() == ["unauthenticated"] * 2


def test_a_scope_that_an_operator_adds_is_needed_at_once(router):
    router.reload(SOUND + '[skills."shop.*"]\nscopes = ["money"]')
    assert router.outcome("shop.buy", token=key_of("steady")) == "permission_denied"
    router.reload(SOUND)
    assert router.outcome("shop.buy", token=key_of("steady")) == "ok"


def test_a_bad_file_keeps_the_old_one_and_says_why(router):
    def flaw():
        return router.get("/v1/admin/status", token=key_of("admin")).json()["config_error"]

    with load(router):
        for text, why in FLAWS.items():
            assert why in router.reload(text)
            assert why in flaw()
            assert router.outcome("shop.buy") == "unauthenticated"
        router.config_file.unlink()
        router.process.wait_for_log("keeping the old configuration.*No such file")
    status = run_skillway("status", "--router", router.url, "--token", key_of("admin"))
    assert "No such file" in status.stdout
    assert "reloaded" in router.reload(SOUND)
    assert flaw() is None
    written = router.process.log.read_text() + router.call_log.read_text()
    assert PASTED not in written and key_of("steady") not in written


def test_a_caller_may_have_two_keys_while_one_replaces_the_other(router):
    router.reload(callers(admin="admin = true") + hashed("steady", "next") + 'key_env = "KEY_STEADY"')
    assert [router.get("/v1/me", token=it).json()["name"] for it in ["next", key_of("steady")]] == ["steady"] * 2
    router.reload(SOUND)
