"""Host memory that a device's launches use in turn. Fresh pages would cost more than many a launch."""

import numpy as np
from numpy.typing import NDArray

from difftest.hazards.limits import uncheckable
from difftest.machine.host_memory import address_of, zeros


def reserve(size: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    try:
        return zeros(size, huge_pages)
    except MemoryError as error:
        raise uncheckable(f"without {size:,} more bytes of address space ({error})") from error


class Stock:
    def __init__(self) -> None:
        self.sites = 0  # that the last launch had
        self._memory: dict[str, tuple[NDArray[np.uint8], int]] = {}
        self._outgrown: list[object] = []

    def address(self, name: str, size: int, huge_pages: bool = False) -> int:
        """It holds zeros, or what the last launch left."""
        if name not in self._memory or len(self._memory[name][0]) < size:
            is_growing = name in self._memory
            self.discard(name)
            memory = reserve(size + size // 2 * is_growing, huge_pages)
            self._memory[name] = memory, address_of(memory)
        return self._memory[name][1]

    def discard(self, name: str) -> None:
        """It lasts until the launch has ended."""
        self._outgrown.append(self._memory.pop(name, None))

    def end_launch(self, sites: int) -> None:
        self.sites = sites
        self._outgrown.clear()
