"""Finds what each lane of a store does, by running it again in place for one lane at a time.

Dumps cannot tell that: a store leaves no mark where its bytes were there already, and lanes overwrite one another.
Here each lane has two *turns*, and before each the watched memory is painted: with what it really held, and then
with the complement of that.
"""

from typing import NamedTuple

import numpy as np

from difftest.analysis import mnemonics
from difftest.analysis.effects import Bytes, MemoryDifference, bytes_of, memory_difference
from difftest.analysis.probe.assembly import Assembly, sgpr, vgpr
from difftest.analysis.probe.paths import Site
from difftest.analysis.probe.plan import MARK, Plan
from difftest.analysis.probe.prober import Prober
from difftest.analysis.probe.search import Bracket
from difftest.analysis.probe.slots import branch_unless_wave, load_address, take_slot
from difftest.analysis.relocation import Relocation
from difftest.isa.instruction import EXEC, Operand
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.trace.arrays import Array, lanes_of
from difftest.trace.executed import Executed
from difftest.trace.regions import region_at

_MARGIN = np.arange(-16, 17, 4)  # around each stored byte, for a store that is wider or a little astray
_MOST_WATCHED = 2048  # dwords
_UNDER_WAY = 1  # in the stash, in place of a slot's address
_SCALARS, _VECTORS = 8, 4


class Survey(NamedTuple):
    difference: MemoryDifference | None  # None if no lane differs when it runs alone


