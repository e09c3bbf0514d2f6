"""The instructions behind an element, as the terminal and the page show them."""

from collections.abc import Iterator

from difftest.analysis.verdict import Link, Slice
from difftest.report.layout import pc_text
from difftest.report.screen import Line, listed, remark
from difftest.wording import count, ranges

INCOMPLETE = "It goes on in other workgroups, which were not followed."

_MOST_LINKS = 30  # in a terminal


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


def slice_lines(found: Slice, side: str, width: int) -> Iterator[Line]:
    """Where two builds are compared, `!` marks a value that the other's history lacks."""
    yield remark(f"history{side}", f"{found.element} = {found.value}, latest step first")
    shown = [link for link in most_telling(found, _MOST_LINKS) if not link.steers]
    places = {link: place for place, link in enumerate(link for link in found.links if not link.steers)}
    for previous, link in zip((None, *shown), shown, strict=False):
        if previous and (skipped := places[link] - places[previous] - 1):
            yield listed("", f"... {skipped:,} more", "dim", width, 12)
        margin, style = f"{'!' * link.unmatched} {pc_text(link.pc):>8}", "bold red" * link.unmatched
        yield listed(margin, f"{link.instruction}" + f"  ; {link.source}" * bool(link.source), style, width, 12)
        yield listed("", "  " + ", ".join(filter(None, (link.result, whereabouts(link)))), "dim", width, 12)
    if more := len(found.links) - len(shown):
        yield listed("", f"{count(more, 'more instruction')}; --html or --json lists them.", "dim", width, 12)
    if not found.complete:
        yield remark("note", INCOMPLETE)
    if found.inputs:
        yield remark("made from", "; ".join(found.inputs))
