"""What a process remembers of the instructions that it has met. That can come to hundreds of MiB for each target."""

import gc
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

Memory = TypeVar("Memory")

_erasers: list[Callable[[], None]] = []


def remembered(make: Callable[..., Memory], most: int = 1024) -> Callable[..., Memory]:
    """There is one for each set of arguments, until `forget`."""
    cached = lru_cache(maxsize=most)(make)
    _erasers.append(cached.cache_clear)
    return cached


def forget() -> None:
    """Whoever holds one can go on using it."""
    for erase in _erasers:
        erase()
    gc.collect()  # they have cycles, and a command hardly ever collects among old objects
