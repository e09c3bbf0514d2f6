"""The threads that run workgroups and copy memory."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

_PIECE = 1 << 21  # bytes, which stay in the caches from one pass over them to the next
_MOST_COPIERS = 4  # more would only wait for memory


def pool() -> ThreadPoolExecutor:
    """Starting threads would take longer than many a launch. A forked process has none of its parent's."""
    return _pool_of(os.getpid())


@cache
def _pool_of(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(sys.maxsize, "difftest")


def in_pieces(size: int, threads: int, work: Callable[[slice], None]) -> None:
    starts = iter(range(0, size, _PIECE))

    def take_turns() -> None:
        for start in starts:
            work(slice(start, min(start + _PIECE, size)))

    others = [pool().submit(take_turns) for _ in range(min(threads, _MOST_COPIERS, size // _PIECE) - 1)]
    try:
        take_turns()
    finally:
        wait(others)
    for other in others:
        other.result()
