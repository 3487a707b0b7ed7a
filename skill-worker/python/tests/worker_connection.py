"""One gRPC connection to a worker that serves `loaded_skills.py`, with many calls on it as from a router."""

import json
from pathlib import Path

import grpc

from harness.waiting import PATIENCE
from harness.workers import start_python_worker
from skillway._wire import MAX_MESSAGE_BYTES, message

SKILLS = Path(__file__).with_name("loaded_skills.py")


class WorkerConnection:
    def __init__(self, processes):
        self.folder = processes.folder
        # The drain is longer than any test waits, so an exit shows that it was not waited out.
        self.process = start_python_worker(processes, SKILLS, "--drain-ms", 600_000)
        options = [("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]
        channel = processes.enter_context(grpc.insecure_channel(self.process.address(), options))
        self._invoke = _method(channel, "Invoke")
        self._probe = _method(channel, "Probe")
        # grpcio cancels a call whose future is dropped.
        self._futures = []

    def start(self, skill, arguments=None, *, timeout=PATIENCE, metadata=None):
        request = message("InvokeRequest")(
            skill=f"default.{skill}", arguments=json.dumps(arguments or {}).encode(), accept_degraded=True
        )
        future = self._invoke.future(request, timeout=timeout, metadata=metadata)
        self._futures.append(future)
        return future

    def call(self, skill, arguments=None):
        return self.start(skill, arguments).result()

    def probe(self, skill=""):
        return self._probe(message("ProbeRequest")(skill=skill and f"default.{skill}"), timeout=PATIENCE).health

    def health(self, skill):
        return self.probe(skill)[0]


def _method(channel, name):
    return channel.unary_unary(
        f"/skillway.v1.SkillWorker/{name}",
        message(f"{name}Request").SerializeToString,
        message(f"{name}Response").FromString,
    )
