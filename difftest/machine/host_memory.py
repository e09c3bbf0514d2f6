"""Host memory for native code to work in."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray


def zeros(size: int) -> NDArray[np.uint8]:
    """Aligned to a page, and free of cost until touched."""
    return np.frombuffer(mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY), np.uint8)[:size]


def address_of(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def round_up(size: int, unit: int) -> int:
    return size + -size % unit
