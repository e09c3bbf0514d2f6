"""The blocks of a translation that native code makes for itself. In a sweep, that is nine in ten."""

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import Kernel
from difftest.machine.dialect import Lexicon, MachineCode
from difftest.machine.host_memory import address_of
from difftest.machine.native import handlers
from difftest.machine.native.lexicon import Reading, reader_address
from difftest.machine.native.linker import LinkedBlock, Linker, LinkerSource, counter_for, link_block
from difftest.machine.reached import Span

_MOST_CODE = 1 << 20  # bytes of a kernel that are served
_ROOM, _INSTRUMENTED_ROOM = 16, 64  # bytes of records for each of those
_MOST_BLOCKS = 2048
_LINKED = np.dtype(LinkedBlock.structure)


class PlainBlocks:
    """They record nothing. Python only looks at them if one is hot, or a wave stops."""

    def __init__(self, kernel: Kernel, code: MachineCode, table: NDArray[np.uint64], may_fuse: bool) -> None:
        self._code, self._table, self._words = code, table, table.data
        self._slots = slice(kernel.entry - code.pc >> 2, min(kernel.end, kernel.entry + _MOST_CODE) - code.pc >> 2)
        self._linker = Linker.new(may_fuse=may_fuse)
        self._address = ctypes.addressof(self._linker)
        self._sources: dict[tuple[int, Lexicon], tuple[Any, Any]] = {}  # other threads may still be using any
        self._linked = np.zeros(0, _LINKED)
        self._claimed: set[int] = set()

    @property
    def count(self) -> int:
        """Of all the translation's blocks, or a few more."""
        return int(self._linker.blocks + self._linker.other_blocks)

    def count_others(self, count: int) -> None:
        self._linker.other_blocks += count

    def next_counter(self) -> int:
        return int(self._linker.may_fuse) * counter_for(self.count)

    def first_block(self, slot: int) -> int:
        """Its address, or 0 if none starts at this dword of the text."""
        return 0 if (address := self._words[slot]) == self._address else address

    def serve(self, key: int, lexicon: Lexicon, finisher: int = 0) -> None:
        """From now on, waves with this key translate the kernel's own code themselves, as far as they can."""
        linker, code = self._linker, self._code
        if (key, lexicon) not in self._sources:
            reading = Reading.new(buckets=lexicon.buckets, origin=code.address - code.pc, end=code.end, until=code.end)
            reading.vgprs, reading.agprs = code.vgprs, code.agprs
            source = LinkerSource.new(key=key, reading=ctypes.addressof(reading), finisher=finisher)
            self._sources[key, lexicon] = source, reading
        linker.source = ctypes.addressof(self._sources[key, lexicon][0])
        if not linker.handler:
            slots, room = self._table[self._slots], _INSTRUMENTED_ROOM if finisher else _ROOM
            self._linked, self._memory = np.zeros(_MOST_BLOCKS, _LINKED), np.empty(4 * room * len(slots), np.uint8)
            linker.handler, linker.read, linker.enter_block = link_block(), reader_address(), handlers.enter_block()
            linker.linked, linker.most_blocks = address_of(self._linked), _MOST_BLOCKS
            linker.memory, linker.room = address_of(self._memory), len(self._memory)
            slots[slots == 0 if self.count else ...] = self._address  # reading a new page first would fault it twice

    def _in_use(self) -> NDArray[Any]:
        linked = self._linked[: self._linker.blocks]
        return linked[np.flatnonzero(linked["address"])]

    def unclaimed(self, record: int | None) -> Iterator[tuple[memoryview, int, int]]:
        """The memory, address and pc of each block that this has not given yet, or only of that with the record."""
        if self._linker.used and len(linked := self._in_use()) != len(self._claimed):
            if record is not None:
                linked = linked[np.uint64(record) - linked["address"] < linked["size"]]
            for address, size, pc, _ in linked.tolist():
                if address and address not in self._claimed:
                    self._claimed.add(address)
                    yield self._memory[address - self._linker.memory :][:size].data, address, pc

    def spans(self) -> Iterator[Span]:
        linked = self._in_use()
        return zip(linked["pc"].tolist(), linked["last_pc"].tolist(), strict=True)
