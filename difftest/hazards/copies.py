"""The twins' copies of buffers, as the host's writes change them.

A buffer has a copy only while some of its bytes may be unwritten, or if the host shares it. Otherwise the twins load
from the buffer itself, and the room for the copy stays untouched unless one of them has to store.
"""

import threading
import weakref

import numpy as np
from numpy.typing import NDArray

from difftest.hazards.native.pages import table_bytes
from difftest.jit.pointers import LINE
from difftest.machine.host_memory import address_of, round_up, zeros
from difftest.machine.mappings import Mapping
from difftest.machine.native.streaming import stream
from difftest.workload.pages import aligned, use_huge_pages

_MOST_IN_HUGE_PAGES = 1 << 30
_NOT_WORTH_MAPPING = 1 << 18  # bytes; clearing them is quicker than asking the system for fresh pages
_MOST_IN_CACHES = 32 << 20
_WORTH_KEEPING = range(4 << 20, 257 << 20)  # a library's tests each allocate the same workspace, and hardly use it
_spare: dict[int, NDArray[np.uint8]] = {}  # the room of the last such buffer that was freed, by its size
_changing = threading.Lock()  # the pieces of one write come on several threads


def make_room(mapping: Mapping) -> None:
    """A copy has zeros in place of poison, and NaNs in place of unwritten zeros."""
    size, record = len(mapping.data), mapping.record
    pages_at = round_up(size, LINE)
    total = pages_at + table_bytes(size)
    is_dense = size <= (_MOST_IN_HUGE_PAGES if record.unwritten else _NOT_WORTH_MAPPING) and not record.is_shared
    is_blank = record.unwritten and not mapping.data[:1].any()
    if is_blank and (memory := _spare.pop(total, None)) is not None:
        memory[pages_at:] = 0
    else:
        memory = aligned((total,), np.uint8, np.zeros) if is_dense else zeros(total)  # numpy has huge pages
    mapping.twin, address = memory[:size], address_of(memory)
    record.hosts[2], record.pages, record.epoch = address, address + pages_at, 1
    if record.unwritten or record.is_shared:
        record.hosts[1] = address
    if is_blank:
        mapping.twin[:] = 0xFF
        if size in _WORTH_KEEPING:
            weakref.finalize(mapping, _keep, memory)


def _keep(memory: NDArray[np.uint8]) -> None:
    _spare.clear()
    _spare[len(memory)] = memory


def _is_followed(mapping: Mapping) -> bool:
    """The copy of shared memory is brought up to date only as kernels load it."""
    return mapping.record.writable and not mapping.record.is_shared


def _take(mapping: Mapping, part: slice) -> None:
    (stream if len(mapping.data) > _MOST_IN_CACHES else np.copyto)(mapping.twin[part], mapping.data[part])


def note_written(mapping: Mapping, part: slice) -> None:
    if not _is_followed(mapping):
        return
    with _changing:
        record = mapping.record
        record.unwritten &= len(mapping.data[part]) < len(mapping.data)
        if not record.unwritten:
            record.hosts[1] = record.hosts[0]
            return
    _take(mapping, part)


def _expect_unwritten(mapping: Mapping) -> None:
    with _changing:
        record = mapping.record
        if _is_followed(mapping) and not record.unwritten:
            if len(mapping.data) <= _MOST_IN_HUGE_PAGES:
                use_huge_pages(mapping.twin)
            _take(mapping, slice(None))
        record.hosts[1], record.unwritten, record.epoch = record.hosts[2], True, record.epoch + 1


def note_copied(target: Mapping, place: slice, origin: Mapping, part: slice) -> None:
    if not (_is_followed(target) and origin.record.unwritten):
        note_written(target, place)
    else:
        _expect_unwritten(target)
        target.twin[place] = origin.twin[part]


def note_forgotten(mapping: Mapping, flags: NDArray[np.bool_]) -> None:
    _expect_unwritten(mapping)
    mapping.twin |= np.negative(flags.view(np.uint8))
