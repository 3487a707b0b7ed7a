"""Files as people really save them give what clean ones give, or a message with the place and the cause."""

import json

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from harness.router import Router

SKILL = 'from skillway import skill\n@skill(version="1")\ndef cost() -> int:\n    return 3\n'
FLOW = "name: relay\nversion: 1.0.0\nflow:\n  steps:\n    - {id: a, skill: cost}\n"


def openapi(title):
    document = {
        "openapi": "3.0.0",
        "info": {"title": title, "version": "1"},
        "servers": [{"url": "https://example.com"}],
        "security": [{"key": []}],
        "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "x-api-key"}}},
        "paths": {"/orders": {"GET": {"operationId": "list", "responses": {}}}},
    }
    return json.dumps(document, ensure_ascii=False)


def test_names_may_be_in_any_letter_case(processes, tmp_path):
    (tmp_path / "COST.PY").write_bytes(SKILL.replace("\n", "\r").encode())
    write_files(tmp_path, {"Relay.Contract.YAML": FLOW})
    router = Router(processes, dev=tmp_path)
    router.wait_until_callable("default.cost")
    assert router.call("relay")["result"] == 3


@pytest.mark.parametrize("command", ["lock", "worker"])
@pytest.mark.parametrize(
    "name, content, message",
    [
        ("Skills.toml", b"\n[confine", "Skills.toml: line 2"),
        ("MCP.json", b'{"mcpServers": {', "MCP.json: "),
        ("a.contract.yaml", "name: a\ndescription: café".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.contract.yaml", b"name: a\nname: b", "key `name` is not allowed here at line 2"),
    ],
)
def test_a_folder_whose_only_file_is_unsound_says_why(tmp_path, command, name, content, message):
    (tmp_path / name).write_bytes(content)
    said = run_skillway(command, tmp_path, status=2).stderr
    assert message in said
    assert "DuplicateKeyPolicy" not in said


def test_apis_with_titles_in_other_scripts_do_not_share_a_credential(tmp_path):
    headers = []
    for number, title in enumerate(["商店", "银行"]):
        write_files(tmp_path, {"api.json": openapi(title)})
        run_skillway("import", "openapi", tmp_path / "api.json", "--out", tmp_path / str(number))
        [contract] = (tmp_path / str(number)).glob("*.contract.json")
        headers.append(json.loads(contract.read_text())["endpoints"][0]["headers"]["x-api-key"])
    assert headers == ["${U5546U5E97_KEY}", "${U94F6U884C_KEY}"]


def test_an_openapi_file_in_another_encoding_is_not_garbled(tmp_path):
    (tmp_path / "api.json").write_bytes(openapi("café").encode("cp1252"))
    said = run_skillway("import", "openapi", tmp_path / "api.json", "--out", tmp_path, status=2).stderr
    assert "line 1 is not UTF-8" in said
