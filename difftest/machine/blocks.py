"""A basic block as native code runs it: a header, and then the records of its instructions."""

import array
import bisect
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.machine.instrumentation import Placed
from difftest.machine.native import handlers
from difftest.machine.native.fusion import header_size
from difftest.state.attempt import Guess
from difftest.state.form import Form
from difftest.state.records import BlockHeader, RunHeader

_RUNS_FOR_AN_EXCEPTION = 16  # such as a wave at the edge of a matrix, which the handlers take


class BlockSite(NamedTuple):
    """An instruction in a block."""

    pc: int
    mode: int
    remaining: int  # instructions from this one to the end of the block


class Entries:
    """A block's instructions, by column: an object for each would keep the garbage collector busy in a sweep."""

    def __init__(self) -> None:
        self.pcs: list[int] = []
        self.modes: list[int] = []
        self.end, self.goes_on = 0, False  # the pc after the last, and whether a `Goto` leads there
        self.forms: list[Form | None] = []  # None for one that cannot be fused; an image has none of these
        self.own_records: list[bytes] = []
        self.records = self.own_records  # with those of an instrument
        self.prologue = b""
        self.placed: Sequence[Placed] = ()  # if there is an instrument

    def rewrite(self, index: int, records: bytes) -> None:
        self.records[index], self.own_records[index], self.forms[index] = records, records, None


class CodeBlock:
    def __init__(self, key: int, entries: Entries, counter: int, runs: Mapping[int, list[int]] | None = None) -> None:
        """Each of the `runs` gets a header before its first entry, which at first asks for a sample."""
        self.key, self.entries, self.runs, self.executions = key, entries, runs or {}, 0
        self.fused: dict[int, int] = {}  # the function of each run that has one
        self._parts = [bytes(BlockHeader.record_size) + entries.prologue, *entries.records]
        for first, run in self.runs.items():
            size = header_size(len(run))
            start = bytes(RunHeader.new(handler=handlers.offer_sample(), size=size))
            self._parts[1 + first] = start.ljust(size, b"\0") + self._parts[1 + first]
        self._memory = array.array("B", b"".join(self._parts))
        self.address = self._memory.buffer_info()[0]
        self.header = header = BlockHeader.at(self.address)
        header.handler, header.key, header.counter = handlers.enter_block(), key, counter
        header.instructions = len(entries.pcs)

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self._parts)))

    def index_of(self, record: int) -> int:
        return bisect.bisect_right(self._starts, record - self.address) - 1

    def site_of(self, record: int) -> BlockSite | None:
        """There is none for the header."""
        index, entries = self.index_of(record), self.entries
        if not 0 <= index < len(entries.pcs):
            return None
        return BlockSite(entries.pcs[index], entries.modes[index], len(entries.pcs) - index)

    def dword_at(self, index: int, offset: int) -> int:
        """In the records of an entry."""
        place = self._starts[index + 1] - len(self.entries.records[index]) + offset
        return int(struct.unpack_from("<I", self._memory, place)[0])

    def start_run_with(self, first: int, fused: int | None) -> None:
        """Other threads may be running the block."""
        RunHeader.at(self.address + self._starts[first]).handler = fused or handlers.skip_fusing()
        if fused:
            self.fused[first] = fused

    @property
    def unfused(self) -> list[int]:
        return [first for first in self.runs if first not in self.fused]

    @property
    def tolerated(self) -> int:
        """So many of its executions may have been out of the ordinary."""
        return self.executions // _RUNS_FOR_AN_EXCEPTION

    def failing_runs(self) -> Iterator[tuple[list[int], NDArray[np.uint32]]]:
        """Each with its misses, by member and by kind of guess."""
        for first, run in self.runs.items():
            place = self._starts[first] + RunHeader.record_size
            counts = self._memory[place : place + 4 * len(run) * len(Guess)]
            if sum(memoryview(counts).cast("I")) > self.tolerated:
                yield run, np.frombuffer(counts, np.uint32).reshape(len(run), -1)
