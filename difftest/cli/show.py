"""difftest show"""

from itertools import islice
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from difftest.cli.selection import NO_SELECTION, Selection
from difftest.report.listing import header_lines, row_lines
from difftest.trace.reader import Trace
from difftest.trace.wave import Waves
from difftest.wording import printable, wave_options

_Natural = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**63))]


def show(
    trace: Path,
    /,
    *,
    dispatch: int | None = None,
    step: _Natural = 0,
    limit: _Natural = 40,
    all_lanes: bool = False,
    selection: Selection = NO_SELECTION,
) -> None:
    """Page through a trace, a wave at a time.

    Parameters
    ----------
    trace
        An Arrow or Parquet trace.
    dispatch
        Show only this dispatch.
    step
        Start each wave at this step.
    limit
        Show this many rows; 0 shows all.
    all_lanes
        Show every lane, not just the first few.
    """
    waves = Waves(Trace.open(trace))
    rows = waves.select(selection.filter(), dispatch, step)
    lines, key = header_lines(waves), None
    print(*map(printable, lines), sep="\n")
    for row in islice(rows, limit or None):
        if row.key != key:
            print(f"\n{row.key}")
        key = row.key
        print(*map(printable, row_lines(row, waves.header, all_lanes)), sep="\n")
    if following := next(rows, None):
        print(
            f"\nMore follows, from {wave_options(following.key.workgroup, following.key.wave)} --step {following.step}"
        )
    elif key is None:
        print("\nNo row matches.")
