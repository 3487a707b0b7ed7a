"""Where our JSON Schemas differ from pydantic's, and why a type has none."""

import math
import re
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from . import _foreign
from ._content import Attachment


class HoldsAttachments(Exception):
    """A return type has an image or a file in it, so its result is content blocks, which have no schema."""


class _Schemas(GenerateJsonSchema):
    # A default that is not JSON, such as a sentinel, is left out of the schema and still applies.
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title that repeats the field's name only costs the model tokens."""
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = schema.get("default")
        # Pydantic masks the default of a `SecretStr`, unless the author wrote it as plain text.
        is_bare_secret = isinstance(default, str | bytes) and _is_secret(described)
        if is_bare_secret or not _fits_a_contract(default):
            described.pop("default", None)
        elif isinstance(default, set | frozenset) and "default" in described:
            # A set's order differs from one process to the next, and so would the contract's digest.
            are_numbers = all(isinstance(item, int | float) for item in described["default"])
            described["default"] = sorted(described["default"], key=None if are_numbers else str)
        return described


class ArgumentSchemas(_Schemas):
    """The router asserts formats in arguments, and `time` and `date-time` both demand an offset."""

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        if schema.get("tz_constraint") == "aware":
            return super().time_schema(schema)
        return {"type": "string", "description": "A time of day, as in 09:30:00.", "examples": ["09:30:00"]}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        if schema.get("tz_constraint") != "naive":
            return super().datetime_schema(schema)
        return {"type": "string", "description": "A date and time with no offset.", "examples": ["2026-12-25T09:30:00"]}


class ResultSchemas(_Schemas):
    def is_instance_schema(self, schema: core_schema.IsInstanceSchema) -> JsonSchemaValue:
        kind = schema["cls"]
        if issubclass(kind, Attachment) or _foreign.is_picture(kind):
            raise HoldsAttachments
        known = _foreign.schema_of(kind)
        return super().is_instance_schema(schema) if known is None else known


def _is_secret(described: JsonSchemaValue) -> bool:
    choices = described.get("anyOf", [described])
    return any(choice.get("format") == "password" for choice in choices)


def _fits_a_contract(default: object) -> bool:
    if isinstance(default, float):
        return math.isfinite(default)
    return not isinstance(default, int) or -(2**63) <= default < 2**64


def why_no_schema(error: Exception, advice: str) -> str:
    """Pydantic's own advice is often to allow arbitrary types, which would not help here."""
    if isinstance(error, PydanticUndefinedAnnotation):
        return undefined(error.name or "a type")
    if not isinstance(error, PydanticUserError):
        return f"cannot be used ({type(error).__name__}: {error})"
    if error.code == "typed-dict-version":
        return "uses typing.TypedDict; before Python 3.12, write `from typing_extensions import TypedDict`"
    if "<built-in function any>" in error.message:
        return "uses the function `any`; write `typing.Any`"
    if error.code in ("schema-for-unknown-type", "invalid-for-json-schema"):
        named = re.search(r"<class '([^']+)'>", error.message)
        culprit = f"uses {named[1]}, which" if named else "uses a type that"
        return f"{culprit} has no form in JSON; {advice}"
    if error.code == "class-not-fully-defined":
        named = re.search(r"you should define `(\w+)`", error.message)
        return undefined(named[1] if named else "a type")
    return f"cannot be used ({error.message})"


def undefined(name: str) -> str:
    return (
        f"uses {name}, which is not defined when the file runs; "
        "define or import it at the top of the file, outside `if TYPE_CHECKING:`"
    )
