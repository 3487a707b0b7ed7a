"""The console of two routers on etcd, through nginx."""

import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, answer_dialog, contract, press, row
from harness.callers import key_of
from harness.certificates import LOOPBACK, Authority
from harness.client import RouterClient
from harness.etcd import Etcd
from harness.nginx import UPSTREAM, USUAL_SETTINGS, Nginx
from harness.ports import free_address
from harness.postgres import Postgres
from harness.waiting import until
from harness.workers import start_lab_worker

SKILLS = ["almanac.get", "weather.get"]


@pytest.fixture(scope="module")
def etcd(module_processes):
    etcd = Etcd(module_processes)
    start_lab_worker(module_processes, [contract(skill) for skill in SKILLS], *etcd.flags, bare=True)
    return etcd


@pytest.fixture(scope="module")
def ca(module_processes):
    return Authority(module_processes.folder, "ca")


def start_routers(processes, *flags, **options):
    routers = [ConsoleRouter(processes, *flags, **options) for _ in range(2)]
    for router in routers:
        for skill in SKILLS:
            router.wait_until_healthy(skill)
    return routers


@pytest.fixture
def routers(processes, etcd):
    return start_routers(processes, *etcd.flags, users={"agent": ""})


@pytest.fixture
def nginx(processes, routers, ca):
    return Nginx(processes, routers, identity=ca.issue("nginx", LOOPBACK))


@pytest.fixture
def agent(nginx, ca):
    client = RouterClient(nginx.url, token=key_of("agent"), ca=ca)
    with client.http:
        yield client


def open_console(visit, nginx, route="", key=None):
    # The browser cannot be given the test's authority.
    return visit(f"{nginx.url}/#/{route}", key, ignore_https_errors=True)


def routers_that_got(nginx, path):
    return {passed.upstream for passed in nginx.passed() if passed.path.startswith(path)}


def test_an_admin_disables_a_skill_on_both_routers(routers, nginx, visit):
    page = open_console(visit, nginx, key=key_of("admin"))
    press(row(page, "almanac.get"), "Disable")
    answer_dialog(page, "Disable", {"Reason": "Last year's dates"})
    expect(row(page, "almanac.get")).to_contain_text("Disabled by admin")
    until(lambda: {router.outcome("almanac.get", CITY) for router in routers} == {"skill_disabled"})

    press(row(page, "almanac.get"), "Enable")
    answer_dialog(page, "Enable")
    until(lambda: {router.outcome("almanac.get", CITY) for router in routers} == {"ok"})
    assert routers_that_got(nginx, "/v1/") == {router.address for router in routers}


def test_either_router_gives_the_traffic_of_both(routers, nginx, agent):
    assert [agent.outcome("weather.get", CITY) for _ in range(10)] == ["ok"] * 10

    def counts_from_each_router():
        fleets = [agent.get_json("/v1/fleet", id="weather.get") for _ in routers]
        return [fleet["skills"][0]["traffic"]["recent"]["calls"] for fleet in fleets]

    until(lambda: counts_from_each_router() == [10, 10], "both routers to count every call")
    both = {router.address for router in routers}
    assert routers_that_got(nginx, "/v1/skills/weather.get/call") == both
    assert routers_that_got(nginx, "/v1/fleet") == both


def test_a_session_outlasts_one_of_the_routers(routers, nginx, visit):
    page = open_console(visit, nginx, key=key_of("admin"))
    expect(row(page, "weather.get")).to_be_visible()
    routers[0].process.kill_and_wait()
    page.reload()
    page.get_by_role("link", name="weather.get").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("weather.get")
    expect(page.locator(".heading .badge")).to_have_text(["healthy"])


def test_with_a_store_the_calls_page_lists_the_calls_of_both_routers(processes, etcd, visit):
    routers = start_routers(processes, *etcd.flags, *Postgres(processes).flags, users={"agent": ""})
    nginx = Nginx(processes, routers)
    call_ids = [router.call("weather.get", CITY)["meta"]["call_id"] for router in routers]
    page = open_console(visit, nginx, "calls", key_of("admin"))
    for call_id in call_ids:
        page.locator(f'a[href*="{call_id}"]').first.click()
        expect(page.get_by_role("main")).to_contain_text(re.compile("Oslo"))
        page.go_back()


@pytest.mark.parametrize("settings", [USUAL_SETTINGS, ""], ids=["usual settings", "no settings"])
def test_whoever_comes_through_it_to_an_open_router_is_no_admin(processes, etcd, visit, settings):
    address = free_address()
    # With no settings, nginx passes on neither the browser's Host nor its address.
    config = f'public_url = "http://{address}"\nallowed_hosts = ["{UPSTREAM}"]\n'
    routers = start_routers(processes, *etcd.flags, config=config)
    nginx = Nginx(processes, routers, address=address, settings=settings)

    page = open_console(visit, nginx)
    expect(row(page, "weather.get")).to_be_visible()
    expect(page.get_by_role("button", name="Disable")).to_have_count(0)

    client = RouterClient(nginx.url, keep_alive=False)
    order = {"pattern": "weather.get", "reason": "Wrong units"}
    assert [client.post("/v1/admin/disabled", order).status_code for _ in routers] == [403, 403]
    assert [client.get("/v1/calls").status_code for _ in routers] == [403, 403]
    assert [client.outcome("weather.get", CITY) for _ in routers] == ["ok", "ok"]
    assert all(router.get_json("/v1/me")["admin"] for router in routers)
