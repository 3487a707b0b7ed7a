"""A say in releases and in the marketplace is the caller's, and does not come with a user's own token."""

import pytest

from harness.callers import callers, key_of
from harness.etcd import Etcd
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker
from security_issuer import issuer, keys_in_a_file, token
from security_support import contract

NEEDS_A_REGION = {"type": "object", "properties": {"region": {"type": "string"}}, "required": ["region"]}
ANA = token(azp="app", sub="ana")
THE_APP_ITSELF = token(azp="app", sub="app")


@pytest.fixture(scope="module")
def router(module_processes):
    etcd = Etcd(module_processes)
    settings = 'users = true\nclaims = { admin = "admin" }'
    config = callers(admin="admin = true") + issuer(keys_in_a_file(module_processes.folder), more=settings)
    router = Router(module_processes, *etcd.flags, config=config, token=key_of("admin"))
    start_lab_worker(module_processes, [contract("shop.look"), contract("shop.buy")], *etcd.flags)
    build = ["--deployment", "crm", "--build", "b1"]
    start_lab_worker(module_processes, [contract("crm.find")], *etcd.flags, *build, bare=True)
    for skill in ["shop.look", "crm.find"]:
        router.wait_until_callable(skill, token=ANA)
    return router


def test_only_the_clients_own_token_answers_a_review(router):
    until(lambda: router.get_json("/v1/admin/consumers", skill="shop.look")["consumers"], "the consumer")
    breaking = contract("shop.look", version="2.0.0", input_schema=NEEDS_A_REGION)
    router.post("/v1/admin/contracts", {"contract": breaking})
    until(lambda: router.get_json("/v1/reviews", token=THE_APP_ITSELF)["reviews"], "the review")

    for answer in ["accept", "reject", "grace"]:
        assert router.post("/v1/reviews/shop.look", {"answer": answer}, token=ANA).status_code == 403
    assert router.post("/v1/reviews/shop.look", {"answer": "reject"}, token=THE_APP_ITSELF).status_code == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/deployments/crm/review", {"answer": "accept"}),
        ("/v1/market/skills/shop.look/rate", {"stars": 1}),
        ("/v1/market/skills/shop.look/report-drift", {"version": "1.0.0", "note": "It has changed."}),
        ("/v1/market/submissions", {"name": "New", "description": "", "contract": contract("shop.new"), "report": {}}),
    ],
    ids=["deployment", "rating", "drift", "submission"],
)
def test_a_users_token_is_refused_where_its_clients_is_not(router, path, body):
    assert router.post(path, body, token=ANA).status_code == 403
    assert router.post(path, body, token=THE_APP_ITSELF).status_code != 403


def test_what_a_user_does_as_an_admin_is_recorded_under_both_names(router):
    admin = token(azp="app", sub="ben", admin=True)
    router.post_json("/v1/admin/disabled", {"pattern": "shop.buy", "reason": "A test."}, token=admin)
    until(lambda: "ben through corp/app" in router.get("/v1/admin/disabled").text, "the switch to name the user")
