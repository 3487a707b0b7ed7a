"""Reads the name, docstring, parameters and type hints of anything that can be called."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, Optional, get_type_hints

import docstring_parser

from ._origin import Origin, Refusal
from ._schemas import undefined


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, partial):
        function = function.func
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


def name_of(function: Callable[..., Any]) -> str:
    name: str = getattr(function, "__name__", None) or getattr(_innermost(function), "__name__", "")
    if name in ("", "<lambda>"):
        raise Refusal('a lambda or a callable object has no name; write skill(name="NAME")(...)')
    return name


def _innermost(function: Any) -> Any:
    """What the author wrote, under any decorators and partials."""
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, partial) else function


def _filled_keywords(function: Any) -> set[str]:
    """The arguments that partials have filled in by name, also under decorators."""
    function = inspect.unwrap(function, stop=lambda layer: isinstance(layer, partial))
    if not isinstance(function, partial):
        return set()
    return set(function.keywords) | _filled_keywords(function.func)


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], origin: Origin) -> None:
        self.name = name
        self._origin = origin
        written = _innermost(function)
        self._definition = _definition_of(written)
        self._refuse_cached_coroutine(function)

        signature = inspect.signature(function)
        # What a partial has filled in is the author's choice, and may be a secret.
        filled = _filled_keywords(function)
        self.parameters = [
            self._with_hint(parameter) for parameter in signature.parameters.values() if parameter.name not in filled
        ]
        self._refuse_unbound_method(written)
        self.returns = self._resolve(signature.return_annotation, "its return type")

        # A partial has the docstring of its class, and `functools.wraps` copies that too.
        text = inspect.getdoc(written if function.__doc__ == partial.__doc__ else function)
        if not text and not inspect.isclass(written):
            text = self._definition.__doc__
        self.description, self.described = _read_docstring(text or "")

    def refusal(self, problem: str) -> Refusal:
        return Refusal(f"{self.name}: {problem}")

    def _refuse_cached_coroutine(self, function: Callable[..., Any]) -> None:
        is_functools_cache = type(function).__module__ == "functools" and hasattr(function, "cache_info")
        if is_functools_cache and inspect.iscoroutinefunction(self._definition):
            raise self.refusal("functools would cache its coroutine, which can run only once; cache inside it instead")

    def _refuse_unbound_method(self, written: Any) -> None:
        if not (inspect.isfunction(written) and self.parameters and self.parameters[0].name in ("self", "cls")):
            return
        if _class_name(written):
            raise unbound_method(written)

    def _with_hint(self, parameter: inspect.Parameter) -> inspect.Parameter:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            stars, instead = ("*", "a list") if parameter.kind == parameter.VAR_POSITIONAL else ("**", "a dict")
            raise self.refusal(
                f"{stars}{parameter.name} cannot be a skill's argument; name each argument, or take {instead}. "
                "If a decorator added it, give the decorator's wrapper @functools.wraps"
            )
        hint = self._resolve(parameter.annotation, f"the argument {parameter.name}")
        if sys.version_info < (3, 11) and parameter.default is None and parameter.annotation is not parameter.empty:
            # As `get_type_hints` does there for a whole function.
            hint = Optional[hint]  # noqa: UP045
        return parameter.replace(annotation=hint)

    def _resolve(self, annotation: Any, subject: str) -> Any:
        """One hint at a time, so that a refusal can say which, and `self` or a filled argument needs none."""
        if annotation is inspect.Parameter.empty:
            return Any
        if inspect.ismodule(annotation):
            raise self.refusal(f"{subject} is the module {annotation.__name__}; write one of the classes in it")
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        module_names = getattr(self._definition, "__globals__", {})
        type_parameters = {each.__name__: each for each in getattr(self._definition, "__type_params__", ())}
        local_names = self._origin.names_around(self._definition) | type_parameters
        try:
            return get_type_hints(holder, module_names, local_names, include_extras=True)["hint"]
        except NameError as error:
            raise self.refusal(f"{subject} {undefined(error.name or str(annotation))}") from None
        except Exception as error:
            raise self.refusal(f"{subject} has the hint {annotation!r}, which is not a type ({error})") from None


def unbound_method(method: Any) -> Refusal:
    name = method.__name__
    owner = _class_name(method)
    return Refusal(
        f"{name}: @skill inside a class has no object to call the method on; remove it, and below the class write "
        f"skill({owner}().{name}), or skill({owner}.{name}) for a class method"
    )


def _class_name(function: Any) -> str:
    """Empty unless it is defined directly in a class."""
    outer: list[str] = function.__qualname__.split(".")[:-1]
    return outer[-1] if outer and outer[-1] != "<locals>" else ""


def _definition_of(written: Any) -> Any:
    """The function whose `def` has the hints."""
    if inspect.isroutine(written):
        return written
    return inspect.unwrap(written.__init__ if inspect.isclass(written) else written.__call__)


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """The description of the skill, and that of each argument."""
    try:
        docstring = docstring_parser.parse(text)
    except (docstring_parser.ParseError, IndexError):
        # A docstring in no known style is still a description.
        return text, {}
    returns = docstring.returns.description if docstring.returns else None
    parts = [docstring.short_description, docstring.long_description, returns and f"Returns: {returns}"]
    described = {parameter.arg_name: parameter.description for parameter in docstring.params}
    return "\n\n".join(part for part in parts if part), described
