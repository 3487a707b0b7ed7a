"""Images and files as results."""

import base64
import io
import mimetypes
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import CoreSchema, core_schema

Source = bytes | bytearray | memoryview | io.BytesIO | str | os.PathLike[str]

_IMAGE_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
}


class Attachment(ABC):
    """What MCP clients get as a content block of its own."""

    def __init__(self, source: Source) -> None:
        # A path is read at once, so that a temporary file may be gone by the time that the skill returns.
        if isinstance(source, io.BytesIO):
            source = source.getvalue()
        if isinstance(source, bytes | bytearray | memoryview):
            self.data = bytes(source)
            self.name = ""
        else:
            self.data = Path(source).read_bytes()
            self.name = Path(source).name

    @abstractmethod
    def _block(self) -> dict[str, Any]: ...

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> CoreSchema:
        """Lets a model have a field of this type."""
        return core_schema.is_instance_schema(cls)


class Image(Attachment):
    """A picture for the model to see, from its bytes or from the path of a file.

    `mime_type` is needed only if neither the bytes nor the file's name show it.
    """

    def __init__(self, source: Source, *, mime_type: str | None = None) -> None:
        super().__init__(source)
        found = mime_type or _image_type(self.data) or mimetypes.guess_type(self.name)[0]
        if not found or not found.startswith("image/"):
            raise ValueError("this is no PNG, JPEG, GIF or WebP image; pass mime_type='image/...', or return a File")
        self.mime_type = found

    def _block(self) -> dict[str, Any]:
        return {"type": "image", "data": base64.b64encode(self.data).decode(), "mimeType": self.mime_type}


class File(Attachment):
    """A file for the caller, from its bytes or from its path. Callers see its name, and never its folder.

    `mime_type` by default follows from the name.
    """

    def __init__(self, source: Source, *, name: str | None = None, mime_type: str | None = None) -> None:
        super().__init__(source)
        self.name = name or self.name or "file"
        guessed, compression = mimetypes.guess_type(self.name)
        # For `a.csv.gz`, the guess is the type of what is inside.
        self.mime_type = mime_type or (None if compression else guessed) or "application/octet-stream"

    def _block(self) -> dict[str, Any]:
        uri = f"file:///{quote(self.name, errors='replace')}"
        return {"type": "resource", "resource": {"uri": uri, "mimeType": self.mime_type} | self._body()}

    def _body(self) -> dict[str, str]:
        """A model can read text, but not base64."""
        if self.mime_type.startswith("text/") or self.mime_type.endswith(("json", "xml", "yaml")):
            with suppress(UnicodeDecodeError):
                return {"text": self.data.decode()}
        return {"blob": base64.b64encode(self.data).decode()}


def _image_type(data: bytes) -> str | None:
    return next((name for name, start in _IMAGE_STARTS.items() if re.match(start, data, re.DOTALL)), None)
