"""The memory that a launch can reach: the storages of its arguments, and those that pointers in them lead to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from difftest.hosts.torch import memory
from difftest.workload.dtypes import DTYPES, is_float
from difftest.workload.model import Buffer, BufferPointer
from difftest.workload.triton.launches import Parameter

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in DTYPES.values()}


class TensorMemory:
    """Of one launch. A buffer is a whole storage, and is named after the first parameter that leads to it."""

    def __init__(self) -> None:
        self.unwritten: dict[str, NDArray[np.bool_]] = {}
        self._buffers: dict[str, Buffer] = {}
        self._names: dict[int, str] = {}  # by address

    def __call__(self, parameters: Sequence[Parameter]) -> tuple[dict[str, Buffer], dict[str, BufferPointer]]:
        pointers = {}
        with memory.without_interception():
            for index, each in enumerate(parameters):
                if each.points and (address := _address(each.value)):
                    if memory.storage_near(address) is None:  # as Triton words it
                        raise ValueError(f"Pointer argument (at {index}) cannot be accessed from Triton (cpu tensor?)")
                    pointers[each.name] = self._pointer(address, each.name, each.value)
            for each in parameters:
                if isinstance(each.value, int) and memory.storage_near(each.value) is not None:
                    self._pointer(each.value, f"{each.name}.target")
            self._follow_pointers()
        return self._buffers, pointers

    def _follow_pointers(self) -> None:
        done = 0
        while pending := list(self._buffers.values())[done:]:
            done += len(pending)
            for buffer in pending:
                if not is_float(buffer.data.dtype):
                    for offset, address in memory.pointers_in(buffer.data.reshape(-1).view(np.uint8)):
                        buffer.pointers[offset] = self._pointer(address, f"reached.{len(self._buffers)}")

    def _pointer(self, address: int, name: str, tensor: Any = None) -> BufferPointer:
        storage = memory.storage_near(address)
        start = memory.address_of_storage(storage)
        if start not in self._names:
            self._names[start] = name
            self._buffers[name] = Buffer(_typed(memory.bytes_of(storage), tensor), start)
            if (flags := memory.blank_bytes(storage)) is not None:
                self.unwritten[name] = flags
        return BufferPointer(self._names[start], address - start)


def _address(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return device_address(value)
    if value is None or isinstance(value, int):
        return value or 0
    with torch._C._EnableTorchFunction():
        return int(value.data_ptr())


def device_address(tensor: Any) -> int:
    """For a tensor on the host, or an empty one, it is torch's own."""
    storage, address = memory.storage_of(tensor), int(tensor.data_ptr())
    if address and memory.residence_of(storage):
        address += memory.address_of_storage(storage) - storage.data_ptr()
    return address


def _typed(data: NDArray[np.uint8], tensor: Any) -> NDArray[Any]:
    dtype = _DTYPES.get(getattr(tensor, "dtype", None))
    if dtype is None or len(data) % dtype.itemsize:
        return data
    is_whole = isinstance(tensor, torch.Tensor) and tensor.is_contiguous() and tensor.nbytes == len(data)
    return data.view(dtype).reshape(tuple(tensor.shape) if is_whole and tensor.ndim else -1)
