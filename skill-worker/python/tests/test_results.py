"""What a function returns is sent, or fails with an error that names the value and its place."""

import asyncio
import base64
import io
import shutil
from pathlib import Path

import mcp
import PIL.Image
import pytest

from harness.router import Router

RESULTS = {
    "numpy_scalars": {"1": [2, 0.5, True]},
    "numpy_as_int": 3,
    "numpy_hint": 1.5,
    "numpy_array": [[1, 0], [0, 1]],
    "numpy_in_dataclass": {"values": [0, 1]},
    "numpy_in_model": {"mean": 1, "extra": [0, 1]},
    "numpy_time": "2026-01-02T03:04:05",
    "table": [{"city": "a", "sum": 1}, {"city": "a", "sum": 2}, {"city": "b", "sum": None}],
    "grouped": [{"city": "a", "sum": 3}, {"city": "b", "sum": 0}],
    "series": {"a": 2, "b": 1},
    "times": [{"at": "2026-01-02T00:00:00"}, {"at": None}],
    "two_levels": [{"city": "a", "sum,count": 2}, {"city": "b", "sum,count": 0}],
    "by_month": {"2026-01": "(0, 2]"},
    "buffer": "a\nb",
    "views": [[0, 1], ["a"], [1], [3], ["1"]],
    "rows": [{"a": 1}],
    "naive": "2026-01-02T03:04:05",
    "surrogate": {"text": "a snippet \ufffd"},
    "huge": 10**300 + 1,
    "serializers": {"card": "567", "ratio": "nan", "extra": [None, 1]},
    "frozen_set": [{"name": None}],
    "words_like_nan": {"NaN": None, "text": "Infinity"},
}
ERRORS = {
    "nan": "result is NaN",
    "nan_in_dict": "result['mean'] is NaN",
    "nan_in_model": "result[1]['mean'] is -Infinity",
    "nan_in_array": "result['a'][1] is NaN",
    "nan_in_generator": "result['a'][1] is NaN",
    "nan_in_any_field": "result['extra'][0] is NaN",
    "too_huge": "result['a'] is an integer past 1.8e308",
    "repeated_index": "a Series in the result has the label a twice; return series.reset_index()",
    "repeated_column": "a DataFrame in the result has the label sum twice",
    "nat": "result['at'] is NaT",
    "binary": "result is bytes that are not UTF-8 text, which JSON cannot hold; return skillway.File",
    "object": "result['a'][1] is an object of type Event",
    "object_in_model": "result['extra'] is an object of type object",
    "not_awaited": "result[0] is a coroutine",
    "circle": "is a reference to something that contains it",
    "surrogate_key": "result['a'] is an object with a lone surrogate in the key",
    "endless": "more than 1,000,000 items",
    "not_an_image": "pass mime_type=",
}


def red_png():
    encoded = io.BytesIO()
    PIL.Image.new("RGB", (2, 2), "red").save(encoded, "PNG")
    return base64.b64encode(encoded.getvalue()).decode()


def text(text):
    return {"type": "text", "text": text}


def file(name, mime_type, **body):
    return {"type": "resource", "resource": {"uri": f"file:///{name}", "mimeType": mime_type, **body}}


IMAGE = {"type": "image", "data": red_png(), "mimeType": "image/png"}
REPORT = [text('{"title":"Sales","chart":"[attachment 1 below]"}'), IMAGE]
BLOCKS = {
    "image": [IMAGE],
    "image_from_path": [IMAGE],
    "image_from_buffer": [IMAGE],
    "unhinted": [IMAGE],
    "pillow": [IMAGE],
    "images": [IMAGE, IMAGE],
    "no_images": [],
    "mixed": [text("A chart:"), IMAGE, text('{"points":4}')],
    "report": REPORT,
    "files": [
        file("st%C3%A4dte%201.csv", "text/csv", text="a,b\n"),
        file("a.pdf", "application/pdf", blob="/w=="),
        file("file", "application/octet-stream", blob=""),
    ],
}


@pytest.fixture(scope="module")
def router(module_processes):
    folder = module_processes.folder / "skills"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("returning_skills.py"), folder)
    router = Router(module_processes, dev=folder)
    router.wait_until_callable("r.naive")
    return router


@pytest.mark.parametrize("name", RESULTS)
def test_a_value_is_sent(router, name):
    reply = router.call(f"r.{name}")
    assert reply["ok"], reply
    assert reply["result"] == RESULTS[name]


@pytest.mark.parametrize("name", ERRORS)
def test_a_value_that_cannot_be_sent_is_named_with_its_place(router, name):
    reply = router.call(f"r.{name}")
    assert not reply["ok"], reply
    assert ERRORS[name] in reply["detail"]


@pytest.mark.parametrize("name", BLOCKS)
def test_over_http_the_result_is_the_blocks(router, name):
    assert router.call(f"r.{name}").get("result") == {"content": BLOCKS[name]}


def test_a_return_type_that_names_no_image_keeps_its_shape(router):
    assert router.call("r.plain_list")["result"] == ["A chart:", IMAGE]
    assert router.call("r.plain_dict")["result"] == {"title": "Sales", "chart": IMAGE}
    assert router.process.wait_for_log("plain_dict: its images and files are sent twice")


def test_the_official_mcp_client_gets_content_blocks(router):
    expected = BLOCKS | {"plain_list": [text("A chart:"), IMAGE], "plain_dict": REPORT}

    async def call_each():
        async with mcp.Client(f"{router.url}/mcp") as client:
            # The client checks results against the output schemas that it has listed.
            await client.list_tools()
            return {name: await client.call_tool(f"r_{name}") for name in expected}

    results = asyncio.run(call_each())
    for name, result in results.items():
        blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
        assert blocks == expected[name], name
    assert [name for name, result in results.items() if result.structured_content] == ["plain_dict"]


def test_a_file_with_typed_arguments_a_connection_and_an_image(processes):
    folder = processes.folder / "skills"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("shelf_skills.py"), folder)
    (folder / "cover.png").write_bytes(base64.b64decode(IMAGE["data"]))
    router = Router(processes, dev=folder)
    router.wait_until_callable("cover")
    assert router.call("postage", {"grams": 500, "speed": "fast"})["result"] == 5
    assert router.call("find", {"words": "Em"})["result"] == ["Emma"]
    assert router.call("cover")["result"] == {"content": [IMAGE]}
