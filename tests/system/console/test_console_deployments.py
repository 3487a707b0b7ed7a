"""How the console shows deployments and moves them."""

import re

import pytest
from playwright.sync_api import expect

from console_support import (
    CITY,
    MARKUP,
    ConsoleRouter,
    answer_dialog,
    assert_no_markup,
    card,
    contract,
    fact,
    press,
    row,
)
from harness.callers import key_of
from harness.etcd import Etcd
from harness.waiting import until
from harness.workers import start_folder_worker, start_lab_worker

STRICTER = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 3}}, "required": ["city"]}
PYTHON_SKILL = """
from skillway import skill

@skill(domain="mail", version="1.0.0", effect="read")
def {name}() -> dict:
    return {{}}
"""


@pytest.fixture(scope="module")
def etcd(module_processes):
    return Etcd(module_processes)


@pytest.fixture(scope="module")
def router(module_processes, etcd):
    """Each test has a deployment of its own."""
    return ConsoleRouter(module_processes, *etcd.flags, users={"north": "", "south": ""})


def wait_for_build(router, deployment, build, *, skills, problems=0):
    def is_running():
        builds = router.get(f"/v1/deployments/{deployment}").json().get("builds", [])
        running = [(it["build"], it["skills"], len(it["problems"])) for it in builds if it["instances"]]
        return (build, skills, problems) in running

    until(is_running, f"build {build} of {deployment} to run")


@pytest.fixture
def deploy(processes, etcd, router):
    """Starts a build, and waits until the router knows it. Unless it is `bare`, it has `lab.control` too."""

    def start(deployment, build, contracts, bare=True):
        flags = ["--deployment", deployment, "--build", build]
        worker = start_lab_worker(processes, contracts, *etcd.flags, *flags, bare=bare)
        wait_for_build(router, deployment, build, skills=len(contracts) + (not bare))
        return worker

    return start


def test_a_build_is_started_widened_promoted_and_rolled_back(router, deploy, visit):
    deploy("crm", "b1", [contract("crm.find")])
    deploy("crm", "b2", [contract("crm.find"), contract("crm.merge")])
    page = visit(router.page("releases"), key_of("admin"))
    expect(row(card(page, "Deployments"), "crm")).to_contain_text("b2 runs, and is not released")
    page.get_by_role("link", name="crm").click()
    expect(card(page, "Contract changes, build b1 to b2")).to_contain_text(
        re.compile("crm.merge1.0.0new.*the same for 1 skill")
    )

    press(page, "Start a rollout")
    page.get_by_label("Plan").select_option("10")
    answer_dialog(page, "Start", {"Reason": MARKUP})
    press(page, "Change share")
    answer_dialog(page, "Change", {"Share of calls": "40"})
    expect(row(card(page, "Builds"), "b2").get_by_role("cell")).to_contain_text(["b2", "canary 40%", "1", "2"])
    press(page, "Promote")
    answer_dialog(page, "Promote")
    expect(row(card(page, "Builds"), "b1")).to_contain_text("previous")
    assert router.call("crm.merge", CITY)["meta"]["build"] == "b2"

    press(page, "Roll back")
    answer_dialog(page, "Roll back")
    expect(row(card(page, "Builds"), "b2")).to_contain_text("rolled back")
    assert router.call("crm.find", CITY)["meta"]["build"] == "b1"
    expect(card(page, "History")).to_contain_text(MARKUP)
    assert_no_markup(page)


def test_a_stale_tab_is_refused_and_catches_up(router, deploy, visit):
    deploy("desk", "b1", [contract("desk.find")])
    deploy("desk", "b2", [contract("desk.find")])
    router.post_json("/v1/admin/deployments/desk/start", {"to": "b2", "percent": 50})
    stale = visit(router.page("releases/deployments/desk"), key_of("admin"))
    expect(card(stale, "Builds")).to_contain_text("canary 50%")
    # Pauses it, so that only the refusal can bring it up to date.
    press(stale, "Live")

    other = visit(router.page("releases/deployments/desk"), key_of("admin"))
    press(other, "Change share")
    answer_dialog(other, "Change", {"Share of calls": "1"})
    expect(card(other, "Builds")).to_contain_text("canary 1%")

    press(stale, "Promote")
    expect(answer_dialog(stale, "Promote").get_by_role("alert")).to_contain_text("The last change was set b2")
    expect(card(stale, "Builds")).to_contain_text("canary 1%")
    assert router.get_json("/v1/deployments/desk")["stable"] == "b1"

    press(stale, "Cancel")
    press(stale, "Promote")
    answer_dialog(stale, "Promote")
    expect(row(card(stale, "Builds"), "b2")).to_contain_text("stable")


