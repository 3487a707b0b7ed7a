"""Signing in to the console with the tokens of a real OpenID provider, whose keys the router fetches over https."""

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, answer_dialog, contract, press, row
from harness.certificates import Authority
from harness.openid import OpenIdProvider
from harness.waiting import until
from harness.workers import start_lab_worker

AUDIENCE = "urn:skillway:fleet"
ACCOUNTS = {"ana": {"runs_the_fleet": True}, "ben": {"skills": ["weather.*"]}}


@pytest.fixture(scope="module")
def ca(module_processes):
    return Authority(module_processes.folder, "ca")


@pytest.fixture(scope="module")
def provider(module_processes, ca):
    return OpenIdProvider(module_processes, ca, ACCOUNTS)


@pytest.fixture(scope="module")
def worker(module_processes):
    return start_lab_worker(module_processes, [contract("weather.get"), contract("almanac.get")], bare=True)


def start_router(processes, provider, worker, trusted):
    config = f"""
        [[issuers]]
        name = "corp"
        issuer = "{provider.metadata["issuer"]}"
        audience = "{AUDIENCE}"
        jwks_url = "{provider.metadata["jwks_uri"]}"
        claims = {{ admin = "runs_the_fleet" }}
    """
    return ConsoleRouter(processes, workers=[worker], config=config, env={"SSL_CERT_FILE": str(trusted.file)})


@pytest.fixture(scope="module")
def router(module_processes, provider, worker, ca):
    router = start_router(module_processes, provider, worker, trusted=ca)
    router.wait_until_callable("weather.get", CITY, token=token_of(provider, "ana"))
    return router


def token_of(provider, account):
    return provider.sign_in(account, AUDIENCE)["access_token"]


def assert_sign_in_is_refused(page, token, words):
    page.get_by_label("Key or JWT").fill(token)
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text(words, ignore_case=True)
    expect(page.get_by_role("button", name="Sign out")).to_be_hidden()


def test_an_admin_acts_under_the_name_that_the_provider_gave(router, provider, visit):
    page = visit(router.page(), token_of(provider, "ana"))
    press(row(page, "almanac.get"), "Disable")
    answer_dialog(page, "Disable", {"Reason": "Last year's dates"})
    expect(row(page, "almanac.get")).to_contain_text("Disabled by corp/ana")


def test_another_account_sees_only_the_skills_of_its_claim_and_no_button(router, provider, visit):
    page = visit(router.page(), token_of(provider, "ben"))
    expect(row(page, "weather.get")).to_be_visible()
    expect(row(page, "almanac.get")).to_have_count(0)
    expect(page.get_by_role("button", name="Disable")).to_have_count(0)


def test_a_token_for_another_service_is_refused(router, provider, visit):
    token = provider.sign_in("ana", "urn:another:service")["access_token"]
    assert_sign_in_is_refused(visit(router.page()), token, "audience")


def test_an_id_token_is_refused(router, provider, visit):
    token = provider.sign_in("ana", AUDIENCE)["id_token"]
    assert_sign_in_is_refused(visit(router.page()), token, "audience")


def test_keys_are_not_taken_from_a_server_that_the_router_does_not_trust(processes, provider, worker, visit):
    router = start_router(processes, provider, worker, trusted=Authority(processes.folder, "other"))
    router.process.wait_for_log("issuer=corp.*certificate")
    assert_sign_in_is_refused(visit(router.page()), token_of(provider, "ana"), "keys")


def test_a_withdrawn_key_ends_a_session_and_the_new_key_starts_one(router, provider, visit):
    page = visit(router.page(), token_of(provider, "ben"))
    provider.replace_key()
    token = token_of(provider, "ben")
    # A token with an unknown key makes the router fetch the keys again.
    until(lambda: router.get("/v1/me", token=token).is_success, "the new key to be fetched")

    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Key or JWT").fill(token)
    press(page, "Sign in")
    expect(row(page, "weather.get")).to_be_visible()
