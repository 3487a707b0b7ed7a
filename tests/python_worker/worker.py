"""A worker written from the proto alone, with no Skillway code.

Usage: worker.py PROTO_FILE
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

PROTO = Path(sys.argv[1])
sys.path.append(str(PROTO.parent))
messages, services = grpc.protos_and_services(PROTO.name)

CONTRACT = {
    "domain": "text",
    "name": "shout",
    "version": "1.0.0",
    "effect": "read",
    "input_schema": {"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}},
}


class Worker:
    """Reports in each result how often it has been probed about its skill by name."""

    def __init__(self) -> None:
        self.probes = 0
        self.lock = threading.Lock()
        self.gathering = threading.Barrier(10)

    def Describe(self, request: Any, context: Any) -> Any:
        return messages.DescribeResponse(contracts=[json.dumps(CONTRACT).encode()])

    def Probe(self, request: Any, context: Any) -> Any:
        with self.lock:
            self.probes += bool(request.skill)
        health = messages.Health(skill="text.shout", version="1.0.0", status=messages.STATUS_HEALTHY)
        return messages.ProbeResponse(health=[health])

    def Invoke(self, request: Any, context: Any) -> Any:
        text = json.loads(request.arguments)["text"]
        if text == "together":
            self.gathering.wait()
        if not text:
            return messages.InvokeResponse(error=messages.SkillError(code="empty", detail="nothing to shout"))
        return messages.InvokeResponse(result=json.dumps({"text": text.upper(), "probes": self.probes}).encode())


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(max_workers=32), options=[("grpc.max_concurrent_streams", 4)])
    services.add_SkillWorkerServicer_to_server(Worker(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
