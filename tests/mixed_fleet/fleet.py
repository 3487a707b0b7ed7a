"""A fleet on etcd that serves `skills/`, and whose processes are replaced as docs/upgrades.md says."""

from dataclasses import dataclass

from balancer import Balancer
from harness.callers import callers, key_of
from harness.etcd import Etcd
from harness.processes import Process
from harness.router import Router
from ledger import Ledger
from releases import copy_skills

CONFIG = callers(operator='admin = true\ninject = { tenant = "acme" }')
TOKEN = key_of("operator")
PYTHON_SKILLS = ["shop.price", "shop.inspect", "shop.charge", "shop.ship"]


@dataclass
class Worker:
    name: str
    process: Process
    address: str


def healthy_addresses(router, skill):
    versions = router.get(f"/v1/skills/{skill}").json().get("versions", [])
    instances = [instance for version in versions for instance in version["instances"]]
    return {instance["address"] for instance in instances if instance["status"] == "healthy"}


class Fleet:
    def __init__(self, processes, config=CONFIG):
        self.processes = processes
        self.config = config
        self.etcd = Etcd(processes)
        self.folder = copy_skills(processes.folder)
        self.ledger = Ledger(processes.folder)
        self.balancer = Balancer()
        self.workers = []

    @property
    def routers(self):
        return list(self.balancer.routers)

    def add_router(self, release, *flags):
        """Puts it in the load balancer once it is ready."""
        router = Router(
            self.processes,
            *self.etcd.flags,
            *flags,
            binary=release.binary,
            name=f"{release.name}-router",
            config=self.config,
            token=TOKEN,
            log_calls=True,
        )
        router.wait_until_ready()
        self.balancer.add(router)
        return router

    def add_worker(self, release):
        """Returns once every router lists it as healthy."""
        name = self.processes.unused_name(f"{release.name}-worker")
        variables = {"LEDGER_FOLDER": str(self.ledger.folder), "WORKER_NAME": name}
        command = [release.binary, "worker", self.folder, "--python", release.python, *self.etcd.flags]
        process = self.processes.start(name, *command, env=variables)
        worker = Worker(name, process, process.address())

        def is_listed_everywhere():
            lists = [healthy_addresses(router, skill) for router in self.routers for skill in PYTHON_SKILLS]
            return all(worker.address in addresses for addresses in lists)

        process.until(is_listed_everywhere, "every router to list the worker", pause=0.1)
        self.workers.append(worker)
        return worker

    def offers_work_to(self, worker):
        return any(worker.address in healthy_addresses(router, "shop.charge") for router in self.routers)

    def stop_router(self, router):
        self.balancer.remove(router)
        assert router.process.stop() == 0

    def cli(self, release, *words, router=None, **options):
        return release.run(*words, "--router", (router or self.routers[0]).url, "--token", TOKEN, **options)
