"""A router under a memory cap, and the skills that are put behind it."""

from pathlib import Path

from harness import contracts
from harness.mcp import LEGACY, mcp_headers
from harness.router import Router

MIB = 1 << 20
# A router that passes it aborts. It counts private memory that is only reserved, too: a quarter of it at rest.
MEMORY_CAP = 768 * MIB
MCP_HEADERS = mcp_headers(LEGACY)
PYTHON_SKILLS = Path(__file__).with_name("operations_skills.py")


def contract(name, **keys):
    return contracts.contract(f"t.{name}", effect="read") | keys


def holding(schema, **keys):
    """An input schema whose one property, `value`, is `schema`."""
    return {"type": "object", "properties": {"value": schema}} | keys


class CappedRouter(Router):
    """Its client keeps no connection open, which would take one of the places that the tests count."""

    def __init__(self, processes, workers, *flags, descriptors=4096, env=None, **options):
        super().__init__(
            processes,
            *flags,
            workers=workers,
            launcher=["prlimit", f"--data={MEMORY_CAP}", f"--nofile={descriptors}", "--core=0"],
            # Threads' stacks count against the cap, so their number must not follow the machine's cores.
            env={"TOKIO_WORKER_THREADS": "2"} | (env or {}),
            keep_alive=False,
            mcp_revision=LEGACY,
            **options,
        )
        self.process.until(lambda: self.metric("instances") == len(workers), "its workers")

    def assert_serving(self):
        assert self.process.poll() is None, self.process.log.read_text()
        assert self.call("t.any")["ok"]
        assert "panicked" not in self.process.log.read_text()
