"""An imported operation asks for the media types in its document, and takes replies that are not plain JSON."""

import base64

import pytest

from apis_support import openapi, operation, serve_document
from harness.servers import Response

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
PDF = b"%PDF-1.7\n\xe2\xe3"


def file_of(media_type, content):
    return {"media_type": media_type, "base64": base64.b64encode(content).decode()}


# By operation: its media type, what the API sends, and the result.
REPLIES = {
    "vendor_json": ("application/vnd.shop.v2+json", b'{"id": 1}', {"id": 1}),
    "csv": ("text/csv", b"id,name\n1,lamp\n", "id,name\n1,lamp\n"),
    "digits": ("text/plain", b"007", "007"),
    "number_as_text": ("text/plain", b"1.10", "1.10"),
    "xml": ("application/xml", b"<id>1</id>", "<id>1</id>"),
    "html": ("text/html", b"<p>Lamp</p>", "<p>Lamp</p>"),
    "lines": ("application/x-ndjson", b'{"id": 1}\n{"id": 2}\n', '{"id": 1}\n{"id": 2}\n'),
    "image": ("image/png", PNG, file_of("image/png", PNG)),
    "pdf": ("application/pdf", PDF, file_of("application/pdf", PDF)),
}


def answering(name, *media_types):
    content = {media_type: {} for media_type in media_types}
    return {"get": operation(name, responses={"200": {"description": "It", "content": content}})}


@pytest.fixture(scope="module")
def router(module_processes, api):
    paths = {"/either": answering("either", "application/xml", "application/json")}
    for name, (media_type, content, _) in REPLIES.items():
        paths[f"/{name}"] = answering(name, media_type)
        api.replies[f"/{name}"] = Response(content, headers={"content-type": media_type})
    return serve_document(module_processes, openapi(paths, servers=[{"url": api.url}]))


@pytest.mark.parametrize("name", REPLIES)
def test_the_documents_media_type_is_asked_for_and_read(router, api, name):
    media_type, _, result = REPLIES[name]
    reply = router.call(f"shop.{name}")
    assert reply.get("result") == result, reply
    assert api.requests[-1].headers["accept"] == media_type


def test_only_json_is_asked_for_where_there_is_a_choice(send):
    assert send("either").headers["accept"] == "application/json"


def test_an_mcp_client_gets_an_image_as_an_image(router):
    result = router.call_tool("2025-11-25", "shop.image", {})
    assert {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()} in result["content"]
