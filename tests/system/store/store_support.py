"""What the tests of stored calls share."""

from harness.cli import run_skillway
from harness.contracts import contract
from harness.waiting import until
from harness.workers import start_lab_worker

APPEND = contract("ledger.append")


class Ledger:
    """A worker, and the file in which it notes the `entry` of each call that it runs."""

    def __init__(self, processes, *flags, contracts=(APPEND,)):
        self.file = processes.folder / "ledger.txt"
        self.file.touch()
        self.worker = start_lab_worker(processes, contracts, *flags, env={"LAB_LEDGER": str(self.file)})

    def entries(self):
        return self.file.read_text().splitlines()


def append(router, entry, token=None):
    """The entry is also the call's key."""
    return router.call("ledger.append", {"entry": entry}, token=token, headers={"idempotency-key": entry})


def until_answered(call):
    """Calls again for as long as the reply says that it may."""

    def final_reply():
        reply = call()
        return None if reply.get("retryable") else reply

    return until(final_reply, "a reply that is not retryable", pause=0.2)


def wait_until_storing(router):
    router.wait_until_healthy("ledger.append")
    router.process.until(lambda: router.metric("store_up") == 1, "the store to be up")


def status_text(router, token=None):
    variables = {"SKILLWAY_TOKEN": token} if token else {}
    return run_skillway("status", "--router", router.url, status=None, env=variables).stdout
