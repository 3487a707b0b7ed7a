"""What stands behind the proxies: the echo worker, alone or among a large fleet in etcd."""

import json
import os
from functools import partial
from typing import Any

from .contenders import Backend, metric, start_router
from .stage import EXAMPLES, Stage, free_port

SKILLS_PER_INSTANCE = 10
INSTANCES_PER_PROCESS = 100
# The load yields its core to the fleet and etcd, which would otherwise lose leases while it runs flat out.
LOAD_NICENESS = 10


def lone_worker(stage: Stage, *flags: str, niceness: int = 0) -> Backend:
    port = free_port()
    command = ["nice", "-n", niceness, EXAMPLES / "echo_worker", "--listen", f"127.0.0.1:{port}", *flags]
    stage.start("echo_worker", *command).listening(port)
    return Backend(port)


def contract(number: int) -> dict[str, Any]:
    """About 1.3 KB, the size of a typical real tool definition."""
    about = f"The %s of the thing that skill {number} works on, as the user gave it, with no changes."
    names = ["owner", "repository", "branch", "path", "query", "sort", "report"]
    properties = {name: {"type": "string", "description": about % name} for name in names}
    return {
        "domain": f"team{number % 50}",
        "name": f"skill{number}",
        "version": "1.0.0",
        "effect": "read",
        "description": about % "purpose" * 2,
        "input_schema": {"type": "object", "properties": properties},
    }


def start_etcd(stage: Stage) -> str:
    port = free_port()
    client, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    urls = ["--listen-client-urls", client, "--advertise-client-urls", client, "--listen-peer-urls", peer]
    stage.start("etcd", "etcd", "--data-dir", stage.folder / "etcd", *urls).listening(port)
    return client


def fleet(stage: Stage, instances: int) -> Backend:
    """Call it last: it lowers the priority of this program, and so of h2load, for good."""
    etcd = start_etcd(stage)
    worker = lone_worker(stage, "--etcd", etcd, niceness=LOAD_NICENESS)
    with Stage() as briefly:
        watcher = start_router(briefly, "watcher", "--etcd", etcd)
        for first in range(0, instances, INSTANCES_PER_PROCESS):
            end = min(first + INSTANCES_PER_PROCESS, instances)
            contracts = stage.folder / f"contracts{first}.json"
            lists = [
                [contract(instance * SKILLS_PER_INSTANCE + n) for n in range(SKILLS_PER_INSTANCE)]
                for instance in range(first, end)
            ]
            contracts.write_text(json.dumps(lists))
            command = [EXAMPLES / "lab_worker", "--etcd", etcd]
            process = stage.start(f"fleet{first}", *command, LAB_CONTRACTS=str(contracts), LAB_BARE="1")
            # One at a time, since they share a core with etcd, which must answer in time for leases to be kept.
            process.until(f"makes a fleet of {end}", partial(is_whole, watcher.port, end), pause=0.25)
    os.nice(LOAD_NICENESS)
    return Backend(worker.worker_port, etcd)


def is_whole(router_port: int, instances: int) -> bool:
    """Whether the router has all of the fleet, and the echo worker."""
    known = metric(router_port, "skills"), metric(router_port, "instances")
    return known == (instances * SKILLS_PER_INSTANCE + 1, instances + 1)
