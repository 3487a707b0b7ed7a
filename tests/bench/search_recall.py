"""Recall of `/v1/search` through a real router, by words alone and with all-MiniLM-L6-v2 fused in.

    python3 -m venv /tmp/search && /tmp/search/bin/pip install onnxruntime 'tokenizers>=1' huggingface_hub numpy
    SKILLWAY_DATA=DIR SKILLWAY_BIN=target/release/skillway /tmp/search/bin/python tests/bench/search_recall.py

It exits with 1 if recall at 5 is under its target.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
"""Where sentence-transformers cuts a text for this model."""
BINARY = os.environ.get("SKILLWAY_BIN", str(Path(__file__).resolve().parents[2] / "target/debug/skillway"))

Row = dict[str, Any]


def serve_model() -> str:
    """Starts an OpenAI-compatible embeddings endpoint on loopback, and returns its base URL."""
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    settings = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    settings.truncation, settings.padding = Truncation(max_length=MAX_TOKENS), None
    tokenizer = settings.compile()

    def embed(text: str) -> Any:
        ids = numpy.array([tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0).tolist()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            data = [{"index": index, "embedding": embed(text)} for index, text in enumerate(texts)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def get(url: str) -> str:
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return str(response.read().decode())


def until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.2)


def write_skills(folder: Path, catalog: list[Row], endpoint: str) -> None:
    """A domain of digits keeps `a.b` and `a_b` from sharing an alias, and adds no word to search by."""
    folder.mkdir()
    for number, tool in enumerate(catalog):
        contract = {
            "domain": str(number),
            "name": tool["name"],
            "version": "1.0.0",
            "description": tool["description"],
            "input_schema": tool["parameters"],
            "endpoints": [{"method": "POST", "url": f"{endpoint}/never-called"}],
        }
        (folder / f"{number}.contract.json").write_text(json.dumps(contract))
    check = subprocess.run([BINARY, "contract", "check", "--json", folder], capture_output=True, text=True)
    if check.returncode:
        sys.exit(f"refused: {[file for file in json.loads(check.stdout)['files'] if file['problems']]}")


@contextmanager
def router(work: Path, config: str) -> Iterator[str]:
    settings, log = work / "router.toml", work / "router.log"
    settings.write_text(config)
    command = [BINARY, "dev", str(work / "skills"), "--listen", "127.0.0.1:0", "--config", str(settings)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            until("the router", lambda: "router listening on" in log.read_text() or process.poll() is not None)
            yield (re.findall(r"router listening on (http://\S+)", log.read_text()) or sys.exit(log.read_text()))[0]
        finally:
            process.terminate()
    if "embeddings endpoint failed" in log.read_text():
        sys.exit("the embeddings endpoint failed or was too slow, so the figures would be of neither method")


def recall(url: str, queries: list[Row]) -> tuple[float, float]:
    """The percentages of queries whose expected tool is first, and among the first five."""
    first = among = 0
    for query in queries:
        results = json.loads(get(f"{url}/v1/search?{urlencode({'q': query['utterance'], 'limit': 5})}"))["results"]
        names = [result["id"].partition(".")[2] for result in results]
        first += query["expected"] in names[:1]
        among += query["expected"] in names
    return 100 * first / len(queries), 100 * among / len(queries)


def measure(work: Path, config: str, skills: int, queries: list[Row]) -> tuple[float, float]:
    with router(work, config) as url:
        until("the catalog", lambda: len(json.loads(get(f"{url}/v1/skills"))["skills"]) == skills)
        if config:
            embedded = re.compile(rf"^skillway_skills_embedded {skills}(\.0)?$", re.MULTILINE)
            until("the embeddings", lambda: embedded.search(get(f"{url}/metrics")))
        return recall(url, queries)


def rows(name: str) -> list[Row]:
    data = os.environ.get("SKILLWAY_DATA") or sys.exit("set SKILLWAY_DATA to the folder that holds tool-selection/")
    with Path(data, "tool-selection", name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def main() -> int:
    catalog, queries = rows("catalog.jsonl"), rows("queries.jsonl")
    endpoint, missed = serve_model(), False
    methods = [("words alone", "", 78), (f"with {MODEL}", f'[embeddings]\nurl = "{endpoint}"\nmodel = "{MODEL}"\n', 83)]
    print(f"{len(catalog)} tools, {len(queries)} queries")
    with tempfile.TemporaryDirectory() as work:
        write_skills(Path(work, "skills"), catalog, endpoint)
        for name, config, target in methods:
            at_1, at_5 = measure(Path(work), config, len(catalog), queries)
            print(f"{name}: recall at 1 is {at_1:.1f}%, at 5 {at_5:.1f}% (target {target}%)", flush=True)
            missed |= at_5 < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
