"""Copies the README into a folder, with everything that its links lead to, so that none of them is dead there.

Usage: copy_manual.py FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def link_targets(page: Path) -> list[Path]:
    """The files and folders that a Markdown page links to."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    links = re.findall(r"\]\(([^)\s#]+)[^)\s]*\)", prose)
    return [Path(os.path.normpath(page.parent / link)) for link in links if "://" not in link]


def files_in(folder: Path) -> list[Path]:
    """In a checkout, only those that Git tracks: the others may hold secrets, as deploy/compose/.env does."""
    if not (ROOT / ".git").exists():
        return [path for path in folder.rglob("*") if path.is_file()]
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=folder, encoding="utf-8")
    return [folder / name for name in names.split("\0") if name]


def files_reached_from(first_page: Path) -> set[Path]:
    reached: set[Path] = set()
    waiting = [first_page]
    while waiting:
        path = waiting.pop()
        if path.is_dir():
            waiting += files_in(path)
        elif path not in reached:
            reached.add(path)
            if path.suffix == ".md":
                waiting += link_targets(path)
    return reached


def main() -> None:
    destination = Path(sys.argv[1])
    for file in files_reached_from(ROOT / "README.md"):
        copy = destination / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


if __name__ == "__main__":
    main()
