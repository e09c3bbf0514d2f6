"""The code and the data with which a wave runs a store again and again, for one lane at a time."""

import numpy as np

from difftest.bisection.executor.assembly import Assembly, sgpr, vgpr
from difftest.bisection.executor.paths import ProbeSite
from difftest.bisection.executor.plan import MARK, Plan
from difftest.bisection.executor.slots import branch_unless_wave, load_address, take_slot
from difftest.isa.instruction import EXEC, IsaOperand
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.trace.arrays import Array, lanes_of
from difftest.trace.executed import Executed

_UNDER_WAY = 1  # in the stash, in place of a slot's address
_SCALARS, _VECTORS = 8, 4


class Turns:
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

    def emit(self, code: Assembly, plan: Plan, site: ProbeSite) -> None:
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
        code.branch(self._row.pc)

        code.label("done")
        code.store_scalars([MARK], results, data, tail)
        code.label("end")
        code("s_endpgm")

    def _free_scalars(self) -> int:
        """The first of a run. High ones are the least likely for the other side to read by mistake."""
        taken = {*self._row.reads, *map(self._plan.name, self._plan.stash.words)}
        return next(n for n in range(92, 0, -4) if taken.isdisjoint(f"s{n + nth}" for nth in range(_SCALARS)))

    def _free_vectors(self, site: ProbeSite) -> list[IsaOperand]:
        """Those farthest from the store's own, for the same reason."""
        read = [int(name[1:]) for name in self._row.reads if name[0] == "v" and name[1:].isdigit()]
        numbers = set(range(min(self._plan.vgprs, BANK_SIZE))) - {site.scratch.number}
        farthest = sorted(numbers, key=lambda number: min((abs(number - each) for each in read), default=0))
        return list(map(vgpr, farthest[-_VECTORS:]))
