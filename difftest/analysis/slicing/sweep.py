"""One pass backwards through a run, which follows up to 32 elements at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from difftest.analysis.slicing.moments import Lookout, WaveMoment
from difftest.analysis.slicing.operands import VALUE_BITS, alu_inputs, everywhere, place_in, steering
from difftest.codeobject.kernel import Kernel
from difftest.isa.instruction import Instruction
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.executed import Executed
from difftest.trace.index import WaveKey
from difftest.trace.row import Access
from difftest.workload.model import Dim3


@dataclass
class Contribution:
    """What one instruction gave to the elements. The details are those of its latest execution that counts."""

    row: Executed
    need: Array
    register: str | None  # None if its result is in memory, or is a branch
    reader: Executed | None  # of what it stored
    accessed: Sequence[tuple[Access, Array]] = ()  # with a need for each byte
    bits: int = 0
    executions: int = 0
    values: set[int] = field(default_factory=set)  # all that it passed on in registers


class BackwardSweep:
    def __init__(self, kernels: Sequence[Kernel], elements: Sequence[range], moment: WaveMoment | None = None) -> None:
        """Each element is given by its addresses. A moment takes the place of the first."""
        self.lookout = Lookout(moment) if moment else None
        self._kernels = kernels
        self._instruction = cache(lambda dispatch, pc: kernels[dispatch].instruction_at(pc))
        self._registers: dict[WaveKey, dict[str, Array]] = defaultdict(dict)
        self._involved: dict[WaveKey, int] = defaultdict(int)
        self._memory: dict[object, dict[int, int]] = defaultdict(dict)
        self._readers: dict[tuple[object, int], Executed] = {}
        self.visits: dict[tuple[int, int], Contribution] = {}  # by dispatch and pc, latest first
        self.open_bytes = self._memory["global"]  # needed, and stored by no row so far
        for number, addresses in enumerate(elements):
            self.open_bytes.update(dict.fromkeys(addresses, 1 << number))

    @property
    def workgroups(self) -> set[tuple[int, Dim3]]:
        """Those in the history, each with its dispatch."""
        return {(key.dispatch, key.workgroup) for key, bits in self._involved.items() if bits}

    def dispatch_needing(self, address: int) -> int:
        """One past the last for the elements themselves."""
        reader = self._readers.get(("global", address))
        return reader.key.dispatch if reader else len(self._kernels)

    def feed(self, latest_first: Iterable[Executed]) -> None:
        for row in latest_first:
            if self.lookout and self.lookout.starts_at(row):
                self._start(row, self.lookout.moment)
            needs = self._written(row)
            if row.memory:
                self._access(row, needs)
            elif needs:
                self._visit(row, np.bitwise_or.reduce(list(needs.values())), needs)
                target = self._kernels[row.key.dispatch].code_object.target
                for register, need in alu_inputs(row, self._decoded(row), target, needs):
                    self._need(row, register, steering(need) if facts_of(row.instruction).is_load else need)
            elif self._involved.get(row.key) and _governs(row.instruction):
                need = steering(np.full(self._lanes(row), self._involved[row.key], np.uint64))
                self._visit(row, need, {})
                for register in row.reads:
                    self._need(row, register, need)

    def _start(self, row: Executed, moment: WaveMoment) -> None:
        if moment.register:
            self._need(row, moment.register, (np.arange(self._lanes(row)) == moment.lane).astype(np.uint64))
        else:
            self._memory[row.key[:2]].update(dict.fromkeys(range(moment.lds, moment.lds + 4), 1))

    def _decoded(self, row: Executed) -> Instruction:
        return self._instruction(row.key.dispatch, row.pc)

    def _lanes(self, row: Executed) -> int:
        return self._kernels[row.key.dispatch].wave_size

    def _written(self, row: Executed) -> dict[str, Array]:
        """The needs that the row's writes meet. Earlier writes no longer count for those lanes."""
        live, needs = self._registers[row.key], {}
        for register, write in row.writes.items():
            if (need := live.pop(register, None)) is None:
                continue
            if ~write.lanes & (2 ** len(need) - 1):
                written = lane_flags(write.lanes, len(need))
                need, rest = need * written, need * ~written
                if rest.any():
                    live[register] = rest
            if need.any():
                needs[register] = need
        return needs

    def _need(self, row: Executed, register: str, need: Array) -> None:
        live = self._registers[row.key]
        if register in live:
            live[register] = live[register] | need
        elif need.any():
            live[register] = need

    def _visit(
        self,
        row: Executed,
        need: Array,
        results: dict[str, Array],
        reader: Executed | None = None,
        accessed: Sequence[tuple[Access, Array]] = (),
    ) -> None:
        self._involved[row.key] |= int(np.bitwise_or.reduce(need))
        self.note(Contribution(row, need, None, reader, accessed), results)
        if not facts_of(row.instruction).is_scalar:
            steered = steering(need)
            self._need(row, "exec_lo", steered * (np.arange(len(need)) < 32))
            self._need(row, "exec_hi", steered * (np.arange(len(need)) >= 32))

    def note(self, execution: Contribution, results: dict[str, Array]) -> None:
        """Each execution that counts comes here once, with the need of each of its results."""
        row, need = execution.row, execution.need

        def weight(name: str) -> tuple[bool, ...]:
            """A carry or a flag says less than the result that goes with it."""
            return bool(results[name].astype(np.uint32).any()), not row.writes[name].scalar, name[1:].isdigit()

        bits = int(np.bitwise_or.reduce(need))
        register = max(results, key=weight) if len(results) > 1 else next(iter(results), None)
        shown = replace(execution, need=results[register], register=register) if register else execution
        site = row.key.dispatch, row.pc
        visit = self.visits.setdefault(site, shown)
        if bits & VALUE_BITS and visit.bits and not visit.bits & VALUE_BITS:  # later executions only steered
            del self.visits[site]
            visit = self.visits[site] = replace(shown, bits=visit.bits, values=visit.values)
        visit.bits |= bits
        visit.executions += 1
        for name, own in results.items():
            write = row.writes[name]
            visit.values.update((write.values if write.scalar else write.values[own != 0]).tolist())

    def _access(self, row: Executed, needs: dict[str, Array]) -> None:
        lanes = self._lanes(row)
        loads, stores = ([access for access in row.memory if access.store == store] for store in (False, True))
        taken = [self._take(row, access) for access in reversed(stores)][::-1]
        stored = [need for need, _ in taken]
        if not needs and not any(need.any() for need in stored):
            return
        by_lane = [_by_lane(access, need, lanes) for access, need in zip(stores, stored, strict=True)]
        total = np.bitwise_or.reduce([*needs.values(), *(np.bitwise_or.reduce(need, axis=1) for need in by_lane)])
        own_lanes, total = total, everywhere(total) if facts_of(row.instruction).crosses_lanes else total
        loaded = list(zip(loads, self._loaded(row, loads, needs, stored, total), strict=True))
        reader = next((reader for _, reader in taken if reader), None)
        self._visit(row, own_lanes, needs, reader, [*loaded, *zip(stores, stored, strict=True)])
        for access, need in loaded:
            self._demand(row, access, need)
        instruction = self._decoded(row)
        for register in row.reads:
            places = [(nth, place_in(instruction, f"data{nth}", register)) for nth in (0, 1)]
            as_data = [(nth, place) for nth, place in places if place is not None]
            for nth, place in as_data:
                width = 4 * instruction.operands[f"data{nth}"].dwords
                plain = not loads and nth < len(by_lane) and by_lane[nth].shape[1] == width
                own = np.bitwise_or.reduce(by_lane[nth][:, 4 * place : 4 * place + 4], axis=1) if plain else total
                self._need(row, register, own)
            is_address = place_in(instruction, "addr", register) is not None
            if register in row.writes and not is_address and facts_of(instruction).merges:
                self._need(row, register, total)  # it keeps the other half
            elif is_address or not as_data:
                self._need(row, register, steering(total))

    def _loaded(
        self, row: Executed, loads: list[Access], needs: dict[str, Array], stored: list[Array], total: Array
    ) -> list[Array]:
        """A need for each byte of each load."""
        if stored and not needs:
            return list(_copied(row, stored, total))
        if needs and (bits := facts_of(row.instruction).transposes):
            return [_transposed(row, access, needs, bits) for access in loads]
        sizes = [(len(access.lanes), access.size) for access in loads]
        width = sum(size for _, size in sizes)
        if stored or width != 4 * len(row.writes):
            by_byte = np.repeat(total[:, None], width, axis=1)
        else:
            by_byte = np.repeat(np.stack([needs.get(name, total * 0) for name in row.writes], axis=1), 4, axis=1)
        parts = np.split(by_byte, np.cumsum([size for _, size in sizes]), axis=1)
        return [
            np.bitwise_or.reduce(part, keepdims=True) if _is_whole(access) else part[access.lanes]
            for access, part in zip(loads, parts, strict=False)
        ]

    def _take(self, row: Executed, access: Access) -> tuple[Array, Executed | None]:
        """The need of each byte that a store writes, and a row that loads one of them."""
        scope, places = memory_scope(row, access), _places(access)
        live, flat = self._memory[scope], places.ravel().tolist()
        if live.keys().isdisjoint(flat):
            return np.zeros(places.shape, np.uint64), None
        need = np.array([live.pop(place, 0) for place in flat], np.uint64)
        return need.reshape(places.shape), self._readers.get((scope, flat[need.astype(np.uint32).argmax()]))

    def _demand(self, row: Executed, access: Access, need: Array) -> None:
        scope, wanted = memory_scope(row, access), need != 0
        live = self._memory[scope]
        for place, bits in zip(_places(access)[wanted].tolist(), need[wanted].tolist(), strict=True):
            live[place] = live.get(place, 0) | bits
            self._readers[scope, place] = row


