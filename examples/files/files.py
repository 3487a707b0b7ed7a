"""Lists and reads files. The router says which folder a caller may see, and the SDK keeps paths inside it.

NOTES_READER_KEY=a-long-random-key skillway dev examples/files --config examples/files/router.toml
skillway call files.read '{"path": "welcome.txt"}' --token a-long-random-key
"""

from typing import Any

from skillway import Call, SkillError, skill

MAX_BYTES = 1 << 20
MAX_ENTRIES = 10_000

CONFINED: dict[str, Any] = {
    "domain": "files",
    "effect": "read",
    "injected": ["allowed_root"],
    "permissions": {"paths": {"path": "allowed_root"}},
}
ERRORS = {
    "not_found": {"hint": "Use files_list to see what there is."},
    "too_big": {"hint": "Tell the user that it is too large to show."},
}
NOT_TEXT = {"not_text": {"hint": "Tell the user that only text can be shown."}}


@skill(name="list", errors=ERRORS, **CONFINED)
def list_folder(call: Call, allowed_root: str, path: str = ".") -> list[str]:
    """The names in a folder. Those of folders end in a slash.

    Args:
        path: The folder, relative to the top one.
    """
    try:
        entries = sorted(call.path("path").iterdir())
    except OSError:
        raise SkillError("not_found", f"there is no readable folder {path}") from None
    if len(entries) > MAX_ENTRIES:
        raise SkillError("too_big", f"{path} has more than {MAX_ENTRIES} entries")
    return [entry.name + ("/" if not entry.is_symlink() and entry.is_dir() else "") for entry in entries]


@skill(errors=ERRORS | NOT_TEXT, **CONFINED)
def read(call: Call, allowed_root: str, path: str) -> str:
    """The text of a file.

    Args:
        path: The file, relative to the top folder.
    """
    file = call.path("path")
    try:
        # Opening a pipe would wait for ever.
        if not file.is_file():
            raise FileNotFoundError
        if file.stat().st_size > MAX_BYTES:
            raise SkillError("too_big", f"{path} has more than {MAX_BYTES} bytes")
        return file.read_text(encoding="utf-8")
    except OSError:
        raise SkillError("not_found", f"there is no readable file {path}") from None
    except UnicodeDecodeError:
        raise SkillError("not_text", f"{path} is not UTF-8 text") from None
