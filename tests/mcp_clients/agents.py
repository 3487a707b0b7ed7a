"""The official clients behind one blocking interface, so that each test runs against them all."""

import json
import select
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CompleteRequestParams

from harness.callers import bearer, key_of
from harness.mcp import LEGACY, MODERN
from harness.paths import skillway_binary
from harness.processes import Processes
from mcp_support import HERE, NODE, SHORT_PATIENCE
from python_tasks import CancelTask, GetTask, Reply, TasksExtension


class ProtocolError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Python:
    def __init__(self, stack, server, headers, mode, extensions=(), http_timeout=None):
        self.stack = stack
        self.heard = Counter()
        self.portal = stack.enter_context(start_blocking_portal())
        if not isinstance(server, str):
            server = StdioServerParameters(**server)
        elif headers or http_timeout:
            http = self.portal.wrap_async_context_manager(httpx2.AsyncClient(headers=headers, timeout=http_timeout))
            server = streamable_http_client(server, http_client=stack.enter_context(http))
        client = Client(
            server, mode=mode, extensions=extensions, read_timeout_seconds=SHORT_PATIENCE, message_handler=self.hear
        )
        self.client = stack.enter_context(self.portal.wrap_async_context_manager(client))

    async def hear(self, message):
        self.heard[getattr(message, "method", None)] += 1

    def revision(self):
        return self.client.protocol_version

    def tools(self):
        return plain(self.portal.call(self.client.list_tools))["tools"]

    def ask(self, method, *arguments, **options):
        try:
            return plain(self.portal.call(partial(method, *arguments, **options)))
        except MCPError as error:
            raise ProtocolError(error.code, error.message) from error

    def call(self, name, arguments=None, meta=None):
        return self.ask(self.client.call_tool, name, arguments, meta=meta)

    def start_task(self, name, arguments):
        return self.ask(self.client.session.call_tool, name, arguments, allow_claimed=True)

    def get_task(self, task_id):
        return self.ask(self.client.session.send_request, GetTask(params={"taskId": task_id}), Reply)

    def cancel_task(self, task_id):
        self.ask(self.client.session.send_request, CancelTask(params={"taskId": task_id}), Reply)

    def start(self, name, arguments):
        self.reports = reports = []

        async def report(progress, total, message):
            reports.append({"progress": progress, "total": total, "message": message})

        self.running = self.portal.start_task_soon(
            partial(self.client.call_tool, name, arguments, progress_callback=report)
        )

    def progress(self):
        return self.reports

    def finish(self):
        return plain(self.running.result())

    def cancel(self):
        self.running.cancel()

    def listen(self, list_name):
        listening = self.client.listen(**{f"{list_name}_list_changed": True})
        self.stack.enter_context(self.portal.wrap_async_context_manager(listening))

    def changes(self, list_name):
        return self.heard[f"notifications/{list_name}/list_changed"]

    def instructions(self):
        return self.client.instructions

    def resources(self):
        return self.ask(self.client.list_resources)["resources"]

    def templates(self):
        return self.ask(self.client.list_resource_templates)["resourceTemplates"]

    def read(self, uri):
        return self.ask(self.client.read_resource, uri)["contents"]

    def prompts(self):
        return self.ask(self.client.list_prompts)["prompts"]

    def prompt(self, params):
        return self.ask(self.client.get_prompt, **params)["messages"]

    def complete(self, params):
        request = CompleteRequestParams.model_validate(params)
        return self.ask(self.client.complete, request.ref, params["argument"])["completion"]["values"]


