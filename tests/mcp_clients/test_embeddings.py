"""Search with an embeddings endpoint, which here knows three subjects."""

import json
import re
import threading

import pytest

from harness.cli import run_skillway
from harness.mcp import MODERN, text_of
from harness.servers import Response, WebServer
from harness.waiting import until
from mcp_support import SHORT_PATIENCE, serving, snippets

SUBJECTS = ["rain|umbrella", "room|sleep", "invoice|bill"]
KEY = "key-of-the-mock"


class Endpoint(WebServer):
    """It misbehaves as `fault` says. `config` is the manual's, aimed at it."""

    def __init__(self):
        super().__init__(self.embed)
        self.fault = None
        self.closing = threading.Event()
        [config] = [snippet for snippet in snippets("toml", "search.md") if snippet.startswith("[embeddings]")]
        self.config = config.replace("http://127.0.0.1:8080", self.url)

    def embed(self, request):
        fault = self.fault
        if fault == "silent":
            self.closing.wait()
        if fault == "html":
            return Response(b"<html>")
        if fault == "empty":
            return Response({"data": []})
        texts = request.json()["input"]
        vectors = [[7.0 * bool(re.search(words, text)) for words in SUBJECTS] + [0.1] for text in texts]
        # The order of a reply means nothing; its indexes do.
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)][::-1]
        return Response({"data": data}, status=500 if fault == "error" else 200)


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint
        endpoint.closing.set()


@pytest.fixture
def write(tmp_path, endpoint):
    (tmp_path / "skills").mkdir()

    def write(name, description):
        contract = {"domain": "shop", "name": name, "version": "1", "description": description}
        file = tmp_path / f"skills/{name}.contract.json"
        file.write_text(json.dumps(contract | {"endpoints": [{"url": f"{endpoint.url}/never-called"}]}))

    write("forecast", "Says whether it will rain.")
    write("reserve", "Books a room.")
    return write


@pytest.fixture
def start(processes, tmp_path, endpoint, write):
    return lambda: serving(processes, tmp_path / "skills", config=endpoint.config, env={"EMBEDDINGS_KEY": KEY})


def wait_for_vectors(router, count):
    until(lambda: router.metric("skills_embedded") == count, f"{count} skills to be embedded", patience=SHORT_PATIENCE)


def test_a_skill_is_found_by_meaning_at_every_door(start, endpoint):
    with start() as router:
        wait_for_vectors(router, 2)
        assert router.search("umbrella")[0] == "shop.forecast"
        assert router.search("somewhere to sleep", limit=1) == ["shop.reserve"]
        assert router.search("umbrella", domain="other") == []
        [tool] = router.get("/v1/tools", format="mcp", q="sleep", limit=1).json()["tools"]
        assert tool["name"] == "shop_reserve"
        found = router.call_tool(MODERN, "find_skills", {"query": "sleep"}, path="/mcp?mode=search")
        assert text_of(found).splitlines()[1].startswith("shop_reserve:")
    sent = {(each.path, each.headers["authorization"], each.json()["model"]) for each in endpoint.requests}
    assert sent == {("/v1/embeddings", f"Bearer {KEY}", "all-MiniLM-L6-v2")}


def test_vectors_follow_the_catalog_and_are_made_once(start, endpoint, write):
    with start() as router:
        wait_for_vectors(router, 2)
        write("zeta", "Waters plants.")
        wait_for_vectors(router, 3)
        write("zeta", "Sends an invoice.")
        until(lambda: router.search("bill")[0] == "shop.zeta", "the new description to count", patience=SHORT_PATIENCE)
    assert sum("Books a room." in text for each in endpoint.requests for text in each.json()["input"]) == 1


@pytest.mark.parametrize("fault", ["error", "html", "empty", "silent"])
def test_search_goes_by_words_while_the_endpoint_fails(start, endpoint, fault):
    with start() as router:
        wait_for_vectors(router, 2)
        endpoint.fault = fault
        assert router.search("rain") == ["shop.forecast"]
        endpoint.fault = None
        assert router.search("sleep")[0] == "shop.reserve"
    assert KEY not in router.process.log.read_text()


def test_skills_are_embedded_once_the_endpoint_is_back(start, endpoint):
    endpoint.fault = "error"
    with start() as router:
        until(
            lambda: endpoint.requests and router.serves("shop.forecast", "shop.reserve"),
            "a first try",
            patience=SHORT_PATIENCE,
        )
        assert (router.search("rain"), router.search("sleep")) == (["shop.forecast"], [])
        endpoint.fault = None
        wait_for_vectors(router, 2)
        assert router.search("sleep")[0] == "shop.reserve"


def test_a_key_that_is_not_set_stops_the_router_from_starting(tmp_path, endpoint):
    (tmp_path / "router.toml").write_text(endpoint.config)
    done = run_skillway("router", "--listen", "127.0.0.1:0", "--config", tmp_path / "router.toml", status=2)
    assert "EMBEDDINGS_KEY, which is not set" in done.stderr
