"""Whether a trace holds all that its header promises. What is missing makes a verdict less than an agreement."""

from collections.abc import Iterator

import numpy as np

from difftest.analysis.remarks import Note, Remark, Shortfall
from difftest.analysis.writers import scope_of
from difftest.trace.arrays import Array, numbers, within
from difftest.trace.header import Filter, promised_waves
from difftest.trace.index import TraceIndex
from difftest.trace.wave import Wave

SIDE_NAMES = ("first", "second")
_COLUMN_CONTENTS = {"pc": "pcs", "exec": "EXEC", "writes": "register values", "memory": "memory accesses"}


def sees_every_store(wave: Wave, space: str) -> bool:
    """Whether every store that could have reached one of this wave's loads was recorded."""
    trace, scope = wave.waves, scope_of(wave, space)
    if trace.header.filter.pcs or trace.nulls["memory"] or not trace.gapless[scope.start : scope.stop].all():
        return False
    if space == "global":
        dispatches = trace.header.dispatches[: wave.key.dispatch + 1]
        return len(scope) >= sum(promised_waves(dispatch, Filter()) for dispatch in dispatches)
    return space == "scratch" or len(scope) >= promised_waves(wave.dispatch, Filter(workgroups=(wave.key.workgroup,)))


def shortfalls(traces: tuple[TraceIndex, TraceIndex], matches: Array) -> Iterator[Remark]:
    """Reasons why two traces that show no difference may still hide one."""
    for side, (trace, other) in enumerate((traces, traces[::-1])):
        name, selection = SIDE_NAMES[side], trace.header.filter
        common = matches[matches >= 0] if side else np.flatnonzero(matches >= 0)
        cut = common[~trace.finished[common]]
        if len(cut) and not selection.pcs:
            has_ends = trace.nulls["end"] < trace.rows
            yield Shortfall("cut-off" if has_ends else "no-ends", side=name, waves=len(cut), first=trace.key(cut[0]))
        if len(gapped := common[~trace.gapless[common]]) and not selection.pcs:
            yield Shortfall("steps", side=name, waves=len(gapped), first=trace.key(gapped[0]))
        absent = np.flatnonzero(other.selected(selection) & (other.matches_in(trace) < 0))
        lacking = _reaching(other, absent, selection.pcs) if selection.pcs else len(absent)
        promised = sum(promised_waves(dispatch, selection) for dispatch in trace.header.dispatches)
        if lacking:
            yield Shortfall("waves", side=name, waves=lacking)
        elif len(trace.keys) < promised and not selection.pcs:
            yield Shortfall("promised-waves", side=name, held=len(trace.keys), waves=promised)
    if all(any(2 * trace.nulls[column] > trace.rows for trace in traces) for column in ("writes", "memory")):
        yield Shortfall("values")


def omissions(traces: tuple[TraceIndex, TraceIndex]) -> Iterator[Remark]:
    """What the traces leave out by design."""
    for name, trace in zip(SIDE_NAMES, traces, strict=True):
        if trace.header.filter != Filter() or not trace.gapless.all():
            yield Note("filtered", side=name)
        if trace.header.unrecorded:
            yield Note("unrecorded", side=name, registers=tuple(trace.header.unrecorded))
        for column, contents in _COLUMN_CONTENTS.items():
            if trace.nulls[column]:
                yield Note("null-column", side=name, contents=contents, rows=trace.nulls[column])


def _reaching(trace: TraceIndex, waves: Array, ranges: tuple[tuple[int, int], ...]) -> int:
    """How many of these waves execute an instruction in one of the ranges."""
    reaching: set[int] = set()
    for start, stop in trace.spans(0, trace.rows if len(waves) else 0):
        rows = start + np.flatnonzero(within(numbers(trace.slice(start, stop)["pc"]), ranges))
        reaching.update(np.intersect1d(trace.waves_and_positions(rows)[0], waves).tolist())
    return len(reaching)
