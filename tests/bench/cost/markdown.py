"""A Markdown table that also lines up in a terminal."""

from collections.abc import Sequence


def section(heading: str, columns: list[str], rows: list[list[str]], notes: Sequence[str] = ()) -> str:
    """A heading, a table whose first column names each row, and a list of notes."""
    rows = [columns, ["---"] + ["---:"] * (len(columns) - 1), *rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(columns))]
    lines = [f"| {' | '.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])} |" for row in rows]
    bullets = [f"- {note}" for note in notes]
    return "\n\n".join(filter(None, [f"### {heading}", "\n".join(lines), "\n".join(bullets)])) + "\n"
