"""Legal calls whose cost depends on the size of their data. Each is built at a share of its full size."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from harness.contracts import Contract, contract

MIB = 1 << 20
DEPTH = 120


@dataclass(frozen=True)
class LargeCalls:
    skill: str
    calls: int
    arguments: bytes = b"{}"
    # What the source of an HTTP skill answers.
    source_reply: bytes = b"{}"


def contracts(source_url: str) -> list[Contract]:
    def counting(template: str) -> dict[str, object]:
        return {"steps": [{"id": "count", "skill": "bench.count", "arguments": {"items": template}}]}

    return [
        contract("bench.ids", flow=counting("$.input.rows[*].id")),
        contract("bench.descend", flow=counting("$..*")),
        contract("bench.fetch", effect="read", endpoints=[{"url": source_url}]),
        contract("bench.fetch_and_descend", effect="read", endpoints=[{"url": source_url, "result": "$..*"}]),
    ]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def nested(share: float) -> bytes:
    """Only its width is scaled. `$..*` copies the innermost list once for each level above it."""
    tree: object = [0] * round(240_000 * share)
    for _ in range(DEPTH - 1):
        tree = {"a": tree}
    return compact(tree)


def long_ids(share: float) -> LargeCalls:
    rows = [{"id": 10**20 + number} for number in range(round(50_000 * share))]
    return LargeCalls("bench.ids", calls=2, arguments=compact({"rows": rows}))


def descent_in_flow(share: float) -> LargeCalls:
    return LargeCalls("bench.descend", calls=1, arguments=nested(share))


def descent_in_result(share: float) -> LargeCalls:
    return LargeCalls("bench.fetch_and_descend", calls=1, source_reply=nested(share))


def large_replies(share: float) -> LargeCalls:
    row = {"id": 1234567, "text": "x" * 100}
    rows = [row] * int(15 * MIB * share / len(compact(row) + b","))
    return LargeCalls("bench.fetch", calls=100, source_reply=compact(rows))


def many_keys(share: float) -> LargeCalls:
    items = {f"k{number:07}": 1 for number in range(round(240_000 * share))}
    return LargeCalls("bench.count", calls=64, arguments=compact({"items": items}))


def oversized_result(share: float) -> LargeCalls:
    return LargeCalls("bench.text", calls=1, arguments=compact({"length": round(17 * MIB * share)}))


@dataclass(frozen=True)
class Case:
    title: str
    build: Callable[[float], LargeCalls]


CASES = {
    "ids": Case("2 flows over 50,000 long ids", long_ids),
    "flow-descent": Case("`$..*` on 481 KB in a flow", descent_in_flow),
    "result-descent": Case("`$..*` on 481 KB as a `result`", descent_in_result),
    "replies": Case("100 replies of 15 MiB", large_replies),
    "keys": Case("64 bodies of 240,000 keys", many_keys),
    "oversized": Case("A result of 17 MiB", oversized_result),
}
