"""Lets callers send an enum member in the form that the schema lists.

Pydantic lists a member as JSON, such as `[1, 2]` for the value `(1, 2)`, but compares what arrives with the Python
value. For `Literal[Colour.RED]`, it compares with the member itself. Neither would ever match.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

# The keys of a core schema that hold the author's data, or that play no part in validation.
_OPAQUE_KEYS = ("default", "metadata", "serialization", "config")


def validator_for(model: type[BaseModel]) -> Any:
    """The model's own validator, unless it has members that could not be sent."""
    schema = _taking_listed_forms(model.__pydantic_core_schema__)
    if schema == model.__pydantic_core_schema__:
        return model.__pydantic_validator__
    try:
        # By default, each model inside would keep the validator that it already has.
        return SchemaValidator(schema, _use_prebuilt=False)
    except TypeError:
        # An older pydantic has no such option.
        return SchemaValidator(schema)


def _taking_listed_forms(node: Any) -> Any:
    """A copy of any part of a core schema."""
    if type(node) in (list, tuple):
        return type(node)(_taking_listed_forms(item) for item in node)
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    opaque_keys = _OPAQUE_KEYS if isinstance(kind, str) else ()
    copy = {key: value if key in opaque_keys else _taking_listed_forms(value) for key, value in node.items()}
    if kind == "enum":
        return _with_lookup(copy, [member for member in node["members"] if not _is_scalar(member.value)])
    if kind == "literal":
        return _with_lookup(copy, [value for value in node["expected"] if _differs_from_its_value(value)])
    if kind == "tagged-union":
        choices = copy["choices"]
        copy["choices"] = choices | {tag.value: choices[tag] for tag in choices if _differs_from_its_value(tag)}
    return copy


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _differs_from_its_value(value: object) -> bool:
    """A member of a `StrEnum` or an `IntEnum` is equal to its value, and so needs no help."""
    return isinstance(value, Enum) and not _is_scalar(value)


def _with_lookup(schema: Any, members: Sequence[Enum]) -> Any:
    if not members:
        return schema
    listed = [(to_jsonable_python(member), member) for member in members]

    def look_up(sent: object) -> object:
        return next((member for form, member in listed if form == sent), sent)

    # Other parts of the schema refer to the enum by this name, and must reach the lookup too.
    reference = schema.pop("ref", None)
    return core_schema.no_info_before_validator_function(look_up, schema, ref=reference)
