from pathlib import Path

from skillway import Call, skill


def rooted(argument):
    return {"domain": "t", "injected": ["root"], "permissions": {"paths": {argument: "root"}}}


@skill(**rooted("path"))
def read(path: str, root: str, call: Call) -> list[str]:
    Path("ran").touch()
    return [path, call.path("path").read_text()]


@skill(**rooted("paths"))
async def names(call: Call, paths: list[Path] | None = None) -> list[str]:
    return [path.name for path in call.paths("paths")]


@skill(**rooted("path"))
def bad_default(path="../secret.txt") -> None:
    Path("ran").touch()
