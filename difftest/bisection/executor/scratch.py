"""Spills hide a wrong value from a dump of registers, so each dword of scratch counts as one more vector register."""

import numpy as np

from difftest.analysis.taints import SCRATCH_PREFIX
from difftest.bisection.executor.assembly import Assembly, sgpr
from difftest.bisection.executor.plan import Plan
from difftest.isa.instruction import IsaOperand
from difftest.trace.arrays import mask_of
from difftest.trace.executed import Executed
from difftest.trace.row import Write

_FILLING = 0x3C5A3C5A  # not zeros, on which a store of zeros would leave no mark
_DESCRIPTOR_LANES = range(8, 12)  # of the first row of registers


def name_of(dword: int) -> str:
    return f"{SCRATCH_PREFIX}{4 * dword:#x}"


def with_scratch_as_registers(row: Executed, lanes: int) -> Executed:
    reads, writes = list(row.reads), dict(row.writes)
    for access in (access for access in row.memory if access.space == "scratch"):
        dwords = (access.addresses[:, None].astype(int) + np.arange(access.size)) // 4
        for dword in np.unique(dwords).tolist():
            if access.store:
                mask = mask_of(access.lanes[(dwords == dword).any(axis=1)])
                writes[name_of(dword)] = Write(mask, np.zeros(lanes, np.uint32))
            else:
                reads.append(name_of(dword))
    return row._replace(reads=reads, writes=writes) if row.memory else row


def emit_fill(
    code: Assembly, plan: Plan, scalars: int, offsets: IsaOperand, data: IsaOperand, slot: IsaOperand
) -> None:
    """Takes six SGPRs from `scalars` on. Where a descriptor leads to scratch, it goes in the row at `offsets`."""
    if not plan.target.architected_scratch:
        descriptor = [sgpr(scalars + nth) for nth in range(4)]
        for nth, register in enumerate(descriptor):
            code.alu("s_mov_b32", register, sgpr(nth))
        code.add_to_address(sgpr(scalars, 2), sgpr(plan.start.scratch_offset_register))
        code.store_scalars([*[0] * _DESCRIPTOR_LANES.start, *descriptor], offsets, data, slot)
    code.alu("v_mov_b32", data, _FILLING)
    _begin(code, plan, scalars, "fill scratch")
    _access(code, plan, scalars, "store", data0=data)
    code.end_loop("fill scratch", sgpr(scalars + 5), offsets)
    code.settle()


def emit_copy(
    code: Assembly, plan: Plan, scalars: int, offsets: IsaOperand, vectors: list[IsaOperand], slot: IsaOperand
) -> None:
    """To the rows from `offsets` on. `slot` is at the first row of registers."""
    data, addresses = vectors
    if not plan.target.architected_scratch:
        code.lane_offsets(addresses)
        code("global_load_dword", vdst=data, addr=addresses, saddr=slot)
        code.settle()
        code.read_lanes(data, _DESCRIPTOR_LANES, (sgpr(scalars + nth) for nth in range(4)))
    _begin(code, plan, scalars, "copy scratch")
    _access(code, plan, scalars, "load", vdst=data)
    code.settle()
    code("global_store_dword", addr=offsets, data0=data, saddr=slot)
    code.end_loop("copy scratch", sgpr(scalars + 5), offsets)


def _begin(code: Assembly, plan: Plan, scalars: int, label: str) -> None:
    code.alu("s_mov_b32", sgpr(scalars + 4), 0)
    code.begin_loop(label, sgpr(scalars + 5), plan.scratch_dwords)


def _access(code: Assembly, plan: Plan, scalars: int, kind: str, **data: IsaOperand) -> None:
    """Then moves on to the next dword. With a descriptor, the scalar offset counts the bytes of all lanes."""
    place = sgpr(scalars + 4)
    if plan.target.architected_scratch:
        code(f"scratch_{kind}_dword", saddr=place, **data)
    else:
        code(f"buffer_{kind}_dword", rsrc=sgpr(scalars, 4), soffset=place, **data)
    code.alu("s_add_u32", place, place, 4 if plan.target.architected_scratch else 4 * plan.lanes)
