"""A fleet of two routers and a worker that notes every call, on either store."""

import json
import uuid
from contextlib import contextmanager

from harness.callers import bearer, callers, key_of
from harness.cli import run_skillway
from harness.contracts import skill_id
from harness.etcd import Etcd
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

STORES = ["etcd", "postgres"]
CALLERS = callers(
    admin="admin = true",
    # It has the scope, so only being the caller keeps it from approving.
    agent='scopes = ["refunds:approve"]',
    other="",
    manager='scopes = ["refunds:approve"]',
    director='scopes = ["refunds:approve", "finance"]',
)
ADMIN = key_of("admin")
AGENT = key_of("agent")
OTHER = key_of("other")
MANAGER = key_of("manager")
DIRECTOR = key_of("director")
ASYNC = {"prefer": "respond-async"}
BY_ENTRY = {"key": ["$.input.entry"]}


def new_entry():
    return uuid.uuid4().hex[:12]


def step(name, skill, *, undo=None, when=None, **arguments):
    """Its entry is the flow's, with its name after a dot. That of its undo ends in `.un` and its name."""
    described = {"id": name, "skill": skill, "arguments": {"entry": {"$expr": f"input.entry + '.{name}'"}, **arguments}}
    if undo:
        undo = {"skill": undo} if isinstance(undo, str) else undo
        entry = {"entry": {"$expr": f"input.entry + '.un{name}'"}}
        described["undo"] = {**undo, "arguments": entry | undo.get("arguments", {})}
    if when:
        described["when"] = when
    return described


class Client(Router):
    """A router, which is called as the agent unless a test says otherwise."""

    def result(self, call_id, token=None, wait_ms=0):
        return self.get(f"/v1/calls/{call_id}/result", token=token, wait_ms=wait_ms).json()

    def end_of(self, call_id, token=None):
        def ended():
            reply = self.result(call_id, token, wait_ms=2000)
            return None if reply.get("state") else reply

        return until(ended, "the call to end")

    def cancel(self, call_id, token=AGENT):
        return self.http.delete(f"/v1/calls/{call_id}", headers=bearer(token))

    def answer(self, call_id, token=MANAGER, approve=True, **more):
        return self.post(f"/v1/approvals/{call_id}", {"approve": approve, **more}, token=token)

    def approvals(self, call_id, token=MANAGER):
        return self.get_json("/v1/approvals", token=token, id=call_id)["approvals"]

    def run(self, *words, token=AGENT, status=0):
        return run_skillway(*words, status=status, env={"SKILLWAY_ROUTER": self.url, "SKILLWAY_TOKEN": token})

    @contextmanager
    def call_and_hang_up(self, skill, arguments):
        """Hangs up at the end of the block."""
        body = json.dumps(arguments)
        head = f"POST /v1/skills/{skill}/call HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {AGENT}\r\n"
        with self.connect() as connection:
            connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
            yield


class Fleet:
    def __init__(self, processes, store, contracts, config="", env=None):
        self.processes = processes
        self.contracts = contracts
        self.config = config + "\n" + CALLERS
        self.env = env
        self.etcd = Etcd(processes)
        self.postgres = Postgres(processes) if store == "postgres" else None
        self.ledger = processes.folder / f"{processes.unused_name('ledger')}.txt"
        self.ledger.touch()
        self.worker = self.start_worker(contracts)
        self.first = self.start_router()
        self.second = self.start_router()

    def start_worker(self, contracts):
        return start_lab_worker(self.processes, contracts, *self.etcd.flags, env={"LAB_LEDGER": str(self.ledger)})

    def start_router(self):
        flags = self.etcd.flags + (self.postgres.flags if self.postgres else [])
        router = Client(self.processes, *flags, config=self.config, env=self.env, token=AGENT, log_calls=True)
        until(lambda: router.serves(*map(skill_id, self.contracts)), "the skills")
        until(lambda: "skillway_store_up 1" in router.get("/metrics", token=ADMIN).text, "the store")
        return router

    def runs(self, entry):
        """What has run for this entry, in order. A flow's steps go by their names."""
        lines = self.ledger.read_text().splitlines()
        return [line.rpartition(".")[2] for line in lines if line.startswith(entry)]

    def wait_for_runs(self, entry, count=1):
        until(lambda: len(self.runs(entry)) >= count, f"{count} runs")


def pending_id(reply, state):
    assert (reply.get("error"), reply.get("state"), reply.get("retryable")) == ("call_pending", state, False), reply
    return reply["meta"]["call_id"]
