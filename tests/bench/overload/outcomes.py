"""What a reply says became of its call."""

import json
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from .client import NO_REPLY, Reply

# How Envoy words a 503 for a request that it never sent.
_ENVOY_REFUSALS = [b"reached concurrency limit", b"overflow", b"connection failure", b"connection timeout"]


class Fate(Enum):
    """Of a write, as far as its caller can tell."""

    RAN = auto()
    REFUSED = auto()
    UNKNOWN = auto()


def fate_at_skillway(reply: Reply) -> Fate:
    if reply.is_ok:
        return Fate.RAN
    if reply.status == NO_REPLY:
        return Fate.UNKNOWN
    return {"yes": Fate.RAN, "no": Fate.REFUSED, "unknown": Fate.UNKNOWN}[json.loads(reply.body)["executed"]]


def fate_at_envoy(reply: Reply) -> Fate:
    if reply.is_ok:
        return Fate.RAN
    if reply.status == 503 and any(words in reply.body for words in _ENVOY_REFUSALS):
        return Fate.REFUSED
    return Fate.UNKNOWN


def kind_of(reply: Reply) -> str:
    """`ok`, the router's error code, or why there was no reply."""
    if reply.is_ok:
        return "ok"
    if reply.status == NO_REPLY:
        return reply.body.decode()
    try:
        return str(json.loads(reply.body)["error"])
    except (ValueError, KeyError):
        return f"HTTP {reply.status}"


def tally(replies: Iterable[Reply]) -> str:
    counts = Counter(map(kind_of, replies))
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())


def examples(case: str, replies: Iterable[Reply]) -> list[str]:
    """One explanation for each error code, since a code alone does not say which limit was met."""
    errors = {kind_of(reply): reply for reply in replies if b'"detail"' in reply.body and not reply.is_ok}
    return [f"{case}, `{kind}`: {json.loads(reply.body)['detail'][:200]}" for kind, reply in errors.items()]
