"""Follows, through one wave's steps, the values that rightly differ between machines."""

from typing import NamedTuple

from difftest.analysis import mnemonics
from difftest.trace.executed import Executed


class Taints(NamedTuple):
    opaque: frozenset[str] = frozenset()  # registers that come from a clock, a hardware id or an atomic
    rounded: frozenset[str] = frozenset()  # registers and spaces that depend on approximate results

    def after(self, row: Executed) -> "Taints":
        text = row.instruction
        varies = mnemonics.reads_clock_or_id(text) or mnemonics.is_atomic(text) or "_isfirst" in text
        opaque = _passed_on(self.opaque, row, varies or (not row.memory and not self.opaque.isdisjoint(row.reads)))
        sources = [*row.reads, *(access.space for access in row.memory if not access.store)]
        is_rounded = mnemonics.is_approximate(text) or not self.rounded.isdisjoint(sources)
        rounded = _passed_on(self.rounded, row, is_rounded)
        if is_rounded and row.memory:
            rounded |= {access.space for access in row.memory if access.store}
        return Taints(opaque, rounded)


def _passed_on(tainted: frozenset[str], row: Executed, taints: bool) -> frozenset[str]:
    if taints:
        return tainted if tainted.issuperset(row.writes) else tainted.union(row.writes)
    if tainted.isdisjoint(row.writes):
        return tainted
    return tainted - {name for name, write in row.writes.items() if write.lanes.bit_count() >= len(write.values)}
