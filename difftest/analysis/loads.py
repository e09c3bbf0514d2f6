"""Explains a load whose address agrees and whose data does not."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest.analysis.blame import POINTER, Blame, Excuse, Twins
from difftest.analysis.completeness import sees_every_store
from difftest.analysis.effects import MemoryDifference, Pair
from difftest.analysis.observations import SYNCHRONISATION, Difference
from difftest.analysis.relocation import Relocation
from difftest.analysis.remarks import Alignment, Dependence, Race, Remark, Unseen
from difftest.analysis.writers import Provenance, StoreHistory, Writer
from difftest.trace.arrays import Array, mask_of
from difftest.trace.regions import name_address
from difftest.trace.row import Row

_LATEST_LANDING = 1024  # steps


class Fate(NamedTuple):
    """What the comparison of its own wave made of a store."""

    twins: Twins | None  # None if the other side lacks the wave
    compared: bool
    cause: Blame | Excuse | None = None


class LoadTracer:
    def __init__(
        self, stores: list[StoreHistory], fate_of: Callable[[int, Writer], Fate], same_initial_memory: bool
    ) -> None:
        self._stores = stores
        self._fate_of = fate_of
        self._same_initial_memory = same_initial_memory

    def explain(self, twins: Twins, pair: Pair, load: MemoryDifference) -> Blame | Excuse | list[Remark]:
        """Someone else's blame, an excuse, or the doubts if the load itself is to be blamed."""
        unequal = load.unequal & ~pointer_bytes(load, twins.relocation)
        if not unequal.any():
            return POINTER
        wanted = [side.only(unequal) for side in load.common]
        origins = [
            self._stores[side].before(twins.waves[side], row, load.space, wanted[side])
            for side, row in enumerate(pair.rows)
        ]
        complete = all(sees_every_store(wave, load.space) for wave in twins.waves)
        unwritten = origins[0].unwritten & origins[1].unwritten
        undefined = complete and load.space != "global" and not all(header.zeroed for header in twins.headers)
        excused = unwritten & undefined
        excuse = Excuse(Dependence("unwritten-memory", space=load.space))
        stores: list[tuple[int, Writer, Fate]] = []
        for side, origin in enumerate(origins):
            for writer in origin.writers:
                fate = self._fate_of(side, writer)
                if isinstance(fate.cause, Blame):
                    return replace(fate.cause, symptom=fate.cause.symptom or pair.left)
                if fate.cause:
                    excused, excuse = excused | writer.covered, fate.cause
                stores.append((side, writer, fate))
        if excused.all():
            return excuse

        stores = [(side, writer, fate) for side, writer, fate in stores if (writer.covered & ~excused).any()]
        place = name_address(twins.headers[0], load.space, int(wanted[0].addresses[excused.argmin()]))
        ours, theirs = (
            _held(origin, load.space, header.zeroed) for origin, header in zip(origins, twins.headers, strict=True)
        )
        reordered = ((ours != theirs) & ~excused).any() or any(writer.racing for _, writer, _ in stores)
        # Without an order of rows, stores are ordered by epochs, and a changed barrier puts those out of step.
        skewed = bool(twins.code.barrier_changes) and not all(header.sequential for header in twins.headers)
        reordered |= skewed
        if reordered and (barrier := _barrier_behind(twins, pair, stores, skewed)):
            return replace(barrier, symptom=pair.left)
        doubts: list[Remark] = []
        if not complete:
            doubts.append(Unseen("stores", place=place))
        if stores and (reordered or not all(fate.compared for *_, fate in stores)):
            store = stores[0][1].row
            doubts.append(Race("store", place=place, wave=store.key, step=store.step))
        elif reordered:
            doubts.append(Race("store-order", place=place))
        elif (unwritten & ~excused).any() and load.space == "global" and not self._same_initial_memory:
            doubts.append(Unseen("initial-memory", place=place))
        elif ((ours < 0) & ~unwritten & ~excused).any():
            doubts.append(Unseen("stored-data", place=place))
        return doubts


def _barrier_behind(twins: Twins, load: Pair, stores: list[tuple[int, Writer, Fate]], skewed: bool) -> Blame | None:
    involved = [(twins, side, row) for side, row in enumerate(load.rows)]
    involved += [(fate.twins, side, writer.row) for side, writer, fate in stores if fate.twins]
    if (barrier := blame_barrier(involved)) or not skewed:
        return barrier
    later = blame_barrier((twins, side, wave.row(wave.length - 1)) for side, wave in enumerate(twins.waves))
    return replace(later, doubts=(Race("row-order"),)) if later else None


def late_results(twins: Twins, load: Pair) -> list[Remark]:
    """A tool that logs registers as they change puts a load's result in the row at which it lands."""
    for side, row in load.present:
        results = load.rows[1 - side].writes or {}
        if not (name := next((name for name in results if name not in (row.writes or {})), None)):
            continue
        for later in twins.waves[side].rows(row.position + 1, row.position + _LATEST_LANDING):
            if write := (later.writes or {}).get(name):
                due = results[name]
                if not mask_of(np.flatnonzero(due.values != write.values)) & due.lanes & write.lanes:
                    return [Unseen("late-result", register=name, step=later.step)]
                break
    return []


def pointer_bytes(difference: MemoryDifference, relocation: Relocation) -> Array:
    """Flags the bytes of dwords that differ only as halves of the same pointer do."""
    left, right = (side.values for side in difference.common)
    if left is None or right is None or len(left) % 4:
        return np.zeros(len(difference.unequal), bool)
    return np.repeat(relocation.same_pointer(left.view(np.uint32), right.view(np.uint32)), 4)


def blame_barrier(involved: Iterable[tuple[Twins, int, Row]]) -> Blame | None:
    """A barrier that the builds do not share, whose place one of these waves had reached by the given row."""
    blames = []
    for twins, side, limit in involved:
        code = twins.code
        for pcs, absent in code.barrier_changes:
            visits = [wave.first_visit({pc}, 0, wave.length) for wave, pc in zip(twins.waves, pcs, strict=True)]
            if not (visit := visits[side]) or visit.position > limit.position:
                continue
            # A wave that stopped short of the place, on one side, has only its last row to show there.
            left, right = (row or wave.row(wave.length - 1) for row, wave in zip(visits, twins.waves, strict=True))
            if not visits[1 - side] and absent == side:
                continue
            pair = Pair(left, right, absent if visits[1 - side] else 1 - side)
            first, second = ("a barrier" if pc in code.changed_barriers(nth) else "none" for nth, pc in enumerate(pcs))
            difference = Difference(SYNCHRONISATION, None, (first, "another" if first == second else second))
            alone = max(map(len, code.changed)) == 1
            doubts = () if alone else (Alignment("other-changes-reorder"),)
            blames.append(Blame(twins, pair, "control", doubts=doubts, differences=(difference,)))
    return min(blames, key=lambda blame: blame.rank, default=None)


def _held(origin: Provenance, space: str, zeroed: bool) -> Array:
    return np.where(origin.unwritten & zeroed & (space != "global"), 0, origin.values)
