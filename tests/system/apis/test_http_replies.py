"""An HTTP skill reads the replies that ordinary HTTP clients read."""

import codecs
import gzip
import time
import zlib
from email.utils import formatdate

import pytest

from apis_support import ONE_ATTEMPT, serve_contracts
from harness.contracts import contract
from harness.servers import Response

CITY = '{"city": "Zürich"}'
MAX_RESULT_BYTES = 16 << 20


def typed(body, media_type="application/json"):
    return Response(body, headers={"content-type": media_type})


def compressed(body, coding, status=200):
    return Response(body, status, {"content-type": "application/json", "content-encoding": coding})


WAYS_TO_SEND_CITY = {
    "gzip": compressed(gzip.compress(CITY.encode()), "gzip"),
    "x_gzip": compressed(gzip.compress(CITY.encode()), "x-gzip"),
    "gzip_in_capitals": compressed(gzip.compress(CITY.encode()), "GZIP"),
    "deflate": compressed(zlib.compress(CITY.encode()), "deflate"),
    "utf8_with_bom": typed(codecs.BOM_UTF8 + CITY.encode()),
    "utf16_with_bom": typed(CITY.encode("utf-16")),
    "declared_latin1": typed(CITY.encode("latin-1"), "application/json; charset=ISO-8859-1"),
    "declared_in_quotes": typed(CITY.encode("cp1252"), 'application/json;charset="windows-1252"'),
    "declared_before_a_stray_semicolon": typed(CITY.encode("latin-1"), "application/json; charset=latin1;"),
    "space_before_the_charset": typed(CITY.encode("latin-1"), "application/json ; charset=latin1"),
    "declared_utf16": typed(CITY.encode("utf-16-be"), "application/json; charset=utf-16be"),
    "bom_against_the_declaration": typed(codecs.BOM_UTF8 + CITY.encode(), "application/json; charset=latin1"),
    "unknown_charset": typed(CITY.encode(), "application/json; charset=utf8mb4"),
    "no_media_type": Response(CITY.encode()),
}

REPLIES = {
    **WAYS_TO_SEND_CITY,
    "half_an_emoji": typed(rb'{"text": "a snippet \ud83d", "whole": "\ud83d\ude00"}'),
    "python_numbers": typed(b'{"mean": NaN, "top": Infinity}'),
    "repeated_key": typed(b'{"a": 1, "a": 2}'),
    "shift_jis_text": typed("東京".encode("shift_jis"), "text/plain; charset=Shift_JIS"),
    "blank": typed(b"\n"),
    "empty_gzip": compressed(b"", "gzip"),
    "gzip_refusal": compressed(gzip.compress(b'{"message": "no such city"}'), "gzip", status=404),
    "gzip_too_large": compressed(gzip.compress(b'"' + b"a" * MAX_RESULT_BYTES + b'"'), "gzip"),
    "gzip_cut_short": compressed(gzip.compress(CITY.encode())[:-12], "gzip"),
    "deep_with_repeated_key": typed(b'{"a": 1, "a": 2, "b": ' + b"[" * 20_000 + b"]" * 20_000 + b"}"),
    "login_page": typed(b"<html>Sign in</html>", "text/html"),
    "busy_for_seconds": Response(status=503, headers={"retry-after": "3600"}),
    "busy_until_date": Response(status=429, headers={"retry-after": formatdate(time.time() + 3600, usegmt=True)}),
    "busy_until_past_date": Response(status=503, headers={"retry-after": formatdate(0, usegmt=True)}),
}


@pytest.fixture(scope="module")
def router(module_processes, api):
    """Each reply has a skill of its own, so that one's failure does not count against another."""
    api.replies = {f"/{name}": reply for name, reply in REPLIES.items()}
    contracts = [contract(f"web.{name}", endpoints=[{"url": f"{api.url}/{name}"}], **ONE_ATTEMPT) for name in REPLIES]
    return serve_contracts(module_processes, contracts)


@pytest.mark.parametrize("way", WAYS_TO_SEND_CITY)
def test_compression_and_charsets_are_undone(router, way):
    reply = router.call(f"web.{way}")
    assert reply.get("result") == {"city": "Zürich"}, reply


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("half_an_emoji", {"text": "a snippet \ufffd", "whole": "😀"}),
        ("python_numbers", {"mean": "NaN", "top": "Infinity"}),
        ("repeated_key", {"a": 2}),
        ("shift_jis_text", "東京"),
        ("blank", None),
        ("empty_gzip", None),
    ],
)
def test_an_odd_reply_is_still_a_result(router, name, result):
    reply = router.call(f"web.{name}")
    assert reply["ok"], reply
    assert reply["result"] == result


def test_a_compressed_refusal_is_readable(router):
    reply = router.call("web.gzip_refusal")
    assert reply["error"] == "http_404"
    assert "no such city" in reply["detail"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gzip_too_large", f"over the limit of {MAX_RESULT_BYTES} bytes"),
        ("gzip_cut_short", "broke off"),
        ("deep_with_repeated_key", "JSON that cannot be used"),
        ("login_page", "did not answer with JSON"),
    ],
)
def test_a_reply_that_cannot_be_a_result_fails_with_its_reason(router, name, reason):
    reply = router.call(f"web.{name}")
    assert not reply["ok"]
    assert reason in reply["detail"]


@pytest.mark.parametrize("name", ["busy_for_seconds", "busy_until_date"])
def test_retry_after_reaches_the_caller(router, name):
    reply = router.call(f"web.{name}")
    assert 1_800_000 < reply["retry_after_ms"] <= 3_600_000, reply


def test_a_retry_after_in_the_past_asks_for_no_long_wait(router):
    reply = router.call("web.busy_until_past_date")
    assert reply["retryable"]
    assert reply.get("retry_after_ms", 0) < 60_000
