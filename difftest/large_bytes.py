"""Makes long `bytes` in huge pages. Faulting in small ones takes several times as long as filling them."""

import ctypes
import io
import mmap
import sys
from collections.abc import Callable

WORTH_HUGE_PAGES = 4 << 20  # bytes


def filled_bytes(size: int, fill: Callable[[memoryview], int]) -> bytes:
    """`fill` gets room for so many, and says how many it has written."""
    stream = io.BytesIO(bytes(size))  # its pages are untouched, and `getvalue` makes no copy
    with stream.getbuffer() as room:
        if size >= WORTH_HUGE_PAGES and sys.platform == "linux":
            address = ctypes.addressof(ctypes.c_char.from_buffer(room))
            start = address + -address % mmap.PAGESIZE
            length = (address + size - start) // mmap.PAGESIZE * mmap.PAGESIZE
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
        written = fill(room)
    stream.truncate(written)
    return stream.getvalue()
