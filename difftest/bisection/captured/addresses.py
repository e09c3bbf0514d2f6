"""Learns where a capture's buffers lay, from the pointers that its waves were given or loaded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from difftest.analysis.history import RegisterHistory
from difftest.analysis.observations import Site
from difftest.analysis.relocation import Relocation
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.executed import Executed, executed_rows
from difftest.trace.header import Region
from difftest.trace.regions import region_at
from difftest.trace.row import Write
from difftest.trace.wave import Wave, Waves
from difftest.workload.model import Workload

_ADDRESS_LIMIT = 2**48

_Word = tuple[int, int] | None  # on each side


def learn_regions(workload: Workload, ours: Waves, theirs: Waves, *, every_wave: bool) -> tuple[Region, ...]:
    """Wherever the emulator received a pointer, the capture's value in the same registers gives that region.

    One load may be wrong, so the waves vote. Only each dispatch's first is asked, unless `every_wave` is.
    """
    votes: dict[Region, Counter[int]] = defaultdict(Counter)
    matches = ours.matches_in(theirs)
    for dispatch in range(len(ours.header.dispatches)):
        numbers = [number for number in ours.waves_of(dispatch) if matches[number] >= 0]
        for number in numbers if every_wave else numbers[:1]:
            learner = _Learner(ours[number], theirs[matches[number]])
            for region, address in learner.learn(_preloaded(workload, ours, dispatch)).items():
                votes[region][address] += 1
    found: list[Region] = []
    for region, own in sorted(votes.items(), key=lambda entry: -entry[1].total()):
        start = max(own, key=lambda address: (own[address], address & -address))  # in a tie, the better aligned
        if not any(start < each.address + _least(each) and each.address < start + _least(region) for each in found):
            found.append(replace(region, address=start))
    return tuple(found)


def _least(region: Region) -> int:
    """Ours for arguments and packets are longer than they need be, and give way to a neighbour."""
    return 1 if region.name.startswith(("arguments ", "packet ")) else region.size


def regions_behind(blamed: Site, regions: Sequence[Region]) -> list[str]:
    """Of these, the ones whose address may be all that differs in a suspect's inputs or effect."""
    inputs = [value for each in blamed.operands if each.other_values for value in each.values]
    results = [int(each.values[0], 16) for each in blamed.differences if each.values[0].startswith("0x")]
    places = blamed.addresses if blamed.kind == "address" else ()

    def is_behind(region: Region) -> bool:
        high, low = divmod(region.address, 2**32)
        lows = inputs if blamed.lanes else inputs + results  # too many vectors of data would pass for low halves
        is_half = high in inputs + results or any(0 <= value - low <= region.size for value in lows)
        return is_half or any(place.startswith((f"{region.name}+", f"({region.name})")) for place in places)

    return [region.name for region in regions if is_behind(region)]


def _preloaded(workload: Workload, ours: Waves, dispatch: int) -> dict[str, int]:
    """The address of each argument dword that the launch puts in an SGPR."""
    descriptor = workload.dispatches[dispatch].kernel.descriptor
    arguments = next(region.address for region in ours.header.regions if region.name == f"arguments {dispatch}")
    first, start = descriptor.user_sgpr_count - descriptor.preload_length, arguments + 4 * descriptor.preload_offset
    return {f"s{first + nth}": start + 4 * nth for nth in range(descriptor.preload_length)}


class _Learner:
    """Follows one wave, for as long as both sides take the same path."""

    def __init__(self, ours: Wave, theirs: Wave) -> None:
        self._ours, self._theirs, self._header = ours, theirs, ours.waves.header
        self._histories = RegisterHistory(ours), RegisterHistory(theirs)
        self._highs = [region.address + end >> 32 for region in self._header.regions for end in (0, region.size)]
        self._loaded: dict[int, _Word] = {}  # by address, as a kernel may load a pointer's halves apart
        self._found: dict[Region, int] = {}

    def learn(self, preloaded: dict[str, int]) -> dict[Region, int]:
        state = self._ours.row(0).state or {}
        if self._theirs.row(0).step == self._ours.row(0).step == 0:
            words = {name: self._words(name, write, 0)[0] for name, write in state.items() if write.scalar}
            self._note(pairwise(words.values()))
            self._note_loaded({address: words.get(name) for name, address in preloaded.items()})
        for position, row in self._sources():
            is_scalar = facts_of(row.instruction).is_scalar
            if not is_scalar and not any(np.isin(write.values, self._highs).any() for write in row.writes.values()):
                continue
            if row.memory and not self._reads_alike(row, position):  # another index would give another's pointer
                continue
            by_register = [self._words(name, write, position + 1) for name, write in row.writes.items()]
            if is_scalar and row.memory:
                first = int(row.memory[0].addresses[0])
                self._note_loaded({first + 4 * nth: words[0] for nth, words in enumerate(by_register)})
            else:
                self._note(pair for lows, highs in pairwise(by_register) for pair in zip(lows, highs, strict=False))
        return self._found

    def _sources(self) -> Iterator[tuple[int, Executed]]:
        """Loads, and reads of the pc."""
        shift = self._theirs.dispatch.entry - self._ours.dispatch.entry
        length = min(self._ours.length, self._theirs.length - 1)  # a result shows before the next row
        for start in self._ours.chunk_starts(length):
            ours, theirs = self._ours.chunk(start), self._theirs.chunk(start)
            count = min(len(ours.pcs), length - start)
            is_parted = (ours.pcs[:count] + shift != theirs.pcs[:count]) & (theirs.pcs[:count] != 0)
            common = int(np.flatnonzero(is_parted | (ours.steps[:count] != theirs.steps[:count])).min(initial=count))
            texts = enumerate(ours.batch["instruction"][:common].to_pylist())
            offsets = np.array([at for at, text in texts if facts_of(text).is_load or facts_of(text).reads_pc], int)
            yield from zip((start + offsets).tolist(), executed_rows(ours.batch.take(offsets)), strict=True)
            if common < count:
                return

    def _words(self, name: str, write: Write, position: int) -> list[_Word]:
        held = self._histories[1].before(position, name)
        known: Array = lane_flags(write.lanes & held.defined, len(write.values))
        pairs = zip(write.values.tolist(), held.values.tolist(), known, strict=False)
        return [(ours, theirs) if is_known else None for ours, theirs, is_known in pairs]

    def _reads_alike(self, row: Executed, position: int) -> bool:
        moved = tuple(replace(region, address=address) for region, address in self._found.items())
        relocation = Relocation(self._header, replace(self._header, regions=moved))
        for name in row.reads:
            ours, theirs = (history.before(position, name) for history in self._histories)
            lanes = lane_flags(ours.defined & theirs.defined & (1 if ours.scalar else row.exec), len(ours.values))
            if (lanes & (ours.values != theirs.values) & ~relocation.same_pointer(ours.values, theirs.values)).any():
                return False
        return True

    def _note_loaded(self, words: dict[int, _Word]) -> None:
        self._loaded |= words
        self._note((self._loaded.get(low), self._loaded.get(low + 4)) for at in words for low in (at - 4, at))

    def _note(self, halves: Iterable[tuple[_Word, _Word]]) -> None:
        for low, high in halves:
            if not (low and high and high[0] in self._highs):
                continue
            pointer, other = low[0] | high[0] << 32, low[1] | high[1] << 32
            region = region_at(self._header, pointer) or region_at(self._header, pointer - 1)
            if region and 0 < (address := other - (pointer - region.address)) < _ADDRESS_LIMIT:
                self._found.setdefault(region, address)
