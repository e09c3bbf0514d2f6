"""Judges a kerncap capture. Its memory already holds the hardware's results, so a lost store must not pass."""

from contextlib import nullcontext
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from difftest.analysis.elements import outputs_of
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Note, Obstacle
from difftest.analysis.writers import accesses_in
from difftest.bisection.engine import examine
from difftest.bisection.outputs.strategy import against_outputs
from difftest.bisection.side import Against, Side
from difftest.bisection.sides.outputs import OutputFolder
from difftest.errors import BadInputError
from difftest.machine.execution import execute
from difftest.machine.recorder import Recording
from difftest.machine.settings import MAX_INSTRUCTIONS, Settings
from difftest.trace.arrays import Array, spread_ranges
from difftest.workload.arguments import pack_arguments
from difftest.workload.kerncap import is_kerncap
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


class Kerncap(Side):
    is_machine, name = False, "its saved memory"  # the workload does not begin as the hardware did

    @classmethod
    def open(cls, against: Against) -> Self | None:
        if (path := against.path) and is_kerncap(path):
            raise BadInputError(f"{path} is a kerncap capture, which is its own workload: run `difftest bisect {path}`")
        return cls() if against.given is None and is_kerncap(Path(against.workload.name)) else None


@examine.register
def _against_kerncap(side: Kerncap, workload: Workload, settings: Settings) -> Evidence:
    replayed = Path(workload.name, "output")
    if replayed.is_dir():  # the replayer began from this memory, so the two are a true before and after
        evidence = examine(OutputFolder(replayed), workload, settings)
        if evidence.judgement != "agree":
            return evidence
    touched = _Touched(workload)
    recording = Recording(lambda _: nullcontext(touched))
    execute(workload.copy(), settings.limited_to(settings.max_instructions or MAX_INSTRUCTIONS), recording=recording)
    if not replayed.is_dir():
        if in_place := [name for name in workload.buffers if (touched.loaded[name] & touched.stored[name]).any()]:
            obstacle = Obstacle("input-overwritten", buffer=in_place[0])
            return Evidence(sides=(workload.name,), obstacle=obstacle, notes=[Note("kerncap-replayer")])
        poisoned = workload.copy()
        for name, buffer in poisoned.buffers.items():
            buffer.data[touched.stored[name]] ^= 0xFF
        evidence = against_outputs(poisoned, outputs_of(workload), side.name, settings)
    if evidence.judgement == "diverge":
        return replace(evidence, notes=[*evidence.notes, Note("untyped")], next_command=())
    arguments = pack_arguments(workload.dispatches[0], {})
    words = np.frombuffer(arguments, np.uint64, len(arguments) // 8)
    for name, buffer in workload.buffers.items() if evidence.judgement == "agree" else ():
        is_passed = (words - np.uint64(buffer.address or 0) < buffer.data.size).any()
        is_input = touched.loaded[name].any() and not touched.stored[name].any()
        idle = int((~touched.loaded[name] & ~touched.stored[name]).sum())
        if idle and not is_input and (is_passed or touched.stored[name].any()):
            return replace(evidence, obstacle=Obstacle("untouched-bytes", idle=idle, buffer=name))
    return evidence
