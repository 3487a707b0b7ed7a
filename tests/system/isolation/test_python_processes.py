"""The channel between a folder's host and a Python file, and several processes for one file."""

import os
import signal
import sys
from pathlib import Path

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from isolation_support import THREADS, Caller, replies_to

SKILLS = """
    import multiprocessing
    import os
    import sys
    import time
    from pathlib import Path

    from skillway import Call, Health, SkillError, skill

    HERE = Path(__file__).parent

    def wait_for(name):
        while not (HERE / name).exists():
            time.sleep(0.02)

    def check():
        return Health.unavailable("told so") if (HERE / f"sick-{os.getpid()}").exists() else Health.healthy()

    @skill(domain="t", version="1", effect="read", health=check)
    def pid() -> int:
        return os.getpid()

    @skill(domain="t", version="1", effect="read")
    def look(call: Call, text: str = "") -> dict:
        has_grpc = "grpc" in sys.modules
        return {"has_grpc": has_grpc, "input": sys.stdin.read(), "trace": call.traceparent, "text": text}

    @skill(domain="t", version="1", timeout_ms=600_000)
    def hold(label: str) -> int:
        (HERE / f"started-{label}").write_text(str(os.getpid()))
        wait_for("release")
        return os.getpid()

    @skill(domain="t", version="1", timeout_ms=600_000)
    def also_hold(label: str) -> int:
        return hold(label)

    @skill(domain="t", version="1", timeout_ms=600_000)
    def decline_badly() -> None:
        raise SkillError("busy", retry_after_ms=None)

    @skill(domain="t", version="1")
    def fork_and_terminate() -> int:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start()
        child.terminate()
        child.join()
        return child.exitcode

    @skill(domain="t", version="1", timeout_ms=600_000)
    async def block_loop() -> None:
        (HERE / "blocking").touch()
        wait_for("release")
"""
TWO_PROCESSES = '[files."skills.py"]\nprocesses = 2\n'


def serve(processes, settings=""):
    folder = write_files(processes.folder / "skills", {"skills.py": SKILLS, "skills.toml": settings})
    router = Router(processes, workers=[start_folder_worker(processes, folder)])
    router.wait_until_healthy("t.pid")
    return router, folder


def hold(router, folder, label, skill="t.hold"):
    """The call, and the process that runs it."""
    call = Caller(router).start(skill, {"label": label})
    started = folder / f"started-{label}"
    return call, int(until(lambda: started.exists() and started.read_text(), "the call to start"))


def hold_one_of_two(router, folder):
    """Also gives the other process, once that serves."""
    call, busy = hold(router, folder, "first")
    idle = until(lambda: {router.call("t.pid")["result"]} - {busy}, "a call to reach the other process").pop()
    return call, busy, idle


def test_a_file_is_served_without_grpc_and_cannot_read_the_channel(processes):
    router, _ = serve(processes)
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    text = "é" * 500_000
    reply = router.call("t.look", {"text": text}, headers={"traceparent": trace})
    assert reply["result"] == {"has_grpc": False, "input": "", "trace": trace, "text": text}


def test_a_launcher_that_does_not_pass_the_channel_on_is_served_over_grpc(processes):
    launcher = processes.folder / "python"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@" </dev/null\n')
    launcher.chmod(0o755)
    router, _ = serve(processes, f'python = "{launcher}"')
    assert router.call("t.look")["result"]["has_grpc"]


def test_a_write_whose_deadline_passes_while_it_waits_for_the_file_never_starts(processes):
    router, folder = serve(processes)
    blocking = Caller(router).start("t.block_loop", {})
    until((folder / "blocking").exists, "the event loop to be blocked")
    assert not router.call("t.hold", {"label": "late"}, headers={"x-skill-timeout-ms": "100"})["ok"]
    # By then the host has long since cancelled it.
    until(lambda: router.call("t.pid", headers={"x-skill-timeout-ms": "100"})["error"] == "unavailable", "silence")

    (folder / "release").touch()
    assert replies_to([blocking])[0]["ok"]
    until(lambda: router.call("t.hold", {"label": "next"})["ok"], "a later call to be served")
    assert not (folder / "started-late").exists()


