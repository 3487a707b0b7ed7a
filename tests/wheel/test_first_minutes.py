"""From `pip install` to a tested skill, in an empty folder."""

import json
import os
import re
from pathlib import Path

from harness.files import replace_in_file
from harness.paths import ROOT


def test_create_dev_call_edit_and_test_use_one_version(shell):
    shell.run('skillway create --name greet --input "name: str" --output dict')
    assert sorted(os.listdir(shell.folder)) == ["greet.py", "greet.scenario.yaml"]
    dev = shell.start("skillway dev")
    dev.wait_for_log("serving default.greet 1.0.0")
    assert '{"name":"Ana"}' in shell.run("""skillway call greet '{"name": "Ana"}'""")

    code = shell.folder / "greet.py"
    replace_in_file(code, "name: str", "name: str, times: int")
    replace_in_file(code, '"name": name', '"name": name * times')
    dev.wait_for_log("arguments.times: is now required")
    assert "AnaAna" in shell.run("""skillway call greet '{"name": "Ana", "times": 2}'""")

    replace_in_file(code, "times: int", "times: int, loud: bool = False")
    dev.wait_for_log("arguments.loud: is a new optional input")
    assert "Ana" in shell.run("""skillway call greet '{"name": "Ana", "times": 1, "loud": true}'""")

    assert "answers a typical call" in shell.run("skillway test")
    assert "greet.py: ok" in shell.run("skillway contract check")
    lock = json.loads((shell.folder / "skills.lock").read_text())
    assert list(lock["skills"]["default.greet"]["versions"].values()) == ["1.0.0"]


def test_the_readmes_first_skill_answers(shell):
    readme = (ROOT / "README.md").read_text()
    (shell.folder / "shop.py").write_text(re.search(r"^```python\n(.*?)^```", readme, re.M | re.S)[1])
    shell.start("skillway dev").wait_for_log("serving ")
    assert "7.0" in shell.run(re.search(r"^skillway call .*", readme, re.M)[0])


def test_the_wheel_tells_type_checkers_that_it_is_typed():
    assert list(Path(os.environ["SKILLWAY_WHEEL_ENVIRONMENT"]).glob("lib/*/site-packages/skillway/py.typed"))
