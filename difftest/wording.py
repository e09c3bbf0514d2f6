"""Wording that verdicts, reports and commands share."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot drive the terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def encodable(tree: Any) -> Any:
    """Spells out the bytes of file names that are not UTF-8, in all the text of some lists and dictionaries."""
    if isinstance(tree, str):
        return tree if tree.isascii() else tree.encode(errors="backslashreplace").decode()
    if isinstance(tree, dict):
        return {key: encodable(value) for key, value in tree.items()}
    return list(map(encodable, tree)) if isinstance(tree, list | tuple) else tree


def shorten(name: str, width: int = 60) -> str:
    """Drops the middle: TensileLite's names tell the problem first and the workgroup shape last."""
    if len(name) <= width:
        return name
    tail = width // 4
    return f"{name[: width - tail - 3]}...{name[-tail:]}"


def ranges(numbers: Iterable[int]) -> str:
    """`0-3, 8, 10-11`"""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def wave_name(dispatch: int, workgroup: tuple[int, int, int], wave: int) -> str:
    return f"wave {wave} of workgroup {','.join(map(str, workgroup))}{f' of dispatch {dispatch}' if dispatch else ''}"


def wave_options(workgroup: tuple[int, int, int], wave: int) -> str:
    return f"--workgroup {','.join(map(str, workgroup))} --wave {wave}"


def in_lanes(lanes: Sequence[int], clause: str) -> str:
    return f"in {'lanes' if lanes[1:] else 'lane'} {ranges(lanes)}, {clause}" if lanes else clause
