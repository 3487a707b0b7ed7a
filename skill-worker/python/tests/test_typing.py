"""What a type checker sees of code that uses the SDK."""

import sys

from harness.files import write_files
from harness.processes import run

# Under --strict, an ignore that is not needed is an error, so each of these lines must be found wrong.
TYPED = """
    from collections.abc import AsyncIterator, Iterator
    from contextlib import asynccontextmanager, contextmanager
    from pathlib import Path

    from typing_extensions import assert_type

    from skillway import File, Image, lifespan, skill

    @lifespan
    def plain() -> Iterator[int]:
        yield 1

    @lifespan
    async def awaited() -> AsyncIterator[str]:
        yield ""

    @lifespan
    @contextmanager
    def managed() -> Iterator[bytes]:
        yield b""

    @lifespan
    @asynccontextmanager
    async def both() -> AsyncIterator[float]:
        yield 1.0

    @skill
    def add(a: int, b: int = 1) -> int:
        return a + b

    @skill(effect="read", timeout_ms=5)
    async def show(path: Path) -> tuple[Image, File]:
        return Image(path), File(b"", name="a")

    async def use() -> None:
        assert_type((plain.value, awaited.value, managed.value, both.value), tuple[int, str, bytes, float])
        assert_type(add(1, b=2), int)
        assert_type(await show(Path()), tuple[Image, File])
        add("1")  # type: ignore[arg-type]
        await show(name="a")  # type: ignore[call-arg]
        skill(effect="reed")  # type: ignore[call-overload]
"""


def test_mypy_sees_the_signatures_of_skills_and_the_values_of_lifespans(tmp_path, pytestconfig):
    write_files(tmp_path, {"typed.py": TYPED})
    # It finds the SDK as an installed package, whose types it reads only because of py.typed.
    cache = pytestconfig.cache.mkdir("mypy")
    checked = run(sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "typed.py", cwd=tmp_path)
    assert "Success" in checked.stdout
