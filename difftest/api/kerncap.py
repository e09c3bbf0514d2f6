"""Judges a kerncap capture. Its memory already holds the hardware's results, so a lost store must not pass."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from difftest.analysis.elements import Outputs, outputs_of
from difftest.analysis.verdict import Verdict
from difftest.analysis.writers import accesses_in
from difftest.api.outputs import load_outputs
from difftest.machine import execute
from difftest.machine.execution import MAX_INSTRUCTIONS
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.trace.arrays import Array, spread_ranges
from difftest.wording import count
from difftest.workload.arguments import pack_arguments
from difftest.workload.model import Workload


class _Touched:
    """A sink that flags the bytes which a run stores, and those which it loads before that."""

    def __init__(self, workload: Workload) -> None:
        self._buffers = workload.buffers
        self.loaded, self.stored = (
            {name: np.zeros(buffer.data.size, bool) for name, buffer in workload.buffers.items()} for _ in range(2)
        )

    def write(self, batch: pa.RecordBatch) -> None:
        loads, stores = (accesses_in(batch, "global", store)[:3] for store in (False, True))
        for name, buffer in self._buffers.items():
            (load_rows, loaded), (store_rows, stored) = (
                _bytes_within(*each, buffer.address or 0, buffer.data.size) for each in (loads, stores)
            )
            places, firsts = np.unique(stored, return_index=True)
            earlier = self.stored[name][loaded]
            if len(places):
                slots = np.searchsorted(places, loaded).clip(max=len(places) - 1)
                earlier |= (places[slots] == loaded) & (store_rows[firsts[slots]] < load_rows)
            self.loaded[name][loaded[~earlier]] = self.stored[name][stored] = True


def _bytes_within(rows: Array, starts: Array, ends: Array, base: int, size: int) -> tuple[Array, Array]:
    inside = (starts >= base) & (starts < ends) & (ends <= base + size)  # a wild access may wrap round
    firsts, counts = starts[inside].astype(np.int64) - base, (ends - starts)[inside].astype(np.int64)
    return np.repeat(rows[inside], counts), spread_ranges(firsts, counts)


def against_kerncap(
    workload: Workload, limit: int | None, judge: Callable[[Workload, Outputs, str], Verdict]
) -> Verdict:
    replayed = Path(workload.name, "output")
    if replayed.is_dir():  # the replayer began from this memory, so the two are a true before and after
        verdict = judge(workload, load_outputs(replayed, workload), str(replayed))
        if verdict.verdict != "agree":
            return verdict
    touched = _Touched(workload)
    recording = Recording(lambda _: nullcontext(touched))
    execute(workload.copy(), Settings(max_instructions=limit or MAX_INSTRUCTIONS), recording=recording)
    if not replayed.is_dir():
        if in_place := [name for name in workload.buffers if (touched.loaded[name] & touched.stored[name]).any()]:
            summary = (
                f"The kernel reads bytes of {in_place[0]} that it also writes, so its input is not in the capture."
            )
            note = "kerncap's replayer saves a true before and after with --dump-output."
            return Verdict(verdict="inconclusive", summary=summary, sides=(workload.name,), notes=(note,))
        poisoned = workload.copy()
        for name, buffer in poisoned.buffers.items():
            buffer.data[touched.stored[name]] ^= 0xFF
        verdict = judge(poisoned, outputs_of(workload), "its saved memory")
    if verdict.verdict == "diverge":
        note = "The capture has no element types, so bytes were compared exactly, and rounding counts as a difference."
        return replace(verdict, notes=(*verdict.notes, note), next_command=None)
    arguments = pack_arguments(workload.dispatches[0], {})
    words = np.frombuffer(arguments, np.uint64, len(arguments) // 8)
    for name, buffer in workload.buffers.items() if verdict.verdict == "agree" else ():
        is_passed = (words - np.uint64(buffer.address or 0) < buffer.data.size).any()
        is_input = touched.loaded[name].any() and not touched.stored[name].any()
        idle = int((~touched.loaded[name] & ~touched.stored[name]).sum())
        if idle and not is_input and (is_passed or touched.stored[name].any()):
            summary = (
                f"All that the emulator stores is as on the hardware, but it never touches {count(idle, 'byte')} of"
                f" {name}, and the capture cannot tell whether the hardware stored those."
            )
            return replace(verdict, verdict="inconclusive", summary=summary)
    return verdict
