"""The host memory of arrays that kernels work on."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from difftest.jit.pointers import LINE

_NO_RESERVE = 0x4000 * (sys.platform == "linux")  # Python names it only from 3.13 on


def aligned(shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., NDArray[Any]] = np.empty) -> NDArray[Any]:
    """To a cache line. numpy's own arrays are not, and each vector of a wave would then straddle two."""
    memory = make(math.prod(shape) * np.dtype(dtype).itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % LINE)


def aligned_copy(array: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype if dtype is None else dtype)
    copy[...] = array
    return copy


def untouched(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros, aligned to a page. They take memory only where they are written, so they may exceed the host's."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | _NO_RESERVE))
    except OSError as error:
        raise MemoryError(f"cannot reserve {size:,} bytes: {error.strerror}") from error


def use_huge_pages(array: NDArray[Any]) -> None:
    """From now on. A read of what was never written then costs next to nothing, and a write costs 2 MiB."""
    memory: object = array
    while isinstance(memory, np.ndarray):
        memory = memory.base
    if isinstance(memory, mmap.mmap) and sys.platform == "linux":
        with suppress(OSError):  # the kernel may have none
            memory.madvise(mmap.MADV_HUGEPAGE)
