"""Host memory that launches use in turn, on any device. Fresh pages would cost more than many a launch."""

import numpy as np
from numpy.typing import NDArray

from difftest.hazards.limits import uncheckable
from difftest.machine.host_memory import address_of, zeros

_MOST_SHARED = 1 << 30  # bytes of address space, of which a launch touches little


def reserve(size: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    try:
        return zeros(size, huge_pages)
    except MemoryError as error:
        raise uncheckable(f"without {size:,} more bytes of address space ({error})") from error


class _Shelf:
    def __init__(self) -> None:
        self.sites, self.size = 0, 0
        self.memory: dict[str, tuple[NDArray[np.uint8], int]] = {}


_FREE_SHELVES: list[_Shelf] = []


class Stock:
    """A device's. It borrows a shelf for each launch, and keeps one that has grown large, to free it at its own end."""

    def __init__(self) -> None:
        self._held: _Shelf | None = None
        self._outgrown: list[object] = []

    @property
    def _shelf(self) -> _Shelf:
        if not self._held:
            try:
                self._held = _FREE_SHELVES.pop()
            except IndexError:
                self._held = _Shelf()
        return self._held

    @property
    def sites(self) -> int:
        """That the last launch had."""
        return self._shelf.sites

    def address(self, name: str, size: int, huge_pages: bool = False) -> int:
        """It holds zeros, or what the last launch left."""
        shelf = self._shelf
        if name not in shelf.memory or len(shelf.memory[name][0]) < size:
            is_growing = name in shelf.memory
            self.discard(name)
            memory = reserve(size + size // 2 * is_growing, huge_pages)
            shelf.memory[name], shelf.size = (memory, address_of(memory)), shelf.size + len(memory)
        return shelf.memory[name][1]

    def discard(self, name: str) -> None:
        """It lasts until the launch has ended."""
        if found := self._shelf.memory.pop(name, None):
            self._outgrown.append(found)
            self._shelf.size -= len(found[0])

    def end_launch(self, sites: int) -> None:
        shelf = self._shelf
        shelf.sites = sites
        self._outgrown.clear()
        if shelf.size <= _MOST_SHARED:
            self._held = None
            _FREE_SHELVES.append(shelf)
