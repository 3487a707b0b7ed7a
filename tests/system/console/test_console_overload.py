import re

from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, contract, row
from harness.callers import callers, key_of
from harness.traffic import Traffic
from harness.waiting import until
from harness.workers import start_lab_worker

CONFIG = callers(admin="admin = true", greedy="", viewer="") + '[skills."weather.get"]\nmax_concurrency = 1\n'


def test_the_fleet_says_who_overloads_a_skill_to_admins_only(processes, visit):
    worker = start_lab_worker(processes, [contract("weather.get", timeout_ms=600_000)])
    router = ConsoleRouter(processes, workers=[worker], config=CONFIG, token=key_of("admin"))
    router.wait_until_healthy("weather.get")
    router.wait_until_callable("lab.control", {"delay_ms": 600_000})
    # A job keeps the skill's one place without a caller to wait for it.
    router.call("weather.get", CITY, token=key_of("greedy"), headers={"prefer": "respond-async"})
    until(lambda: router.call("lab.control")["result"]["running"] == 1, "the job to start")

    with Traffic(lambda: router.outcome("weather.get", CITY, token=key_of("greedy")), pause=0.2):
        weather = row(visit(router.page(), key_of("admin")), "weather.get")
        expect(weather).to_contain_text(re.compile(r"overloaded.*by greedy, for \d+ s"))

        page = visit(router.page(), key_of("viewer"))
        expect(row(page, "weather.get")).to_contain_text(re.compile(r"overloaded.*for \d+ s"))
        assert "greedy" not in page.content()
        assert "greedy" not in router.get("/v1/fleet", token=key_of("viewer")).raise_for_status().text
