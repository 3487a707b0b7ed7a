"""Fails if a crate uses one that its layer may not, or if two modules import each other.

The layers are the table in docs/architecture.md, so that page cannot go out of date. A module and
its own children may use each other. Any other import counts between the two siblings that hold its
ends, and those must form no cycle.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ModulePath = tuple[str, ...]

# Any crate may use these.
FOUNDATIONS = {"tls", "telemetry"}
# These have cycles that are older than this check.
MAY_HAVE_CYCLES = {"cli", "contracts", "host", "registry", "skill-worker"}
COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\buse\s+([^;<]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def layer_table(page: str) -> dict[str, set[str]]:
    """By a crate's folder, the folders of the crates that it may use."""
    table = {}
    for folders, may_use in re.findall(r"^\| (`[^|]*/`) \|[^|]*\|([^|]*)\|$", page, re.MULTILINE):
        for folder in re.findall(r"`([\w/-]+)/`", folders):
            table[folder] = set(re.findall(r"`([\w/-]+)`", may_use))
    return table


def crate_dependencies(root: Path) -> dict[str, set[str]]:
    """By a crate's folder, the folders of the workspace's crates that it depends on."""
    command = ["cargo", "metadata", "--no-deps", "--format-version", "1"]
    metadata = json.loads(subprocess.run(command, cwd=root, check=True, capture_output=True).stdout)
    dependencies = {}
    for package in metadata["packages"]:
        folder = Path(package["manifest_path"]).parent.relative_to(root).as_posix()
        paths = [Path(used["path"]) for used in package["dependencies"] if "path" in used]
        dependencies[folder] = {path.relative_to(root).as_posix() for path in paths}
    return dependencies


def layer_violations(table: dict[str, set[str]], dependencies: dict[str, set[str]]) -> Iterator[str]:
    for folder, used in sorted(dependencies.items()):
        if folder not in table:
            yield f"{folder}/ has no row in the table of crates"
            continue
        for forbidden in sorted(used - table[folder] - FOUNDATIONS):
            yield f"{folder}/ may not use {forbidden}/"


def expand(tree: str) -> Iterator[str]:
    """`a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`."""
    innermost = re.compile(r"([\w:]*)\{([^{}]*)\}")
    while group := innermost.search(tree):
        members = [group[1] + member.strip() for member in group[2].split(",") if member.strip()]
        tree = tree[: group.start()] + ",".join(members) + tree[group.end() :]
    for path in tree.split(","):
        yield path.strip().removesuffix("::self")


class Crate:
    """The modules of one crate, and the paths that each names."""

    def __init__(self, source: Path) -> None:
        self.paths: dict[ModulePath, list[ModulePath]] = {}
        # What each module's `use` lines bring in, by the name under which others can reach it there.
        self.imported: dict[ModulePath, dict[str, ModulePath]] = defaultdict(dict)
        for file in sorted(source.rglob("*.rs")):
            module = file.relative_to(source).with_suffix("").parts
            if module[-1] == "mod" or module in (("lib",), ("main",)):
                module = module[:-1]
            self.read(module, file.read_text())

    def read(self, module: ModulePath, text: str) -> None:
        code = COMMENT_OR_LITERAL.sub("", INLINE_TESTS.sub("", text))
        self.paths[module] = [tuple(path.split("::")) for path in INLINE_PATH.findall(USE.sub("", code))]
        for tree in USE.findall(code):
            for written in expand(tree):
                original, _, alias = written.partition(" as ")
                path = tuple(original.split("::"))
                self.paths[module].append(path)
                self.imported[module][alias or path[-1]] = path

    def defining_module(self, module: ModulePath, path: ModulePath) -> ModulePath:
        """Follows re-exports. What another crate defines counts as the module's own."""
        for index, name in enumerate(path):
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in self.paths:
                module = (*module, name)
            elif index > 0 and name in self.imported[module]:
                return self.defining_module(module, self.imported[module][name] + path[index + 1 :])
            elif name != "self":
                break
        return module

    def cycles(self) -> Iterator[list[ModulePath]]:
        """At most one among the children of each module."""
        graphs: dict[ModulePath, TopologicalSorter[ModulePath]] = defaultdict(TopologicalSorter)
        for user, paths in self.paths.items():
            for path in paths:
                used = self.defining_module(user, path)
                for depth, (ours, theirs) in enumerate(zip(user, used, strict=False)):
                    if ours != theirs:
                        graphs[user[:depth]].add(user[: depth + 1], used[: depth + 1])
                        break
        for graph in graphs.values():
            try:
                graph.prepare()
            except CycleError as error:
                yield error.args[1][::-1]


def problems(root: Path) -> list[str]:
    dependencies = crate_dependencies(root)
    found = list(layer_violations(layer_table((root / "docs/architecture.md").read_text()), dependencies))
    for folder in sorted(dependencies.keys() - MAY_HAVE_CYCLES):
        for cycle in Crate(root / folder / "src").cycles():
            names = " -> ".join("::".join(module) for module in cycle)
            found.append(f"{folder}/ has modules that import each other: {names}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(__file__).resolve().parents[1])) or None)
