"""Commands that run an image under buildah, with the settings of a Compose service.

They get the image's user and entry point, and the service's variables, mounts and `cap_drop`.
Buildah cannot give them a read-only root, an init process or, in a chroot, a network of their own.
"""

import json
import os

from harness.processes import run

# From scripts/test-image.
BUILDAH_VARIABLES = {
    name: os.environ[name] for name in ("BUILDAH_ISOLATION", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF")
}


def buildah(*arguments):
    return run("buildah", *arguments, env=BUILDAH_VARIABLES).stdout.strip()


def tmpfs_flag(tmpfs):
    """Docker makes a tmpfs noexec unless it is told otherwise."""
    path, _, options = tmpfs.partition(":")
    flag = f"--mount=type=tmpfs,destination={path}"
    return flag if "exec" in options.split(",") else f"{flag},noexec"


def command_for(service, *command):
    """Runs `command` in a new container, or by default the image's entry point with the service's command."""
    container = buildah("from", "--pull=never", service["image"])
    if not command:
        config = json.loads(buildah("inspect", container))["OCIv1"]["config"]
        command = [*config["Entrypoint"], *(service.get("command") or [])]
    flags = [tmpfs_flag(tmpfs) for tmpfs in service.get("tmpfs", [])]
    flags += [f"--cap-drop={capability}" for capability in service.get("cap_drop", [])]
    flags += [f"--env={name}={value}" for name, value in service["environment"].items()]
    binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
    flags += [f"--volume={volume['source']}:{volume['target']}:ro" for volume in binds]
    return ["buildah", "run", *flags, container, "--", *command]
