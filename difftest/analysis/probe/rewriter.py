"""Rewrites a kernel so that one workgroup's waves dump their state at a chosen visit to an instruction, and end.

The kernel's code stays where it is. One branch takes the place of the chosen instruction, and the descriptor leads
to a new prologue. That zeroes all registers and LDS, so that both sides have the same in those never written.
"""

from typing import NamedTuple

from difftest.analysis import mnemonics
from difftest.analysis.probe.assembly import Assembly, sgpr, vgpr
from difftest.analysis.probe.plan import Plan
from difftest.analysis.probe.space import Space
from difftest.codeobject.kernel import Kernel
from difftest.isa.instruction import EXEC, Kind, Operand
from difftest.isa.printer import branch_target
from difftest.machine.start import entry_pc
from difftest.state.records import SINK
from difftest.workload.model import Dim3

MARK = 42  # in the first word of a slot's start and of its last row
MOST_VISITS = 0xFFFE  # the count shares a register with the 16 high bits of an address
BORROWED_SGPRS = 4  # the first row of registers holds s0 to s3, then EXEC, SCC and MODE

_EXEC_LANE, _SCC_LANE, _MODE_LANE = BORROWED_SGPRS, BORROWED_SGPRS + 2, BORROWED_SGPRS + 3
_STASH_LANES = 30, 31
_NEVER = 0xFFFF << 16
_WHOLE_MODE = 31 << 11 | 1  # the operand of s_getreg
_FIRST_TEMPORARY = 64  # past any SGPR that a launch sets


class Site(NamedTuple):
    """A place in a wave's path, just before an instruction."""

    pc: int
    visit: int  # earlier executions of that instruction
    banks: int  # as `s_set_vgpr_msb` left them
    signalled: bool  # between the halves of a barrier
    scratch: Operand  # a VGPR that the dump overwrites before it is saved


class Scope(NamedTuple):
    workgroup: Dim3
    alone: bool  # the other workgroups end at once


def probed_kernel(plan: Plan, scope: Scope, site: Site | None, fence: Site | None = None) -> Kernel:
    """Without a site, the waves run to their end. At a `fence` they wait for their accesses and for one another."""
    kernel, code = plan.kernel, Assembly(plan.target, plan.lanes)
    code.raw(bytes(kernel.code_object.read(kernel.entry, entry_pc(kernel) - kernel.entry)))
    _prologue(code, plan, scope, site.visit if site else 0)
    hooks = {}
    if site:
        hooks[site.pc] = "count"
        _count(code, plan, site)
        _dump(code, plan, site)
    if fence:
        hooks[fence.pc] = "fence"
        _fence(code, kernel, fence)
    space = Space(kernel, plan.free, code.jump)
    address = space.allocate(code.size, site.pc if site else kernel.entry)
    changes = {address: code.link(address, space.first_hop)}
    changes |= {pc: code.jump(pc, space.first_hop(pc, address + code.labels[label])) for pc, label in hooks.items()}
    descriptor = plan.descriptor.with_entry(address - kernel.descriptor_address).with_every_sgpr()
    return kernel.patched(changes | space.changes, descriptor)


