"""What a probed kernel does before its own first instruction.

It fills all registers, scratch and LDS, so that both sides have the same in those never written. It notes the
addresses that it was given in its slot, and fills the stash.
"""

from typing import NamedTuple

from difftest.bisection.executor import scratch
from difftest.bisection.executor.assembly import Assembly, sgpr, vgpr
from difftest.bisection.executor.plan import MARK, Plan
from difftest.bisection.executor.stash import VISIT
from difftest.isa.instruction import TTMP0, IsaOperand, Kind
from difftest.machine.start import entry_pc
from difftest.state.records import SINK
from difftest.workload.model import Dim3

MOST_VISITS = 0xFFFE

_FIRST_TEMPORARY = 64  # past any SGPR that a launch sets
_PLACE_IN_CLUSTER = TTMP0 + 6  # four bits for each axis


class Scope(NamedTuple):
    workgroup: Dim3
    alone: bool  # the other workgroups end at once


def emit_prologue(code: Assembly, plan: Plan, scope: Scope, visits: int) -> None:
    low, high, first, second, *saved_exec = (sgpr(_FIRST_TEMPORARY + nth) for nth in range(4 + plan.lanes // 32))
    slot, here = sgpr(low.number, 2), sgpr(_FIRST_TEMPORARY + 6, 2)
    offsets, data = vgpr(plan.start.id_vgprs), vgpr(plan.start.id_vgprs + 1)
    if plan.reads_pc:
        code.raw(code.encoded("s_getpc_b64", sdst=here))  # with no wait before it, as its address gives the code's
    else:
        code.alu("s_mov_b64", here, sgpr(plan.kernarg_register, 2))  # any value that is defined
    _leave_unless_chosen(code, plan, scope, first)
    _wave_number(code, plan, first, second)
    code.alu("s_mul_i32", first, first, plan.slot_bytes)
    for half, register in enumerate((low, high)):
        _load_argument(code, plan, register, plan.carrier_offset + 4 * half)
    code.add_to_address(slot, first)
    code.add_to_address(slot, plan.dumps_from_pointer)
    for register, number in zip(saved_exec, plan.exec_registers, strict=True):
        code.alu("s_mov_b32", register, sgpr(number))
    code.invert_exec()
    for number in range(plan.start.id_vgprs):  # the lanes that a partial wave lacks
        code.alu("v_mov_b32", vgpr(number), 0)
    code.activate(-1)
    _note_addresses(code, plan, slot, here, first, (offsets, data))
    if plan.scratch_dwords:
        scratch.emit_fill(code, plan, _FIRST_TEMPORARY + 8, offsets, data, slot)
    if plan.lds_bytes:
        code.lane_offsets(offsets)
        code.alu("v_mov_b32", data, 0)
        code.begin_loop("zero", first, plan.lds_bytes // (4 * plan.lanes))
        code("ds_write_b32", addr=offsets, data0=data)
        code.end_loop("zero", first, offsets)
        code.settle()
        code.barrier()
    for number in range(plan.start.id_vgprs, plan.vgprs):
        code.alu("v_mov_b32", vgpr(number), 0)
    for number in range(plan.agprs):
        code.alu("v_accvgpr_write_b32", IsaOperand(Kind.AGPR, number), 0)
    code.set_banks(0)
    for register, number in zip(saved_exec, plan.exec_registers, strict=True):
        code.alu("s_mov_b32", sgpr(number), register)
    code.alu("s_or_b32", high, high, visits * VISIT)
    code.label("stash")
    plan.stash.fill(code, (low, high), data)
    for number in plan.sgprs:
        if number not in plan.launched and sgpr(number) not in plan.stash.registers:
            code.alu("s_mov_b32", sgpr(number), 0)
    code.set_scc(False)
    code.settle()
    code.branch(entry_pc(plan.kernel))

    code.label("others")
    if scope.alone:
        code("s_endpgm")
    else:
        code.alu("s_mov_b32", low, 0)
        code.alu("s_mov_b32", high, (MOST_VISITS + 1) * VISIT)
        code.branch("stash")


def _leave_unless_chosen(code: Assembly, plan: Plan, scope: Scope, temporary: IsaOperand) -> None:
    """In a launch of clusters, the registers of the workgroup's ids hold the cluster's."""
    axes = zip(plan.start.id_places, scope.workgroup, plan.dispatch.workgroups, plan.dispatch.cluster, strict=True)
    for axis, (place, index, size, cluster) in enumerate(axes):
        fields = (place, index // cluster, size // cluster), ((_PLACE_IN_CLUSTER, 4 * axis), index % cluster, cluster)
        for (register, shift), wanted, choices in fields:
            if choices > 1 and register != SINK:
                code.alu("s_lshr_b32", temporary, sgpr(register), shift)
                code.alu("s_and_b32", temporary, temporary, 2 ** (choices - 1).bit_length() - 1)
                code("s_cmp_eq_u32", src0=temporary, src1=wanted)
                code.branch("others", "s_cbranch_scc0")


def _wave_number(code: Assembly, plan: Plan, result: IsaOperand, temporary: IsaOperand) -> None:
    code.alu("s_mov_b32", result, 0)
    for axis, size in reversed(list(enumerate(plan.dispatch.workgroup_size))):
        if size > 1:
            packed = plan.target.packed_workitem_ids
            code.alu("v_readfirstlane_b32", temporary, vgpr(0 if packed else axis))
            code.alu("s_lshr_b32", temporary, temporary, 10 * axis * packed)
            code.alu("s_and_b32", temporary, temporary, 0x3FF)
            code.alu("s_mul_i32", result, result, size)
            code.alu("s_add_u32", result, result, temporary)
    code.alu("s_lshr_b32", result, result, plan.lanes.bit_length() - 1)


def _load_argument(code: Assembly, plan: Plan, result: IsaOperand, offset: int) -> None:
    code("s_load_dword", sdst=result, sbase=sgpr(plan.kernarg_register, 2), offset=offset)
    code.settle()


def _note_addresses(
    code: Assembly,
    plan: Plan,
    slot: IsaOperand,
    here: IsaOperand,
    temporary: IsaOperand,
    vectors: tuple[IsaOperand, IsaOperand],
) -> None:
    offsets, data = vectors
    code.lane_offsets(offsets)
    code.alu("v_mov_b32", data, 0)
    words: list[IsaOperand | int] = [MARK]
    words += (sgpr(number + half) for number in (plan.kernarg_register, here.number) for half in (0, 1))
    arguments = dict(enumerate((offset + 4 * half for offset in plan.pointers for half in (0, 1)), len(words)))
    for nth, word in enumerate([*words, *[temporary] * len(arguments)]):
        if nth in arguments:
            _load_argument(code, plan, temporary, arguments[nth])
        code.alu("v_writelane_b32", data, word, nth % plan.lanes)
        if nth % plan.lanes == plan.lanes - 1 or nth == max(arguments):
            code.store_row(offsets, data, slot)
            code.settle()
