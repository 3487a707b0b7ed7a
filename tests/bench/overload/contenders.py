"""What stands before the functions of skills/bounded.py, and how it is started."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template

from cost.programs import envoy_command
from harness.ports import free_port
from harness.processes import Processes

from .client import Reply
from .fleet import skill_files, start_fleet
from .outcomes import Fate, fate_at_envoy, fate_at_skillway
from .skills.bounded import TIMEOUT_MS

HERE = Path(__file__).parent
GREEDY = "greedy"
MODEST = "modest"
BYSTANDER = "bystander"


def skillway(processes: Processes) -> int:
    skills = ["bench.threads", "bench.pool", "bench.cpu", "bench.trivial"]
    return start_fleet(processes, skill_files("bounded.py"), skills, caller_names=[GREEDY, MODEST, BYSTANDER]).port


def envoy(processes: Processes, is_adaptive: bool = False) -> int:
    port = free_port()
    server_port = free_port()
    config = processes.folder / "envoy.yaml"
    config.write_text(
        Template((HERE / "envoy.yaml").read_text()).substitute(
            port=port, server_port=server_port, timeout_seconds=TIMEOUT_MS / 1000, is_adaptive=str(is_adaptive).lower()
        )
    )
    server = processes.start("server", sys.executable, "-m", "overload.plain_server", server_port, cwd=HERE.parent)
    proxy = processes.start("envoy", *envoy_command(config))
    server.wait_for_port(server_port)
    proxy.wait_for_port(port)
    return port


@dataclass(frozen=True)
class Contender:
    title: str
    # Gives the port that takes calls.
    start: Callable[[Processes], int]
    fate: Callable[[Reply], Fate]
    # The contender through which its capacity is measured. Envoy's filter would refuse part of that load.
    capacity_from: str


CONTENDERS = {
    "skillway": Contender("Skillway", skillway, fate_at_skillway, capacity_from="skillway"),
    "envoy": Contender("Envoy", envoy, fate_at_envoy, capacity_from="envoy"),
    "adaptive": Contender("Envoy, adaptive", partial(envoy, is_adaptive=True), fate_at_envoy, capacity_from="envoy"),
}