def test_an_answer_that_cannot_be_sent_is_a_fault_and_no_silence(processes):
    router, _ = serve(processes)
    reply = router.call("t.decline_badly")
    assert (reply["executed"], reply["retryable"]) == ("unknown", False)
    assert "could not be sent: TypeError" in reply["detail"]


def test_a_signal_for_a_forked_process_ends_only_that_process(processes):
    router, _ = serve(processes)
    pid = router.call("t.pid")["result"]
    assert router.call("t.fork_and_terminate")["result"] == -signal.SIGTERM
    assert router.call("t.pid")["result"] == pid


def test_a_skill_that_is_full_in_one_process_goes_to_the_other_however_busy(processes):
    router, folder = serve(processes, TWO_PROCESSES)
    first, _, idle = hold_one_of_two(router, folder)
    # In turn, so that each skill fills a process of its own.
    skills = ["t.also_hold", "t.hold"] * THREADS
    held = [hold(router, folder, str(number), skill) for number, skill in enumerate(skills[:-1])]
    last, runner = hold(router, folder, "last")
    assert runner == idle
    (folder / "release").touch()
    assert all(reply["ok"] for reply in replies_to([first, last, *(call for call, _ in held)]))


def test_a_process_that_finds_another_effect_in_the_file_has_the_others_restarted(processes):
    router, folder = serve(processes, TWO_PROCESSES)
    call, busy, idle = hold_one_of_two(router, folder)
    (folder / "release").touch()
    assert replies_to([call])[0]["ok"]
    write_files(folder, {"skills.py": SKILLS.replace('version="1", effect="read")', 'version="2")')})
    os.kill(idle, signal.SIGKILL)
    until(lambda: not Path(f"/proc/{busy}").exists(), "the process with the old code to end")
    until(lambda: router.instances("t.look").get("2.0.0"), "the new contract to be served")


def test_two_processes_share_the_calls_and_take_twice_as_many(processes):
    router, folder = serve(processes, TWO_PROCESSES)
    first, busy, idle = hold_one_of_two(router, folder)
    others = Caller(router).start_many("t.hold", 2 * THREADS - 1, "more")
    until(lambda: len(list(folder.glob("started-*"))) == 2 * THREADS, "every thread of both to be taken")
    (folder / "release").touch()
    pids = [reply["result"] for reply in replies_to([first, *others])]
    assert [pids.count(busy), pids.count(idle)] == [THREADS, THREADS]


def test_the_end_of_one_process_costs_only_its_own_calls(processes):
    router, folder = serve(processes, TWO_PROCESSES)
    doomed, victim, survivor = hold_one_of_two(router, folder)
    spared, runner = hold(router, folder, "second")
    assert runner == survivor

    os.kill(victim, signal.SIGKILL)
    assert replies_to([doomed])[0]["error"] == "outcome_unknown"
    # Indexing fails the test if any call is lost meanwhile.
    until(lambda: router.call("t.pid")["result"] != survivor, "a new process to take calls")
    (folder / "release").touch()
    assert replies_to([spared])[0]["result"] == survivor


def test_a_process_in_which_a_skill_is_unwell_gets_none_of_its_calls(processes):
    router, folder = serve(processes, TWO_PROCESSES)
    _call, busy, idle = hold_one_of_two(router, folder)
    (folder / f"sick-{idle}").touch()
    until(lambda: router.call("t.pid")["result"] == busy, "the busier process to take the calls")
    assert {router.call("t.pid")["result"] for _ in range(20)} == {busy}
    (folder / "release").touch()


@pytest.mark.parametrize(
    "settings, message",
    [
        ('[files."skills.py"]\nprocesses = 0', "line 2: processes must be from 1 to 64"),
        ('[programs.a]\ncommand = ["a"]\nprocesses = 65', "line 3: processes must be from 1 to 64"),
        ('[files."skils.py"]\nprocesses = 2', '"skils.py", which is no Python file with skills'),
    ],
)
def test_a_mistake_in_the_setting_is_named(tmp_path, settings, message):
    write_files(tmp_path, {"skills.py": SKILLS, "skills.toml": settings})
    ran = run_skillway("lock", tmp_path, status=None)
    assert ran.returncode != 0
    assert message in ran.stderr
