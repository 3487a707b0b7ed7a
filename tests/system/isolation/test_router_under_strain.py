"""A router that is full or stalled is still seen to be alive, and blames no worker."""

import signal
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from harness.contracts import contract
from harness.router import Router
from harness.waiting import PATIENCE, until
from harness.workers import start_lab_worker
from isolation_support import LONGER_THAN_ANY_TEST_MS, Caller, assert_all_succeed, problems_of, under_memory_cap

DESCRIPTORS = 128
PLACES = DESCRIPTORS // 2
PROBE_TIMEOUT_MS = 3000
ANY = contract("t.any", effect="read", timeout_ms=LONGER_THAN_ANY_TEST_MS)


def test_a_router_at_its_connection_limit_answers_health_checks_and_nothing_else(processes):
    options = under_memory_cap(512)
    options["launcher"].append(f"--nofile={DESCRIPTORS}")
    router = Router(processes, workers=[start_lab_worker(processes, [ANY])], keep_alive=False, **options)
    router.wait_until_callable("t.any")

    def take_a_place():
        connection = processes.enter_context(closing(HTTPConnection(router.address, timeout=PATIENCE)))
        with suppress(OSError, HTTPException):
            connection.request("GET", "/v1/skills")
            response = connection.getresponse()
            response.read()
            if response.status == 200:
                # A full router closes idle connections.
                connection.request("POST", "/v1/skills/t.any/call", b'{"sleep_ms": %d}' % LONGER_THAN_ANY_TEST_MS)
                return True

    def answer_to(send):
        """A connection past the limit has only moments to send its request."""

        def attempt():
            with suppress(OSError, HTTPException):
                return send().status_code

        return until(attempt, "an answer")

    for _ in range(PLACES):
        until(take_a_place, "a place for a connection")
    assert answer_to(lambda: router.post_call("t.any")) == 503
    assert answer_to(lambda: router.get("/healthz")) == 200
    assert answer_to(lambda: router.get("/readyz")) == 200
    assert answer_to(lambda: router.get("/v1/skills")) == 503


def unread_bytes(address):
    """What has been sent to this server on its open connections, and it has not read."""
    port = f":{int(address.rpartition(':')[2]):04X}"
    sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(queues.split(":")[1], 16) for _, local, _, _, queues, *_ in sockets if local.endswith(port))


def test_probes_that_time_out_while_the_router_is_stalled_are_not_held_against_the_worker(processes):
    worker = start_lab_worker(processes, [ANY], bare=True)
    config = f"probe_timeout_ms = {PROBE_TIMEOUT_MS}"
    router = Router(processes, "--probe-max-age-ms", 0, workers=[worker], config=config)
    router.wait_until_callable("t.any")

    # Otherwise the probe would be answered before the router could be stopped.
    worker.send_signal(signal.SIGSTOP)
    call = Caller(router).start("t.any", {})
    until(lambda: unread_bytes(worker.address()), "a probe to be sent", pause=0.01)
    # Two missed probes in a row mark a worker as down.
    for _ in range(2):
        router.process.send_signal(signal.SIGSTOP)
        # The stall is this test's input. Nothing is being waited for.
        time.sleep(PROBE_TIMEOUT_MS / 1000)
        router.process.send_signal(signal.SIGCONT)
        assert problems_of(router, "t.any") == []
    worker.send_signal(signal.SIGCONT)

    assert_all_succeed([call])
    assert "does not answer probes" not in router.process.log.read_text()
