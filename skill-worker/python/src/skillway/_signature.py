"""Reads a function's type hints and docstring as schemas, and converts values both ways."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from ._call import Call, SkillError
from ._origin import Refusal


class _Untitled(GenerateJsonSchema):
    """A title that repeats the field's name only costs the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        returns = docstring.returns.description if docstring.returns else None
        parts = [docstring.short_description, docstring.long_description, returns and f"Returns: {returns}"]
        self.description = "\n\n".join(part for part in parts if part)

        self._call_names: list[str] = []
        # Fields are numbered, since a parameter such as `json` or `_id` cannot be a model's attribute.
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise Refusal(f"{function.__name__}: {parameter} cannot be a skill's argument; each needs a name")
            if hints.get(name) in (Call, Call | None):
                self._call_names.append(name)
                continue
            key = f"field_{len(fields)}"
            self._names[key] = name
            about = Field(alias=name, description=described[name]) if described.get(name) else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (Annotated[hints.get(name, Any), about], default)
        self._arguments = create_model("Arguments", __config__=ConfigDict(extra="ignore"), **fields)
        self.parameters = list(self._names.values())
        self._result: TypeAdapter[Any] = TypeAdapter(hints.get("return", Any))

    def input_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = self._arguments.model_json_schema(schema_generator=_Untitled)
        del schema["title"]
        return schema

    def output_schema(self) -> dict[str, Any]:
        return self._result.json_schema(mode="serialization", schema_generator=_Untitled)

    def decode(self, arguments: bytes, call: Call) -> dict[str, Any]:
        try:
            model = self._arguments.model_validate_json(arguments or b"{}")
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:10])
            raise SkillError("invalid_parameters", "; ".join(problems), not_started=True) from None
        return {name: getattr(model, key) for key, name in self._names.items()} | dict.fromkeys(self._call_names, call)

    def encode(self, result: Any) -> bytes:
        # A result of the wrong type is left for the router, which says what is wrong with it.
        return self._result.dump_json(result, by_alias=True, warnings=False)