def _prologue(code: Assembly, plan: Plan, scope: Scope, visits: int) -> None:
    low, high, first, second, *saved_exec = (sgpr(_FIRST_TEMPORARY + nth) for nth in range(4 + plan.lanes // 32))
    slot, kernarg = sgpr(low.number, 2), sgpr(plan.kernarg_register, 2)
    offsets, data = vgpr(plan.start.id_vgprs), vgpr(plan.start.id_vgprs + 1)
    here = sgpr(_FIRST_TEMPORARY + 6, 2)
    if plan.reads_pc:
        code.alu("s_getpc_b64", here)
    _leave_unless_chosen(code, plan, scope, first)
    _wave_number(code, plan, first, second)
    code.alu("s_mul_i32", first, first, plan.slot_bytes)
    for half, register in enumerate((low, high)):
        code("s_load_dword", sdst=register, sbase=kernarg, offset=plan.carrier_offset + 4 * half)
    code.settle()
    for distance in first, plan.dumps_from_pointer % 2**32:
        code.alu("s_add_u32", low, low, distance)
        code.alu("s_addc_u32", high, high, 0 if distance is first else plan.dumps_from_pointer >> 32)
    for register, number in zip(saved_exec, plan.exec_registers, strict=True):
        code.alu("s_mov_b32", register, sgpr(number))
        code.alu("s_xor_b32", sgpr(number), register, -1)
    code.settle()
    for number in range(plan.start.id_vgprs):  # the lanes that a partial wave lacks
        code.alu("v_mov_b32", vgpr(number), 0)
    _activate(code, plan, -1)
    code.lane_offsets(offsets)
    code.alu("v_mov_b32", data, 0)
    words: list[Operand | int] = [MARK, *(sgpr(pair.number + half) for pair in (kernarg, here) for half in (0, 1))]
    for nth, word in enumerate([*words, *(offset + 4 * half for offset in plan.pointers for half in (0, 1))]):
        if nth >= len(words):
            code("s_load_dword", sdst=first, sbase=kernarg, offset=word)
            code.settle()
        code.alu("v_writelane_b32", data, word if nth < len(words) else first, nth % plan.lanes)
        if nth % plan.lanes == plan.lanes - 1 or nth == len(words) + 2 * len(plan.pointers) - 1:
            code.store_row(offsets, data, slot)
            code.settle()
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
        code.alu("v_accvgpr_write_b32", Operand(Kind.AGPR, number), 0)
    code.set_banks(0)
    for register, number in zip(saved_exec, plan.exec_registers, strict=True):
        code.alu("s_mov_b32", sgpr(number), register)
    code.alu("s_or_b32", high, high, visits << 16)
    code.label("stash")
    if plan.stash_in_lanes:
        _move_stash(code, plan, low, high, to_stash=True)
    else:  # the stash may be among these temporaries
        code.alu("s_mov_b32", sgpr(_FIRST_TEMPORARY - 1), high)
        code.alu("s_mov_b32", plan.stash[0], low)
        code.alu("s_mov_b32", plan.stash[1], sgpr(_FIRST_TEMPORARY - 1))
    for number in plan.sgprs:
        if number not in plan.launched and sgpr(number) not in plan.stash:
            code.alu("s_mov_b32", sgpr(number), 0)
    _set_scc(code, False)
    code.settle()
    code.branch(entry_pc(plan.kernel))

    code.label("others")
    if scope.alone:
        code("s_endpgm")
    else:
        code.alu("s_mov_b32", low, 0)
        code.alu("s_mov_b32", high, _NEVER)
        code.branch("stash")


def _leave_unless_chosen(code: Assembly, plan: Plan, scope: Scope, temporary: Operand) -> None:
    axes = zip(plan.start.id_places, scope.workgroup, plan.dispatch.workgroups, strict=True)
    for (register, shift), wanted, size in axes:
        if size > 1 and register != SINK:
            code.alu("s_lshr_b32", temporary, sgpr(register), shift)
            code.alu("s_and_b32", temporary, temporary, 2 ** (size - 1).bit_length() - 1)
            code("s_cmp_eq_u32", src0=temporary, src1=wanted)
            code.branch("others", "s_cbranch_scc0")


def _wave_number(code: Assembly, plan: Plan, result: Operand, temporary: Operand) -> None:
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


def _activate(code: Assembly, plan: Plan, lanes: int) -> None:
    for half, number in enumerate(plan.exec_registers):
        code.alu("s_mov_b32", sgpr(number), lanes >> 32 * half)
    code.settle()


def _set_scc(code: Assembly, value: bool) -> None:
    code("s_cmp_eq_u32", src0=0, src1=int(not value))


def _move_stash(code: Assembly, plan: Plan, low: Operand, high: Operand, to_stash: bool) -> None:
    for register, lane in zip((low, high), _STASH_LANES, strict=True):
        _move_lane(code, plan.stash[0], lane, register, to_stash)


def _move_lane(code: Assembly, vector: Operand, lane: int, scalar: Operand, to_lane: bool) -> None:
    if to_lane:
        code.alu("v_writelane_b32", vector, scalar, lane)
    else:
        code.alu("v_readlane_b32", scalar, vector, lane)


def _count(code: Assembly, plan: Plan, site: Site) -> None:
    """Counts a visit. SCC has no register to wait in, so there is a copy of this for each of its values."""
    code.label("count", site.banks)
    counter, borrowed = plan.stash[-1], [sgpr(0), sgpr(1)] * plan.stash_in_lanes
    if borrowed:
        code.settle()
        for register in borrowed:
            _move_lane(code, plan.stash[0], register.number, register, to_lane=True)
        counter = borrowed[1]
        _move_lane(code, plan.stash[0], _STASH_LANES[1], counter, to_lane=False)
    banks = 0 if borrowed else site.banks
    code.branch("count 1", "s_cbranch_scc1")
    for scc in 0, 1:
        code.label(f"count {scc}", banks)
        code.alu("s_sub_u32", counter, counter, 1 << 16)
        code.branch(f"dump {scc}", "s_cbranch_scc1")
        _set_scc(code, bool(scc))
        code.branch("resume")
    for scc in 0, 1:
        code.label(f"dump {scc}", banks)
        code.settle()
        if plan.mode_keeper:
            code("s_getreg_b32", sdst=plan.mode_keeper, simm16=_WHOLE_MODE)
            code.set_banks(0, always=True)
        code.alu("v_writelane_b32", site.scratch, scc, _SCC_LANE)
        code.branch("dump")
    code.label("resume", banks)
    if borrowed:
        _move_lane(code, plan.stash[0], _STASH_LANES[1], counter, to_lane=True)
        for register in borrowed:
            _move_lane(code, plan.stash[0], register.number, register, to_lane=False)
        code.set_banks(site.banks)
        code.settle()
    _displaced(code, plan.kernel, site.pc)
    code.branch(site.pc + plan.kernel.instruction_at(site.pc).size)


def _displaced(code: Assembly, kernel: Kernel, pc: int) -> None:
    instruction = kernel.instruction_at(pc)
    destination = branch_target(instruction, code.target, pc)
    if destination is None or instruction.operands:
        code.raw(bytes(kernel.code_object.read(pc, instruction.size)))
    else:
        code.branch(destination, instruction.name)


def _fence(code: Assembly, kernel: Kernel, fence: Site) -> None:
    """Comes after its instruction, unless that may go elsewhere. `signalled` is the state at the fence itself."""
    code.label("fence", fence.banks)
    instruction = kernel.instruction_at(fence.pc)
    leaves = mnemonics.is_transfer(instruction.name)
    if not leaves:
        _displaced(code, kernel, fence.pc)
    code.settle()
    code.barrier(fence.signalled)
    if fence.signalled:
        code("s_barrier_signal", src0=-1)
    if leaves:
        _displaced(code, kernel, fence.pc)
    code.branch(fence.pc + instruction.size)


def _dump(code: Assembly, plan: Plan, site: Site) -> None:
    code.label("dump")
    scratch, slot = site.scratch, sgpr(0, 2)
    low, high, first, second = map(sgpr, range(BORROWED_SGPRS))
    data, addresses = [vgpr(number) for number in range(3) if number != scratch.number][:2]
    for register in (first, second) if plan.stash_in_lanes else (low, high, first, second):
        _move_lane(code, scratch, register.number, register, to_lane=True)
    for number in plan.exec_registers:
        code.alu("s_mov_b32", first, sgpr(number))
        _move_lane(code, scratch, _EXEC_LANE + number - EXEC, first, to_lane=True)
    if plan.mode_keeper:
        _move_lane(code, scratch, _MODE_LANE, plan.mode_keeper, to_lane=True)
    elif plan.reads_mode:
        code.set_banks(site.banks)
        code("s_getreg_b32", sdst=first, simm16=_WHOLE_MODE)
        _move_lane(code, scratch, _MODE_LANE, first, to_lane=True)
    if plan.stash_in_lanes:
        _move_stash(code, plan, low, high, to_stash=False)
    else:
        code.alu("s_mov_b32", low, plan.stash[0])
        code.alu("s_mov_b32", high, plan.stash[1])
    code.alu("s_and_b32", high, high, 0xFFFF)
    code.alu("s_or_b32", first, low, high)
    code.branch("end", "s_cbranch_scc0")
    code.alu("s_add_u32", low, low, 4 * plan.lanes * plan.start_rows)
    code.alu("s_addc_u32", high, high, 0)

    # No VGPR is free for an address yet, so one lane of one stands aside while the first words go out singly.
    _activate(code, plan, 1)
    _move_lane(code, data, 0, first, to_lane=False)
    code.alu("v_mov_b32", data, 0)
    for lane in range(_MODE_LANE + 1):
        _move_lane(code, scratch, lane, second, to_lane=False)
        code.settle()
        code.alu("v_mov_b32", scratch, second)
        code("global_store_dword", addr=data, data0=scratch, saddr=slot, offset=4 * lane)
        code.settle()
    code.alu("v_mov_b32", data, first)

    _activate(code, plan, -1)
    code.lane_offsets(scratch)
    code.alu("v_add_u32", scratch, 4 * plan.lanes, scratch)
    for number in range(plan.vgprs):
        code.store_row(scratch, vgpr(number), slot)
    code.settle()
    for number in range(plan.agprs):
        code.store_register(scratch, Operand(Kind.AGPR, number), data, slot)
    for row in range(plan.scalar_rows):
        code.store_scalars(list(map(sgpr, plan.sgprs[row * plan.lanes :][: plan.lanes])), scratch, data, slot)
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