def test_a_consumer_answers_once_for_a_build_that_breaks_two_skills(router, deploy, visit):
    deploy("shop", "b1", [contract("shop.find"), contract("shop.list")])
    deploy("shop", "b2", [contract("shop.find", "2.0.0", input_schema=STRICTER)])
    router.wait_until_callable("shop.find", CITY, token=key_of("north"))
    router.wait_until_callable("shop.list", CITY, token=key_of("south"))
    assert router.post_json("/v1/admin/deployments/shop/start", {"to": "b2", "percent": 10})["held"] == "b2"

    north = visit(router.page("releases"), key_of("north"))
    expect(row(north, "shop")).to_contain_text("b2 needs your answer")
    north.get_by_role("link", name="shop").click()
    expect(card(north, "Contract changes, build b1 to b2")).to_contain_text(
        re.compile("shop.find1.0.0 to 2.0.0breaking.*Witness.*shop.list1.0.0removed")
    )
    answers = card(north, "Consumers' answers to build b2")
    expect(answers).to_contain_text("asked about shop.find, shop.list")
    press(answers, "Accept")
    router.post_json("/v1/deployments/shop/review", {"answer": "reject"}, token=key_of("south"))
    expect(answer_dialog(north, "Accept").get_by_role("alert")).to_contain_text("The last change was reject b2")
    press(north, "Cancel")
    expect(row(answers, "south")).to_contain_text("rejected")
    press(answers, "Ask for grace")
    answer_dialog(north, "Ask for grace")
    expect(row(answers, "north")).to_contain_text("asked for grace")

    admin = visit(router.page("releases/deployments/shop"), key_of("admin"))
    press(admin, "Release anyway")
    answer_dialog(admin, "Release", {"Reason": "south has moved on"})
    expect(card(admin, "Grace periods")).to_contain_text("north stays on build b1")
    press(admin, "End it now")
    answer_dialog(admin, "End it")
    expect(card(admin, "Grace periods")).to_have_count(0)


def test_a_build_that_failed_to_load_says_why_and_starts_only_by_force(processes, etcd, router, visit):
    send = PYTHON_SKILL.format(name="send")
    sources = {"b1": send, "b2": f"{send}\nraise ImportError({MARKUP!r})"}
    for build, source in sources.items():
        folder = processes.folder / build
        folder.mkdir()
        (folder / "find.py").write_text(PYTHON_SKILL.format(name="find"))
        (folder / "send.py").write_text(source)
        start_folder_worker(processes, folder, *etcd.flags, "--deployment", "mail", "--build", build)
        is_broken = build == "b2"
        wait_for_build(router, "mail", build, skills=1 if is_broken else 2, problems=int(is_broken))

    page = visit(router.page("releases/deployments/mail"), key_of("admin"))
    expect(row(card(page, "Builds"), "1 problem")).to_contain_text(MARKUP)
    press(page, "Start a rollout")
    expect(answer_dialog(page, "Start").get_by_role("alert")).to_contain_text("b2 lacks mail.send")
    assert_no_markup(page)
    page.get_by_label("Go ahead").check()
    answer_dialog(page, "Start")
    expect(page.get_by_text("rolling out by itself")).to_be_visible()


def test_the_verdict_names_the_skill_that_fails(router, deploy, visit):
    skills = [contract("bank.find"), contract("bank.list")]
    deploy("bank", "b1", skills, bare=False)
    deploy("bank", "b2", skills, bare=False)
    router.wait_until_callable("lab.control", {"mode": "fail"}, headers={"x-skill-build": "b2"})
    router.post_json("/v1/admin/deployments/bank/start", {"to": "b2", "percent": 50})
    page = visit(router.page("releases/deployments/bank"), key_of("admin"))
    with router.traffic("bank.list"):
        expect(row(card(page, "Canary beside stable"), "faults")).to_contain_text("mostly in bank.list")


def test_fleet_skill_and_call_pages_tell_builds_apart(router, deploy, visit):
    # The canary's id is also both builds' version, which must not make both of them canaries.
    stable = deploy("maps", "b1", [contract("maps.find")])
    deploy("maps", "1.0.0", [contract("maps.find")])
    router.wait_until_callable("maps.find", CITY)
    router.post_json("/v1/admin/deployments/maps/start", {"to": "1.0.0", "percent": 20})

    page = visit(router.page("calls?skill=maps.find"), key_of("admin"))
    row(card(page, "Newest calls"), "build b1").get_by_role("link").first.click()
    expect(card(page, "Attempts")).to_contain_text("build b1")
    expect(fact(page, "Build")).to_have_text("b1")
    expect(fact(page, "Deployment").get_by_role("link")).to_have_text("maps")

    page.goto(router.page("fleet?q=maps"))
    expect(page.locator(".version", has_text="build b1").locator(".badge")).to_have_text("stable")
    expect(page.locator(".version", has_text="build 1.0.0").locator(".badge")).to_have_text("canary 20%")
    page.get_by_role("link", name="maps.find").click()
    expect(card(page, "Version 1.0.0, build b1").locator("header .badge")).to_have_text("stable")
    expect(card(page, "Version 1.0.0, build 1.0.0").locator("header .badge")).to_have_text("canary 20%")
    page.get_by_role("link", name="Its deployment").click()
    expect(card(page, "Builds")).to_be_visible()

    page.goto(router.page("releases/maps.find"))
    expect(page.get_by_text("This skill is released with its deployment")).to_be_visible()
    page.get_by_role("link", name="maps", exact=True).click()
    stable.stop()
    expect(page.get_by_text("build 1.0.0 stands in for it")).to_be_visible()
