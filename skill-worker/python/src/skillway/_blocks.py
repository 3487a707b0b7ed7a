"""Turns a result with images and files in it into MCP's content blocks."""

import uuid
from collections.abc import Callable
from typing import Any

from ._content import Attachment
from ._json import json_bytes

Block = dict[str, Any]


class Attachments:
    """Those of one result. While pydantic makes JSON of the rest, a mark keeps the place of each."""

    def __init__(self) -> None:
        self.blocks_by_mark: dict[str, Block] = {}

    def mark(self, attachment: Attachment) -> str:
        # It is random, so that no text in the result can pass for it.
        mark = uuid.uuid4().hex
        self.blocks_by_mark[mark] = attachment._block()
        return mark

    def put_into(self, value: Any) -> Any:
        """`value`, with each attachment's block in its place."""
        return self._replace(value, lambda block: block)

    def as_blocks(self, value: Any) -> list[Block]:
        """The items of a list, or else the one value, as blocks in their order."""
        blocks: list[Block] = []
        for item in value if isinstance(value, list) else [value]:
            blocks.extend(self._blocks_of(item))
        return blocks

    def _blocks_of(self, item: Any) -> list[Block]:
        if isinstance(item, str):
            return [self.blocks_by_mark.get(item) or _text(item)]
        inside: list[Block] = []

        def refer_to(block: Block) -> str:
            inside.append(block)
            return f"[attachment {len(inside)} below]"

        outline = json_bytes(self._replace(item, refer_to)).decode()
        return [_text(outline), *inside]

    def _replace(self, value: Any, replacement: Callable[[Block], Any]) -> Any:
        if isinstance(value, dict):
            return {key: self._replace(member, replacement) for key, member in value.items()}
        if isinstance(value, list):
            return [self._replace(item, replacement) for item in value]
        if isinstance(value, str) and value in self.blocks_by_mark:
            return replacement(self.blocks_by_mark[value])
        return value


def _text(text: str) -> Block:
    return {"type": "text", "text": text}
