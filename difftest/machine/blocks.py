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
from difftest.machine.native.fusion import FusedRun, Fusible, WholeBlock, is_worth_fusing
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Flow
from difftest.state.form import HANDLER_BYTES, Form
from difftest.state.records import BlockHeader
from difftest.state.step import Configuration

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

    def rewrite(self, index: int, records: bytes) -> None:
        self.records[index], self.forms[index] = records, None


class CodeBlock:
    def __init__(self, key: int, entries: Entries, counter: int, fused: Mapping[int, int]) -> None:
        """`fused` gives the handlers of runs, by their first entries."""
        self.key, self.entries = key, entries
        self.runs = 0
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

    def fusible_runs(
        self, configuration: Configuration, instrument: Instrument | None, exec_is_full: bool
    ) -> Iterator[tuple[int, FusedRun]]:
        """Each with the index of its first entry."""
        entries = self.entries
        members = {
            index: Fusible(form, struct.unpack_from(f"<{form.slots}I", own, HANDLER_BYTES), len(entries.records[index]))
            for index, (form, own) in enumerate(zip(entries.forms, entries.own_records, strict=True))
            if form and is_worth_fusing(form) and (not instrument or instrument.may_fuse(entries.placed[index]))
        }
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
