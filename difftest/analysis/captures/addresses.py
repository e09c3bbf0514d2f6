"""Learns where a capture's buffers lay, from the pointers that its waves were given."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec.structs import replace

from difftest.analysis import mnemonics
from difftest.analysis.history import RegisterHistory
from difftest.trace.header import Region
from difftest.trace.row import Write
from difftest.trace.wave import Wave, Waves
from difftest.workload.model import Workload

_ADDRESS_LIMIT = 2**48

_Word = tuple[int, int] | None  # on each side


def learn_regions(workload: Workload, ours: Waves, theirs: Waves) -> tuple[Region, ...]:
    """Wherever the emulator received a pointer, the capture's value in the same registers gives that region."""
    found: dict[str, Region] = {}
    matches = ours.matches_in(theirs)
    for dispatch in range(len(ours.header.dispatches)):
        for number in [number for number in ours.waves_of(dispatch) if matches[number] >= 0][:1]:
            preloaded = _preloaded(workload, ours, dispatch)
            for pointer, other in _pointers(ours[number], theirs[matches[number]], preloaded):
                for region in ours.header.regions:
                    address = other - (pointer - region.address)
                    if 0 <= pointer - region.address <= region.size and 0 < address < _ADDRESS_LIMIT:
                        found.setdefault(region.name, replace(region, address=address))
    return tuple(found.values())


def _preloaded(workload: Workload, ours: Waves, dispatch: int) -> dict[str, int]:
    """The address of each argument dword that the launch puts in an SGPR."""
    descriptor = workload.dispatches[dispatch].kernel.descriptor
    arguments = next(region.address for region in ours.header.regions if region.name == f"arguments {dispatch}")
    first, start = descriptor.user_sgpr_count - descriptor.preload_length, arguments + 4 * descriptor.preload_offset
    return {f"s{first + nth}": start + 4 * nth for nth in range(descriptor.preload_length)}


def _pointers(ours: Wave, theirs: Wave, preloaded: dict[str, int]) -> Iterator[tuple[int, int]]:
    """Pairs of SGPRs from the launch and the pc, and of dwords from scalar loads, while both take the same path."""
    history, shift = RegisterHistory(theirs), theirs.dispatch.entry - ours.dispatch.entry
    loaded: dict[int, _Word] = {}  # by address, as a kernel may load a pointer's halves apart

    def words(registers: dict[str, Write] | None, position: int) -> list[_Word]:
        scalars = ((name, write) for name, write in (registers or {}).items() if write.scalar)
        values = ((write, history.before(position, name)) for name, write in scalars)
        return [(int(write.values[0]), int(held.values[0])) if held.defined else None for write, held in values]

    for row, other in zip(ours.rows(0, ours.length), theirs.rows(0, theirs.length), strict=False):
        if row.step != other.step or other.pc not in (None, (row.pc or 0) + shift):
            break
        if row.step == 0:
            yield from _joined(pairwise(words(row.state, other.position)))
            given = {name: write for name, write in (row.state or {}).items() if name in preloaded}
            loaded |= zip(map(preloaded.__getitem__, given), words(given, other.position), strict=True)
        if other.position + 1 == theirs.length:
            break
        if mnemonics.reads_pc(row.instruction):
            yield from _joined(pairwise(words(row.writes, other.position + 1)))
        elif mnemonics.is_scalar(row.instruction) and mnemonics.is_load(row.instruction) and row.memory:
            first = int(row.memory[0].addresses[0])
            loaded |= {first + 4 * nth: word for nth, word in enumerate(words(row.writes, other.position + 1))}
    yield from _joined((word, loaded.get(address + 4)) for address, word in loaded.items())


def _joined(halves: Iterable[tuple[_Word, _Word]]) -> Iterator[tuple[int, int]]:
    return ((low[0] | high[0] << 32, low[1] | high[1] << 32) for low, high in halves if low and high)
