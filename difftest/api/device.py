"""A device for numpy arrays, whose memory lasts from one dispatch to the next."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from difftest.api import launch
from difftest.api.launch import Destination, EmulationOptions, Grid, Kernel, Scalar, Shape
from difftest.api.options import settings_of
from difftest.machine import device
from difftest.machine.outcome import Run
from difftest.trace.header import Filter, Region
from difftest.workload.dtypes import dtype_named
from difftest.workload.fill import poisoned
from difftest.workload.manifest import check_buffer_name
from difftest.workload.model import Buffer, Dispatch, Workload

Arguments = Sequence[Region | Scalar]


class NumpyDevice:
    load = staticmethod(launch.load)  # a device gives code its memory at the first dispatch

    def __init__(self, **options: Unpack[EmulationOptions]) -> None:
        self._device = device.Device(settings_of(**options))
        self._names = map("buffer{}".format, itertools.count())

    def allocate(self, shape: Shape, dtype: DTypeLike, name: str | None = None) -> Region:
        """It holds poison, and counts as never written."""
        check_buffer_name(name := name or next(self._names))
        data = poisoned(dtype_named(np.dtype(dtype).name), tuple(np.atleast_1d(shape).tolist()))
        return self._device.allocate(name, Buffer(data, unwritten=True))

    def upload(self, values: ArrayLike, name: str | None = None) -> Region:
        buffer = self.allocate(np.shape(values), np.asarray(values).dtype, name)
        self.write(buffer, values)
        return buffer

    def write(self, buffer: Region, values: ArrayLike, start: int = 0) -> None:
        """From element `start` on, in C order. The values are converted to the buffer's dtype."""
        data = np.ascontiguousarray(values, dtype_named(str(buffer.dtype))).reshape(-1)
        self._device.write(buffer, data.view(np.uint8), start * data.itemsize)

    def read(self, buffer: Region) -> NDArray[Any]:
        return self._device.read(buffer)

    def free(self, buffer: Region) -> None:
        self._device.free(buffer)

    def dispatch(
        self,
        kernel: Kernel,
        *,
        args: Arguments = (),
        trace: Destination = False,
        filter: Filter | None = None,
        **grid: Unpack[Grid],
    ) -> Run:
        dispatch = self._dispatch(kernel, args, grid)
        run = launch.traced(partial(self._device.dispatch, dispatch), trace, filter)
        return launch.heeded(run, lambda _: dispatch)

    def workload(self, kernel: Kernel, *, args: Arguments = (), **grid: Unpack[Grid]) -> Workload:
        """The dispatch as it would run now, with a copy of the memory that it can reach."""
        return self._device.workload(self._dispatch(kernel, args, grid))

    def _dispatch(self, kernel: Kernel, args: Arguments, grid: Grid) -> Dispatch:
        values = [
            self._device.pointer_to(each) if isinstance(each, Region) else launch.by_value(each, index, "a buffer")
            for index, each in enumerate(args)
        ]
        return launch.dispatch_of(kernel, values, **grid)


Device = NumpyDevice  # its public name