def _copied(row: Executed, stored: list[Array], total: Array) -> Iterator[Array]:
    """The needs of a copy's loads. Each goes to the next store that begins with its bytes."""
    stores = zip((access for access in row.memory if access.store), stored, strict=True)
    for load in (access for access in row.memory if not access.store):
        for store, need in stores:
            assert store.data is not None and load.data is not None
            shared = np.isin(store.lanes, load.lanes)
            if np.array_equal(store.data[shared, : load.size], load.data):
                yield need[shared, : load.size]
                break
        else:
            yield np.repeat(total[load.lanes, None], load.size, axis=1)


def _transposed(row: Executed, load: Access, needs: dict[str, Array], bits: int) -> Array:
    """Its elements are told by their values, so an equal one elsewhere in the tile counts too."""
    assert load.data is not None
    if bits not in (8, 16):
        return np.full(load.data.shape, np.bitwise_or.reduce(list(needs.values()), axis=None))
    size = bits // 8
    by_value = np.zeros(2**bits, np.uint64)
    for name, need in needs.items():
        np.bitwise_or.at(by_value, row.writes[name].values.view(f"u{size}"), np.repeat(need, 4 // size))
    return np.repeat(by_value[load.data.view(f"u{size}")], size, axis=1)


def _governs(text: str) -> bool:
    """Whether all that the wave does afterwards depends on it."""
    facts = facts_of(text)
    return facts.is_transfer or facts.is_barrier or facts.sets_mode


def _is_whole(access: Access) -> bool:
    return bool((access.lanes < 0).any())


def _by_lane(access: Access, need: Array, lanes: int) -> Array:
    if _is_whole(access):
        return np.full((lanes, 1), np.bitwise_or.reduce(need, axis=None))
    spread = np.zeros((lanes, access.size), np.uint64)
    spread[access.lanes] = need
    return spread


def memory_scope(row: Executed, access: Access) -> object:
    return {"global": "global", "lds": row.key[:2], "scratch": row.key}[access.space]


def _places(access: Access) -> Array:
    own = access.lanes.astype(np.uint64) << np.uint64(48) if access.space == "scratch" else np.uint64(0)
    places: Array = (access.addresses + own)[:, None] + np.arange(access.size, dtype=np.uint64)
    return places
