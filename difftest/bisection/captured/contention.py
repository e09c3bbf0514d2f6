"""Finds the memory whose contents depend on the order of atomics, and checks the order that a capture shows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from difftest.bisection.captured.atomics import Update
from difftest.bisection.captured.orders import Misfit, find_order
from difftest.semantics.catalog import facts_of
from difftest.trace.executed import Executed, executed_in
from difftest.trace.header import Filter, promised_waves
from difftest.trace.index import WaveKey
from difftest.trace.reader import Trace
from difftest.trace.regions import region_at
from difftest.trace.row import Access
from difftest.trace.wave import Waves

_Scope = tuple[object, ...]  # a workgroup's dispatch and id for its LDS; empty for global memory


@dataclass
class _Writes:
    """To one dword in one phase: a dispatch for global memory, and the stretch between two barriers for LDS."""

    waves: set[WaveKey] = field(default_factory=set)
    atomics: dict[object, bool] = field(default_factory=dict)  # whether each kind commutes
    has_store: bool = False
    has_gap: bool = False  # the capture does not tell of one of the atomics
    is_contended: bool = False
    runs: list[list[Update]] = field(default_factory=lambda: [[]])  # the captured atomics; a plain store ends a run

    @property
    def is_mixed(self) -> bool:
        return len(self.atomics) > 1 or (self.has_store and len(self.waves) > 1)


class Contention:
    def __init__(self, trace: Trace, capture: Waves, updates: Mapping[tuple[WaveKey, int], Sequence[Update]]) -> None:
        """The trace is the emulator's, of every wave in the captured workgroups. `updates` are by wave and step."""
        self._trace, self._updates = trace, updates
        whole = capture.finished & capture.gapless & (not capture.header.filter.pcs)
        self._captured = {capture.key(number) for number, is_whole in enumerate(whole) if is_whole}
        self._is_whole = cache(self._holds_every_wave)
        self._writes: dict[tuple[_Scope, int], dict[int, _Writes]] = defaultdict(dict)  # by dword, then by phase
        self._synchronised: set[tuple[_Scope, int]] = set()  # phases in which a return may order two waves
        # Buffers and LDS where waves outside the capture may have done otherwise, each with the first such dispatch.
        self._astray: dict[object, int] = {}
        self._unsettled: dict[tuple[_Scope, int], int] = {}  # dwords, each with the phase from which it is so
        self.misfits: list[Misfit] = []
        self.explained: set[tuple[WaveKey, int, int]] = set()  # the wave, step and lane of updates that fit an order
        for row in self._rows():
            self._note(row)
        for place, phases in self._writes.items():
            for phase, writes in sorted(phases.items()):
                self._settle(place, phase, writes)

    def unsettled_loads(self) -> Iterator[tuple[int, int]]:
        """The dispatch and pc of those that may rightly give other data in the capture than in the emulator."""
        for row in self._rows():
            loads = [] if facts_of(row.instruction).is_atomic else _shared(row, store=False)
            if any(self._is_unsettled(row, access) for access in loads):
                self._astray |= {self._area(row, access): row.key.dispatch for access in _shared(row, store=True)}
                yield row.key.dispatch, row.pc

    def _rows(self) -> Iterator[Executed]:
        return (row for row in executed_in(self._trace.batches()) if row.memory)

    def _holds_every_wave(self, dispatch: int, workgroup: tuple[int, int, int] | None) -> bool:
        held = sum(key.dispatch == dispatch and workgroup in (None, key.workgroup) for key in self._captured)
        return held >= promised_waves(
            self._trace.header.dispatches[dispatch], Filter((workgroup,) if workgroup else ())
        )

    def _sees_every_write(self, scope: _Scope, key: WaveKey) -> bool:
        return self._is_whole(key.dispatch, key.workgroup if scope else None)

    def _area(self, row: Executed, access: Access) -> object:
        return _phase(row, access)[0] or region_at(self._trace.header, int(access.addresses[0]))

    def _note(self, row: Executed) -> None:
        facts = facts_of(row.instruction)
        if facts.is_atomic and row.writes:
            self._synchronised |= {((), row.key.dispatch), (row.key[:2], row.epoch)}
        is_steered = ((), row.key.dispatch) in self._synchronised
        is_steered |= next(iter(self._astray.values()), row.key.dispatch) < row.key.dispatch
        for access in _shared(row, store=True):
            scope, phase = _phase(row, access)
            is_unseen = row.key not in self._captured if scope else not self._sees_every_write(scope, row.key)
            if is_unseen and (is_steered or (facts.is_atomic and not scope)):
                self._astray.setdefault(self._area(row, access), row.key.dispatch)
            dwords = _dwords(access)
            is_contended = facts.is_atomic and len(set(dwords)) < len(dwords)
            for dword in set(dwords):
                writes = self._writes[scope, dword].setdefault(phase, _Writes())
                writes.waves.add(row.key)
                writes.is_contended |= is_contended or len(writes.waves) > 1
                if facts.is_atomic:
                    writes.has_gap |= (row.key, row.step) not in self._updates
                    writes.atomics[facts.update, facts.result, access.size] = facts.commutes
                else:
                    writes.has_store = True
                    writes.runs.append([])
        for update in self._updates.get((row.key, row.step), ()):
            scope, phase = _phase(row, update)
            self._writes[scope, update.address // 4][phase].runs[-1].append(update)

    def _settle(self, place: tuple[_Scope, int], phase: int, writes: _Writes) -> None:
        scope, dword = place
        is_known = (
            place not in self._unsettled and (scope or region_at(self._trace.header, 4 * dword)) not in self._astray
        )
        is_known &= not (writes.is_mixed or writes.has_gap) and all(
            self._sees_every_write(scope, key) for key in writes.waves
        )
        for run in writes.runs if is_known else ():
            order = any(each.is_adopted for each in run) and find_order(run)
            if isinstance(order, Misfit):
                self.misfits.append(order)
                self._unsettled.setdefault(place, phase)
            elif order:
                self.explained.update((each.key, each.step, each.lane) for each in run)
        has_order = writes.is_mixed or not all(writes.atomics.values())
        if writes.is_contended and has_order and (writes.atomics or (scope, phase) in self._synchronised):
            self._unsettled.setdefault(place, phase)

    def _is_unsettled(self, row: Executed, access: Access) -> bool:
        scope, phase = _phase(row, access)
        for dword in _dwords(access):
            writes = self._writes.get((scope, dword), {}).get(phase)
            is_ordered_by_atomics = writes and (writes.atomics or (scope, phase) in self._synchronised)
            if writes and is_ordered_by_atomics and writes.waves != {row.key}:
                return True
            if self._unsettled.get((scope, dword), phase + 1) <= phase:
                return True
        return self._area(row, access) in self._astray


def _shared(row: Executed, store: bool) -> list[Access]:
    return [each for each in row.memory if each.store == store and each.space != "scratch" and len(each.addresses)]


def _phase(row: Executed, access: Access | Update) -> tuple[_Scope, int]:
    return (row.key[:2], row.epoch) if access.space == "lds" else ((), row.key.dispatch)


def _dwords(access: Access) -> list[int]:
    return [dword for first in access.addresses.tolist() for dword in range(first // 4, (first + access.size + 3) // 4)]
