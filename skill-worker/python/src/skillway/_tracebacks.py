"""Shows an author where their own code failed."""

import concurrent.futures
from pathlib import Path
from traceback import StackSummary, TracebackException

_MACHINERY = {Path(__file__).parent, Path(concurrent.futures.__file__).parent}


def authors_traceback(error: BaseException) -> str:
    """The traceback without the frames of the SDK and of the thread pool."""
    whole = TracebackException.from_exception(error)
    parts = [whole]
    while parts:
        part = parts.pop()
        part.stack = StackSummary.from_list(
            [frame for frame in part.stack if Path(frame.filename).parent not in _MACHINERY]
        )
        # Python 3.10 knows no groups.
        members = getattr(part, "exceptions", None) or []
        parts += [inner for inner in (part.__cause__, part.__context__, *members) if inner is not None]
    return "".join(whole.format()).rstrip()
