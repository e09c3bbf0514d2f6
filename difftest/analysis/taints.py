"""Follows, through one wave's steps, the values that rightly differ between machines."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from difftest.semantics.catalog import facts_of
from difftest.trace.executed import Executed
from difftest.trace.wave import Wave

SCRATCH_PREFIX = "scratch+"  # of a dword of scratch, where that counts as a register
PATH = "the path"  # stands among the registers, and a branch writes it
ROUNDING = "rounding"

_REGISTERS = frozenset(
    f"{file}{number}" for file, size in (("v", 1024), ("a", 256), ("s", 106)) for number in range(size)
)

Taint = Mapping[str, str]  # registers and spaces of memory, each with the cause that it depends on
_CLEAN: Taint = {}


def sources_of(row: Executed) -> list[str]:
    return [*row.reads, *(access.space for access in row.memory if not access.store)]


def cause_among(taint: Taint, names: Iterable[str]) -> str | None:
    return next((taint[name] for name in names if name in taint), None) if taint else None


def passed_on(taint: Taint, row: Executed, cause: str | None) -> Taint:
    """After a row whose results depend on `cause`. Steps share a taint for as long as it stays the same."""
    if cause:
        results = [*row.writes, *(access.space for access in row.memory if access.store)]
        results += [PATH] * facts_of(row.instruction).is_transfer
        is_same = all(taint.get(name) == cause for name in results)
        return taint if is_same else {**taint, **dict.fromkeys(results, cause)}
    clean = [
        name for name, write in row.writes.items() if name in taint and write.lanes.bit_count() >= len(write.values)
    ]
    return {name: own for name, own in taint.items() if name not in clean} if clean else taint


def rounded_after(taint: Taint, row: Executed) -> Taint:
    is_approximate = facts_of(row.instruction).is_approximate
    return passed_on(taint, row, ROUNDING if is_approximate else cause_among(taint, sources_of(row)))


class Taints(NamedTuple):
    opaque: Taint = _CLEAN  # what comes from a clock, a hardware id, an atomic or garbage
    rounded: Taint = _CLEAN  # what depends on approximate results
    written: frozenset[str] = _REGISTERS  # the others hold garbage

    @classmethod
    def at_start(cls, wave: Wave) -> "Taints":
        """For a side that zeroes no register, and ran the earlier dispatches itself."""
        rounded = {"global": ROUNDING} if wave.key.dispatch else {}
        return cls(rounded=rounded, written=frozenset(wave.row(0).state or ()))

    def after(self, row: Executed) -> "Taints":
        facts = facts_of(row.instruction)
        is_garbage = not self.written.issuperset(_REGISTERS.intersection(row.reads))
        varies = facts.reads_clock_or_id or facts.is_atomic or is_garbage
        return Taints(
            passed_on(self.opaque, row, "the machine" if varies else cause_among(self.opaque, _data_read(row))),
            rounded_after(self.rounded, row),
            self.written if self.written.issuperset(row.writes) else self.written.union(row.writes),
        )


def _data_read(row: Executed) -> list[str]:
    """An address passes nothing on, and values are followed through no memory but a spill's."""
    if not row.memory:
        return row.reads
    is_spill = row.memory[0].space == "scratch"
    return [name for name in row.reads if is_spill and name.startswith(("v", "a", SCRATCH_PREFIX))]
