"""Learns where a capture's buffers lay, from the pointers that its waves were given."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from difftest.analysis import mnemonics
from difftest.analysis.history import RegisterHistory
from difftest.trace.header import Region
from difftest.trace.row import Write
from difftest.trace.wave import Wave, Waves

_ADDRESS_LIMIT = 2**48


def learn_regions(ours: Waves, theirs: Waves) -> tuple[Region, ...]:
    """Wherever the emulator received a pointer, the capture's value in the same registers gives that region."""
    found: dict[str, Region] = {}
    matches = ours.matches_in(theirs)
    for dispatch in range(len(ours.header.dispatches)):
        for number in [number for number in ours.waves_of(dispatch) if matches[number] >= 0][:1]:
            for pointer, other in _pointers(ours[number], theirs[matches[number]]):
                for region in ours.header.regions:
                    address = other - (pointer - region.address)
                    if 0 <= pointer - region.address <= region.size and 0 < address < _ADDRESS_LIMIT:
                        found.setdefault(region.name, replace(region, address=address))
    return tuple(found.values())


def _pointers(ours: Wave, theirs: Wave) -> Iterator[tuple[int, int]]:
    """Pairs of SGPRs from the launch, from scalar loads and from the pc, for as long as both take the same path."""
    history, shift = RegisterHistory(theirs), theirs.dispatch.entry - ours.dispatch.entry
    for row, other in zip(ours.rows(0, ours.length), theirs.rows(0, theirs.length), strict=False):
        if row.step != other.step or other.pc not in (None, (row.pc or 0) + shift):
            return
        sources = [(row.state, other.position)] * (row.step == 0)
        is_scalar_load = mnemonics.is_scalar(row.instruction) and mnemonics.is_load(row.instruction)
        if (is_scalar_load or mnemonics.reads_pc(row.instruction)) and other.position + 1 < theirs.length:
            sources.append((row.writes, other.position + 1))
        for registers, position in sources:
            for names, pointer in _pairs(registers or {}):
                low, high = (history.before(position, name) for name in names)
                if low.defined and high.defined:
                    yield pointer, int(low.values[0]) | int(high.values[0]) << 32


def _pairs(registers: dict[str, Write]) -> Iterator[tuple[tuple[str, str], int]]:
    scalars = [name for name, write in registers.items() if write.scalar]
    for low, high in pairwise(scalars):
        yield (low, high), int(registers[low].values[0]) | int(registers[high].values[0]) << 32
