"""What names a build, and what keeps a folder's versions still."""

import shutil

from deployments_support import python_skills, readiness, schema
from harness.cli import run_skillway
from harness.files import replace_in_file, write_files
from harness.paths import skillway_binary
from harness.waiting import until
from harness.workers import start_folder_worker, start_lab_worker


def build_of(processes, folder):
    worker = start_folder_worker(processes, folder, "--deployment", "crm")
    build = worker.wait_for_log(r"this is build (\w+) of crm")[1]
    worker.address()
    worker.stop()
    return build


def test_a_folders_build_follows_what_is_shipped_and_nothing_else(processes, tmp_path):
    folder = write_files(tmp_path / "skills", {"a.py": python_skills("crm", ["a"], '"a"'), "prompt.txt": "Be brief."})
    first = build_of(processes, folder)
    assert (folder / "skills.lock").exists()
    write_files(folder, {"run.log": "started", ".git/HEAD": "main"})
    assert build_of(processes, shutil.copytree(folder, tmp_path / "elsewhere")) == first
    replace_in_file(folder / "prompt.txt", "brief", "kind")
    assert build_of(processes, folder) != first


def test_flags_that_name_no_build_are_refused(tmp_path):
    folder = write_files(tmp_path, {"a.py": python_skills("crm", ["a"], '"a"')})
    assert "--build needs --deployment" in run_skillway("worker", folder, "--build", "b1", status=2).stderr
    assert "a/b" in run_skillway("worker", folder, "--deployment", "crm", "--build", "a/b", status=2).stderr
    attach = ["--attach", "127.0.0.1:1", "--etcd", "127.0.0.1:1", "--deployment", "crm"]
    assert "pass --build" in run_skillway("worker", *attach, status=2).stderr


def test_an_attached_worker_is_a_build_and_is_ready_once_it_is_published(fleet, crm, processes):
    running = start_lab_worker(processes, [crm.contract("a")], bare=True)
    flags = ["--deployment", crm.name, "--build", "b1", "--health-listen", "127.0.0.1:0", *fleet.etcd.flags]
    sidecar = processes.start("sidecar", skillway_binary(), "worker", "--attach", running.address(), *flags)
    sidecar.health_url = sidecar.wait_for_log(r"health at (\S+)")[1]
    until(lambda: readiness(sidecar).status_code == 200 and crm.reached("a") == {"b1"})
    running.stop()
    until(lambda: "not answering" in readiness(sidecar).text)


def test_lock_updates_and_checks_the_file_and_a_locked_worker_keeps_to_it(processes, tmp_path):
    folder = write_files(tmp_path / "skills", {"a.py": python_skills("crm", ["a"], '"a"')})
    lock = folder / "skills.lock"
    assert "lacks crm.a 1.0.0" in run_skillway("lock", folder, "--check", status=1).stderr
    assert not lock.exists()
    assert "crm.a 1.0.0" in run_skillway("lock", folder).stdout
    committed = lock.read_text()

    replace_in_file(folder / "a.py", 'return "a"', 'return "b"')
    run_skillway("lock", folder, "--check")
    start_folder_worker(processes, folder, "--locked").address()

    replace_in_file(folder / "a.py", "def a()", "def a(more: int = 0)")
    assert "lacks crm.a 1.1.0" in run_skillway("worker", folder, "--locked", status=1).stderr
    write_files(folder, {"a.py": "import not_installed\n" + python_skills("crm", ["a"], '"a"')})
    assert "not_installed" in run_skillway("lock", folder, "--check", status=1).stderr
    assert lock.read_text() == committed


def test_the_same_meaning_in_other_words_is_not_refused_but_other_content_is(fleet, crm):
    as_first = schema("a", "b")
    reworded = schema("b", "a") | {"title": "Arguments"}
    for build in [None, "b1"]:
        skill = f"in_{build}"
        crm.start(build, crm.contract(skill, input_schema=as_first))
        until(lambda skill=skill: fleet.first.serves(crm.id(skill)))
        crm.start(build, crm.contract(skill, input_schema=reworded))
        until(lambda skill=skill: fleet.first.instances(crm.id(skill)) == {"1.0.0": 2})
    other = crm.start("b2", crm.contract("in_b1", input_schema=schema("a")), crm.contract("fine"))
    other.wait_for_log("already published with other content")
