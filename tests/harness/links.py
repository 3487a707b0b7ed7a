"""Links between Markdown files."""

import re
from collections.abc import Iterable
from pathlib import Path


def _prose_of(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def _anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", _prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _is_sound(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in _anchors_of(target))


def links_in(page: Path) -> list[str]:
    """Those that lead to local files."""
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", _prose_of(page)) if "://" not in link]


def dead_links(pages: Iterable[Path]) -> list[str]:
    """Those that lead to no file, or to no heading if they name one."""
    links = [(page, link) for page in pages for link in links_in(page)]
    assert links, "the pages have no links to check"
    return [f"{page}: {link}" for page, link in links if not _is_sound(page, link)]
