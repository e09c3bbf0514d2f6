"""The instructions behind an element, as the terminal and the page show them."""

from collections.abc import Iterator, Sequence

from difftest.analysis.observations import Link, Slice
from difftest.report.layout import SIDE_LABELS, pc_text
from difftest.report.screen import Line, listed, remark, with_place
from difftest.wording import count, ranges

INCOMPLETE = "It goes on in other workgroups, which were not followed."

_MOST_LINKS = 30  # in a terminal
_MARGIN = 12


def most_telling(found: Slice, most: int) -> list[Link]:
    """Steps that only steer are dropped first, then early repeats: an unrolled loop has few kinds of instruction."""
    giving = [link for link in found.links if not link.steers]
    if len(giving) <= most:
        steering = [link for link in found.links if link.steers]
        kept = {*giving, *steering[: most - len(giving)]}
    else:
        kinds = {((link.instruction or "?").split()[0], link.source, link.unmatched): link for link in giving[::-1]}
        kept = {*giving[: most // 2], *kinds.values()}
    return [link for link in found.links if link in kept][:most]


def whereabouts(link: Link) -> str:
    lanes = f"lane{'s' * (len(link.lanes) > 1)} {ranges(link.lanes)}" if 0 < len(link.lanes) <= 4 else ""
    times = f"last of {link.executions:,}" if link.executions > 1 else ""
    place = f"dispatch {link.dispatch} " * bool(link.dispatch) + f"wave {link.wave} step {link.step}"
    return ", ".join(filter(None, (place, lanes, times, link.crossing)))


def first_unmatched(found: Slice) -> Link | None:
    """The earliest step that gives the element a value which the other side's history lacks."""
    unmatched = [link for link in reversed(found.links) if link.unmatched]
    return min(unmatched, key=lambda link: link.steers, default=None)


def slice_lines(found: Slice, width: int) -> Iterator[Line]:
    yield remark("history", f"{found.element} = {found.value}, latest step first")
    shown = [link for link in most_telling(found, _MOST_LINKS) if not link.steers]
    places = {link: place for place, link in enumerate(link for link in found.links if not link.steers)}
    for previous, link in zip((None, *shown), shown, strict=False):
        if previous and (skipped := places[link] - places[previous] - 1):
            yield listed("", f"... {skipped:,} more", "dim", width, _MARGIN)
        yield from _link_lines(link, "", width)
    if more := len(found.links) - len(shown):
        yield listed("", f"{count(more, 'more instruction')}; --html or --json lists them.", "dim", width, _MARGIN)
    if not found.complete:
        yield remark("note", INCOMPLETE)
    if found.inputs:
        yield remark("made from", "; ".join(found.inputs))


def parting_lines(slices: Sequence[Slice], width: int) -> Iterator[Line]:
    """Where two builds' histories of one element part. Both in full would fill several screens."""
    sides = list(zip(SIDE_LABELS, slices, strict=True))
    if firsts := [(label, link) for label, found in sides if (link := first_unmatched(found))]:
        yield remark("histories", "the first value in each that the other lacks; --html has them whole")
    for label, link in firsts:
        yield from _link_lines(link, f"{label} !", width)
    if not all(found.complete for found in slices):
        yield remark("note", INCOMPLETE)
    yield from (remark(f"{label} is made from", "; ".join(found.inputs)) for label, found in sides if found.inputs)


def _link_lines(link: Link, mark: str, width: int) -> Iterator[Line]:
    words = with_place(link.instruction or "?", link.source, width, _MARGIN)
    yield listed(f"{mark} {pc_text(link.pc):>8}", words, "bold red" * link.unmatched, width, _MARGIN)
    yield listed("", "  " + ", ".join(filter(None, (link.result, whereabouts(link)))), "dim", width, _MARGIN)
