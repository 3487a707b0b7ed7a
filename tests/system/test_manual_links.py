"""Every link between the project's Markdown files leads to a file, and to a heading if it names one."""

from harness.links import dead_links, links_in
from harness.paths import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md"), *ROOT.glob("deploy/**/*.md")]


def test_no_link_is_broken():
    assert dead_links(PAGES) == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_in(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} <= linked
