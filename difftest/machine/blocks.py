"""A basic block as native code runs it: a header, and then the records of its instructions."""

import array
import bisect
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from difftest.machine.dialect import Passage, Translated
from difftest.machine.instrumentation import Contexts, Placed, PlacedBlock
from difftest.machine.native import handlers
from difftest.machine.native.fusion import header_size
from difftest.state.attempt import Guess
from difftest.state.form import Form
from difftest.state.records import BlockHeader, RunHeader

_RUNS_FOR_AN_EXCEPTION = 16  # such as a wave at the edge of a matrix, which the handlers take
_NO_HEADER = bytes(BlockHeader.record_size)


class BlockSite(NamedTuple):
    """An instruction in a block."""

    pc: int
    mode: int
    remaining: int  # instructions from this one to the end of the block


def planned_stop() -> bytes:
    """The record of an instruction that cannot run."""
    return struct.pack("<Q", handlers.planned_stop())


def _pcs(passages: Sequence[Passage]) -> list[int]:
    """Of each instruction, and then the pc after the last."""
    sizes = [each.size for passage in passages for each in passage.instructions]
    return list(itertools.accumulate(sizes, initial=passages[0].pc))


class Entries:
    """A block's instructions, by column. Most blocks are only ever run, so a column is made when it is asked for."""

    def __init__(self, pc: int, last_pc: int, end: int, count: int, laid_out: bytes) -> None:
        self.pc, self.last_pc, self.end, self.count = pc, last_pc, end, count
        self.laid_out = laid_out  # an instrument's prologue, and then all the records
        self.goes_on = False  # a `Goto` leads to the end
        self.placed: Sequence[Placed] = ()  # if there is an instrument
        self.passages: Sequence[Passage] = ()  # an image has none, and so no forms

    @classmethod
    def of(cls, passages: Sequence[Passage], stops: bool) -> Self:
        """If it `stops`, a planned stop follows the passages."""
        last = passages[-1]
        count = sum([len(each.numbers) for each in passages]) + stops
        laid_out = b"".join([each.records for each in passages]) + (planned_stop() if stops else b"")
        entries = cls(passages[0].pc, last.end if stops else last.last_pc, last.end, count, laid_out)
        entries.passages = passages
        return entries

    @property
    def stops(self) -> bool:
        return self.last_pc == self.end

    @cached_property
    def pcs(self) -> list[int]:
        return _pcs(self.passages)[: self.count]

    @cached_property
    def modes(self) -> list[int]:
        modes = [passage.context.mode for passage in self.passages for _ in passage.numbers]
        return modes + [self.passages[-1].context.mode] * self.stops

    @cached_property
    def forms(self) -> list[Form | None]:
        """None for one that cannot be fused."""
        forms = [each.form for passage in self.passages for each in passage.instructions]
        return forms + [None] * (self.stops and bool(self.passages))

    @cached_property
    def own_records(self) -> list[bytes]:
        instructions = [each for passage in self.passages for each in passage.instructions]
        return [*map(Translated.record_at, instructions, self.pcs), *[planned_stop()] * self.stops]

    @cached_property
    def sizes(self) -> Sequence[int]:
        """Of the prologue, and of each entry's records."""
        return [0, *map(len, self.own_records)]

    @cached_property
    def parts(self) -> list[bytes]:
        """The prologue, and each entry's records."""
        starts = itertools.accumulate(self.sizes, initial=0)
        return [self.laid_out[start:end] for start, end in itertools.pairwise(starts)]

    @cached_property
    def records(self) -> list[bytes]:
        """With those of an instrument."""
        return self.parts[1:]

    def place(self, code: bytes, contexts: Contexts) -> PlacedBlock:
        places = partial(_pcs, self.passages) if self.passages else self.pcs.copy
        self.placed = placed = PlacedBlock(self.pc, code, contexts, places, self.stops)
        return placed

    def instrument_with(self, laid_out: bytes, sizes: Sequence[int]) -> None:
        """A planned stop stays as it is."""
        self.laid_out, self.sizes = laid_out, sizes
        if self.stops:
            self.laid_out, self.sizes = laid_out + planned_stop(), [*sizes, len(planned_stop())]

    def rewrite(self, changes: Mapping[int, bytes]) -> None:
        """Other records for some entries, which can then not be fused."""
        for index, records in changes.items():
            self.records[index], self.own_records[index], self.forms[index] = records, records, None
        self.parts[1:] = self.records
        self.laid_out, self.sizes = b"".join(self.parts), [*map(len, self.parts)]


class CodeBlock:
    def __init__(self, key: int, entries: Entries, counter: int, runs: Mapping[int, list[int]] | None = None) -> None:
        """Each of the `runs` gets a header before its first entry, which at first asks for a sample."""
        self.key, self.entries, self.runs, self.executions = key, entries, runs or {}, 0
        self.fused: dict[int, int] = {}  # the function of each run that has one
        records = entries.laid_out
        if self.runs:
            parts = entries.parts.copy()
            for first, run in self.runs.items():
                size = header_size(len(run))
                start = bytes(RunHeader.new(handler=handlers.offer_sample(), size=size))
                parts[1 + first] = start.ljust(size, b"\0") + parts[1 + first]
            records = b"".join(parts)
        memory = array.array("B", _NO_HEADER + records)
        self.move_to(memoryview(memory), memory.buffer_info()[0])
        header = self.header
        header.handler, header.key, header.counter = handlers.enter_block(), key, counter
        header.instructions = entries.count

    def move_to(self, memory: memoryview, address: int) -> None:
        """Where the same block has been laid out already."""
        self._memory, self.address, self.header = memory, address, BlockHeader.at(address)

    @cached_property
    def _starts(self) -> list[int]:
        """Of each entry's records with any header before them, and then their end."""
        sizes = [*self.entries.sizes]
        sizes[0] += BlockHeader.record_size
        for first, run in self.runs.items():
            sizes[1 + first] += header_size(len(run))
        return list(itertools.accumulate(sizes))

    def index_of(self, record: int) -> int:
        return bisect.bisect_right(self._starts, record - self.address) - 1

    def site_of(self, record: int) -> BlockSite | None:
        """There is none for the header."""
        index, entries = self.index_of(record), self.entries
        if not 0 <= index < entries.count:
            return None
        return BlockSite(entries.pcs[index], entries.modes[index], entries.count - index)

    def dword_at(self, index: int, offset: int) -> int:
        """In the records of an entry."""
        place = self._starts[index + 1] - self.entries.sizes[index + 1] + offset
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
            counts = self._memory[place : place + 4 * len(run) * len(Guess)].tobytes()
            if sum(memoryview(counts).cast("I")) > self.tolerated:
                yield run, np.frombuffer(counts, np.uint32).reshape(len(run), -1)
