"""Makes the text of an exception fit to show to a caller."""

import os
import re

# As in a connection string, a printed dict or a header.
_NAMED_SECRET = re.compile(
    r"""(
        (?:password|passwd|pwd|secret|token|api[_-]?key) (?: = | ['"]:\ ? )
        | \bBearer\ (?=\S{12})
    )
    (?: '[^']*' | "[^"]*" | [^\s;,&'"]+ )""",
    re.IGNORECASE | re.VERBOSE,
)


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
