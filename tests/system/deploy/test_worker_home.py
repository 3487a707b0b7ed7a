"""A worker has a home folder that it can write to and run programs from, as npx, uvx and native modules need."""

import re

from chart_values import MOST
from deploy_support import DEPLOY, compose_services, render


def home_in_the_image():
    return re.search(r"--home-dir (\S+)", (DEPLOY / "Dockerfile").read_text())[1]


def test_compose_lifts_dockers_noexec_for_workers_alone():
    options = {}
    for name, service in compose_services().items():
        for tmpfs in service.get("tmpfs", []):
            path, _, stated = tmpfs.partition(":")
            if path == home_in_the_image():
                options[name] = stated.split(",")
    can_execute = {name: "exec" in stated for name, stated in options.items()}
    assert can_execute == {"router-1": False, "router-2": False, "worker-1": True, "worker-2": True}


def test_the_chart_mounts_an_empty_dir_there(tmp_path):
    pod = render(tmp_path, MOST)["Deployment", "test-worker-files"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [mount] = (each for each in container["volumeMounts"] if each["mountPath"] == home_in_the_image())
    [volume] = (each for each in pod["volumes"] if each["name"] == mount["name"])
    assert "emptyDir" in volume
    assert not mount.get("readOnly")


def test_systemd_makes_the_state_directory_an_executable_home():
    text = (DEPLOY / "systemd/skillway-worker@.service").read_text()
    settings = dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))
    state = f"%S/{settings['StateDirectory']}"
    assert settings["Environment"] == f"HOME={state}"
    assert settings["ExecPaths"] == state
