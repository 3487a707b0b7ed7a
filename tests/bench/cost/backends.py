"""What stands behind the proxies: the echo worker, alone or among a large fleet in etcd."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from harness.contracts import Contract
from harness.etcd import Etcd
from harness.paths import example_binary
from harness.ports import free_port
from harness.processes import Processes, Word
from harness.router import Router
from harness.workers import start_lab_instances

from .contenders import Backend, start_router

SKILLS_PER_INSTANCE = 10
INSTANCES_PER_PROCESS = 100
# The load yields its core to the fleet and etcd, which would otherwise lose leases while it runs flat out.
LOAD_NICENESS = 10
# About 1.3 KB, the size of a typical real tool definition. scale/mod.rs reads it too.
TYPICAL_CONTRACT = Template((Path(__file__).parents[1] / "typical_contract.json").read_text())


def lone_worker(processes: Processes, *flags: Word, niceness: int = 0) -> Backend:
    port = free_port()
    command: list[Word] = ["nice", "-n", niceness, example_binary("echo_worker"), "--listen", f"127.0.0.1:{port}"]
    worker = processes.start("echo_worker", *command, *flags)
    worker.wait_for_port(port)
    return Backend(worker, port)


def contracts_of(instance: int) -> list[Contract]:
    first = instance * SKILLS_PER_INSTANCE
    return [
        json.loads(TYPICAL_CONTRACT.substitute(team=skill % 50, skill=skill, minor=0))
        for skill in range(first, first + SKILLS_PER_INSTANCE)
    ]


def fleet(processes: Processes, instances: int) -> Backend:
    """Call it last: it lowers the priority of this program, and so of h2load, for good."""
    etcd = Etcd(processes)
    worker = lone_worker(processes, *etcd.flags, niceness=LOAD_NICENESS)
    with Processes() as briefly:
        watcher = start_router(briefly, "watcher", *etcd.flags)
        for first in range(0, instances, INSTANCES_PER_PROCESS):
            end = min(first + INSTANCES_PER_PROCESS, instances)
            contracts = [contracts_of(instance) for instance in range(first, end)]
            process = start_lab_instances(processes, contracts, *etcd.flags, bare=True, name=f"fleet{first}")
            # One at a time, since they share a core with etcd, which must answer in time for leases to be kept.
            process.until(partial(is_whole, watcher, end), f"a fleet of {end}", patience=60, pause=0.25)
    os.nice(LOAD_NICENESS)
    return replace(worker, etcd=etcd)


def is_whole(router: Router, instances: int) -> bool:
    """Whether the router has all of the fleet, and the echo worker."""
    has_every_skill = router.metric("skills") == instances * SKILLS_PER_INSTANCE + 1
    return has_every_skill and router.metric("instances") == instances + 1
