"""Code with which a wave that has left the kernel finds its slot, and the buffers."""

from difftest.bisection.executor.assembly import Assembly, sgpr
from difftest.bisection.executor.plan import START_WORDS, Plan
from difftest.bisection.executor.stash import VISIT
from difftest.isa.instruction import IsaOperand


def take_slot(code: Assembly, plan: Plan, slot: IsaOperand, temporary: IsaOperand) -> None:
    """Moves its address from the open stash to a pair. A wave of another workgroup has none, and goes to `end`."""
    low, high = sgpr(slot.number), sgpr(slot.number + 1)
    code.alu("s_mov_b32", low, plan.stash.words[0])
    code.alu("s_and_b32", high, plan.stash.words[1], VISIT - 1)
    code.alu("s_or_b32", temporary, low, high)
    code.branch("end", "s_cbranch_scc0")


def load_address(
    code: Assembly, plan: Plan, result: IsaOperand, buffer: str, slot: IsaOperand, temporary: IsaOperand
) -> None:
    """Of the buffer's start, from the pointers that the prologue noted. `temporary` is a VGPR."""
    nth, pointer = next(item for item in enumerate(plan.pointers.values()) if item[1].buffer == buffer)
    for half in 0, 1:
        code.alu("v_mov_b32", temporary, 4 * (START_WORDS + 2 * nth + half))
        code("global_load_dword", vdst=temporary, addr=temporary, saddr=slot)
        code.settle()
        code.alu("v_readfirstlane_b32", sgpr(result.number + half), temporary)
    code.add_to_address(result, -pointer.offset)


def branch_unless_wave(code: Assembly, plan: Plan, wave: int, label: str, pairs: tuple[IsaOperand, IsaOperand]) -> None:
    """`pairs` hold the wave's slot and the carrier's address. The second is left at the slot of `wave`."""
    slot, carrier = pairs
    code.add_to_address(carrier, plan.dumps_start + wave * plan.slot_bytes)
    code("s_cmp_eq_u32", src0=sgpr(carrier.number), src1=sgpr(slot.number))
    code.branch(label, "s_cbranch_scc0")
