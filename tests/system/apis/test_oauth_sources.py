"""An HTTP source that wants tokens by OAuth's client credentials grant."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from apis_support import CLIENT_SECRET, ONE_ATTEMPT, Vendor, form_of, serve_contracts, token_of, write_contracts
from harness.cli import run_skillway
from harness.contracts import contract
from harness.ports import free_address
from harness.servers import Response
from harness.waiting import PATIENCE, until

ENVIRONMENT = {"CLIENT_SECRET": CLIENT_SECRET}
BROKEN_TOKEN_ENDPOINTS = {
    "failing": Response(status=503),
    "refusing": Response({"error": "invalid_client"}, status=401),
    "tokenless": Response(b"<html>Maintenance</html>"),
    "garbled": Response({"access_token": "two\nlines"}),
}


@pytest.fixture(scope="module")
def vendors():
    """Each test has its own, by the name of the skill that calls it."""
    names = ["shared", "early", "revoked", "never_content", "body_only", "hanging", "slow", "recovering"]
    with ExitStack() as stack:
        yield {name: stack.enter_context(Vendor()) for name in [*names, *BROKEN_TOKEN_ENDPOINTS, "unreachable"]}


@pytest.fixture(scope="module")
def router(module_processes, vendors, api):
    api.replies = {"/backup": Response({"from": "backup"})}
    contracts = []
    for name, vendor in vendors.items():
        for verb, method in [("read", "GET"), ("write", "POST")]:
            source = vendor.endpoint(method=method)
            if name == "unreachable":
                source["auth"]["oauth2"]["token_url"] = f"http://{free_address()}/token"
            if name == "hanging":
                source["timeout_ms"] = 300
            backup = {"url": f"{api.url}/backup", "method": method}
            contracts.append(contract(f"{name}.{verb}", endpoints=[source], **ONE_ATTEMPT))
            contracts.append(contract(f"{name}.{verb}_or_backup", endpoints=[source, backup], **ONE_ATTEMPT))
    return serve_contracts(module_processes, contracts, env=ENVIRONMENT)


def test_concurrent_calls_of_two_skills_share_one_token(router, vendors):
    vendor = vendors["shared"]
    with ThreadPoolExecutor(16) as pool:
        outcomes = set(pool.map(router.outcome, ["shared.read", "shared.write"] * 16))

    assert outcomes == {"ok"}
    (asked,) = vendor.token_requests()
    assert form_of(asked) == [("grant_type", "client_credentials"), ("scope", "rates labels")]
    assert [token_of(request) for request in vendor.api_requests()] == vendor.issued * 32


def test_a_token_is_renewed_before_it_ends_and_calls_do_not_wait_for_that(router, vendors):
    vendor = vendors["early"]
    vendor.claims = 8
    assert router.outcome("early.read") == "ok"
    may_issue = threading.Event()
    vendor.token_endpoint = lambda request: may_issue.wait(PATIENCE) and vendor.issue_token(request)

    def call_and_give_token():
        assert router.outcome("early.read") == "ok"
        return token_of(vendor.api_requests()[-1])

    # A call that waited for the new token would not come back here, with the old one, while it is held up.
    until(lambda: call_and_give_token() and len(vendor.token_requests()) == 2, "the renewal to start")
    assert len(vendor.issued) == 1
    may_issue.set()

    until(lambda: call_and_give_token() != vendor.issued[0], "the new token to be used")
    assert len(vendor.issued) == 2


def test_after_a_401_a_write_is_sent_once_more_with_a_new_token(router, vendors):
    vendor = vendors["revoked"]
    assert router.outcome("revoked.write") == "ok"
    vendor.revoke_tokens()

    assert router.outcome("revoked.write", {"order": 7}) == "ok"

    old, new = vendor.issued
    sent = [(token_of(request), request.json(), request.status) for request in vendor.api_requests()[1:]]
    assert sent == [(old, {"order": 7}, 401), (new, {"order": 7}, 200)]


def test_a_source_that_refuses_a_new_token_too_has_failed(router, vendors):
    vendor = vendors["never_content"]
    vendor.lasts = -1
    reply = router.call("never_content.write")
    assert "401" in reply["detail"]
    assert reply["executed"] == "no"
    assert len(vendor.api_requests()) == 2
    assert router.call("never_content.write_or_backup")["result"] == {"from": "backup"}


def test_a_server_that_wants_the_credentials_in_the_body_gets_them_there_from_then_on(router, vendors):
    vendor = vendors["body_only"]

    def refuse_basic_authentication(request):
        if "authorization" in request.headers:
            return Response({"error": "invalid_request"}, status=400)
        return vendor.issue_token(request)

    vendor.token_endpoint = refuse_basic_authentication
    assert router.outcome("body_only.read") == "ok"
    vendor.revoke_tokens()
    assert router.outcome("body_only.read") == "ok"
    assert [request.status for request in vendor.token_requests()] == [400, 200, 200]


@pytest.mark.parametrize("verb", ["read", "write"])
@pytest.mark.parametrize("name", [*BROKEN_TOKEN_ENDPOINTS, "unreachable"])
def test_the_backup_answers_while_there_is_no_token(router, vendors, name, verb):
    vendors[name].token_endpoint = lambda _: BROKEN_TOKEN_ENDPOINTS[name]
    reply = router.call(f"{name}.{verb}_or_backup")
    assert reply.get("result") == {"from": "backup"}, reply
    assert reply["meta"]["path"] == "degraded"
    assert vendors[name].api_requests() == []


def test_the_backup_answers_a_write_while_the_token_endpoint_hangs(router, vendors):
    is_over = threading.Event()
    vendors["hanging"].token_endpoint = lambda _: is_over.wait(PATIENCE) and Response(status=503)
    reply = router.call("hanging.write_or_backup")
    is_over.set()
    assert reply.get("result") == {"from": "backup"}, reply


def test_a_slow_token_and_a_hung_source_leave_the_backup_its_time(router, vendors):
    """Of the call's 4 s, the first source has 2 s for both tokens and both requests."""
    vendor = vendors["slow"]
    is_over = threading.Event()

    def issue_slowly(request):
        is_over.wait(1.5)
        return vendor.issue_token(request)

    def refuse_and_then_hang(_):
        if len(vendor.api_requests()) > 1:
            is_over.wait(PATIENCE)
        return Response(status=401)

    vendor.token_endpoint = issue_slowly
    vendor.serve = refuse_and_then_hang
    reply = router.call("slow.read_or_backup", headers={"X-Skill-Timeout-Ms": "4000"})
    is_over.set()
    assert reply.get("result") == {"from": "backup"}, reply


def test_with_no_backup_the_error_names_the_token_endpoint_until_it_is_back(router, vendors):
    vendor = vendors["recovering"]
    vendor.token_endpoint = lambda _: Response({"error": "invalid_scope"}, status=400)
    reply = router.call("recovering.write")
    assert "token endpoint" in reply["detail"]
    assert "invalid_scope" in reply["detail"]
    assert (reply["executed"], reply["retryable"]) == ("no", True)

    vendor.token_endpoint = vendor.issue_token
    router.wait_until_callable("recovering.write")


def test_a_contract_with_the_secret_written_out_is_refused(tmp_path, vendors):
    source = vendors["shared"].endpoint()
    source["auth"]["oauth2"]["client_secret"] = CLIENT_SECRET
    write_contracts(tmp_path, [contract("shop.rate", endpoints=[source])])
    checked = run_skillway("contract", "check", tmp_path, "--json", status=1)
    findings = json.dumps(json.loads(checked.stdout))
    assert "holds a credential" in findings
    assert CLIENT_SECRET not in findings + checked.stderr
