"""Patterns of wrong elements, suspects, hints and slices, as headings and lines that any renderer can show."""

from collections.abc import Iterator
from typing import NamedTuple

from difftest.analysis.verdict import Link, Slice, Verdict
from difftest.report.layout import SIDE_LABELS, pc_text
from difftest.wording import count, ranges


class Passage(NamedTuple):
    label: str
    heading: str
    lines: tuple[str, ...] = ()


def passages(verdict: Verdict, brief: bool) -> Iterator[Passage]:
    """A brief account leaves out the steps that only steer, and the later suspects."""
    for hint in verdict.divergence.hints if verdict.divergence else ():
        yield Passage("hint", hint)
    for each in verdict.patterns:
        share = f"{each.wrong:,} of {each.elements:,} in {each.buffer}, {each.where} ({each.tolerance})"
        yield Passage("differ", f"{share}; {each.first} is {each.values[0]} in A and {each.values[1]} in B")
    if verdict.reproduced_by:
        yield Passage("reproduced by", ", ".join(verdict.reproduced_by))
    if verdict.suspects:
        lines = (
            line
            for each in verdict.suspects[: 5 if brief else None]
            for line in (f"{each.score:.2f} {pc_text(each.pc):>8} | {each.instruction}", f"{'':16}{each.reason}")
        )
        yield Passage("suspected", "the likeliest first", tuple(lines))
    for side, found in enumerate(verdict.slices):
        if found.links and not (brief and len(verdict.slices) < len(verdict.sides)):
            yield from _slice(found, f" in {SIDE_LABELS[side]}" if len(verdict.slices) > 1 else "", brief)
    if verdict.runs:
        yield Passage("executor", count(verdict.runs, "run"))


def _slice(found: Slice, side: str, brief: bool) -> Iterator[Passage]:
    """Where two builds are compared, `!` marks a value that the other's history lacks."""
    giving = [link for link in found.links if not link.steers]
    shown = giving if brief else list(found.links)
    if brief and len(giving) > 30:  # an unrolled loop repeats a few kinds of instruction
        latest = {((link.instruction or "").split()[0], link.source, link.unmatched): link for link in giving[::-1]}
        shown = [link for link in giving if link in latest.values()]
    lines = [line for link in shown for line in _link(link)]
    if len(shown) < len(found.links):
        lines.append(f"{count(len(found.links) - len(shown), 'more instruction')}; --html or --json lists them.")
    if not found.complete:
        lines.append("It goes on in other workgroups, which were not followed.")
    yield Passage(f"history{side}", f"{found.element} = {found.value}, latest step first", tuple(lines))
    if found.inputs:
        yield Passage("made from", "; ".join(found.inputs))


def _link(link: Link) -> Iterator[str]:
    mark = "!" if link.unmatched else " "
    lanes = f"lane{'s' * (len(link.lanes) > 1)} {ranges(link.lanes)}" if 0 < len(link.lanes) <= 4 else ""
    times = f"last of {link.executions:,}" if link.executions > 1 else ""
    place = f"dispatch {link.dispatch} " * bool(link.dispatch) + f"wave {link.wave} step {link.step}"
    yield f"{mark} {pc_text(link.pc):>8} | {link.instruction}{f'  ; {link.source}' if link.source else ''}"
    details = link.result, place, lanes, times, link.crossing, "steers" * link.steers
    yield f"{'':11}|   {', '.join(filter(None, details))}"
