"""Moves, swaps and choices, with registers named outright or relative to M0."""

from typing import Any

from difftest.isa.instruction import M0
from difftest.jit.floats import F16, F32
from difftest.jit.values import U16, U32, Bool, N, select
from difftest.semantics.alu import modifiers
from difftest.semantics.alu.operands import scalar, vector, with_half
from difftest.semantics.facts import Action, Implicit, Lanes
from difftest.semantics.registry import instruction
from difftest.state.step import WaveStep

SWAPS: dict[str, Any] = {"reads": Implicit.DESTINATION, "writes": Implicit.SOURCE}


def _displace_source(step: WaveStep) -> None:
    step.displace("src0", step.scalar(M0))


def _displace_destination(step: WaveStep) -> None:
    step.displace("vdst" if step.has("vdst") else "sdst", step.scalar(M0))


def _displace_both(step: WaveStep) -> None:
    _displace_source(step)
    _displace_destination(step)


def _displace_apart(step: WaveStep) -> None:
    step.displace("src0", step.scalar(M0).field(0, 10))
    step.displace("vdst" if step.has("vdst") else "sdst", step.scalar(M0).field(16, 10))


@vector("v_mov_b64 v_accvgpr_mov_b32")
@scalar("s_mov_{b32,b64}", lanes=Lanes.BITS)
@scalar("s_movrels_{b32,b64}", samples_m0=True, prepare=_displace_source)
@scalar("s_movreld_{b32,b64}", samples_m0=True, prepare=_displace_destination)
@scalar("s_movrelsd_2_b32", prepare=_displace_apart)
def move(value: N) -> N:
    return value


@vector("v_mov_b32", denormals="keep")
@vector("v_movrels_b32", denormals="keep", prepare=_displace_source)
@vector("v_movreld_b32", denormals="keep", prepare=_displace_destination)
@vector("v_movrelsd_b32", denormals="keep", prepare=_displace_both)
@vector("v_movrelsd_2_b32", denormals="keep", prepare=_displace_apart)
def move_signed(value: F32) -> U32:
    """A float, because it takes `neg` and `abs`."""
    return value.view(U32)


@vector("v_mov_b16")
def move_half(value: U16, *, step: WaveStep) -> U16:
    """It takes `neg` and `abs` too, but the inline constants of an integer."""
    return modifiers.signed(step, 0, value.view(F16)).view(U16)


@instruction("v_accvgpr_{read,write}_b32")
def move_accumulator(step: WaveStep) -> None:
    step.modifier("op_sel_hi")  # these are encoded as packed instructions, and are not
    step.write("vdst", step.read("src0", U32))


@instruction("v_pk_mov_b32")
def move_pair(step: WaveStep) -> None:
    step.modifier("op_sel_hi")
    step.write_dwords("vdst", [step.read(f"src{half}", U32, step.flag("op_sel", half)) for half in range(2)])


@instruction("v_swap_b32", **SWAPS)
def swap(step: WaveStep) -> None:
    first, second = step.read("vdst", U32), step.read("src0", U32)
    step.write("vdst", second)
    step.write("src0", first)


@instruction("v_swaprel_b32", reads=Implicit.DESTINATION | Implicit.M0, writes=Implicit.SOURCE, indexes=True)
def swap_relative(step: WaveStep) -> None:
    _displace_apart(step)
    swap(step)


@instruction("v_swap_b16", **SWAPS)
def swap_halves(step: WaveStep) -> None:
    is_high = {"vdst": step.flag("op_sel", 3), "src0": step.flag("op_sel", 0)}
    values = [step.read(role, U16, high=high) for role, high in is_high.items()]
    for (role, high), value in zip(is_high.items(), reversed(values), strict=True):
        step.write(role, with_half(step.read(role, U32), value, high))


@scalar("s_cmov_{b32,b64}")
def move_if(value: N, condition: Bool, old: N) -> N:
    return select(condition, value, old)


@scalar("s_cselect_{b32,b64}", lanes=Lanes.BITS)
def choose(if_set: N, if_clear: N, condition: Bool) -> N:
    return select(condition, if_set, if_clear)


@vector("v_cndmask_b32", action=Action.SELECT, denormals="keep")
def choose_by_lane(if_clear: F32, if_set: F32, condition: Bool) -> U32:
    return select(condition, if_set.view(U32), if_clear.view(U32))


@vector("v_cndmask_b16", action=Action.SELECT, denormals="keep")
def choose_half_by_lane(if_clear: F16, if_set: F16, condition: Bool) -> U16:
    return select(condition, if_set.view(U16), if_clear.view(U16))
