"""A flow's step in another domain needs the caller's own right to it, or an operator's grant to that flow."""

import pytest

from harness.callers import callers, key_of
from harness.client import DOORS
from harness.router import Router
from harness.workers import start_lab_worker
from security_support import contract


def flow(skill, *steps):
    """A step is a skill's name, or the step's own keys."""
    described = [{"skill": step} if isinstance(step, str) else step for step in steps]
    return contract(skill, flow={"steps": [{"id": f"s{number}"} | step for number, step in enumerate(described)]})


MISSING = {"order": "missing"}
CONTRACTS = [
    contract("shop.buy"),
    contract("stock.count", effect="read"),
    contract("mail.send"),
    contract("mail.purge"),
    contract("mail.bill", permissions={"scopes": ["money"]}),
    contract("mail.queue", internal=True),
    flow("mail.digest", "mail.purge"),
    flow("mail.relay", "stock.count"),
    flow("shop.at_home", "shop.buy"),
    flow("shop.abroad", "shop.buy", "mail.send"),
    flow("shop.by_alias", "mail_send"),
    flow("shop.never", "shop.buy", {"skill": "mail.send", "when": "false"}),
    flow("shop.undoes", {"skill": "shop.buy", "undo": {"skill": "mail.send"}}),
    flow("shop.nests", "shop.abroad"),
    flow("shop.to_internal", "mail.queue"),
    flow("shop.granted", "shop.buy", "mail.send"),
    flow(
        "shop.granted_undo",
        {"skill": "shop.buy", "undo": {"skill": "mail.send"}},
        {"skill": "shop.buy", "arguments": MISSING},
    ),
    flow("shop.granted_too_little", "mail.send", "mail.purge"),
    flow("shop.granted_but_scoped", "mail.bill"),
    flow("shop.granted_but_nests", "shop.abroad"),
    flow("shop.granted_a_flow", "mail.digest"),
    flow("shop.granted_a_relay", "mail.relay"),
    flow("shop.nests_a_granted", "shop.granted"),
]
CALLERS = callers(admin="admin = true", narrow='skills = ["shop.*"]', wide='skills = ["shop.*", "mail.*"]')
GRANTS = """
[skills."shop.granted*"]
may_call = ["mail.send", "mail.bill", "mail.digest", "mail.relay"]
"""
NEED_A_RIGHT = ["shop.abroad", "shop.by_alias", "shop.never", "shop.undoes", "shop.nests", "shop.to_internal"]


@pytest.fixture(scope="module")
def router(module_processes):
    worker = start_lab_worker(module_processes, CONTRACTS)
    router = Router(module_processes, workers=[worker], config=CALLERS + GRANTS)
    router.wait_until_callable("shop.nests_a_granted", token=key_of("admin"))
    return router


def runs(router):
    return router.call("lab.control", token=key_of("admin"))["result"]["runs"]


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("skill", NEED_A_RIGHT)
def test_only_a_caller_with_its_own_right_gets_through_and_others_start_nothing(router, door, skill):
    earlier = runs(router)
    assert router.outcome(skill, door=door, token=key_of("narrow")) == "permission_denied"
    assert runs(router) == earlier
    assert router.outcome(skill, door=door, token=key_of("wide")) == "ok"


def test_the_refusal_names_the_step_and_the_remedy(router):
    reply = router.call("shop.abroad", token=key_of("narrow"))
    assert reply["executed"] == "no"
    assert all(word in reply["detail"] for word in ["mail.send", "shop.abroad", "may_call"])


@pytest.mark.parametrize(
    ("skill", "outcome"),
    [
        ("shop.at_home", "ok"),
        ("shop.granted", "ok"),
        ("shop.nests_a_granted", "ok"),
        # The inner flow's own domain comes with it, but no third one.
        ("shop.granted_a_flow", "ok"),
        ("shop.granted_a_relay", "permission_denied"),
        ("shop.granted_too_little", "permission_denied"),
        ("shop.granted_but_scoped", "permission_denied"),
        ("shop.granted_but_nests", "permission_denied"),
        ("mail.send", "permission_denied"),
    ],
)
def test_a_grant_opens_only_the_named_skills_and_only_to_that_flow(router, skill, outcome):
    assert router.outcome(skill, token=key_of("narrow")) == outcome


def test_a_grant_covers_an_undo(router):
    reply = router.call("shop.granted_undo", token=key_of("narrow"))
    assert (reply["error"], reply["undone_steps"]) == ("order_not_found", ["s0"])


def test_a_flow_that_would_be_refused_is_not_listed(router):
    listed = {skill["id"] for skill in router.get_json("/v1/skills", token=key_of("narrow"))["skills"]}
    assert "shop.granted" in listed
    assert listed.isdisjoint(NEED_A_RIGHT)


def test_a_grant_ends_with_the_reload_that_removes_it_even_for_a_replay(router):
    def call():
        return router.call("shop.granted", token=key_of("narrow"), headers={"idempotency-key": "once"})

    assert call()["ok"]
    router.reload(CALLERS)
    try:
        router.process.until(lambda: router.outcome("shop.granted", token=key_of("narrow")) != "ok", "the reload")
        assert call()["error"] == "permission_denied"
    finally:
        router.reload(CALLERS + GRANTS)
        router.wait_until_callable("shop.granted", token=key_of("narrow"))
