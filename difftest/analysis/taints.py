"""Follows, through one wave's steps, the values that rightly differ between machines."""

from typing import NamedTuple

from difftest.analysis import mnemonics
from difftest.trace.executed import Executed
from difftest.trace.wave import Wave

_REGISTERS = frozenset(
    f"{file}{number}" for file, size in (("v", 1024), ("a", 256), ("s", 106)) for number in range(size)
)


class Taints(NamedTuple):
    opaque: frozenset[str] = frozenset()  # registers that come from a clock, a hardware id, an atomic or garbage
    rounded: frozenset[str] = frozenset()  # registers and spaces that depend on approximate results
    written: frozenset[str] = _REGISTERS  # the others hold garbage

    @classmethod
    def at_start(cls, wave: Wave) -> "Taints":
        """For a side that zeroes no register, and ran the earlier dispatches itself."""
        rounded = frozenset(["global"] if wave.key.dispatch else [])
        return cls(rounded=rounded, written=frozenset(wave.row(0).state or ()))

    def after(self, row: Executed) -> "Taints":
        text = row.instruction
        varies = mnemonics.reads_clock_or_id(text) or mnemonics.is_atomic(text)
        varies |= not self.written.issuperset(_REGISTERS.intersection(row.reads))
        opaque = _passed_on(self.opaque, row, varies or not self.opaque.isdisjoint(_data_read(row)))
        sources = [*row.reads, *(access.space for access in row.memory if not access.store)]
        is_rounded = mnemonics.is_approximate(text) or not self.rounded.isdisjoint(sources)
        rounded = _passed_on(self.rounded, row, is_rounded)
        if is_rounded and row.memory:
            rounded |= {access.space for access in row.memory if access.store}
        written = self.written if self.written.issuperset(row.writes) else self.written.union(row.writes)
        return Taints(opaque, rounded, written)


def _data_read(row: Executed) -> list[str]:
    """An address passes nothing on, and values are followed through no memory but a spill's."""
    if not row.memory:
        return row.reads
    is_spill = row.memory[0].space == "scratch"
    return [name for name in row.reads if is_spill and name.startswith(("v", "a", "scratch+"))]


def _passed_on(tainted: frozenset[str], row: Executed, taints: bool) -> frozenset[str]:
    if taints:
        return tainted if tainted.issuperset(row.writes) else tainted.union(row.writes)
    if tainted.isdisjoint(row.writes):
        return tainted
    return tainted - {name for name, write in row.writes.items() if write.lanes.bit_count() >= len(write.values)}
