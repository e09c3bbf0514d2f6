"""The pieces that terminal reports are made of. Users' text enters only through `plain`, so it stays text."""

from collections.abc import Iterator, Sequence
from textwrap import wrap
from typing import NamedTuple

from rich.text import Text

from difftest.analysis.observations import Source
from difftest.report.layout import pc_text, says_more
from difftest.wording import printable

_LABEL_STYLES = {"proved": "bold green", "unproved": "bold yellow", "assumed": "bold yellow"}
_MARGIN = 21  # of a listing, up to its bar
_LEAST_INSTRUCTION = 24  # characters


class Prose(NamedTuple):
    """A line that may be wrapped. Others are cut, or left whole to be copied."""

    text: Text


Line = Text | Prose


def plain(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def remark(label: str, words: str) -> Prose:
    return Prose(Text.assemble((f"{label}: ", _LABEL_STYLES.get(label, "bold cyan")), plain(words)))


def cut(line: Text, width: int) -> Text:
    line.rstrip()
    line.truncate(width, overflow="ellipsis")
    return line


def listed(margin: str, words: str, style: str, width: int, indent: int = _MARGIN) -> Text:
    return cut(plain(f"{margin:>{indent}} | {words}", style), width)


def with_place(instruction: str, place: str, width: int, indent: int = _MARGIN) -> str:
    """Operands are cut before the place in the source is."""
    if not place:
        return instruction
    room = max(width - indent - len(f" |   ; {place}"), _LEAST_INSTRUCTION)
    return f"{instruction if len(instruction) <= room else instruction[: room - 1] + '…'}  ; {place}"


def instruction_line(mark: str, step: int | str, pc: int | None, words: str, width: int) -> Text:
    return listed(f"{mark:>4} {step:>7} {pc_text(pc):>8}", words, "bold red" if ">" in mark else "dim", width)


def blamed_lines(mark: str, step: int, pc: int | None, words: str, width: int) -> list[Text]:
    """It wraps, because the last modifier may be the very fault."""
    first, *rest = wrap(printable(words), max(width - _MARGIN - 3, _LEAST_INSTRUCTION), subsequent_indent="  ") or [""]
    return [instruction_line(mark, step, pc, first, width), *(listed("", each, "bold red", width) for each in rest[:2])]


def source_line(source: Source | None, instruction: str | None, width: int) -> Iterator[Text]:
    if source and says_more(source, instruction):
        yield listed(source.short, source.text, "cyan", width)


def placed(instruction: str | None, source: Source | None) -> str:
    """With its place in the source, if that gets no line of its own."""
    return (instruction or "?") + (f"  ; {source.short}" if source and not says_more(source, instruction) else "")


def table(headings: Sequence[str], rows: list[list[Text]], most: int, width: int, unlisted: int = 0) -> Iterator[Text]:
    """rich's own tables pad each line to the full width, which makes a log untidy."""
    if not rows:
        return
    shown = [[Text(heading, "bold") for heading in headings], *rows[:most]]
    widths = [max(cell.cell_len for cell in column) for column in zip(*shown, strict=True)]
    yield Text()
    for row in shown:
        cells = (Text("  ") + cell + " " * (size - cell.cell_len) for cell, size in zip(row, widths, strict=True))
        yield cut(Text.assemble(*cells), width)
    if more := len(rows[most:]) + unlisted:
        yield Text(f"  and {more:,} more", "dim")
