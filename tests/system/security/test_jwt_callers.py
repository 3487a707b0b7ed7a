"""Callers who bring a JWT, from an issuer on loopback."""

import asyncio
import json
import time

import httpx2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth, handle_protected_resource_response

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.client import DOORS
from harness.contracts import skill_id
from harness.files import write_atomically
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_lab_worker
from security_issuer import ISSUER, KEYS, issuer, jwk, token
from security_support import contract, hidden

OTHER_KEY = ec.generate_private_key(ec.SECP256R1())
CONTRACTS = [
    contract("shop.look", effect="read"),
    contract("shop.buy"),
    contract("shop.ledger", effect="read", permissions={"scopes": ["money"]}),
    contract("shop.mine", effect="read", **hidden("tenant")),
    contract("vault.peek", effect="read"),
]


def who(router, credential):
    reply = router.get("/v1/me", token=credential).json()
    return reply.get("name") or reply["error"]


@pytest.fixture(scope="module")
def router(module_processes):
    keys = {
        "keys": [jwk(algorithm) for algorithm in KEYS] + [jwk("ES256", OTHER_KEY, "for-encryption") | {"use": "enc"}]
    }
    server = module_processes.enter_context(WebServer(lambda _: Response(keys)))
    source = f'jwks_url = "{server.url}/keys"'
    renamed = 'claims = { name = "client_id", scopes = "roles", admin = "https://partner.example/admin" }'
    trusted = 'skills = ["shop.*"]\nclaims = { admin = "admin", inject = "inject" }'
    config = callers(agent="") + issuer(source, more=trusted)
    config += issuer(source, "partner", "https://partner.example", renamed)
    config += issuer(source, "plain", "https://plain.example")
    config += issuer(source, "slow", "https://slow.example", "rate_limit = { per_minute = 0.01 }")
    errand = contract("shop.errand", flow={"steps": [{"id": "look", "skill": "shop.look"}]})
    worker = start_lab_worker(module_processes, [*CONTRACTS, errand])
    router = Router(module_processes, workers=[worker], config=config, log_calls=True)
    router.wait_until_callable("shop.look", token=key_of("agent"))
    return router


@pytest.mark.parametrize("door", DOORS)
def test_a_token_works_at_every_door(router, door):
    outcomes = [router.outcome("shop.look", door=door, token=it) for it in [token(), token(exp=1)]]
    assert outcomes == ["ok", "unauthenticated"]


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "ES384", "EdDSA"])
def test_each_asymmetric_algorithm_is_accepted(router, algorithm):
    assert who(router, token(algorithm, aud=["another", "skillway"])) == "corp/agent"


@pytest.mark.parametrize(
    ("flaw", "says"),
    [
        ({"iss": "https://elsewhere.example"}, "issuer"),
        ({"aud": "another"}, "another audience"),
        ({"aud": None}, "lacks exp or aud"),
        ({"exp": 1}, "has expired"),
        ({"exp": None}, "lacks exp or aud"),
        ({"nbf": 1 << 32}, "not valid yet"),
        ({"sub": None}, "no subject"),
        ({"read_only": "yes"}, "wrong type"),
        ({"skills": 7}, "wrong type"),
        ({"secret": OTHER_KEY}, "not signed by"),
        ({"secret": OTHER_KEY, "kid": "for-encryption"}, "not signed by"),
        ({"algorithm": "HS256"}, "not signed by"),
        ({"algorithm": "HS256", "kid": "RS256"}, "not signed by"),
        ({"algorithm": "none", "kid": "ES256"}, "the token"),
    ],
)
def test_a_flawed_token_is_refused_with_the_reason_and_is_never_quoted(router, flaw, says):
    flawed = token(**flaw)
    response = router.post_call("shop.look", token=flawed)
    assert response.status_code == 401
    assert says in response.json()["detail"]
    assert flawed.split(".")[1] not in response.text + router.process.log.read_text() + router.call_log.read_text()


def test_a_token_that_was_accepted_still_expires(router):
    # 30 s are allowed for clocks that differ.
    fading = token(exp=int(time.time()) - 26)
    assert who(router, fading) == "corp/agent"
    until(lambda: who(router, fading) == "unauthenticated")


def test_claims_become_a_callers_fields(router):
    def allowed(**claims):
        ids = [skill_id(it) for it in CONTRACTS]
        return [it.split(".")[1] for it in ids if router.call(it, token=token(**claims))["ok"]]

    assert allowed() == ["look", "buy"]
    assert allowed(read_only=True) == ["look"]
    assert allowed(scope="other money") == allowed(scp=["money"]) == ["look", "buy", "ledger"]
    assert allowed(skills=["shop.buy", "vault.*"]) == ["buy"]
    assert allowed(skills=[]) == []
    assert router.call("shop.mine", token=token(inject={"tenant": "north"}))["result"]["echo"] == {"tenant": "north"}
    statuses = [router.get("/v1/admin/status", token=token(admin=it)).status_code for it in [None, "true", True]]
    assert statuses == [403, 403, 200]
    assert router.get("/v1/me", token=token(team="sales")).json()["team"] == "sales"


def test_admin_and_inject_count_only_if_the_issuer_names_them(router):
    untrusted = token(iss="https://plain.example", admin=True, inject={"tenant": "north"})
    assert router.get_json("/v1/me", token=untrusted)["admin"] is False
    assert router.get("/v1/admin/status", token=untrusted).status_code == 403
    for door in DOORS:
        assert router.outcome("shop.look", door=door, token=untrusted) == "ok"
        assert router.outcome("shop.mine", door=door, token=untrusted) == "permission_denied"


