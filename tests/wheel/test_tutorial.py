"""Follows docs/tutorial.md from top to bottom, with only its ports changed.

| In the page | The test |
|---|---|
| A `sh` block | Starts the command, and leaves it running |
| A `console` block | Runs each `$` line, whose output must have the lines under it; `...` stands for any text |
| A `python` or `yaml` block | Saves it as the file that the text before it last names |
| "Stop" ... "Ctrl-C" | Stops what was started last |
"""

import re

from harness.files import write_atomically
from harness.paths import ROOT
from harness.ports import free_address
from harness.waiting import until

BLOCK = re.compile(r"(.*?)^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def has_lines(output, expected_lines):
    patterns = [".*".join(map(re.escape, line.split("..."))) for line in expected_lines]
    return all(re.search(rf"^\s*{pattern}$", output, re.MULTILINE) for pattern in patterns)


def follow_session(shell, session):
    for entry in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, *expected = entry.splitlines()
        if command.startswith("skillway call"):
            # A reader is slower than a reload, or than a breaker that closes.
            until(lambda: has_lines(shell.run(command, status=None), expected), f"{entry}")  # noqa: B023
        else:
            output = shell.run(command, status=1 if "rolled back" in entry else 0)
            assert has_lines(output, expected), f"{entry}\n{output}"


def wait_until_the_router_knows(shell, build):
    call = f"""skillway call get_list_price '{{"item": "tea"}}' --build {build}"""
    until(lambda: "5.0" in shell.run(call, status=None), f"the router to hear of build {build}")


def test_the_tutorial(shell):
    page = (ROOT / "docs/tutorial.md").read_text()
    for port in [7501, 7502]:
        page = page.replace(f"127.0.0.1:{port}", free_address())

    running = []
    for text, language, block in BLOCK.findall(page):
        if re.search(r"^Stop .* Ctrl-C", text, re.MULTILINE):
            assert running.pop().stop() == 0
        if language == "console":
            follow_session(shell, block)
        elif language == "sh":
            running.append(shell.start(block))
            if "shop-next" in block:
                wait_until_the_router_knows(shell, re.search(r"--build (\w+)", block)[1])
        else:
            write_atomically(shell.folder / re.findall(r"`(shop/[\w.]+)`", text)[-1], block)

    assert "three" in shell.run("skillway rollout status --deployment shop")
    assert [process.stop() for process in running] == [0, 0, 0]
