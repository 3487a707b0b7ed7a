"""A skill's result: its schema, and the way from what the function returns to what is sent."""

import logging
from collections import abc
from types import UnionType
from typing import Annotated, Any, NewType, NoReturn, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic_core import PydanticSerializationError
from typing_extensions import Never

from . import _foreign, _unsendable
from ._blocks import Attachments
from ._call import Fault
from ._content import Attachment
from ._json import json_bytes
from ._schemas import HoldsAttachments, ResultSchemas, why_no_schema
from ._signature import Signature
from ._wire import MAX_RESULT_BYTES

log = logging.getLogger("skillway")

_ADVICE = "return plain values, a dataclass, a pydantic model, skillway.Image or skillway.File"
_STREAMS = (abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)


class ResultTooLarge(Fault):
    def __init__(self) -> None:
        super().__init__(f"the result is over the limit of {MAX_RESULT_BYTES} bytes")


class Results:
    def __init__(self, signature: Signature, has_stated_schema: bool) -> None:
        self.schema: dict[str, Any] = {}
        self._name = signature.name
        self._is_always_content = False
        self._has_warned = False
        try:
            self._adapter = _adapter_for(_as_sent(signature.returns))
            self.schema = self._adapter.json_schema(mode="serialization", schema_generator=ResultSchemas)
        except HoldsAttachments:
            self._is_always_content = True
        except Exception as error:
            raise signature.refusal(f"its return type {why_no_schema(error, _ADVICE)}") from None
        self._has_schema = bool(self.schema) or has_stated_schema

    def encode(self, result: Any) -> dict[str, Any]:
        """The fields of an InvokeResponse that carry it."""
        attachments = Attachments()
        value = self._as_json(result, attachments)
        encoded = json_bytes(value)
        # The searches below are slow, and would be wasted.
        if len(encoded) > MAX_RESULT_BYTES:
            raise ResultTooLarge
        if _unsendable.may_have_odd_numbers(encoded):
            _unsendable.refuse_odd_numbers(value, value)
        # In a model's untyped field, pydantic has already written NaN as null.
        if b"null" in encoded:
            dumped = self._as_python(result)
            if _unsendable.may_hide_odd_numbers(dumped):
                _unsendable.refuse_odd_numbers(dumped, value)
        if not (attachments.blocks_by_mark or self._is_always_content):
            return {"result": encoded}
        blocks = attachments.as_blocks(value)
        if self._has_schema:
            # A type such as `list` has promised a shape, so the result keeps it, and the blocks go beside it.
            self._warn_of_second_copy()
            return _within_limit(result=json_bytes(attachments.put_into(value)), content=json_bytes(blocks))
        return _within_limit(result=json_bytes({"content": blocks})) | {"result_is_content": True}

    def _warn_of_second_copy(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: its images and files are sent twice, because its return type does not name them; "
                "write a type such as dict[str, str | Image], or none",
                self._name,
            )

    def _as_json(self, result: Any, attachments: Attachments) -> Any:
        def fallback(value: Any) -> Any:
            converted = value if isinstance(value, Attachment) else _foreign.convert(value)
            if converted is NotImplemented:
                raise PydanticSerializationError(f"an object of type {type(value).__qualname__} has no form in JSON")
            return attachments.mark(converted) if isinstance(converted, Attachment) else converted

        try:
            # A result of the wrong type is left for the router, which says what is wrong with it.
            return self._adapter.dump_python(result, mode="json", by_alias=True, warnings=False, fallback=fallback)
        except Exception:
            _unsendable.refuse_unknown(self._as_python(result))
            raise

    def _as_python(self, result: Any) -> Any:
        """Only for finding faults: it skips the serializers that are just for JSON, which may hide secrets."""
        try:
            return self._adapter.dump_python(result, by_alias=True, warnings=False, fallback=_unsendable.plainer)
        except Exception:
            # Some sound results have no such form, such as a set of frozen models.
            return None


def _as_sent(hint: Any) -> Any:
    """A generator's items are sent as a list, and a coroutine is awaited."""
    kind = get_origin(hint) or hint
    parameters = get_args(hint) or (Any,)
    if kind in _STREAMS:
        return list[parameters[0]]  # type: ignore[valid-type]
    if kind in (abc.Awaitable, abc.Coroutine):
        return _as_sent(parameters[-1])
    if kind is Annotated and _as_sent(parameters[0]) is not parameters[0]:
        return Annotated[(_as_sent(parameters[0]), *parameters[1:])]
    # Others are not built again, since typing's cache could reorder their choices and so change the contract.
    if kind in (Union, UnionType) and any(_as_sent(choice) is not choice for choice in parameters):
        return Union[tuple(_as_sent(choice) for choice in parameters)]  # noqa: UP007
    return Any if hint in (NoReturn, Never) else hint


def _adapter_for(hint: Any) -> TypeAdapter[Any]:
    if isinstance(hint, type) and get_origin(hint) is None and issubclass(hint, BaseModel):
        # Its own config says how it is written.
        hint.model_rebuild()
        return TypeAdapter(hint)
    # Pydantic takes no config for a bare dataclass or TypedDict.
    wrapped = NewType("wrapped", hint)  # type: ignore[valid-newtype]
    # `ResultSchemas` decides which of the arbitrary types will do.
    return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True, ser_json_inf_nan="constants"))


def _within_limit(**fields: bytes) -> dict[str, Any]:
    if sum(len(field) for field in fields.values()) > MAX_RESULT_BYTES:
        raise ResultTooLarge
    return fields
