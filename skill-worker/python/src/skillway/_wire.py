"""The protocol's messages.

They are built from a descriptor set, because generated modules tie users to one protobuf version.
"""

from functools import cache
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_FILES = descriptor_pb2.FileDescriptorSet.FromString((resources.files("skillway") / "protocol.binpb").read_bytes())
_CLASSES = message_factory.GetMessages(_FILES.file)

MAX_RESULT_BYTES = 16 << 20
MAX_MESSAGE_BYTES = MAX_RESULT_BYTES + (64 << 10)


@cache
def message(name: str) -> Any:
    return _CLASSES[f"skillway.v1.{name}"]