def test_naming_the_admin_claim_does_not_bring_in_inject(router):
    claims = {"iss": "https://partner.example", "client_id": "app", "https://partner.example/admin": True}
    admin = token(inject={"tenant": "north"}, **claims)
    assert router.get("/v1/admin/status", token=admin).status_code == 200
    assert router.outcome("shop.mine", token=admin) == "permission_denied"


def test_a_renamed_claim_replaces_the_usual_one(router):
    partner = {"iss": "https://partner.example", "client_id": "app"}
    me = router.get("/v1/me", token=token(admin=True, **partner)).json()
    assert (me["name"], me["admin"]) == ("partner/app", False)
    assert router.outcome("shop.ledger", token=token(scope="money", **partner)) == "permission_denied"
    assert router.outcome("shop.ledger", token=token(roles=["money"], **partner)) == "ok"


def test_a_subject_cannot_pass_for_the_caller_of_a_key(router):
    credentials = [key_of("agent"), token(), token(jti="renewed")]
    replies = [router.call("shop.buy", token=it, headers={"idempotency-key": "one"}) for it in credentials]
    assert [bool(reply["meta"].get("replayed")) for reply in replies] == [False, False, True]


def test_an_issuers_rate_is_for_each_subject_whatever_its_token(router):
    tokens = [token(iss="https://slow.example", sub=subject, jti=str(n)) for n, subject in enumerate("aba")]
    assert [router.outcome("shop.look", token=it) for it in tokens] == ["ok", "ok", "rate_limited"]


def test_the_official_mcp_client_finds_the_issuers_from_a_refusal(router):
    async def discover():
        async with httpx2.AsyncClient(trust_env=False) as client:
            url = extract_resource_metadata_from_www_auth(await client.post(f"{router.url}/mcp"))
            assert url.startswith(f"{router.url}/")
            return await handle_protected_resource_response(await client.get(url))

    metadata = asyncio.run(discover())
    assert str(metadata.resource) == f"{router.url}/mcp"
    assert str(metadata.authorization_servers[0]).rstrip("/") == ISSUER
    assert router.get("/.well-known/oauth-protected-resource").json()["resource"] == router.url


def test_the_challenge_says_when_a_token_was_the_trouble(router):
    challenges = [router.post_mcp("tools/list", token=it).headers["www-authenticate"] for it in [None, token(exp=1)]]
    assert ['error="invalid_token"' in it for it in challenges] == [False, True]


def test_behind_a_proxy_the_metadata_names_the_public_url(processes):
    router = Router(processes, config='public_url = "https://skills.example/"\n' + callers(agent=""), log_calls=True)
    path = "/.well-known/oauth-protected-resource/mcp"
    assert f'"https://skills.example{path}"' in router.post_mcp("tools/list").headers["www-authenticate"]
    assert router.get(path).json()["resource"] == "https://skills.example/mcp"


def test_keys_rotate_and_outlast_an_outage_of_their_issuer(processes):
    published = {"status": 503, "keys": [jwk("ES256")]}
    old = token()
    new = token(secret=OTHER_KEY, kid="next")
    unknown = token(kid="unknown")
    with WebServer(lambda _: Response(published, status=published["status"])) as server:
        router = Router(processes, config=issuer(f'jwks_url = "{server.url}/keys"'), log_calls=True)
        assert who(router, old) == "unavailable"
        published["status"] = 200
        until(lambda: who(router, old) == "corp/agent")

        published["keys"] = [jwk("ES256", OTHER_KEY, "next")]
        until(lambda: who(router, new) == "corp/agent")
        assert who(router, old) == "unauthenticated"

        published["status"] = 503
        fetches = len(server.requests)
        began = time.monotonic()
        until(lambda: who(router, unknown) == "unauthenticated" and len(server.requests) > fetches)
        assert len(server.requests) - fetches <= 1 + (time.monotonic() - began) / 2
        assert who(router, token(secret=OTHER_KEY, kid="next", jti="unseen")) == "corp/agent"
        router.process.wait_for_log("keeping the issuer's old keys issuer=corp")


def test_a_key_that_leaves_the_file_takes_its_tokens_along(processes, tmp_path):
    file = tmp_path / "keys.json"
    accepted = token()
    write_atomically(file, json.dumps({"keys": [jwk("ES256")]}))
    router = Router(processes, config=issuer(f'jwks_file = "{file}"'), log_calls=True)
    assert who(router, accepted) == "corp/agent"
    write_atomically(file, json.dumps({"keys": [jwk("RS256")]}))
    until(lambda: who(router, accepted) == "unauthenticated")


def test_an_issuer_needs_one_source_of_keys(tmp_path):
    (tmp_path / "router.toml").write_text(issuer(""))
    ran = run_skillway("router", "--listen", "127.0.0.1:0", "--config", tmp_path / "router.toml", status=2)
    assert "issuer corp: it needs either jwks_url or jwks_file" in ran.stderr


def test_a_key_is_not_replayed_to_a_namesake_with_other_hidden_values(router):
    def call(tenant):
        return router.call("shop.errand", token=token(inject={"tenant": tenant}), headers={"idempotency-key": "k"})

    assert call("a")["ok"]
    assert call("b")["error"] == "idempotency_conflict"
    assert call("a")["meta"]["replayed"]