class TypeScript:
    def __init__(self, stack, server, headers, library, tasks=False, request_options=None, **options):
        settings = {
            "library": library,
            "options": options,
            "requestOptions": request_options or {},
            "server": server,
            "headers": headers or {},
            "tasks": tasks,
        }
        command = [NODE, HERE / "client.mjs", json.dumps(settings)]
        self.process = stack.enter_context(Processes()).start("client", *command, piped=True)
        stack.callback(self.process.communicate, timeout=SHORT_PATIENCE)

    def step(self, name, params=None):
        print(json.dumps([name, params]), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], SHORT_PATIENCE)[0], f"the client is stuck at {name}"
        line = self.process.stdout.readline()
        assert line, f"the client ended at {name}\n{self.process.log_tail()}"
        reply = json.loads(line)
        if "value" not in reply:
            raise ProtocolError(**reply)
        return reply["value"]

    def call(self, name, arguments=None, meta=None):
        params = {"name": name, "arguments": arguments, "_meta": meta}
        return self.step("call", {key: value for key, value in params.items() if value is not None})

    def start(self, name, arguments):
        self.step("start", {"name": name, "arguments": arguments})

    def start_task(self, name, arguments):
        return self.step("start_task", {"name": name, "arguments": arguments})

    def __getattr__(self, name):
        return partial(self.step, name)


def negotiating(mode, **options):
    return partial(TypeScript, library="client", versionNegotiation={"mode": mode}, **options)


CLIENTS = {
    "python-legacy": (partial(Python, mode="legacy"), LEGACY),
    "python-auto": (partial(Python, mode="auto"), MODERN),
    "python-pinned": (partial(Python, mode=MODERN), MODERN),
    "ts1": (partial(TypeScript, library="sdk"), LEGACY),
    "ts2-legacy": (negotiating("legacy"), LEGACY),
    "ts2-auto": (negotiating("auto"), MODERN),
    "ts2-pinned": (negotiating({"pin": MODERN}), MODERN),
} | {
    f"ts2-{revision}": (negotiating("legacy", supportedProtocolVersions=[revision]), revision)
    for revision in ("2025-06-18", "2025-03-26", "2024-11-05")
}
TASK_CLIENTS = {
    "python-tasks": (partial(Python, mode="auto", extensions=[TasksExtension()]), MODERN),
    "ts2-tasks": (negotiating("auto", tasks=True), MODERN),
}
# In seconds. It is the default of httpx, and of some agent frameworks.
READ_TIMEOUT = 5
RESET_BY_PROGRESS = {"timeout": READ_TIMEOUT * 1000, "resetTimeoutOnProgress": True}
IMPATIENT_CLIENTS = {
    "python-auto-impatient": (partial(Python, mode="auto", http_timeout=READ_TIMEOUT), MODERN),
    "python-legacy-impatient": (partial(Python, mode="legacy", http_timeout=READ_TIMEOUT), LEGACY),
    "ts2-impatient": (negotiating("auto", request_options=RESET_BY_PROGRESS), MODERN),
}
ALL_CLIENTS = CLIENTS | TASK_CLIENTS | IMPATIENT_CLIENTS


@dataclass(frozen=True)
class Kind:
    client: str
    transport: str

    def __str__(self):
        return f"{self.client}-{self.transport}"

    @property
    def revision(self):
        return ALL_CLIENTS[self.client][1]

    def to_router(self, router, headers=None, caller=None, **filters):
        if self.transport == "http":
            if caller:
                headers = bearer(key_of(caller)) | (headers or {})
            return self.connect(f"{router.url}/mcp?{urlencode(filters)}".rstrip("?"), headers)
        flags = [f"--{'query' if name == 'q' else name}={value}" for name, value in filters.items()]
        if caller:
            flags.append(f"--token={key_of(caller)}")
        return self.connect({"command": str(skillway_binary()), "args": ["mcp", "--router", router.url, *flags]})

    @contextmanager
    def connect(self, server, headers=None):
        with ExitStack() as stack:
            yield ALL_CLIENTS[self.client][0](stack, server, headers)


def over_both_transports(*clients):
    return [Kind(client, transport) for client in clients for transport in ("http", "stdio")]


KINDS = over_both_transports(*CLIENTS)
TASK_KINDS = over_both_transports(*TASK_CLIENTS)
# Each language, revision and transport at least once.
FEW_KINDS = [*over_both_transports("python-auto"), Kind("python-legacy", "stdio"), Kind("ts1", "http")]
