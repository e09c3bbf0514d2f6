"""The code with which a wave saves its registers, scratch and LDS in its slot, and ends."""

from difftest.bisection.executor.assembly import Assembly, sgpr, vgpr
from difftest.bisection.executor.paths import ProbeSite
from difftest.bisection.executor.plan import MARK, Plan
from difftest.bisection.executor.scratch import emit_copy
from difftest.bisection.executor.slots import take_slot
from difftest.isa.instruction import IsaOperand, Kind

BORROWED_SGPRS = 4  # the first row of registers holds s0 to s3, then EXEC, SCC and MODE

_EXEC_LANE, _SCC_LANE, _MODE_LANE = BORROWED_SGPRS, BORROWED_SGPRS + 2, BORROWED_SGPRS + 3


def emit_dump(code: Assembly, plan: Plan, site: ProbeSite) -> None:
    for scc in 0, 1:
        code.label(f"arrived {scc}")
        code.settle()
        if plan.mode_keeper:
            code.read_mode(plan.mode_keeper)
            code.set_banks(0, always=True)
        code.alu("v_writelane_b32", site.scratch, scc, _SCC_LANE)
        code.branch("dump")
    code.label("dump")
    scratch, slot = site.scratch, sgpr(0, 2)
    *_, first, second = borrowed = list(map(sgpr, range(BORROWED_SGPRS)))
    data, addresses = [vgpr(number) for number in range(3) if number != scratch.number][:2]
    for register in borrowed:
        if register not in plan.stash.words:  # which the stash has put in those lanes itself
            code.alu("v_writelane_b32", scratch, register, register.number)
    for lane, number in enumerate(plan.exec_registers, _EXEC_LANE):
        code.alu("s_mov_b32", first, sgpr(number))
        code.alu("v_writelane_b32", scratch, first, lane)
    if plan.mode_keeper:
        code.alu("v_writelane_b32", scratch, plan.mode_keeper, _MODE_LANE)
    elif plan.reads_mode:
        code.set_banks(site.banks)
        code.read_mode(first)
        code.alu("v_writelane_b32", scratch, first, _MODE_LANE)
    take_slot(code, plan, slot, first)
    code.add_to_address(slot, 4 * plan.lanes * plan.start_rows)

    # No VGPR is free for an address yet, so one lane of one stands aside while the first words go out singly.
    code.activate(1)
    code.alu("v_readlane_b32", first, data, 0)
    code.alu("v_mov_b32", data, 0)
    for lane in range(_MODE_LANE + 1):
        code.alu("v_readlane_b32", second, scratch, lane)
        code.settle()
        code.alu("v_mov_b32", scratch, second)
        code("global_store_dword", addr=data, data0=scratch, saddr=slot, offset=4 * lane)
        code.settle()
    code.alu("v_mov_b32", data, first)

    code.activate(-1)
    code.lane_offsets(scratch)
    code.alu("v_add_u32", scratch, 4 * plan.lanes, scratch)
    for number in range(plan.vgprs):
        code.store_row(scratch, vgpr(number), slot)
    code.settle()
    for number in range(plan.agprs):
        code.store_register(scratch, IsaOperand(Kind.AGPR, number), data, slot)
    for row in range(plan.scalar_rows):
        code.store_scalars(list(map(sgpr, plan.sgprs[row * plan.lanes :][: plan.lanes])), scratch, data, slot)
    if plan.scratch_dwords:
        emit_copy(code, plan, BORROWED_SGPRS, scratch, [data, addresses], slot)
    if plan.lds_bytes:
        code.barrier(site.signalled)
        code.lane_offsets(addresses)
        code.begin_loop("copy", first, plan.lds_bytes // (4 * plan.lanes))
        code("ds_read_b32", vdst=data, addr=addresses)
        code.settle()
        code.store_row(scratch, data, slot)
        code.end_loop("copy", first, addresses)
    code.store_scalars([MARK], scratch, data, slot)
    code.label("end")
    code("s_endpgm")
