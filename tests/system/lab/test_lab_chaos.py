"""`skillway chaos`. Faults are seen from outside, in /proc, and not only in the tool's own report."""

import json
import os
import re
import shutil
import signal
import tempfile
import time
from collections import defaultdict, namedtuple
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.files import replace_in_file, write_files
from harness.paths import skillway_binary
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from lab_support import Report, assert_check, report_of, serve_folder, wait_until_all_are_well

FAULTS = ["delay", "memory", "disk", "errors", "kills", "freezes"]
MEMORY_MB = 700
DISK_MBPS = 0.25
DELAY_MS = 300
LIMIT = str(MEMORY_MB << 20)
# A write is never retried, so each fault that it meets shows.
SCRIBE = """
    import os, tempfile
    from skillway import skill

    @skill(version="1.0.0", effect="write")
    def scribe() -> int:
        with tempfile.TemporaryFile(dir=".") as file:
            return os.write(file.fileno(), bytes(1 << 18))
"""
SCRIBE_FILES = {"scribe.py": SCRIBE, "scribe.scenario.yaml": "scenarios: [{name: writes, skill: scribe}]"}
# The one privilege that is left opens files, since Python and the binary may be under root's home.
AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +dac_override --ambient-caps +dac_override"


Seen = namedtuple("Seen", "pid role is_stopped data_limit")
ROLES = {"worker": "host", "dev": "host", "router": "router", "chaos": "chaos"}


def processes_in(folder):
    """Those that work in the folder."""
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        # It may end at any moment.
        with suppress(OSError, TypeError, ValueError):
            if (entry / "cwd").readlink() == folder:
                program, first, *_ = (entry / "cmdline").read_text().split("\0")
                role = "skill" if Path(program).name.startswith("python") else ROLES.get(first, "other")
                state = (entry / "stat").read_text().rpartition(")")[2][1]
                limit = re.search(r"Max data size\s+(\S+)", (entry / "limits").read_text())[1]
                found.add(Seen(int(entry.name), role, state == "T", limit))
    return found


def stopped(processes):
    return {it.role for it in processes if it.is_stopped} - {"other"}


@contextmanager
def chaos_in(processes, folder, *flags, launcher=()):
    chaos = processes.start("chaos", *launcher, skillway_binary(), "chaos", *flags, cwd=folder)
    try:
        yield chaos
    finally:
        # Killed, it could not put right what it has done.
        chaos.stop()


def turns_so_far(chaos):
    return re.findall(r"^\[\d+/\d+\] (\S+), for", chaos.log.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def watched(module_processes):
    """One run of every fault by a user who is not root, beside a worker that it has not started."""
    other = write_files(module_processes.folder, SCRIBE_FILES)
    serve_folder(module_processes, other, skills=1)
    seen = defaultdict(set)
    bystanders = set()
    # Where /tmp is kept in memory, writing there is no disk traffic.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = write_files(Path(name).resolve(), SCRIBE_FILES)
        flags = ["--duration", "14s", "--workers", 1, "--report", "report.json", "--delay-ms", DELAY_MS]
        flags += ["--memory-mb", MEMORY_MB, "--disk-mbps", DISK_MBPS]
        launcher = AS_NOBODY.split() if os.geteuid() == 0 else []
        with chaos_in(module_processes, folder, *flags, launcher=launcher) as chaos:
            while chaos.poll() is None:
                turns = turns_so_far(chaos)
                now = processes_in(folder)
                if turns and turns == turns_so_far(chaos):
                    seen[turns[-1]].update(now)
                bystanders |= processes_in(other)
                time.sleep(0.05)
        assert (folder / "report.json").exists(), chaos.log.read_text()
        assert (folder / "report.json").stat().st_uid != 0
        report = Report(json.loads((folder / "report.json").read_text()))
        # With one worker, nothing answers while that one is dead or cut off.
        assert set(report.failed()) <= {(fault, "availability") for fault in ["errors", "kills", "freezes"]}
        until(lambda: not processes_in(folder))
        assert report["details"]["phases"]["default.scribe"].keys() == {"calm", *FAULTS}
        return seen, report["details"]["phases"]["default.scribe"], bystanders


def test_the_calm_has_no_fault(watched):
    seen, figures, _ = watched
    assert not stopped(seen["calm"]) and figures["calm"]["availability"] == 1


def test_delay_holds_replies_back(watched):
    # Not the median: on a slow machine, calls at the edges of the turn may be half of them.
    assert watched[1]["delay"]["p95_ms"] >= DELAY_MS


def test_memory_is_limited_by_the_kernel_and_only_for_its_turn(watched):
    limited = {(turn, it.role) for turn, seen in watched[0].items() for it in seen if it.data_limit == LIMIT}
    assert limited - {("memory", "other")} == {("memory", "skill")}


def test_disk_stops_the_skill_that_writes_too_fast_and_not_its_host(watched):
    assert stopped(watched[0]["disk"]) == {"skill"}


def test_errors_break_calls_in_flight(watched):
    assert watched[1]["errors"]["availability"] < 1


def test_kills_replace_the_worker_and_its_child(watched):
    before = {it.pid for it in watched[0]["calm"]}
    assert {it.role for it in watched[0]["kills"] if it.pid not in before} >= {"host", "skill"}


def test_freezes_stop_the_worker_and_its_child(watched):
    assert stopped(watched[0]["freezes"]) == {"host", "skill"}


def test_a_worker_that_it_did_not_start_is_untouched(watched):
    assert sorted(it.role for it in watched[2] if it.role != "other") == ["host", "skill"]
    assert not any(it.is_stopped or it.data_limit == LIMIT for it in watched[2])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda it: it.name)
