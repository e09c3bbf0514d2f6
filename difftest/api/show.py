"""Pages through a trace."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from difftest.report.listing import header_lines, row_lines
from difftest.trace.header import Filter
from difftest.trace.importers.formats import open_trace
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.wording import printable, wave_options


def show(
    trace: Trace | Path | str,
    *,
    filter: Filter | None = None,
    dispatch: int | None = None,
    step: int = 0,
    limit: int = 40,
    all_lanes: bool = False,
) -> Iterator[str]:
    """The lines of `limit` rows, or of all if that is 0, a wave at a time and starting each at `step`."""
    waves = Waves(trace if isinstance(trace, Trace) else open_trace(trace))
    rows, key = waves.select(filter or Filter(), dispatch, step), None
    yield from map(printable, header_lines(waves))
    for row in islice(rows, limit or None):
        if row.key != key:
            yield from ("", str(row.key))
        key = row.key
        yield from map(printable, row_lines(row, waves.header, all_lanes))
    if following := next(rows, None):
        wave = wave_options(following.key.workgroup, following.key.wave)
        yield from ("", f"More follows, from {wave} --step {following.step}")
    elif key is None:
        yield from ("", "No row matches.")
