"""The mark of a wrapped server's resources or prompts does not hide an ordinary skill from operators."""

from harness.contracts import skill_id
from harness.router import Router
from harness.workers import start_lab_worker
from security_support import contract

MARK = {"x-mcp": {"part": True}}


def test_a_skill_that_only_claims_to_be_part_of_a_server_is_listed(processes):
    contracts = [contract("shop.pay", **MARK), contract("shop.look", effect="read", **MARK)]
    router = Router(processes, workers=[start_lab_worker(processes, contracts, bare=True)])
    router.wait_until_callable("shop.pay")
    assert {skill["id"] for skill in router.get_json("/v1/skills")["skills"]} == set(map(skill_id, contracts))
    assert router.get_json("/v1/admin/status")["writes_without_idempotency"] == ["shop.pay"]
