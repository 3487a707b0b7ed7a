"""A file that cannot be served ends its process with one line that has the place, the cause and the remedy."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import write_files
from harness.paths import skillway_binary
from harness.processes import run
from harness.router import Router
from harness.waiting import until
from harness.workers import PYTHON_WORKER

FIRST_LINE = "import functools, sys, threading, typing; from skillway import Image, lifespan, skill\n"
# A file from its second line on, the line that is blamed, and words of the cause.
FILES = {
    "syntax": ("@skill\ndef f(:\n  pass", 3, "SyntaxError: "),
    "raises": ("import json\njson.loads('x')", 3, "JSONDecodeError: Expecting value"),
    "thread": (
        "threading.Thread(target=threading.Event().wait).start()\nraise OSError('to db://ana:pw@host\\nfailed')",
        3,
        "OSError: to db://[hidden]@host failed",
    ),
    "exits": ("sys.exit(0)", 2, 'put that code under `if __name__ == "__main__":`'),
    "stars": ("@skill\ndef f(**options): ...", 2, "f: **options cannot be a skill's argument; name each argument"),
    "for_checkers": (
        "if typing.TYPE_CHECKING:\n  from decimal import Decimal\n@skill\ndef f(price: 'Decimal'): ...",
        4,
        "f: the argument price uses Decimal, which is not defined when the file runs; define or import it",
    ),
    "argument": (
        "@skill\ndef f(a: int, done: list[threading.Event]): ...",
        2,
        "f: the argument done uses threading.Event, which has no form in JSON; take plain values",
    ),
    "result": ("@skill\ndef f() -> threading.Event: ...", 2, "f: its return type uses threading.Event, which has no"),
    "method": ("class Shop:\n  @skill\n  def f(self): ...", 3, "below the class write skill(Shop().f)"),
    "nameless": ("skill(lambda: 1)", 2, 'write skill(name="NAME")'),
    "bare_name": ("@skill('find')\ndef f(): ...", 2, 'write @skill(name="NAME")'),
    "cached": ("@skill\n@functools.cache\nasync def f(): ...", 2, "cache inside it instead"),
    "no_yield": ("@lifespan\ndef db(): ...", 2, "db: a lifespan must yield"),
    "called": ("@lifespan()\ndef db(): yield", 2, "write @lifespan with no parentheses"),
    "injected": ("@lifespan\ndef db(): yield\n@skill\ndef f(pool=db): ...", 4, "remove it, and read db.value"),
    "class": ("@skill\ndef f(kind: type[int]): ...", 2, "f: the argument kind is a class"),
    "given_server": ("@lifespan\ndef db(server): yield", 2, "db: a lifespan is given no arguments"),
}


@pytest.fixture(scope="module")
def last_words(module_processes):
    sources = {f"{name}.py": FIRST_LINE + source for name, (source, _, _) in FILES.items()}
    folder = write_files(module_processes.folder, sources)

    def load(name):
        return run(*PYTHON_WORKER, folder / f"{name}.py", cwd=folder, status=1).stderr.strip()

    with ThreadPoolExecutor(2) as threads:
        return dict(zip(FILES, threads.map(load, FILES), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_one_line_says_where_and_why(last_words, name):
    _, line, cause = FILES[name]
    (said,) = last_words[name].splitlines()
    assert said.startswith(f"cannot load: {name}.py:{line}: ")
    assert cause in said


def test_the_status_of_a_folder_names_the_imported_file_that_is_at_fault(processes):
    files = {"shop.py": "import prices\nfrom skillway import skill\n@skill\ndef f(): ...", "prices.py": "\n1 / 0"}
    router = Router(processes, dev=write_files(processes.folder / "skills", files))
    status = [skillway_binary(), "status", "--router", router.url]
    assert until(lambda: "prices.py:2: ZeroDivisionError" in run(*status, status=None).stdout)
