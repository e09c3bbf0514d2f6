"""A basic block as native code runs it: a header, and then the records of its instructions."""

import array
import bisect
import itertools
import struct
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from difftest.machine.native import fusion, handlers
from difftest.state.form import HANDLER_BYTES, Form
from difftest.state.records import BlockHeader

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
        self.records: list[bytes] = []
        self.forms: list[Form | None] = []  # None unless the records are just the form's own

    def rewrite(self, index: int, records: bytes) -> None:
        self.records[index], self.forms[index] = records, None


class CodeBlock:
    def __init__(self, key: int, entries: Entries, counter: int, fused: Mapping[int, int]) -> None:
        """`fused` gives the handlers of runs, by their first entries."""
        self.key, self.entries = key, entries
        self.runs = 0
        self._parts = [bytes(BlockHeader.record_size), *entries.records]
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

    def fusible_runs(self) -> Iterator[tuple[int, list[fusion.Fusible]]]:
        """Each with the index of its first entry."""
        members = {
            index: fusion.Fusible(form, struct.unpack_from(f"<{form.slots}I", records, HANDLER_BYTES))
            for index, (form, records) in enumerate(zip(self.entries.forms, self.entries.records, strict=True))
            if form and fusion.is_worth_fusing(form)
        }
        working = (index for index, records in enumerate(self.entries.records) if records)
        for is_fusible, group in itertools.groupby(working, members.__contains__):
            run = list(group) if is_fusible else []
            for first in range(0, len(run) - _SHORTEST_RUN + 1, _LONGEST_RUN):
                yield run[first], [members[index] for index in run[first : first + _LONGEST_RUN]]
