"""Imports a file of skills, or says in one line why it cannot be served."""

import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path

from ._origin import Place, Refusal
from ._redaction import without_secrets
from ._served import Served
from ._skill import declared


class CannotLoad(Exception):
    """Its message is `FILE:LINE: cause`, on one line."""

    def __init__(self, place: Place, error: BaseException) -> None:
        cause = " ".join(without_secrets(_cause(error)).split())
        super().__init__(f"{place}: {cause}")


def load(path: Path) -> list[Served]:
    try:
        module = _import(path)
    except (Exception, SystemExit) as error:
        raise CannotLoad(_place_of(error, path), error) from error

    skills = []
    for each in declared:
        # Skills in the files that it imports belong to those files' own workers.
        if each.origin.module != module:
            continue
        try:
            skills.append(Served(each))
        except Exception as error:
            raise CannotLoad(each.origin.place, error) from error
    if not skills:
        raise CannotLoad(Place(str(path), 1), Refusal("it defines no function with @skill"))
    return skills


def _import(path: Path) -> str:
    """Runs the file, and returns the name of its module."""
    # Last, so that a file named like a standard module does not replace it for everyone.
    sys.path.append(str(path.resolve().parent))
    is_taken = not path.stem.isidentifier() or path.stem in sys.modules or path.stem in sys.stdlib_module_names
    name = "skillway_file" if is_taken else path.stem
    # Python knows its suffix only in lower case.
    loader = SourceFileLoader(name, str(path.absolute())) if path.suffix.lower() == ".py" else None
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    if spec is None or spec.loader is None:
        raise Refusal("it is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return name


def _place_of(error: BaseException, path: Path) -> Place:
    """The last line of the author's own code on the way to the error."""
    places = [Place(frame.filename, frame.lineno or 1) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append(Place(error.filename, error.lineno or 1))
    own = [place for place in places if _is_own(Path(place.file), path)]
    return own[-1] if own else Place(str(path), 1)


def _is_own(file: Path, served: Path) -> bool:
    """A virtual environment is often inside the folder of skills, and its packages are not the author's."""
    folder = served.resolve().parent
    file = file.resolve()
    if not file.is_file() or not file.is_relative_to(folder) or file.parent == Path(__file__).resolve().parent:
        return False
    return "site-packages" not in file.relative_to(folder).parts


def _cause(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, SystemExit):
        return f'it exits when it is imported ({error!r}); put that code under `if __name__ == "__main__":`'
    detail = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
