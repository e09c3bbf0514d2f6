"""Tensors as Triton wants to see them, and the buffers that stand for them in a workload."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.model import Buffer, BufferPointer
from difftest.workload.triton.dlpack import shared_array

ALIGNMENT = 16  # Triton compiles other code for pointers that are multiples of this

_PINNED_BASE, _PINNED_SPACING = 0x7E00_0010_0000, 1 << 36


class _NamedType(NamedTuple):
    """Triton remembers a dtype by its hash alone, and numpy gives several 8-bit floats the same one."""

    name: str
    itemsize: int

    def __str__(self) -> str:
        return self.name


class Tensor:
    """A view of a numpy array or DLPack tensor, with the few methods of torch's that Triton calls."""

    def __init__(self, source: Any) -> None:
        self.array: NDArray[Any] = source.array if isinstance(source, Tensor) else shared_array(source)
        dtype, self.shape = self.array.dtype, self.array.shape
        if not dtype.isnative or dtype.hasobject:
            raise BadInputError(f"a kernel cannot take an array of {dtype}; convert it with `astype`")
        self.dtype = _NamedType(dtype.name, dtype.itemsize)

    def data_ptr(self) -> int:
        return int(self.array.ctypes.data)

    def ptr_range(self) -> int:
        low, high = byte_bounds(self.array)
        # Code for small tensors takes offsets as unsigned, which a view that runs backwards would break.
        return high - low if low == self.data_ptr() else 1 << 63

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(stride // self.dtype.itemsize for stride in self.array.strides)
        return strides if axis is None else strides[axis]

    def zero_(self) -> None:
        self.array[...] = 0


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor) or hasattr(value, "__dlpack__")


class _TensorView(NamedTuple):
    low: int
    high: int
    name: str
    tensor: Tensor


def as_buffers(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Buffer], dict[str, BufferPointer]]:
    """Tensors that overlap become one buffer, so that the kernel sees them alias."""
    order = list(tensors)
    groups: list[list[_TensorView]] = []
    for view in sorted(_TensorView(*byte_bounds(tensor.array), name, tensor) for name, tensor in tensors.items()):
        if groups and view.low < max(other.high for other in groups[-1]):
            groups[-1].append(view)
        else:
            groups.append([view])
    named = {min((view.name for view in group), key=order.index): group for group in groups}
    buffers = {}
    pointers: dict[str, BufferPointer] = {}
    for number, name in enumerate(sorted(named, key=order.index)):
        group = named[name]
        low = group[0].low
        # The code was compiled for the alignment of the host's pointers, so the guest's must have the same.
        address = _PINNED_BASE + number * _PINNED_SPACING + low % ALIGNMENT if low % ALIGNMENT else None
        buffers[name] = Buffer(_covering(group), address)
        pointers |= {view.name: BufferPointer(name, view.tensor.data_ptr() - low) for view in group}
    return buffers, pointers


def _covering(group: list[_TensorView]) -> NDArray[Any]:
    """A contiguous array over all the group's bytes. It has a view's shape if that view leaves no gap."""
    low, high = group[0].low, max(view.high for view in group)
    writeable = [view for view in group if view.tensor.array.flags.writeable]
    for view in writeable or group:
        array = view.tensor.array
        in_memory_order = array.transpose(np.argsort([-stride for stride in array.strides], kind="stable"))
        if (view.low, view.high) == (low, high) and in_memory_order.flags.c_contiguous:
            return in_memory_order
    first = (writeable or group)[0]
    array = np.atleast_1d(first.tensor.array)
    lowest_element = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in array.strides)]
    start = lowest_element.reshape(1).view(np.uint8)
    lowest_byte = as_strided(start, (2,), (low - first.low,))[1:]
    span = as_strided(lowest_byte, (high - low,), (1,))
    return span if len(span) % array.itemsize or (first.low - low) % array.itemsize else span.view(array.dtype)
