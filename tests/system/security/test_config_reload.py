"""The config file changes under a running router."""

import hashlib
from functools import partial

import pytest
from rig import SKILLWAY, Processes, run
from security_support import DOORS, Router, callers, contract, key, lab_worker, logged, traffic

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
def router(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("reload")) as start:
        router = Router(start, SOUND, "router", "--worker", lab_worker(start, [contract("shop.buy")]).address())
        router.until_served("shop.buy", key("steady"))
        yield router


def load(router):
    return traffic(*[partial(router.outcome, door, "shop.buy", key("steady"), {"sleep_ms": 100}) for door in DOORS])


def test_callers_come_change_and_go_with_no_call_dropped(router):
    def outcomes():
        return [router.outcome("http", "shop.buy", secret) for secret in ["first", "second"]]

    with load(router):
        router.reload(SOUND + hashed("guest", "first"))
        assert outcomes() == ["ok", "unauthenticated"]
        router.reload(SOUND + hashed("guest", "second") + "read_only = true")
        assert outcomes() == ["unauthenticated", "permission_denied"]
        router.reload(SOUND)
        assert outcomes() == ["unauthenticated"] * 2


def test_a_scope_that_an_operator_adds_is_needed_at_once(router):
    router.reload(SOUND + '[skills."shop.*"]\nscopes = ["money"]')
    assert router.outcome("http", "shop.buy", key("steady")) == "permission_denied"
    router.reload(SOUND)
    assert router.outcome("http", "shop.buy", key("steady")) == "ok"


def test_a_bad_file_keeps_the_old_one_and_says_why(router):
    def flaw():
        return router.get("/v1/admin/status", key("admin")).json()["config_error"]

    with load(router):
        for text, why in FLAWS.items():
            assert why in router.reload(text)
            assert why in flaw()
            assert router.outcome("http", "shop.buy", None) == "unauthenticated"
        router.config.unlink()
        logged(router.process, "keeping the old configuration.*No such file")
    status = run(SKILLWAY, "status", "--router", router.url, "--token", key("admin"))
    assert "No such file" in status.stdout
    assert "reloaded" in router.reload(SOUND)
    assert flaw() is None
    written = router.process.log.read_text() + router.call_log.read_text()
    assert PASTED not in written and key("steady") not in written


def test_a_caller_may_have_two_keys_while_one_replaces_the_other(router):
    router.reload(callers(admin="admin = true") + hashed("steady", "next") + 'key_env = "KEY_STEADY"')
    assert [router.get("/v1/me", it).json()["name"] for it in ["next", key("steady")]] == ["steady"] * 2
    router.reload(SOUND)
