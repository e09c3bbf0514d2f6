"""Copies bytes past the host's caches, which saves reading each line before it is overwritten."""

import ctypes
import struct
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from difftest.jit.control import count, finish
from difftest.jit.native import native_function
from difftest.jit.pointers import LINE, Pointer, finish_streaming
from difftest.jit.values import U32
from difftest.machine.host_memory import address_of

_MOST_AT_ONCE = 1 << 30  # bytes


@cache
def _line_copier() -> Callable[[int, bytes], int]:
    def body(target: Pointer, request: Pointer) -> None:
        source, size = request.load(Pointer), request.item(U32, 2)
        for offset in count(size, LINE):
            (target + offset).stream((source + offset).load(U32, LINE // 4))
        finish_streaming()
        finish(0)

    address = native_function("stream", body, is_hot=True)  # a draft would wait for the next kernel to be optimised
    return ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_char_p)(address)


def stream(target: NDArray[np.uint8], source: NDArray[np.uint8]) -> None:
    """The arrays are contiguous, equally long and apart."""
    done = min(-address_of(target) % LINE, len(target))
    target[:done] = source[:done]
    while size := min(len(target) - done, _MOST_AT_ONCE) // LINE * LINE:
        _line_copier()(address_of(target) + done, struct.pack("<QI", address_of(source) + done, size))
        done += size
    target[done:] = source[done:]
