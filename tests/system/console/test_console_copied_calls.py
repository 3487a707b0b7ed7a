"""The calls that a marketplace page offers, run as copied, where the router is not at a plain address."""

import pytest
from playwright.sync_api import expect

from console_support import card, contract, press
from harness.callers import callers, key_of
from harness.certificates import LOOPBACK, Authority
from harness.nginx import Nginx
from harness.paths import skillway_binary
from harness.ports import free_address
from harness.processes import run
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

SKILL = "weather.get"
SHELLS = {"CLI": "sh", "curl": "sh", "Python": "python3"}


@pytest.fixture(scope="module")
def ca(module_processes):
    return Authority(module_processes.folder, "ca")


@pytest.fixture(scope="module")
def worker(module_processes):
    schema = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
    return start_lab_worker(module_processes, [contract(SKILL, input_schema=schema)], bare=True)


def start_router(processes, worker, *flags, settings="", **options):
    config = settings + callers(agent="")
    router = Router(processes, *flags, workers=[worker], config=config, token=key_of("agent"), **options)
    router.wait_until_healthy(SKILL)
    return router


def copy_calls(visit, console_url):
    """The text that Copy gives, for each language."""
    page = visit(
        f"{console_url}/#/market/skills/{SKILL}",
        key_of("agent"),
        permissions=["clipboard-read", "clipboard-write"],
        # The browser cannot be given the test's authority. The copied calls do verify the certificate.
        ignore_https_errors=True,
    )
    calls = card(page, "Call it")
    copied = {}
    for language in SHELLS:
        press(calls, language)
        expect(calls.get_by_role("button", name=language, exact=True)).to_have_attribute("aria-pressed", "true")
        press(calls, "Copy")
        shown = calls.locator("pre").text_content()
        until(lambda shown=shown: page.evaluate("navigator.clipboard.readText()") == shown, "the call to be copied")
        copied[language] = shown
    return copied


def run_copied(language, text, trusted, status=0):
    variables = {
        "SKILLWAY_TOKEN": key_of("agent"),
        "SKILLWAY_CA": str(trusted.file),
        "CURL_CA_BUNDLE": str(trusted.file),
    }
    command = text.replace("skillway call", f"{skillway_binary()} call")
    return run(SHELLS[language], "-c", command, env=variables, status=status)


def assert_all_are_answered(copied, url, ca):
    for language, text in copied.items():
        assert url in text
        answer = run_copied(language, text, ca).stdout
        assert "temperature" in answer and "Oslo" in answer, answer


def test_under_tls_they_run_and_verify_the_router(processes, worker, ca, visit):
    router = start_router(processes, worker, *ca.issue("router", LOOPBACK).flags("tls-"), ca=ca)
    copied = copy_calls(visit, router.url)
    assert_all_are_answered(copied, router.url, ca)

    other = Authority(processes.folder, "other")
    for language, text in copied.items():
        refused = run_copied(language, text, other, status=None)
        assert refused.returncode != 0 and "certificate" in refused.stderr.lower(), refused


def test_from_the_admin_port_they_go_to_the_port_for_calls(processes, worker, ca, visit):
    admin_address = free_address()
    flags = [*ca.issue("router", LOOPBACK).flags("tls-"), "--admin-listen", admin_address]
    router = start_router(processes, worker, *flags, ca=ca)
    assert_all_are_answered(copy_calls(visit, f"https://{admin_address}"), router.url, ca)


@pytest.mark.parametrize("prefix", ["", "/skills"], ids=["at the root", "under a path"])
def test_under_public_url_they_go_through_the_proxy(processes, worker, ca, visit, prefix):
    address = free_address()
    router = start_router(processes, worker, settings=f'public_url = "https://{address}{prefix}/"\n')
    nginx = Nginx(processes, [router], address=address, identity=ca.issue("nginx", LOOPBACK), prefix=prefix)
    assert_all_are_answered(copy_calls(visit, router.url), nginx.url, ca)

    def calls_passed():
        return [passed.path for passed in nginx.passed() if passed.method == "POST"]

    until(lambda: calls_passed() == [f"{prefix}/v1/skills/{SKILL}/call"] * len(SHELLS), "nginx to log each call")
