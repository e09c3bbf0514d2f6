"""Coverage in words, and as an lcov tracefile."""

import statistics
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from difftest.analysis.coverage import KernelCoverage, LineHits, Unexecuted
from difftest.files import replacing
from difftest.wording import count, printable, shorten

_PLACES_NAMED = 3
_LONGEST_NAME = 60


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return f"{int(100 * share + 1e-9)}%"


def place_of(gap: Unexecuted) -> str:
    return gap.label or f"pc {gap.pc:#x}"


def coverage_sentence(kernels: Sequence[KernelCoverage]) -> str:
    least = min(kernels, key=lambda each: each.share)
    if len(kernels) > 1:
        median = statistics.median(each.share for each in kernels)
        return (
            f"a median of {percent(median)} of the instructions of {len(kernels):,} kernels were executed. "
            f"The least is {percent(least.share)}, in {shorten(least.name, _LONGEST_NAME)}."
        )
    text = f"{least.executed:,} of {count(least.instructions, 'instruction')} were executed ({percent(least.share)})."
    if not least.unexecuted:
        return text
    named, others = least.unexecuted[:_PLACES_NAMED], least.unexecuted[_PLACES_NAMED:]
    places = [f"{gap.instructions:,} at {shorten(place_of(gap), _LONGEST_NAME)}" for gap in named]
    places += [f"{sum(gap.instructions for gap in others):,} elsewhere"] * bool(others)
    return f"{text} Never executed: {', '.join(places)}."


def write_lcov(path: Path, runs: Iterable[LineHits]) -> bool:
    """A line's count is the number of runs that executed it. Returns whether there are any lines."""
    lines = sorted(line for hits in runs for line in hits)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        for source, its_lines in groupby(lines, lambda line: line[0]):
            by_number = groupby(its_lines, lambda line: line[1])
            counts = {number: sum(is_hit for *_, is_hit in hits) for number, hits in by_number}
            file.write(f"SF:{printable(source)}\n")
            file.writelines(f"DA:{number},{hits}\n" for number, hits in counts.items())
            file.write(f"LH:{sum(map(bool, counts.values()))}\nLF:{len(counts)}\nend_of_record\n")
    return bool(lines)
