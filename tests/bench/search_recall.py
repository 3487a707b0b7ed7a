"""Recall of `/v1/search` through a real router, by words alone and with all-MiniLM-L6-v2 fused in.

    python3 -m venv /tmp/search
    /tmp/search/bin/pip install './skill-worker/python[otel,test]' onnxruntime 'tokenizers>=1' huggingface_hub numpy
    SKILLWAY_DATA=DIR PYTHONPATH=tests /tmp/search/bin/python tests/bench/search_recall.py

It exits with 1 if recall at 5 is under its target.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from harness.cli import run_skillway
from harness.paths import default_to_release_build
from harness.processes import Processes
from harness.router import Router
from harness.servers import Request, Response, WebServer

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
"""Where sentence-transformers cuts a text for this model."""

Row = dict[str, Any]


def serve_model() -> WebServer:
    """Starts an OpenAI-compatible embeddings endpoint on loopback."""
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    settings = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    settings.truncation = Truncation(max_length=MAX_TOKENS)
    settings.padding = None
    tokenizer = settings.compile()

    def embed(text: str) -> Any:
        ids = numpy.array([tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0).tolist()

    def answer(request: Request) -> Response:
        texts = request.json()["input"]
        return Response({"data": [{"index": index, "embedding": embed(text)} for index, text in enumerate(texts)]})

    return WebServer(answer, keeps_requests=False)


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
    check = run_skillway("contract", "check", "--json", folder, status=None)
    if check.returncode:
        sys.exit(f"refused: {[file for file in json.loads(check.stdout)['files'] if file['problems']]}")


def recall(router: Router, queries: list[Row]) -> tuple[float, float]:
    """The percentages of queries whose expected tool is first, and among the first five."""
    first = among = 0
    for query in queries:
        names = [found.partition(".")[2] for found in router.search(query["utterance"], limit=5)]
        first += query["expected"] in names[:1]
        among += query["expected"] in names
    return 100 * first / len(queries), 100 * among / len(queries)


def measure(folder: Path, config: str, skills: int, queries: list[Row]) -> tuple[float, float]:
    with Processes() as processes:
        router = Router(processes, dev=folder, config=config)
        router.process.until(lambda: router.metric("skills") == skills, "the catalog", patience=600, pause=0.2)
        if config:
            router.process.until(
                lambda: router.metric("skills_embedded") == skills, "the embeddings", patience=600, pause=0.2
            )
        figures = recall(router, queries)
        if "embeddings endpoint failed" in router.process.log.read_text():
            sys.exit("the embeddings endpoint failed or was too slow, so the figures would be of neither method")
        return figures


def rows(name: str) -> list[Row]:
    data = os.environ.get("SKILLWAY_DATA") or sys.exit("set SKILLWAY_DATA to the folder that holds tool-selection/")
    with Path(data, "tool-selection", name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def main() -> int:
    default_to_release_build()
    catalog = rows("catalog.jsonl")
    queries = rows("queries.jsonl")
    model = serve_model()
    endpoint = f"{model.url}/v1"
    missed = False
    methods = [("words alone", "", 78), (f"with {MODEL}", f'[embeddings]\nurl = "{endpoint}"\nmodel = "{MODEL}"\n', 83)]
    print(f"{len(catalog)} tools, {len(queries)} queries")
    with model, tempfile.TemporaryDirectory() as work:
        write_skills(Path(work, "skills"), catalog, endpoint)
        for name, config, target in methods:
            at_1, at_5 = measure(Path(work, "skills"), config, len(catalog), queries)
            print(f"{name}: recall at 1 is {at_1:.1f}%, at 5 {at_5:.1f}% (target {target}%)", flush=True)
            missed |= at_5 < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
