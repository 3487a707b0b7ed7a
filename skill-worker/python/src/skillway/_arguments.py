"""A skill's arguments: their schema, and the way from JSON to a call of the function."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from ._call import Call, SkillError
from ._enums import validator_for
from ._lifespan import Lifespan
from ._schemas import ArgumentSchemas, why_no_schema
from ._signature import Signature

_ADVICE = (
    "take plain values, a dataclass or a pydantic model, and build it in the function. "
    "A client or a pool belongs in a @lifespan"
)


class Arguments:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._call_names = [each.name for each in signature.parameters if each.annotation in (Call, Call | None)]
        sent = [each for each in signature.parameters if each.name not in self._call_names]
        for parameter in sent:
            self._refuse_if_callers_cannot_send(parameter)
        # Fields are numbered, since a parameter such as `json` or `_id` cannot be a model's attribute.
        self._names_by_field = {f"field_{number}": each.name for number, each in enumerate(sent)}
        self.parameter_names = {_name_for_callers(each): each.name for each in sent}
        """Each parameter's name, by the name that callers use."""
        try:
            model, self.schema = self._describe(sent)
        except Exception:
            self._refuse_the_one_at_fault(sent)
            raise
        self._validator = validator_for(model)

    def _refuse_if_callers_cannot_send(self, parameter: Parameter) -> None:
        """Pydantic makes a schema for each of these without complaint."""
        subject = f"the argument {parameter.name}"
        for given in (parameter.annotation, parameter.default):
            if isinstance(given, Lifespan):
                raise self._signature.refusal(f"{subject} is a lifespan; remove it, and read {given.name}.value")
        is_class = type in (parameter.annotation, get_origin(parameter.annotation))
        if is_class and parameter.default is parameter.empty:
            raise self._signature.refusal(f"{subject} is a class, which has no form in JSON; take a Literal of names")

    def _describe(self, parameters: Sequence[Parameter]) -> tuple[type[BaseModel], dict[str, Any]]:
        fields = {key: self._field(each) for key, each in zip(self._names_by_field, parameters, strict=False)}
        model = create_model("Arguments", __config__=ConfigDict(extra="ignore"), **fields)
        schema = model.model_json_schema(schema_generator=ArgumentSchemas)
        del schema["title"]
        return model, schema

    def _field(self, parameter: Parameter) -> Any:
        settings: dict[str, Any] = {"alias": _name_for_callers(parameter)}
        if description := self._signature.described.get(parameter.name):
            settings["description"] = description
        hint = Annotated[parameter.annotation, Field(**settings)]  # type: ignore[name-defined]
        return hint if parameter.default is parameter.empty else (hint, parameter.default)

    def _refuse_the_one_at_fault(self, parameters: Sequence[Parameter]) -> None:
        for parameter in parameters:
            try:
                self._describe([parameter])
            except Exception as error:
                problem = f"the argument {parameter.name} {why_no_schema(error, _ADVICE)}"
                raise self._signature.refusal(problem) from None

    def decode(self, arguments: bytes, call: Call) -> dict[str, Any]:
        """The value of each parameter."""
        try:
            model = self._validator.validate_json(arguments or b"{}")
        except ValidationError as error:
            # There may be one for each item of a large list, so the parts that are not shown are left out.
            found = error.errors(include_url=False, include_context=False, include_input=False)
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in found[:10])
            raise SkillError("invalid_parameters", "; ".join(problems), not_started=True) from None
        values = {name: getattr(model, key) for key, name in self._names_by_field.items()}
        return values | dict.fromkeys(self._call_names, call)

    def bind(self, function: Callable[..., Any], values: dict[str, Any]) -> Callable[[], Any]:
        named = dict(values)
        positional = [named.pop(each.name) for each in self._signature.parameters if each.kind == each.POSITIONAL_ONLY]
        return partial(function, *positional, **named)


def _name_for_callers(parameter: Parameter) -> str:
    settings = [*getattr(parameter.annotation, "__metadata__", ()), parameter.default]
    aliases = [each.validation_alias for each in settings if isinstance(each, FieldInfo)]
    return next((alias for alias in reversed(aliases) if isinstance(alias, str)), parameter.name)
