"""A basic block as native code runs it: a header, and then the records of its instructions."""

import array
import bisect
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from difftest.isa.syntax.immediates import signed16
from difftest.machine.instrumentation import Instrument, Placed
from difftest.machine.native import handlers
from difftest.machine.native.fusion import FusedRun, Fusible, WholeBlock, is_plain_access, is_worth_fusing
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Flow
from difftest.state.form import HANDLER_BYTES, MOST_IRREGULAR, SLOT_BYTES, AddressPattern, Form
from difftest.state.records import BlockHeader
from difftest.state.step import Configuration

_RUNS_FOR_AN_EXCEPTION = 16  # such as a wave at the edge of a matrix, which leaves the fused run
_SHORTEST_RUN = 2
_LONGEST_RUN = 96  # LLVM's time grows faster than the length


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
        self.forms: list[Form | None] = []  # None for one that cannot be fused
        self.own_records: list[bytes] = []
        self.records = self.own_records  # with those of an instrument
        self.prologue = b""
        self.placed: Sequence[Placed] = ()  # if there is an instrument

    @cached_property
    def plain_accesses(self) -> list[tuple[int, Form]]:
        return [(index, form) for index, form in enumerate(self.forms) if form and is_plain_access(form)]

    def rewrite(self, index: int, records: bytes) -> None:
        self.records[index], self.forms[index] = records, None


class CodeBlock:
    def __init__(
        self,
        key: int,
        entries: Entries,
        counter: int,
        fused: Mapping[int, int],
        patterns: Mapping[int, int] | None = None,
    ) -> None:
        """`fused` gives the handlers of runs, by their first entries. They were made for `patterns`."""
        self.key, self.entries, self.patterns = key, entries, patterns
        self.runs, self._fused = 0, fused
        self._parts = [bytes(BlockHeader.record_size) + entries.prologue, *entries.records]
        for index, handler in fused.items():
            self._parts[1 + index] = struct.pack("<Q", handler) + self._parts[1 + index]
        self._memory = array.array("B", b"".join(self._parts))
        self.address = self._memory.buffer_info()[0]
        self.header = header = BlockHeader.at(self.address)
        header.handler, header.key, header.counter = handlers.enter_block(), key, counter
        header.instructions = len(entries.pcs)

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self._parts)))

    def site_of(self, record: int) -> BlockSite | None:
        """There is none for the header."""
        index, entries = bisect.bisect_right(self._starts, record - self.address) - 1, self.entries
        if not 0 <= index < len(entries.pcs):
            return None
        return BlockSite(entries.pcs[index], entries.modes[index], len(entries.pcs) - index)

    def patterns_met(self) -> dict[int, int]:
        """By each plain access, in a block with no instrument."""
        met, tolerated = {}, min(self.runs // _RUNS_FOR_AN_EXCEPTION, MOST_IRREGULAR - 1)
        for index, form in self.entries.plain_accesses:
            record = self._starts[index] + HANDLER_BYTES * (index in self._fused)
            (slot,) = struct.unpack_from("<I", self._memory, record + HANDLER_BYTES + SLOT_BYTES * (form.slots - 1))
            irregular, bits = divmod(slot, AddressPattern.IRREGULAR)
            bits |= (self.patterns or {}).get(index, 0)
            is_regular = irregular <= tolerated and bits < AddressPattern.IRREGULAR
            met[index] = bits if is_regular else AddressPattern.IRREGULAR.value
        return met

    def fusible_runs(
        self,
        configuration: Configuration,
        instrument: Instrument | None,
        exec_is_full: bool,
        patterns: Mapping[int, int],
    ) -> Iterator[tuple[int, FusedRun]]:
        """Each with the index of its first entry. They take in the accesses whose `patterns` are regular."""
        entries, members = self.entries, {}
        for index, (form, own) in enumerate(zip(entries.forms, entries.own_records, strict=True)):
            is_regular = patterns.get(index, AddressPattern.IRREGULAR) != AddressPattern.IRREGULAR
            is_worth = form and (is_regular or is_worth_fusing(form))
            if form and is_worth and (not instrument or instrument.may_fuse(entries.placed[index])):
                slots = struct.unpack_from(f"<{form.slots}I", own, HANDLER_BYTES)
                slots = (*slots[:-1], patterns[index]) if is_regular else slots
                members[index] = Fusible(form, slots, len(entries.records[index]))
        working = [index for index, records in enumerate(entries.records) if records]
        for is_fusible, group in itertools.groupby(working, members.__contains__):
            indices = list(group) if is_fusible else []
            for first in range(0, len(indices) - _SHORTEST_RUN + 1, _LONGEST_RUN):
                part = indices[first : first + _LONGEST_RUN]
                run = tuple(members[index] for index in part)
                guard = instrument.guard([entries.placed[at] for at in part], exec_is_full) if instrument else None
                is_loop = part == working and _branch_target(run[-1]) == entries.pcs[0]
                loop = WholeBlock(entries.pcs[0], len(entries.pcs)) if is_loop else None
                yield part[0], FusedRun(configuration, run, exec_is_full, guard, loop)


def _branch_target(member: Fusible) -> int | None:
    form, slots, _ = member
    if facts_of(form).flow not in (Flow.BRANCH, Flow.CONDITIONAL):
        return None
    immediates = dict(zip(form.immediates, slots[-len(form.immediates) :], strict=True))
    return immediates["next_pc"] + 4 * signed16(immediates["simm16"])
