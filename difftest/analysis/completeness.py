"""Whether a trace holds all that its header promises. What is missing makes a verdict less than an agreement."""

from collections.abc import Iterator

import numpy as np

from difftest.analysis.writers import scope_of
from difftest.trace.arrays import Array, numbers, within
from difftest.trace.header import Filter, promised_waves
from difftest.trace.index import TraceIndex
from difftest.trace.wave import Wave
from difftest.wording import count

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


def shortfalls(traces: tuple[TraceIndex, TraceIndex], matches: Array) -> Iterator[str]:
    """Reasons why two traces that show no difference may still hide one."""
    for side, (trace, other) in enumerate((traces, traces[::-1])):
        name, selection = f"the {SIDE_NAMES[side]} trace", trace.header.filter
        common = matches[matches >= 0] if side else np.flatnonzero(matches >= 0)
        cut = common[~trace.finished[common]]
        if len(cut) and not selection.pcs:
            unmarked = " (no row has `end`, which marks a wave's last)" * (trace.nulls["end"] == trace.rows)
            yield f"{name} stops before the end of {count(len(cut), 'wave')}, first {trace.key(cut[0])}{unmarked}"
        if len(gapped := common[~trace.gapless[common]]) and not selection.pcs:
            yield f"{name} lacks steps of {count(len(gapped), 'wave')}, first {trace.key(gapped[0])}"
        absent = np.flatnonzero(other.selected(selection) & (other.matches_in(trace) < 0))
        lacking = _reaching(other, absent, selection.pcs) if selection.pcs else len(absent)
        promised = sum(promised_waves(dispatch, selection) for dispatch in trace.header.dispatches)
        if lacking:
            yield f"{name} lacks {count(lacking, 'wave')} that the other has, and its filter does not say so"
        elif len(trace.keys) < promised and not selection.pcs:
            yield f"{name} holds {len(trace.keys):,} of the {count(promised, 'wave')} that its header describes"
    if all(any(2 * trace.nulls[column] > trace.rows for trace in traces) for column in ("writes", "memory")):
        yield "the traces have few or no register values or memory accesses in common, so little was compared"


def omissions(traces: tuple[TraceIndex, TraceIndex]) -> Iterator[str]:
    """What the traces leave out by design."""
    for name, trace in zip(SIDE_NAMES, traces, strict=True):
        if trace.header.filter != Filter() or not trace.gapless.all():
            yield f"The {name} trace is filtered: only what both traces hold was compared."
        if trace.header.unrecorded:
            yield f"The {name} trace does not record {', '.join(trace.header.unrecorded)}."
        for column, contents in _COLUMN_CONTENTS.items():
            if trace.nulls[column]:
                yield f"The {name} trace lacks the {contents} of {count(trace.nulls[column], 'row')}."


def _reaching(trace: TraceIndex, waves: Array, ranges: tuple[tuple[int, int], ...]) -> int:
    """How many of these waves execute an instruction in one of the ranges."""
    reaching: set[int] = set()
    for start, stop in trace.spans(0, trace.rows if len(waves) else 0):
        rows = start + np.flatnonzero(within(numbers(trace.slice(start, stop)["pc"]), ranges))
        reaching.update(np.intersect1d(trace.waves_and_positions(rows)[0], waves).tolist())
    return len(reaching)
