"""`contract diff` on files and on an archive, and the archive's own promises. No router is needed."""

import json
import shutil

import pytest

from harness.cli import run_skillway
from harness.processes import run
from releases_support import TEXT, breaking, contract, schema, write_contract

SKILL = "order.get"
PROMISES = {
    "output_schema": schema("status"),
    "errors": {"not_found": {"hint": "Check the number."}},
    "capabilities": ["status"],
    "qos": {"p95_latency_ms": 500},
}


@pytest.fixture
def cli(tmp_path):
    return lambda *arguments, status=0: run_skillway("contract", *arguments, status=status, cwd=tmp_path)


@pytest.fixture
def pair(tmp_path):
    return write_contract(tmp_path, contract(SKILL, "1.0.0")), write_contract(tmp_path, breaking(SKILL))


@pytest.fixture
def archive(tmp_path, cli, pair):
    cli("archive", *pair)
    return tmp_path / "contracts"


@pytest.mark.parametrize(
    ("keys", "kind", "where"),
    [
        ({"input_schema": schema("order", region=TEXT, page=TEXT)}, "non-breaking", "arguments.page"),
        ({"input_schema": schema("order")}, "breaking", "arguments.region"),
        ({"output_schema": schema("status", carrier=TEXT)}, "non-breaking", "result.carrier"),
        ({"output_schema": schema(status=TEXT)}, "breaking", "result.status"),
        ({"errors": PROMISES["errors"] | {"locked": {"hint": "Wait."}}}, "non-breaking", "errors"),
        ({"qos": {"p95_latency_ms": 200}}, "non-breaking", "qos.p95_latency_ms"),
        ({"qos": {"p95_latency_ms": 900}}, "breaking", "qos.p95_latency_ms"),
        ({"effect": "write"}, "breaking", "effect"),
        ({"permissions": {"scopes": ["orders:read"]}}, "breaking", "permissions.scopes"),
        ({"capabilities": []}, "breaking", "capabilities"),
        ({"approval": {"scope": "orders:approve"}}, "breaking", "approval"),
        ({"idempotency": {"key": "arguments"}}, "breaking", "idempotency"),
        ({"job": {"wait_ms": 1000}}, "breaking", "job"),
        ({"description": "Finds an order."}, "behavioural", "description"),
    ],
)
def test_each_change_has_its_kind_and_only_a_compatible_one_exits_with_0(tmp_path, cli, keys, kind, where):
    old = write_contract(tmp_path, contract(SKILL, "1.0.0", **PROMISES))
    new = write_contract(tmp_path, contract(SKILL, "2.0.0", **PROMISES | keys))
    diff = json.loads(cli("diff", old, new, "--json", status=int(kind == "breaking")).stdout)
    assert diff["verdict"] == ("breaking" if kind == "breaking" else "compatible")
    assert (diff["changes"][0]["kind"], diff["changes"][0]["where"]) == (kind, where)


def test_what_cannot_be_decided_is_unknown_and_fails(tmp_path, cli):
    # The two patterns take the same strings, so no witness exists, and lookahead puts a proof out of reach.
    old, new = (
        write_contract(tmp_path, contract(SKILL, version, input_schema=schema(order=TEXT | {"pattern": pattern})))
        for version, pattern in [("1.0.0", "^(?=a)(?!ab)"), ("2.0.0", "^(?!ab)(?=a)")]
    )
    assert json.loads(cli("diff", old, new, "--json", status=1).stdout)["verdict"] == "unknown"


def test_text_json_and_markdown_show_the_same_witness_and_the_small_bump(tmp_path, cli):
    files = write_contract(tmp_path, contract(SKILL, "1.0.0")), write_contract(tmp_path, breaking(SKILL, "1.1.0"))
    text, data, markdown = (cli("diff", *files, "--format", it, status=1).stdout for it in ("text", "json", "markdown"))
    diff = json.loads(data)
    witness = json.dumps(diff["changes"][0]["witness"], separators=(",", ":"))
    assert text.startswith("order.get 1.0.0 to 1.1.0: breaking\n")
    assert "| breaking | arguments.region | is now required |" in markdown
    assert witness in text and witness in markdown
    assert all("use 2.0.0" in it for it in (text, markdown, diff["bump_too_small"]))


