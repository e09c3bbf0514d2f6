"""Which of torch's storages are on the GPU, and at what address. Their bytes stay where torch put them."""

import gc
import weakref
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._C import _functorch

from difftest.errors import UnsupportedError
from difftest.state.records import REGION_SPACING_BITS

# Tensors lie far apart, so that no overrun lands in a neighbour, and where a host keeps nothing of its own.
_FIRST_ADDRESS, _SLOTS = 0x1000_0010_0000, 4096
_FIRST_SLOT = _FIRST_ADDRESS >> REGION_SPACING_BITS
_SLOT_BYTES = 1 << REGION_SPACING_BITS

# What `torch.empty` holds. No program computes these 8 bytes. They are finite in every format, as a GPU's leftovers
# nearly always are, so that a test which compares two copies of them passes.
_BLANK = np.frombuffer(bytes.fromhex("534b5a4d474c5549"), np.uint8)
_BLANK_WORD = _BLANK.view(np.uint64)[0]
_LEAST_BLANK_BYTES = 4  # fewer would match by chance
_MOST_BLANK_BYTES = 256 << 20  # a larger tensor is often barely touched

_vacant = deque(range(_FIRST_SLOT, _FIRST_SLOT + _SLOTS))  # the longest vacant first, so a stale pointer faults
_residents: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


class Residence:
    """A storage that kernels can reach has one, which all its views share."""

    def __init__(self, is_pinned: bool = False) -> None:
        self.is_pinned = is_pinned  # and so on the host
        self.address = 0  # until someone asks
        self.may_be_blank = False


def storage_of(tensor: Any) -> Any:
    """None for a tensor that has none, such as a sparse one."""
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):
        is_wrapped = _functorch.is_functorch_wrapped_tensor(tensor)  # by `vmap` or `grad`
        return storage_of(_functorch.get_unwrapped(tensor)) if is_wrapped else None


def residence_of(storage: Any) -> Residence | None:
    return getattr(storage, "difftest_residence", None)


def is_on_gpu(tensor: Any) -> bool:
    residence = residence_of(storage_of(tensor))
    return residence is not None and not residence.is_pinned


def place(tensor: Any, is_pinned: bool = False) -> None:
    storage = storage_of(tensor)
    if storage is not None and tensor.is_cpu and not residence_of(storage):
        storage.difftest_residence = Residence(is_pinned)


def address_of_storage(storage: Any) -> int:
    residence: Residence = storage.difftest_residence
    if not residence.address:
        if not _vacant:
            gc.collect()
        if not _vacant:
            raise UnsupportedError(f"more than {_SLOTS:,} tensors that kernels have used are alive at once")
        slot = _vacant.popleft()
        _residents[slot], residence.address = storage, _FIRST_ADDRESS + (slot - _FIRST_SLOT) * _SLOT_BYTES
        weakref.finalize(residence, _vacant.append, slot)
    return residence.address


def storage_near(address: int) -> Any:
    return _residents.get(address >> REGION_SPACING_BITS)


def bytes_of(storage: Any) -> NDArray[np.uint8]:
    """Valid until the storage is resized. torch's own `numpy()` would forbid that for good."""
    interface = {"version": 3, "data": (storage.data_ptr(), False), "typestr": "|u1", "shape": (storage.nbytes(),)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, storage=storage))


def pointers_in(data: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """The offset and value of each aligned word that points into a tensor, or at its end."""
    words = _words(data)
    places = np.flatnonzero(words - np.uint64(_FIRST_ADDRESS) < _SLOTS * _SLOT_BYTES)
    slots, offsets = np.divmod(words[places] - np.uint64(_FIRST_ADDRESS), _SLOT_BYTES)
    for slot, storage in list(_residents.items()) if len(places) else ():
        for index in places[(slots == slot - _FIRST_SLOT) & (offsets <= storage.nbytes())].tolist():
            yield index * words.itemsize, int(words[index])


def blank(tensor: Any) -> None:
    storage = storage_of(tensor)
    if (residence := residence_of(storage)) and 0 < storage.nbytes() <= _MOST_BLANK_BYTES:
        data, residence.may_be_blank = bytes_of(storage), True
        _words(data)[:] = _BLANK_WORD
        _tail(data)[:] = _BLANK[: len(_tail(data))]


def blank_bytes(storage: Any) -> NDArray[np.bool_] | None:
    """Those that nothing has written, if any. The contents tell, so no write of torch's or numpy's can be missed."""
    residence: Residence = storage.difftest_residence
    if not residence.may_be_blank:
        return None
    data = bytes_of(storage)
    words, tail = _words(data) == _BLANK_WORD, _tail(data)
    is_tail_blank = np.array_equal(tail, _BLANK[: len(tail)]) and (len(tail) >= _LEAST_BLANK_BYTES or words[-1:].any())
    residence.may_be_blank = bool(is_tail_blank or words.any())
    if not residence.may_be_blank:
        return None
    flags = np.full(len(data), is_tail_blank)
    _words(flags.view(np.uint8))[:] = words * np.uint64(0x0101_0101_0101_0101)
    return flags


def _words(data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    return data[: len(data) & -8].view(np.uint64)


def _tail(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return data[len(data) & -8 :]


def without_interception() -> Any:
    """In this block, torch says where a tensor really is."""
    return torch._C.DisableTorchFunction()
