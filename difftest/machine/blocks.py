"""A basic block as native code runs it: a header, and then the records of its instructions."""

import bisect
import ctypes
import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from difftest.machine.native import fusion, handlers
from difftest.state.form import HANDLER_BYTES, Form
from difftest.state.records import BlockHeader

_SHORTEST_RUN = 2
_LONGEST_RUN = 96  # LLVM's time grows faster than the length


class Site(NamedTuple):
    """An instruction in a block."""

    pc: int
    mode: int
    remaining: int  # instructions from this one to the end of the block


class Entry(NamedTuple):
    pc: int
    mode: int
    records: bytes
    form: Form | None  # None if it has no handler of its own


class Block:
    def __init__(self, key: int, entries: list[Entry], counter: int, fused: Mapping[int, int]) -> None:
        """`fused` gives the handlers of runs, by their first entries."""
        self.key, self.entries = key, entries
        self.runs = 0
        header = BlockHeader.new(handler=handlers.enter_block(), key=key, instructions=len(entries), counter=counter)
        parts = [bytes(header), *(entry.records for entry in entries)]
        for index, handler in fused.items():
            parts[1 + index] = struct.pack("<Q", handler) + parts[1 + index]
        self._starts = list(itertools.accumulate(map(len, parts)))
        self._memory = ctypes.create_string_buffer(b"".join(parts), self._starts[-1])
        self.address = ctypes.addressof(self._memory)
        self.header = BlockHeader.at(self.address)

    def site_of(self, record: int) -> Site | None:
        """There is none for the header."""
        index = bisect.bisect_right(self._starts, record - self.address) - 1
        if not 0 <= index < len(self.entries):
            return None
        return Site(self.entries[index].pc, self.entries[index].mode, len(self.entries) - index)

    def fusible_runs(self) -> Iterator[tuple[int, list[fusion.Member]]]:
        """Each with the index of its first entry."""
        working = ((index, entry.form, entry.records) for index, entry in enumerate(self.entries) if entry.records)
        for is_fusible, group in itertools.groupby(
            working, lambda each: bool(each[1] and fusion.is_worth_fusing(each[1]))
        ):
            members = [
                (index, fusion.Member(form, struct.unpack_from(f"<{form.slots}I", records, HANDLER_BYTES)))
                for index, form, records in group
                if is_fusible and form
            ]
            for first in range(0, len(members) - _SHORTEST_RUN + 1, _LONGEST_RUN):
                yield members[first][0], [member for _, member in members[first : first + _LONGEST_RUN]]
