"""Captures that are lines of text."""

from collections.abc import Iterator
from pathlib import Path

from difftest.files import reading


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Without blank lines, and without the space around each."""
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from ((number, text) for number, line in enumerate(file, 1) if (text := line.strip()))
