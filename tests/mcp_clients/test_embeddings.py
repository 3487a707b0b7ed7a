"""Search with an embeddings endpoint, which here knows three subjects."""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BINARY, MODERN, PATIENCE, dev, snippets, text_of, until

SUBJECTS = ["rain|umbrella", "room|sleep", "invoice|bill"]
KEY = "key-of-the-mock"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, fault = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.server.fault
        self.server.requests.append({"path": self.path, "authorization": self.headers["authorization"], **body})
        if fault == "silent":
            self.server.closing.wait()
            return
        vectors = [[7.0 * bool(re.search(words, text)) for words in SUBJECTS] + [0.1] for text in body["input"]]
        # The order of a reply means nothing; its indexes do.
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)][::-1]
        self.send_response(500 if fault == "error" else 200)
        self.end_headers()
        self.wfile.write({"html": "<html>", "empty": '{"data": []}'}.get(fault, json.dumps({"data": data})).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.requests, server.closing = None, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.config = snippets("toml")[0].replace("http://127.0.0.1:8080", server.url)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.closing.set()
        server.shutdown()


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
def start(tmp_path, endpoint, write):
    return lambda: dev(tmp_path / "skills", endpoint.config, {"EMBEDDINGS_KEY": KEY})


def wait_for_vectors(router, count):
    metric = re.compile(rf"^skillway_skills_embedded {count}(\.0)?$", re.MULTILINE)
    until(lambda: metric.search(router.get("/metrics").text), f"{count} skills to be embedded")


def test_a_skill_is_found_by_meaning_at_every_door(start, endpoint):
    with start() as router:
        wait_for_vectors(router, 2)
        assert router.search("umbrella")[0] == "shop.forecast"
        assert router.search("somewhere to sleep", limit=1) == ["shop.reserve"]
        assert router.search("umbrella", domain="other") == []
        [tool] = router.get("/v1/tools", format="mcp", q="sleep", limit=1).json()["tools"]
        assert tool["name"] == "shop_reserve"
        found = router.mcp_call(MODERN, "find_skills", '{"query": "sleep"}', "/mcp?mode=search")
        assert text_of(found).splitlines()[1].startswith("shop_reserve:")
    sent = {(each["path"], each["authorization"], each["model"]) for each in endpoint.requests}
    assert sent == {("/v1/embeddings", f"Bearer {KEY}", "all-MiniLM-L6-v2")}


def test_vectors_follow_the_catalog_and_are_made_once(start, endpoint, write):
    with start() as router:
        wait_for_vectors(router, 2)
        write("zeta", "Waters plants.")
        wait_for_vectors(router, 3)
        write("zeta", "Sends an invoice.")
        until(lambda: router.search("bill")[0] == "shop.zeta", "the new description to count")
    assert sum("Books a room." in text for each in endpoint.requests for text in each["input"]) == 1


@pytest.mark.parametrize("fault", ["error", "html", "empty", "silent"])
def test_search_goes_by_words_while_the_endpoint_fails(start, endpoint, fault):
    with start() as router:
        wait_for_vectors(router, 2)
        endpoint.fault = fault
        assert router.search("rain") == ["shop.forecast"]
        endpoint.fault = None
        assert router.search("sleep")[0] == "shop.reserve"
    assert KEY not in (router.folder.parent / "router.log").read_text()


def test_skills_are_embedded_once_the_endpoint_is_back(start, endpoint):
    endpoint.fault = "error"
    with start() as router:
        until(lambda: endpoint.requests and router.serves("shop.forecast", "shop.reserve"), "a first try")
        assert (router.search("rain"), router.search("sleep")) == (["shop.forecast"], [])
        endpoint.fault = None
        wait_for_vectors(router, 2)
        assert router.search("sleep")[0] == "shop.reserve"


def test_a_key_that_is_not_set_stops_the_router_from_starting(tmp_path, endpoint):
    (tmp_path / "router.toml").write_text(endpoint.config)
    command = [BINARY, "router", "--listen", "127.0.0.1:0", "--config", tmp_path / "router.toml"]
    env = {name: value for name, value in os.environ.items() if name != "EMBEDDINGS_KEY"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2
    assert "EMBEDDINGS_KEY, which is not set" in done.stderr
