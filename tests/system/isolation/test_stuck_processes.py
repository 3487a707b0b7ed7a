"""Python processes that hang, or will not end, are replaced or ended."""

import signal
from pathlib import Path

import pytest

from harness.files import write_files
from harness.router import Router
from harness.rpc import open_channel
from harness.waiting import until
from harness.workers import start_folder_worker, start_python_worker
from isolation_support import THREADS, Caller, problems_of, replies_to
from skillway._wire import message

SKILLS = """
    import os
    import subprocess
    import threading
    import time
    from pathlib import Path

    from skillway import skill

    HERE = Path(__file__).parent
    if (HERE / "broken").exists():
        raise RuntimeError("this file no longer starts")

    @skill(domain="t", version="1", effect="read", timeout_ms=200)
    def frail(hangs: bool = False) -> int:
        if hangs:
            threading.Event().wait()
        return os.getpid()

    @skill(domain="t", version="1", effect="write", timeout_ms=600_000)
    def long_write() -> int:
        (HERE / "started").write_text(str(os.getpid()))
        while not (HERE / "finish").exists():
            time.sleep(0.05)
        return os.getpid()

    @skill(domain="t", version="1", effect="write")
    def start_daemon() -> int:
        return subprocess.Popen(["sleep", "120"], start_new_session=True).pid
"""


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "skills", {"skills.py": SKILLS})


def router_for(processes, worker):
    router = Router(processes, workers=[worker])
    for skill in ("t.frail", "t.long_write", "t.start_daemon"):
        router.wait_until_healthy(skill)
    return router


def is_running(pid):
    """A zombie is not, since whoever adopts an orphan may be slow to reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def start_long_write(router, folder):
    """The call, and the process that runs it."""
    call = Caller(router).start("t.long_write", {})
    started = folder / "started"
    return call, int(until(lambda: started.exists() and started.read_text(), "the write to start"))


def hang_every_thread(processes, worker):
    """Past any router, which would stop sending calls once the first had timed out. Keep the result."""
    channel = processes.enter_context(open_channel(worker.address()))
    invoke = channel.unary_unary("/skillway.v1.SkillWorker/Invoke")
    request = message("InvokeRequest")(skill="t.frail", arguments=b'{"hangs": true}').SerializeToString()
    return [invoke.future(request) for _ in range(THREADS)]


def test_a_function_whose_threads_all_hang_is_reported_as_stuck(processes, folder):
    worker = start_python_worker(processes, folder / "skills.py")
    router = router_for(processes, worker)
    _hung = hang_every_thread(processes, worker)

    def is_reported():
        # An idle router sends no probes. Should this call get a thread, it must keep it as the others do.
        router.call("t.frail", {"hangs": True}, headers={"x-skill-timeout-ms": "100"})
        return any("stuck:" in problem["reason"] for problem in problems_of(router, "t.frail"))

    until(is_reported, "the function to be reported as stuck")
    assert problems_of(router, "t.long_write") == []


def test_a_stuck_functions_process_is_replaced_and_its_other_calls_finish(processes, folder):
    worker = start_folder_worker(processes, folder)
    router = router_for(processes, worker)
    write, old_process = start_long_write(router, folder)
    hung = hang_every_thread(processes, worker)

    worker.wait_for_log("stuck:")
    for call in hung:
        call.cancel()
    new_process = until(lambda: router.call("t.frail").get("result"), "the function to answer again")
    assert new_process != old_process
    assert not write.done()

    (folder / "finish").touch()
    assert replies_to([write]) == [{"ok": True, "result": old_process}]
    until(lambda: not is_running(old_process), "the old process to end")
    assert until(lambda: router.call("t.frail").get("result")) == new_process


def test_a_stuck_process_whose_successor_cannot_start_keeps_serving_its_other_skills(processes, folder):
    worker = start_folder_worker(processes, folder)
    router = router_for(processes, worker)
    write, old_process = start_long_write(router, folder)
    (folder / "broken").touch()
    _hung = hang_every_thread(processes, worker)

    worker.wait_for_log("keeps its process")
    (folder / "finish").touch()
    assert replies_to([write]) == [{"ok": True, "result": old_process}]
    reply = router.call("t.long_write")
    assert reply.get("result") == old_process, reply


def test_a_long_write_does_not_keep_a_folder_worker_past_its_drain(processes, folder):
    worker = start_folder_worker(processes, folder, "--drain-ms", 200)
    write, child = start_long_write(router_for(processes, worker), folder)

    # Less than the 30 s that the child's own drain would take.
    assert worker.stop(patience=25) == 0
    until(lambda: not is_running(child), "the child to end", patience=20)
    [reply] = replies_to([write])
    assert reply["error"] == "outcome_unknown", reply


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_grandchild_in_a_session_of_its_own_ends_with_the_worker(processes, folder, ending):
    worker = start_folder_worker(processes, folder)
    grandchild = router_for(processes, worker).call("t.start_daemon")["result"]
    assert is_running(grandchild)

    worker.send_signal(ending)
    until(lambda: not is_running(grandchild), "the grandchild to end")
