"""Makes an exception fit to show to a caller."""

import os
import re

# As in a connection string, a printed dict or a header.
_NAMED_SECRET = re.compile(
    r"""(
        (?:password|passwd|pwd|secret|token|(?:api|access|private|secret)[_-]?key) (?: = | ['"]:\ ? )
        | \bBearer\ (?=\S{12})
        | \bAuthorization['"]?:\ ['"]?Basic\x20
    )
    (?: '[^']*' | "[^"]*" | [^\s;,&'"]+ )""",
    re.IGNORECASE | re.VERBOSE,
)


def without_groups(error: BaseException) -> list[BaseException]:
    """The exceptions that were really raised. A task group wraps them in one whose message names no cause."""
    # By name, because Python 3.10 has only a backport of the class.
    if type(error).__name__ not in ("ExceptionGroup", "BaseExceptionGroup"):
        return [error]
    return [inner for member in error.exceptions for inner in without_groups(member)]  # type: ignore[attr-defined]


def without_secrets(text: str) -> str:
    """An exception that the author did not plan for often quotes a URL or a key."""
    for name, value in os.environ.items():
        if len(value) >= 6 and re.search("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", name.upper()):
            text = text.replace(value, "[hidden]")
    text = re.sub(r"(?<=://)[^/\s]+@", "[hidden]@", text)
    text = _NAMED_SECRET.sub(r"\1[hidden]", text)
    return re.sub(r"(?<=[?&])([\w.-]+)=[^\s&'\"]+", r"\1=[hidden]", text)


def sendable(text: object, limit: int) -> str:
    """Protobuf refuses the lone surrogates that file names can bring into a message."""
    return str(text)[:limit].encode(errors="replace").decode()