def test_no_process_survives_an_end_in_the_middle_of_a_freeze(processes, tmp_path, ending):
    write_files(tmp_path, SCRIBE_FILES)
    with chaos_in(processes, tmp_path, "--fault", "freezes", "--duration", "3s", "--workers", 1) as chaos:
        until(lambda: stopped(processes_in(tmp_path)) == {"host", "skill"})
        chaos.send_signal(ending)
        assert chaos.wait(30) == (2 if ending == signal.SIGINT else -signal.SIGKILL)
    until(lambda: not processes_in(tmp_path))


def test_a_seed_repeats_its_schedule(tmp_path):
    def schedule(seed):
        flags = ["--seed", seed, "--duration", "1s", "--workers", "1", "--delay-ms", "1", "--json"]
        # Turns so short have too few calls to pass.
        ran = run_skillway("chaos", tmp_path, "--fault", "delay,memory,disk,errors", *flags, status=None)
        turns = re.findall(r"^\[\d/5\] (\w+)", ran.stderr, re.MULTILINE)
        assert turns == json.loads(ran.stdout)["details"]["schedule"]
        return turns

    write_files(tmp_path, SCRIBE_FILES)
    first = schedule("7")
    assert first[0] == "calm" and sorted(first[1:]) == sorted(FAULTS[:4])
    assert schedule("7") == first != schedule("8")


# Being async, it serves one call at a time, so once it is mended it never holds more than one page.
EXPORT = """
    import mmap
    from skillway import skill

    @skill(effect="read")
    async def export() -> list[int]:
        pages, held = [], []
        try:
            for number in range(8):
                held.append(mmap.mmap(-1, 128 << 20, mmap.MAP_PRIVATE))
                pages.append(number)
        except OSError:
            pass
        return pages
"""


def test_output_cut_short_under_memory_pressure_fails_until_mended(tmp_path):
    scenarios = """
        skill: export
        scenarios:
          - {name: has every page, expect: {result: [0, 1, 2, 3, 4, 5, 6, 7]}}
    """
    write_files(tmp_path, {"export.py": EXPORT, "export.scenario.yaml": scenarios})
    command = ["chaos", tmp_path, "--fault", "memory", "--duration", "3s", "--workers", "1"]
    cut = report_of(*command, status=1)
    assert cut.failed() == [("memory", "has every page"), ("memory", "whole results")]
    assert_check(cut.check("whole results"), "failed", "fewer items")

    replace_in_file(tmp_path / "export.py", "held.append(mmap", "held.clear(), held.append(mmap")
    command[command.index("3s")] = "6s"
    assert_check(report_of(*command).check("has every page", kind="memory"), "passed")


def test_answers_that_vary_in_the_calm_are_not_taken_for_cut_short(tmp_path):
    code = """
        import itertools
        from skillway import skill

        turns = itertools.count()

        @skill(effect="read", qos={"max_memory_mb": 1})
        def online() -> list[int]:
            return [1] if next(turns) % 9 == 2 else [1, 2]
    """
    flags = ["--fault", "disk", "--duration", "2s", "--workers", "1"]
    report = report_of("chaos", write_files(tmp_path, {"online.py": code}), *flags, status=1)
    assert report.failed() == [("calm", "max_memory_mb"), ("disk", "max_memory_mb")]
    # No breaker or deadline would help with memory.
    assert report["subjects"][0]["overrides"] is None


NAP = """
    import time
    from skillway import skill

    @skill(version="1.0.0", effect="read", timeout_ms=120_000, qos={"p95_latency_ms": 250})
    def nap(seconds: float) -> float:
        time.sleep(seconds)
        return seconds
"""


def test_apply_puts_the_overrides_in_force_on_every_router(processes, tmp_path):
    scenario = "scenarios: [{name: wakes, skill: nap, arguments: {seconds: 0}}]"
    folder = write_files(tmp_path / "nap", {"nap.py": NAP, "nap.scenario.yaml": scenario})
    etcd = Etcd(processes)
    served = shutil.copytree(folder, tmp_path / "served")
    start_folder_worker(processes, served, *etcd.flags, "--listen", "127.0.0.1:0")
    routers = [Router(processes, *etcd.flags) for _ in range(2)]
    for router in routers:
        wait_until_all_are_well(router, skills=1)
    run_skillway("rollout", "override", "nap", '{"max_concurrency": 77}', "--router", routers[1].url)

    flags = ["--fault", "delay", "--delay-ms", "300", "--duration", "2s", "--workers", "1"]
    report = report_of("chaos", folder, *flags, "--apply", "--router", routers[0].url, status=1)
    assert_check(report.check("p95_latency_ms", kind="delay"), "failed")
    overrides = report["subjects"][0]["overrides"]
    assert 300 < overrides["timeout_ms"] < 30_000 and overrides["breaker"]["consecutive_faults"] > 0
    wanted = overrides | {"max_concurrency": 77}
    for router in routers:
        until(lambda router=router: router.get("/v1/admin/rollouts/nap").json()["overrides"] == wanted)
        assert router.call("nap", {"seconds": 40})["error"] == "timeout"

    unknown = write_files(tmp_path / "unknown", SCRIBE_FILES)
    refused = run_skillway("chaos", unknown, "--apply", "--router", routers[0].url, status=2)
    assert "scribe" in refused.stderr and "calm" not in refused.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--fault floods", "freezes"),
        ("--duration 8d", "a week"),
        ("--workers 0", "1 to 16"),
        ("--delay-ms 9000", "2.5 s"),
        ("--duration 1s --report absent/report.json", "absent"),
    ],
)
def test_an_unusable_setting_is_refused_before_any_turn(tmp_path, flags, words):
    ran = run_skillway("chaos", *flags.split(), cwd=write_files(tmp_path, SCRIBE_FILES), status=2)
    assert words in ran.stderr and "calm" not in ran.stdout
