"""Finds what each lane of a store does, by running it again in place for one lane at a time.

Dumps cannot tell that: a store leaves no mark where its bytes were there already, and lanes overwrite one another.
Here each lane has two *turns*, and before each the watched memory is painted: with what it really held, and then
with the complement of that.
"""

from typing import NamedTuple

import numpy as np

from difftest.analysis.effects import Bytes, MemoryDifference, bytes_of, memory_difference
from difftest.analysis.relocation import Relocation
from difftest.bisection.executor.prober import Prober
from difftest.bisection.executor.search import Bracket
from difftest.bisection.executor.turns import Turns
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed
from difftest.trace.regions import region_at

_MARGIN = np.arange(-16, 17, 4)  # around each stored byte, for a store that is wider or a little astray
_MOST_WATCHED = 2048  # dwords
_EXTREME = 0x7F  # with its complement, bytes that make nearly the largest and the smallest signed numbers


class _Seen(NamedTuple):
    """By side, lane and byte, after a first lane that stands for none being active."""

    values: Array  # on the background itself
    written: Array  # on it or on its complement
    reads_memory: bool


class Survey(NamedTuple):
    difference: MemoryDifference | None  # None if no lane differs when it runs alone


def survey(prober: Prober, bracket: Bracket, row: Executed, peers: list[Executed]) -> Survey | None:
    """None if it cannot be made. The row is one of `peers`, the steps that the waves take between the cuts."""
    plan, site = prober.plan, bracket.bad.site
    if not site or site.pc != row.pc + plan.kernel.instruction_at(row.pc).size:
        return None
    if row.writes or facts_of(row.instruction).is_scalar or not bracket.gap.memory:
        return None
    place = _destination(prober, bracket, row)
    space, base = "lds" if place is None else "global", prober.address_of(place)
    size = plan.lds_bytes if place is None else plan.workload.buffers[place].data.nbytes
    is_reachable = prober.scope.alone and any(pointer.buffer == place for pointer in plan.pointers.values())
    if place is not None and not (is_reachable and 4 <= size < 2**31):
        return None
    own, *others = (bytes_of(each.memory, space, store=True).addresses.astype(int) - base for each in (row, *peers))
    likeliest_first = np.concatenate([own[:, None] + _MARGIN, bracket.gap.memory.get(place, own), *others], axis=None)
    dwords, ranks = np.unique((likeliest_first & ~3).clip(0, size - 4), return_index=True)
    passed = (path.rows[: path.cut_at(site)] for path in prober.paths)
    barriers = max(sum(facts_of(each.instruction).is_barrier for each in rows) for rows in passed)
    watched = dwords[np.argsort(ranks)[:_MOST_WATCHED]]
    before = prober.memory_at(bracket.good.site, place)[watched[:, None] + np.arange(4)]
    turns = Turns(plan, row, place, watched, barriers)
    offsets, columns = np.unique(watched[:, None] + np.arange(4), return_index=True)

    def seen_on(background: Array) -> _Seen | None:
        sides = prober.experiment(site, turns.emit, turns.tail(background.view(np.uint32).ravel())) or ()
        seen = [turns.seen(side[plan.waves * plan.slot_bytes // 4 :]) for side in sides]
        if len(whole := [each[..., columns] for each in seen if each is not None]) < 2:
            return None
        (plain, inverted), paint = np.moveaxis(np.stack(whole), 2, 0), background.ravel()[columns]
        written = (plain != paint) | (inverted != ~paint)
        return None if written[:, 0].any() else _Seen(plain, written, bool((written & (plain != inverted)).any()))

    if not (real := seen_on(before)):
        return None
    written = real.written
    if real.reads_memory:  # as an atomic does, which may leave a byte as it was on both those backgrounds
        written = written | (extreme.written if (extreme := seen_on(np.full_like(before, _EXTREME))) else False)
        written[1] |= written[0]
    ours, theirs = (
        Bytes(np.array(turns.lanes, int)[turn - 1], (base + offsets[column]).astype(np.uint64), values[turn, column])
        for (turn, column), values in zip(map(np.nonzero, written), real.values, strict=True)
    )
    return Survey(memory_difference(space, True, (ours, theirs), Relocation(prober.header, prober.header)))


def _destination(prober: Prober, bracket: Bracket, row: Executed) -> str | None:
    """A buffer, or None for LDS. If the emulator stores nothing, it is where the sides differ."""
    for access in (access for access in row.memory if access.store and len(access.addresses)):
        if access.space == "lds":
            return None
        if region := region_at(prober.header, int(access.addresses[0])):
            return region.name
    return next(iter(bracket.gap.memory))