def test_a_contracts_words_make_no_markup_in_a_pull_request(tmp_path, cli):
    old = write_contract(tmp_path, contract(SKILL, "1.0.0"))
    new = write_contract(tmp_path, contract(SKILL, "1.1.0", permissions={"scopes": ["a|<b>@team"]}))
    markdown = cli("diff", old, new, "--format", "markdown", status=1).stdout
    assert "a\\|\\<b\\>" in markdown and "@team" not in markdown


def test_a_diff_that_cannot_run_exits_with_2_and_names_the_cause(tmp_path, cli, pair, archive):
    (tmp_path / "cut.json").write_text('{"name": ')
    assert "gone.json" in cli("diff", pair[0], "gone.json", status=2).stderr
    assert "cut.json" in cli("diff", "cut.json", pair[0], status=2).stderr
    assert SKILL in cli("diff", f"{SKILL}@3.0.0", pair[0], "--archive", status=2).stderr


def test_one_file_is_compared_with_the_last_archived_version_below_it(tmp_path, cli, archive):
    patch = write_contract(tmp_path, contract(SKILL, "1.0.1", description="Finds an order."))
    assert cli("diff", patch, "--archive").stdout.startswith("order.get 1.0.0 to 1.0.1: compatible")
    assert "1.0.0 to 2.0.0: breaking" in cli("diff", f"{SKILL}@1.0.0", SKILL, "--archive", status=1).stdout
    assert (
        "nothing has changed"
        in cli("diff", archive / SKILL / "v1.0.0.json", tmp_path / "get-1.0.0.contract.json").stdout
    )


def test_the_archive_only_appends(tmp_path, cli, pair, archive):
    def content():
        return {path: path.read_bytes() for path in archive.rglob("*.json*")}

    before = content()
    assert json.loads(cli("archive", *pair, "--json").stdout)["added"] == []
    later = write_contract(tmp_path, breaking(SKILL, "2.0.1"))
    rewritten = write_contract(tmp_path / "other", contract(SKILL, "1.0.0", description="Other words."))
    assert "other content" in cli("archive", later, rewritten, status=1).stdout
    assert content() == before

    cli("archive", later)
    after = content()
    assert after.keys() - before.keys() == {archive / SKILL / "v2.0.1.json"}
    assert all(after[path].startswith(text) for path, text in before.items())


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (lambda entry: entry.write_text(entry.read_text().replace("Looks up", "Finds")), "v1.0.0.json was changed"),
        (lambda entry: entry.unlink(), "v1.0.0.json was removed"),
        (lambda entry: shutil.copy(entry, entry.with_name("v0.9.0.json")), "v0.9.0.json is not in index.jsonl"),
    ],
)
def test_the_check_fails_on_an_entry_that_was_changed_removed_or_slipped_in(cli, archive, harm, complaint):
    harm(archive / SKILL / "v1.0.0.json")
    assert complaint in cli("archive", "--check", status=1).stdout


def test_the_check_allows_other_spacing_and_line_ends(cli, archive):
    entry = archive / SKILL / "v1.0.0.json"
    entry.write_text(json.dumps(json.loads(entry.read_text()), indent=8), newline="\r\n")
    assert "is whole" in cli("archive", "--check").stdout


def test_git_shows_an_entry_that_was_removed_along_with_its_index_line(tmp_path, cli, archive):
    def git(*arguments):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments, cwd=tmp_path)

    git("init")
    git("add", ".")
    git("commit", "-m", "Archive two versions")
    index = archive / "index.jsonl"
    index.write_text(index.read_text().split("\n", 1)[1])
    (archive / SKILL / "v1.0.0.json").unlink()
    assert "v1.0.0.json was changed or removed since HEAD" in cli("archive", "--check", status=1).stdout

    git("commit", "-am", "Lose one")
    assert "since HEAD~1" in cli("archive", "--check", "--since", "HEAD~1", status=1).stdout
    assert "no revision" in cli("archive", "--check", "--since", "elsewhere", status=2).stderr
