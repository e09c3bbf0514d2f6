"""Tries whether a barrier holds the waves back on the other side.

Before the barrier, all waves but the first dawdle, and each raises a flag. After it, each notes the flags that it sees.
"""

from functools import partial

from difftest.bisection.executor.assembly import Assembly, sgpr, vgpr
from difftest.bisection.executor.paths import ProbedPath, ProbeSite, is_workgroup_barrier
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.prober import Prober
from difftest.bisection.executor.slots import branch_unless_wave, load_address, take_slot
from difftest.hazards.caches import coherent_load
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.trace.executed import Executed

_DAWDLE = 256  # passes of a loop


def lets_waves_through(prober: Prober, path: ProbedPath, barrier: Executed) -> bool:
    """False if it holds them, or cannot be tried. The row is the first visit to a barrier, or to its second half."""
    plan, is_split = prober.plan, prober.plan.target.split_barriers
    halves = filter(is_workgroup_barrier, path.rows[barrier.step :: -1])
    signals = (row.step for row in halves if facts_of(row.instruction).action is Action.SIGNAL)
    step = next(signals, -1) if is_split else barrier.step - 1
    site, after = path.site(step) if step >= 0 else None, path.site(barrier.step + 1)
    if not site or not after or any(each.cut_at(after._replace(visit=0)) <= each.cut_at(site) for each in prober.paths):
        return False
    if not (sides := prober.experiment(site, partial(_emit, barrier.pc, after.pc, is_split), alone=True)):
        return False
    ours, theirs = (side.reshape(plan.waves, -1, plan.lanes)[:, plan.start_rows + 1] for side in sides)
    return bool(((ours == 2) & (theirs == 1)).any())


def _emit(barrier: int, after: int, is_split: bool, code: Assembly, plan: Plan, site: ProbeSite) -> None:
    """A flag is in the first row after a slot's start. The second gets each flag plus 1, so 0 is a wave's silence."""
    slot, first_slot, counter = sgpr(0, 2), sgpr(2, 2), sgpr(4)
    offsets, data, lanes = vgpr(0), vgpr(1), vgpr(2)
    flag_offset = 4 * plan.lanes * plan.start_rows
    code.label("arrived 0")
    code.label("arrived 1")
    take_slot(code, plan, slot, counter)
    code.activate(-1)
    load_address(code, plan, first_slot, plan.carrier, slot, data)
    branch_unless_wave(code, plan, 0, "dawdle", (slot, first_slot))
    code.branch("raise")
    code.label("dawdle")
    code.begin_loop("pass", counter, _DAWDLE)
    code.end_loop("pass", counter, offsets)
    code.label("raise")
    code.lane_offsets(offsets)
    code.alu("v_add_u32", offsets, flag_offset, offsets)
    code.store_scalars([1], offsets, data, slot)
    if is_split:
        code("s_barrier_signal", src0=-1)
    code.branch(barrier)

    code.hook(after)
    code.lane_offsets(lanes)
    code.alu("v_min_u32", lanes, 4 * (plan.waves - 1), lanes)
    code.alu("v_mul_u32_u24", lanes, plan.slot_bytes // 4, lanes)
    code.alu("v_add_u32", lanes, flag_offset, lanes)
    code("global_load_dword", vdst=data, addr=lanes, saddr=first_slot, **coherent_load(plan.target))
    code.settle()
    code.alu("v_add_u32", data, 1, data)
    code.store_row(offsets, data, slot)
    code.label("end")
    code("s_endpgm")
