"""difftest show"""

from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from difftest.api import show as api
from difftest.cli.selection import NO_SELECTION, RowOptions
from difftest.cli.waiting import spinning

_Natural = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**63))]


def show(
    trace: Path,
    /,
    *,
    dispatch: int | None = None,
    step: _Natural = 0,
    limit: _Natural = 40,
    all_lanes: bool = False,
    selection: RowOptions = NO_SELECTION,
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
    with spinning():  # the first line waits for the whole file to be indexed
        lines = iter(
            api.show(trace, filter=selection.filter(), dispatch=dispatch, step=step, limit=limit, all_lanes=all_lanes)
        )
        first = list(islice(lines, 1))
    for line in chain(first, lines):
        print(line)
