"""Bisects against a side that is emulated too: another build, or a fault model."""

from functools import partial

import msgspec
import numpy as np

from difftest.analysis.compare import compare_traces
from difftest.analysis.verdict import Verdict
from difftest.api.side_runs import Emulator, SideRun
from difftest.api.window import Window, first_window
from difftest.machine.checkpoints import INTERVAL
from difftest.machine.recorder import START_SLACK
from difftest.state.records import NEVER
from difftest.wording import count
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Workload

_TRACED_WHOLE = 1_000_000  # instructions
_TRACED_WHOLE_IF_BUILDS_DIFFER = 20_000_000


def against_emulation(emulator: Emulator, ours: SideRun, theirs: SideRun, limit: int | None) -> Verdict:
    same_start = _same_start(ours.workload, theirs.workload)
    # Whole traces can align builds that differ, which digests cannot, so those get them for longer.
    traceable = _TRACED_WHOLE if same_start else _TRACED_WHOLE_IF_BUILDS_DIFFER
    length = ours(max_instructions=min(limit or traceable, traceable)).instructions
    if length <= traceable or (limit or length) <= traceable:
        first = emulator.record(ours, limit)
        # A side that runs far longer has diverged already, and an endless one would fill the disk.
        second = emulator.record(theirs, limit or 4 * length + 100_000)
        return compare_traces(first, second, same_initial_memory=same_start)
    found = first_window((partial(ours, max_instructions=limit), partial(theirs, max_instructions=limit)))
    if not isinstance(found, Window):
        emulator.outcomes += found
        summary = (
            f"The two sides agree through all {count(found[0].instructions, 'instruction')}: in every store to global"
            f" memory, and in all registers and LDS after every {INTERVAL:,}."
        )
        return Verdict(verdict="agree", summary=summary, sides=(ours.workload.name, theirs.workload.name))
    start = max(found.start - START_SLACK, *(savepoint.instructions for savepoint in found.savepoints))
    stop = min(found.stop + START_SLACK, limit or NEVER)
    traces = [
        emulator.record(run, stop, start=start, resume=savepoint)
        for run, savepoint in zip((ours, theirs), found.savepoints, strict=True)
    ]
    emulator.outcomes = [
        msgspec.structs.replace(outcome, findings=tuple(each for each in outcome.findings if each.kind != "endless"))
        for outcome in emulator.outcomes
    ]
    verdict = compare_traces(*traces, same_initial_memory=same_start)
    note = f"Digests show no lasting difference in the first {found.start:,} instructions, so few of those were traced."
    if not verdict.divergence:
        summary = f"The sides differ within {found.stop:,} instructions, but not in a way that their traces show."
        return msgspec.structs.replace(verdict, verdict="inconclusive", summary=summary)
    return msgspec.structs.replace(verdict, notes=(*verdict.notes, *[note] * bool(start)))


def _same_start(first: Workload, second: Workload) -> bool:
    """Whether all memory that a kernel can read begins the same. Code objects hold constants, so they count."""
    if first.dispatches != second.dispatches or first.buffers.keys() != second.buffers.keys():
        return False
    pairs = ((buffer, second.buffers[name]) for name, buffer in first.buffers.items())
    return all(
        ours.pointers == theirs.pointers and np.array_equal(bits_of(ours.data), bits_of(theirs.data))
        for ours, theirs in pairs
    )
