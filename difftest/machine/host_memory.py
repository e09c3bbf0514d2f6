"""Host memory for native code to work in."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.workload.pages import untouched, use_huge_pages


def zeros(size: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    """Aligned to a page, and free of cost until touched, so it may be larger than the host's memory."""
    memory = untouched((size,), np.uint8)
    if huge_pages:
        use_huge_pages(memory)
    return memory


def address_of(array: NDArray[Any]) -> int:
    return int(array.ctypes.data)


def round_up(size: int, unit: int) -> int:
    return size + -size % unit