def survey(prober: Prober, bracket: Bracket, row: Executed, peers: list[Executed]) -> Survey | None:
    """None if it cannot be made. The row is one of `peers`, the steps that the waves take between the cuts."""
    plan, site = prober.plan, bracket.bad.site
    if not site or site.pc != row.pc + plan.kernel.instruction_at(row.pc).size:
        return None
    if row.writes or mnemonics.is_scalar(row.instruction) or not bracket.gap.memory:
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
    barriers = max(sum(mnemonics.is_barrier(each.instruction) for each in rows) for rows in passed)
    watched = dwords[np.argsort(ranks)[:_MOST_WATCHED]]
    before = prober.memory_at(bracket.good.site, place)[watched[:, None] + np.arange(4)]
    turns = _Turns(plan, row, place, watched, barriers)
    if not (sides := prober.experiment(site, turns.emit, turns.tail(before.view(np.uint32).ravel()))):
        return None
    ours, theirs = (turns.seen(side[plan.waves * plan.slot_bytes // 4 :]) for side in sides)
    offsets, columns = np.unique(watched[:, None] + np.arange(4), return_index=True)
    if ours is None or theirs is None:
        return None
    stores = _stores(np.stack([ours, theirs])[..., columns], before.ravel()[columns], turns.lanes, base + offsets)
    return stores and Survey(memory_difference(space, True, stores, Relocation(prober.header, prober.header)))


def _stores(seen: Array, before: Array, lanes: list[int], addresses: Array) -> tuple[Bytes, Bytes] | None:
    """`seen` is by side, lane, background and byte, and starts with no lane active. None if a side stores even then."""
    real, other = seen[:, :, 0], seen[:, :, 1]
    written = (real != before) | (other != ~before)
    if written[:, 0].any():
        return None
    if (written & (real != other)).any():  # a side reads what it overwrites, so only the real background counts
        written[:] = written.any(axis=0)
    ours, theirs = (
        Bytes(np.array(lanes, int)[turn - 1], addresses[column].astype(np.uint64), values[turn, column])
        for (turn, column), values in zip(map(np.nonzero, written), real, strict=True)
    )
    return ours, theirs


def _destination(prober: Prober, bracket: Bracket, row: Executed) -> str | None:
    """A buffer, or None for LDS. If the emulator stores nothing, it is where the sides differ."""
    for access in (access for access in row.memory if access.store and len(access.addresses)):
        if access.space == "lds":
            return None
        if region := region_at(prober.header, int(access.addresses[0])):
            return region.name
    return next(iter(bracket.gap.memory))


class _Turns:
    """The tail has rows with the watched offsets, and then for each turn a row of orders and rows for what is seen."""

    def __init__(self, plan: Plan, row: Executed, place: str | None, watched: Array, barriers: int) -> None:
        """No wave passes more than so many `barriers`, so after two more the others have ended."""
        self._plan, self._row, self._place, self._watched, self._barriers = plan, row, place, watched, barriers
        self._rows = -(-len(watched) // plan.lanes)
        self.lanes = lanes_of(row.exec & (2**plan.lanes - 1))

    def tail(self, background: Array) -> Array:
        """A turn's rows hold its paint until they get what is seen. The first two turns have no lane active."""
        masks, shape = [0, *(1 << lane for lane in self.lanes)], (self._rows, self._plan.lanes)
        turns = np.zeros((2 * len(masks) + 1, 1 + self._rows, self._plan.lanes), np.uint32)
        turns[:-1, 0, :3] = np.repeat([(1, mask % 2**32, mask >> 32) for mask in masks], 2, axis=0)
        turns[0:-1:2, 1:], turns[1::2, 1:] = np.resize(background, shape), np.resize(~background, shape)
        return np.concatenate([np.resize(self._watched.astype(np.uint32), shape), turns], axis=None)

    def seen(self, tail: Array) -> Array | None:
        """Bytes, by lane and background. None if the side did not get through the turns."""
        turns = tail[self._rows * self._plan.lanes :].reshape(-1, (1 + self._rows) * self._plan.lanes)
        dwords = turns[:-1, self._plan.lanes :].reshape(1 + len(self.lanes), 2, -1)
        return dwords.copy().view(np.uint8) if turns[-1, self._plan.lanes] == MARK else None

    def emit(self, code: Assembly, plan: Plan, site: Site) -> None:
        """The hook after the store leads here at the end of each turn, as the count is left at 0."""
        first = self._free_scalars()
        tail, base, slot = sgpr(first, 2), sgpr(first + 2, 2), sgpr(first + 6, 2)  # the masks replace the slot
        counter, *mask = (sgpr(first + nth) for nth in range(5, _SCALARS))
        cursor, results, addresses, data = self._free_vectors(site)
        flag, count = plan.stash.words

        def begin_rows(label: str) -> None:
            code.lane_offsets(cursor)
            code.begin_loop(label, counter, self._rows)
            code("global_load_dword", vdst=addresses, addr=cursor, saddr=tail)
            code.settle()

        code.label("arrived 0")
        code.label("arrived 1")
        code.set_banks(0)
        code.activate(-1)
        code("s_cmp_eq_u32", src0=flag, src1=_UNDER_WAY)
        code.branch("observe", "s_cbranch_scc1")
        take_slot(code, plan, slot, counter)
        if self._place is not None:
            load_address(code, plan, base, self._place, slot, data)
        load_address(code, plan, tail, plan.carrier, slot, data)
        branch_unless_wave(code, plan, self._row.key.wave, "end", (slot, tail))
        code.add_to_address(tail, (plan.waves - self._row.key.wave) * plan.slot_bytes)
        code.barrier(site.signalled)
        code.begin_loop("outlast", counter, self._barriers + 1)
        code.barrier()
        code.end_loop("outlast", counter, results)
        code.lane_offsets(results)
        code.alu("v_add_u32", results, 4 * plan.lanes * self._rows, results)
        code.branch("next")

        code.label("observe")
        begin_rows("read")
        if self._place is None:
            code("ds_read_b32", vdst=data, addr=addresses)
        else:
            code("global_load_dword", vdst=data, addr=addresses, saddr=base)
        code.settle()
        code.store_row(results, data, tail)
        code.end_loop("read", counter, cursor)

        code.label("next")
        code("global_load_dword", vdst=data, addr=results, saddr=tail)
        code.alu("v_add_u32", results, 4 * plan.lanes, results)
        code.settle()
        code.read_lanes(data, range(3), (counter, *mask))
        code("s_cmp_eq_u32", src0=counter, src1=0)
        code.branch("done", "s_cbranch_scc1")
        begin_rows("paint")
        code("global_load_dword", vdst=data, addr=results, saddr=tail)
        code.alu("v_add_u32", results, 4 * plan.lanes, results)
        code.settle()
        if self._place is None:
            code("ds_write_b32", addr=addresses, data0=data)
        else:
            code("global_store_dword", addr=addresses, data0=data, saddr=base)
        code.end_loop("paint", counter, cursor)
        code.alu("v_add_u32", results, -4 * plan.lanes * self._rows, results)
        code.alu("s_mov_b32", flag, _UNDER_WAY)
        code.alu("s_mov_b32", count, 0)
        for half in range(plan.lanes // 32):
            code.alu("s_mov_b32", sgpr(EXEC + half), mask[half])
        code.settle()
        plan.stash.close(code, site.scratch, site.banks)
        code.set_banks(site.banks)
        code.branch(self._row.pc)

        code.label("done")
        code.store_scalars([MARK], results, data, tail)
        code.label("end")
        code("s_endpgm")

    def _free_scalars(self) -> int:
        """The first of a run. High ones are the least likely for the other side to read by mistake."""
        taken = {*self._row.reads, *map(self._plan.name, self._plan.stash.words)}
        return next(n for n in range(92, 0, -4) if taken.isdisjoint(f"s{n + nth}" for nth in range(_SCALARS)))

    def _free_vectors(self, site: Site) -> list[Operand]:
        """Those farthest from the store's own, for the same reason."""
        read = [int(name[1:]) for name in self._row.reads if name[0] == "v" and name[1:].isdigit()]
        numbers = set(range(min(self._plan.vgprs, BANK_SIZE))) - {site.scratch.number}
        farthest = sorted(numbers, key=lambda number: min((abs(number - each) for each in read), default=0))
        return list(map(vgpr, farthest[-_VECTORS:]))
