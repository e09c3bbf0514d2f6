"""Which workgroup last stored each element, learnt from a recording that is never kept."""

import numpy as np
import pyarrow as pa

from difftest.analysis.elements import Element
from difftest.analysis.writers import stores_in
from difftest.trace.arrays import Array, numbers
from difftest.trace.header import Header
from difftest.workload.dtypes import DTYPES
from difftest.workload.model import Dim3

Owner = tuple[int, Dim3]  # a dispatch and a workgroup


class Owners:
    """A sink for a recording."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.buffers = {
            region.name: (region, DTYPES[region.dtype].itemsize) for region in header.regions if region.dtype
        }
        # For each element, the number of the store that wrote it last. They count from 1, in the order of the run.
        self.times = {name: np.zeros(region.size // size, np.int64) for name, (region, size) in self.buffers.items()}
        self._places = [np.zeros((1, 4), np.uint32)]
        self._stores = 1

    def write(self, batch: pa.RecordBatch) -> None:
        rows, starts, ends = stores_in(batch, "global")
        storing, times = np.unique(rows, return_inverse=True)
        columns = ("dispatch", "workgroup_x", "workgroup_y", "workgroup_z")
        self._places.append(np.stack([numbers(batch[name])[storing] for name in columns], axis=1))
        for name, (region, size) in self.buffers.items():
            inside = (starts >= region.address) & (ends <= region.address + region.size)
            firsts = (starts[inside].astype(np.int64) - region.address) // size
            counts = -((region.address - ends[inside].astype(np.int64)) // size) - firsts
            places = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
            np.maximum.at(self.times[name], places, np.repeat(times[inside] + self._stores, counts))
        self._stores += len(storing)

    def of(self, element: Element) -> Owner | None:
        if len(self._places) > 1:
            self._places = [np.concatenate(self._places)]
        time = self.times[element.buffer][element.place]
        dispatch, x, y, z = self._places[0][time].tolist()
        return (dispatch, (x, y, z)) if time else None

    def earliest(self, flagged: dict[str, Array]) -> Element:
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
