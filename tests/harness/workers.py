"""Starting each kind of worker, and calling one as a router would. `Process.address` waits until one listens."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import grpc

from skillway._wire import message

from .contracts import Contract
from .paths import example_binary, skillway_binary
from .processes import Process, Processes, Variables, Word
from .rpc import unary_call

# -B keeps __pycache__ out of the folder that holds the skills.
PYTHON_WORKER = [sys.executable, "-B", "-m", "skillway"]


def start_lab_worker(
    processes: Processes,
    contracts: Sequence[Contract],
    *flags: Word,
    bare: bool = False,
    env: Variables | None = None,
    name: str = "worker",
) -> Process:
    """The Rust worker that serves any contract. Unless it is `bare`, its `lab.control` makes it misbehave."""
    return start_lab_instances(processes, [contracts], *flags, bare=bare, env=env, name=name)


def start_lab_instances(
    processes: Processes,
    instances: Sequence[Sequence[Contract]],
    *flags: Word,
    bare: bool = False,
    env: Variables | None = None,
    name: str = "worker",
) -> Process:
    """One lab worker's process, with an instance for each list of contracts."""
    name = processes.unused_name(name)
    contracts_file = processes.folder / f"{name}.json"
    contracts_file.write_text(json.dumps(instances))
    variables = {"LAB_CONTRACTS": str(contracts_file), **(env or {})}
    if bare:
        variables["LAB_BARE"] = "1"
    return processes.start(name, example_binary("lab_worker"), *flags, env=variables)


def start_python_worker(processes: Processes, file: Path, *flags: Word, env: Variables | None = None) -> Process:
    """The Python SDK, serving one file."""
    return processes.start("python-worker", *PYTHON_WORKER, file, *flags, env=env)


def start_folder_worker(
    processes: Processes, folder: Path, *flags: Word, env: Variables | None = None, launcher: Sequence[Word] = ()
) -> Process:
    """`skillway worker`."""
    return processes.start("folder-worker", *launcher, skillway_binary(), "worker", folder, *flags, env=env)


def invoke(
    address: str,
    skill: str,
    arguments: object,
    *,
    headers: Mapping[str, str] | None = None,
    credentials: grpc.ChannelCredentials | None = None,
) -> Any:
    """The worker's `InvokeResponse` to a call whose id is `c1`, on a new connection."""
    request = message("InvokeRequest")(skill=skill, arguments=json.dumps(arguments).encode(), call_id="c1")
    response = unary_call(
        address,
        "/skillway.v1.SkillWorker/Invoke",
        request.SerializeToString(),
        headers=headers,
        credentials=credentials,
    )
    return message("InvokeResponse").FromString(response)
