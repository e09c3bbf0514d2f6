"""Host memory for native code to work in."""

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NO_RESERVE = 0x4000 * (sys.platform == "linux")  # Python names it only from 3.13 on


def zeros(size: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    """Aligned to a page, and free of cost until touched, so it may be larger than the host's memory."""
    memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    if huge_pages and sys.platform == "linux":
        with suppress(OSError):  # the kernel may have none
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)[:size]


def address_of(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def round_up(size: int, unit: int) -> int:
    return size + -size % unit
