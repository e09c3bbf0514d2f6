"""Which instruction, wave and lane last stored each element, learnt from a recording that is never kept."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import nullcontext

import numpy as np
import pyarrow as pa

from difftest.analysis.elements import Element
from difftest.analysis.observations import Step
from difftest.analysis.writers import accesses_in
from difftest.machine.execution import execute
from difftest.machine.outcome import Run
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.trace.arrays import Array, numbers, spread_ranges
from difftest.trace.header import Header
from difftest.workload.dtypes import DTYPES
from difftest.workload.model import Dim3, Workload

Owner = tuple[int, Dim3]  # a dispatch and a workgroup

_COLUMNS = ("dispatch", "workgroup_x", "workgroup_y", "workgroup_z", "wave", "step", "pc")


class Owners:
    """A sink for a recording."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.buffers = {
            region.name: (region, DTYPES[region.dtype].itemsize) for region in header.regions if region.dtype
        }
        # For each element, the number of the store that wrote it last. They count from 1, in the order of the run.
        self.times = {name: np.zeros(region.size // size, np.int64) for name, (region, size) in self.buffers.items()}
        self._places = [np.zeros((1, len(_COLUMNS)), np.int64)]
        self._lanes = {name: np.zeros(len(times), np.int8) for name, times in self.times.items()}
        self._texts: dict[tuple[int, int], str] = {}  # by dispatch and pc
        self._stores = 1

    def write(self, batch: pa.RecordBatch) -> None:
        rows, starts, ends, lanes = accesses_in(batch, "global", store=True)
        storing, times = np.unique(rows, return_inverse=True)
        stores = np.stack([numbers(batch[name])[storing].astype(np.int64) for name in _COLUMNS], axis=1)
        self._places.append(stores)
        for (dispatch, pc), nth in zip(*np.unique(stores[:, [0, -1]], axis=0, return_index=True), strict=True):
            self._texts[int(dispatch), int(pc)] = batch["instruction"][storing[nth]].as_py()
        for name, (region, size) in self.buffers.items():
            inside = (starts >= region.address) & (ends <= region.address + region.size)
            if not inside.any():
                continue
            firsts = (starts[inside].astype(np.int64) - region.address) // size
            counts = -((region.address - ends[inside].astype(np.int64)) // size) - firsts
            places = spread_ranges(firsts, counts)
            self.times[name][places] = np.repeat(times[inside] + self._stores, counts)
            self._lanes[name][places] = np.repeat(lanes[inside], counts)
        self._stores += len(storing)

    def of(self, element: Element) -> Owner | None:
        found = self.store_of(element)
        return found and (found[0].dispatch, found[0].workgroup)

    def store_of(self, element: Element) -> tuple[Step, int] | None:
        """With its lane, which is -1 for a store by the wave as a whole."""
        if not (time := self.times[element.buffer][element.place]):
            return None
        dispatch, x, y, z, wave, step, pc = self._all_places()[time].tolist()
        text = self._texts[dispatch, pc]
        store = Step(dispatch=dispatch, workgroup=(x, y, z), wave=wave, step=step, pc=pc, instruction=text)
        return store, int(self._lanes[element.buffer][element.place])

    def places_of(self, buffer: str, workgroups: Collection[Owner]) -> Array:
        """Of the elements that these stored last."""
        stores, is_theirs = self._all_places(), np.zeros(self._stores, bool)
        for dispatch, workgroup in workgroups:
            is_theirs[1:] |= (stores[1:, :4] == (dispatch, *workgroup)).all(axis=1)
        return np.flatnonzero(is_theirs[self.times[buffer]])

    def count_by_wave(self, buffer: str, flagged: Array) -> Counter[tuple[int, Dim3, int]]:
        """How many of the flagged elements each wave stored last."""
        times, counts = np.unique(self.times[buffer][flagged & (self.times[buffer] > 0)], return_counts=True)
        tally: Counter[tuple[int, Dim3, int]] = Counter()
        for (dispatch, x, y, z, wave), count in zip(
            self._all_places()[times, :5].tolist(), counts.tolist(), strict=True
        ):
            tally[dispatch, (x, y, z), wave] += count
        return tally

    def _all_places(self) -> Array:
        if len(self._places) > 1:
            self._places = [np.concatenate(self._places)]
        return self._places[0]

    def earliest(self, flagged: Mapping[str, Array]) -> Element:
        """The flagged element that was stored first; failing that, one that was never stored."""
        candidates = []
        for name, flags in flagged.items():
            times = self.times[name][flags].astype(np.uint64) - np.uint64(1)  # never becomes latest
            candidates.append((int(times.min()), Element(name, int(np.flatnonzero(flags)[times.argmin()]))))
        return min(candidates)[1]

    def addresses(self, element: Element) -> range:
        region, size = self.buffers[element.buffer]
        return range(region.address + element.place * size, region.address + (element.place + 1) * size)

    def element_at(self, address: int) -> Element | None:
        for name, (region, size) in self.buffers.items():
            if 0 <= address - region.address < region.size:
                return Element(name, (address - region.address) // size)
        return None


def run_for_owners(workload: Workload, settings: Settings) -> tuple[Owners, Run]:
    """Runs the workload in place."""
    sinks = []

    def open_sink(header: Header) -> nullcontext[Owners]:
        sinks.append(Owners(header))
        return nullcontext(sinks[0])

    outcome = execute(workload, settings, recording=Recording(open_sink, stores_only=True))
    return sinks[0], outcome
