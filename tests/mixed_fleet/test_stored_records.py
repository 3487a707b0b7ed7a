"""Each release opens the registry that the other left, in etcd or in a `--state` file.

Only one router runs at a time, so none can write back from memory what the next one failed to read.
"""

import pytest
import yaml

from comparing import cut_to
from fleet import CONFIG, TOKEN
from harness.etcd import Etcd
from harness.files import write_files
from harness.router import Router
from harness.waiting import until
from ledger import Ledger
from releases import copy_skills
from writes import Writes

ROUTES = [
    "/v1/admin/rollouts/shop.buy",
    "/v1/admin/history/shop.buy",
    "/v1/admin/rollouts/shop.charge",
    "/v1/admin/history/shop.charge",
    "/v1/admin/consumers",
    "/v1/reviews",
    "/v1/market/skills/shop.price",
    "/v1/tools?format=openai",
]


class Site:
    """A worker of the last release, and one router after another on the same registry."""

    def __init__(self, processes, old, registry):
        self.processes = processes
        self.folder = copy_skills(processes.folder)
        self.ledger = Ledger(processes.folder)
        self.router = None

        command = [old.binary, "worker", self.folder, "--python", old.python, "--listen", "127.0.0.1:0"]
        variables = {"LEDGER_FOLDER": str(self.ledger.folder)}
        if registry == "etcd":
            self._flags = Etcd(processes).flags
            processes.start("worker", *command, *self._flags, env=variables)
        else:
            worker = processes.start("worker", *command, env=variables)
            self._flags = ["--state", processes.folder / "state", "--worker", worker.address()]

    def change_to(self, release):
        if self.router:
            assert self.router.process.stop() == 0
        self._release = release
        self.router = Router(self.processes, *self._flags, binary=release.binary, config=CONFIG, token=TOKEN)
        for skill in ["shop.price", "shop.charge", "shop.ship"]:
            self.router.wait_until_healthy(skill)
        until(lambda: self.router.get("/v1/skills/shop.buy").is_success, "the flow to be published")

    def cli(self, *words, status=0):
        return self._release.run(*words, "--router", self.router.url, "--token", TOKEN, status=status)

    def publish_flow(self, version, *flags):
        contract = yaml.safe_load((self.folder / "buy.contract.yaml").read_text()) | {"version": version}
        folder = write_files(self.processes.folder / version, {"buy.contract.json": contract})
        self.cli("contract", "publish", folder, *flags)

    def records(self):
        records = {route: self.router.get_json(route) for route in ROUTES}
        versions = self.router.get_json("/v1/skills/shop.buy")["versions"]
        records["contracts"] = [version["contract"] for version in versions]
        return records


@pytest.fixture(params=["etcd", "state-file"])
def site(request, processes, old):
    return Site(processes, old, request.param)


@pytest.fixture(params=["upgrade", "downgrade"])
def releases(request, old, new):
    """The one that writes, and the one that then reads."""
    return (old, new) if request.param == "upgrade" else (new, old)


def make_records_of_each_kind(site):
    for version in ["1.1.0", "1.2.0", "1.3.0", "1.4.0"]:
        site.publish_flow(version)
    site.publish_flow("2.0.0", "--draft")
    site.cli("rollout", "start", "shop.buy", "--to", "1.1.0", "--percent", "10")
    site.cli("rollout", "rollback", "shop.buy", "--reason", "wrong totals")

    site.cli("consumer", "add", "billing", "--skills", "shop.*")
    site.cli("rollout", "start", "shop.buy", "--to", "1.2.0", "--percent", "10", "--ask", status=1)
    site.cli("consumer", "grace", "shop.buy", "--for", "3d", "--as", "billing")
    until(lambda: site.router.get_json("/v1/admin/rollouts/shop.buy")["state"] == "running", "the rollout to start")
    site.cli("rollout", "promote", "shop.buy")
    site.cli("contract", "deprecate", "shop.buy", "1.0.0", "--until", "2099-06-30")
    site.cli("contract", "retire", "shop.buy", "1.1.0")
    site.cli("rollout", "start", "shop.buy", "--to", "1.3.0", "--percent", "25")

    site.cli("rollout", "override", "shop.charge", '{"timeout_ms": 5000, "max_concurrency": 7}')
    site.router.post_json("/v1/market/skills/shop.price/rate", {"stars": 4, "note": "quick"})


def test_releases_overrides_consumers_and_ratings_open_whole(site, old, releases):
    writer, reader = releases
    site.change_to(writer)
    make_records_of_each_kind(site)
    written = site.records()
    site.change_to(reader)
    read = site.records()

    by_old, by_new = (written, read) if writer is old else (read, written)
    assert cut_to(by_old, by_new) == by_old

    site.cli("rollout", "promote", "shop.buy")
    site.change_to(writer)
    assert site.router.call("shop.buy", {"order": "last"})["meta"]["version"] == "1.3.0"


def test_keys_and_resume_tokens_still_hold(site, releases):
    writer, reader = releases
    writes = Writes()
    site.change_to(writer)
    writes.send_one_of_each_kind(site.router)
    with site.ledger.shipping_refused("halted"):
        token = site.router.call("shop.buy", {"order": "halted"})["resume_token"]

    site.change_to(reader)
    for write in writes.answered:
        writes.repeat(site.router, write)
    other_arguments = {"order": "another"}
    used_key = {"idempotency-key": writes.answered[0].order}
    assert site.router.call("shop.charge", other_arguments, headers=used_key)["error"] == "idempotency_conflict"
    resumed = site.router.call("shop.buy", {"order": "halted"}, headers={"x-skill-resume": token})
    assert resumed["result"]["state"] == "shipped"

    site.change_to(writer)
    replayed = site.router.call("shop.buy", {"order": "halted"}, headers={"x-skill-resume": token})
    assert replayed["meta"]["replayed"]
    assert site.ledger.runs().keys() >= {"charge:halted", "ship:halted"}
    assert set(site.ledger.runs().values()) == {1}
