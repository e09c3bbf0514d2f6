"""Copies of a workload that cost only what a run touches."""

import mmap
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO, Any
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from difftest.workload.model import Workload
from difftest.workload.pages import aligned_copy

_LARGEST_COPIED = 1 << 18  # bytes


class Original:
    """Its large buffers lie in temporary files, whose pages the copies share until they write them."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._files: dict[str, IO[bytes]] = {}
        for name, buffer in workload.buffers.items():
            if buffer.data.nbytes > _LARGEST_COPIED:
                self._files[name] = file = TemporaryFile()  # noqa: SIM115 (it lives as long as this does)
                finalize(self, file.close)
                file.write(buffer.data.reshape(-1).view(np.uint8).data)
                file.flush()

    def copy(self) -> Workload:
        buffers = {name: replace(buffer, data=self._data(name)) for name, buffer in self.workload.buffers.items()}
        return replace(self.workload, buffers=buffers)

    def _data(self, name: str) -> NDArray[Any]:
        data = self.workload.buffers[name].data
        if name not in self._files:
            return aligned_copy(data)
        pages = mmap.mmap(self._files[name].fileno(), data.nbytes, access=mmap.ACCESS_COPY)
        return np.frombuffer(pages, data.dtype).reshape(data.shape)
