"""Finds places for a probe's code among the bytes that the run never executes."""

from collections.abc import Callable, Iterable

import numpy as np

from difftest.codeobject.kernel import ENTRY_ALIGNMENT, Kernel
from difftest.errors import UnsupportedError
from difftest.trace.arrays import Array

_REACH = 4 * (2**15 - 2)  # of a branch, in bytes
_BUGGY_LEAP = 4 + 4 * 63  # from a branch to its target


class IdleCode:
    def __init__(self, kernel: Kernel, free: Array, hooks: Iterable[int], jump: Callable[[int, int], bytes]) -> None:
        """`free` has a flag for each dword of the code object's text. The addresses of `hooks` are taken too."""
        self._kernel, self._free, self._jump = kernel, free.copy(), jump
        self._origin = kernel.code_object.text_address
        self._free[[(pc - self._origin) // 4 for pc in hooks]] = False
        self.changes: dict[int, bytes] = {}

    def allocate(self, size: int, near: int) -> int:
        """An aligned address. The kernel's own idle code is the last choice: the other side may stray into it."""
        edges = self._origin + 4 * np.flatnonzero(np.diff(self._free, prepend=False, append=False))
        choices = []
        for start, stop in edges.reshape(-1, 2).tolist():
            for wanted in (self._kernel.entry - size, self._kernel.end + ENTRY_ALIGNMENT, near):
                address = (
                    min(max(wanted, start + ENTRY_ALIGNMENT - 1), stop - size) // ENTRY_ALIGNMENT * ENTRY_ALIGNMENT
                )
                inside = self._kernel.entry - size < address < self._kernel.end
                if address >= start:
                    choices.append((abs(address - near) + 4 * _REACH * inside, address))
        address = min(choices)[1]
        self._free[(address - self._origin) // 4 :][: size // 4] = False
        return int(address)

    def first_hop(self, address: int, to: int) -> int:
        """Where a branch must go to get there. A long way is bridged by branches in idle dwords."""
        avoided = [address + _BUGGY_LEAP] * self._kernel.code_object.target.branch_offset_bug
        if abs(to - address) <= _REACH and to not in avoided:
            return to
        here, way = (address - self._origin) // 4, 1 if to > address else -1
        places = here + way * np.arange(_REACH // 4, 0, -1)
        places = places[(places < len(self._free)) & ~np.isin(self._origin + 4 * places, avoided)]
        idle = places[self._free[places]]
        if not len(idle):
            raise UnsupportedError(f"no idle code lies within a branch's reach of {address:#x}")
        self._free[idle[0]] = False
        island = self._origin + 4 * int(idle[0])
        self.changes[island] = self._jump(island, self.first_hop(island, to))
        return island
