"""MODE and the other hardware registers, messages, and clocks."""

from difftest.isa.instruction import M0
from difftest.isa.targets import Generation
from difftest.jit.control import when
from difftest.jit.values import U32, U64
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.assumptions import Assumption
from difftest.state.records import MODE_REGISTER
from difftest.state.step import Step

_MODE, _MEMORY_BASES, _SCHEDULING_MODE, _CLUSTER_STATUS = 1, 15, 26, 28
_DEALLOCATE_VGPRS = 3
_VSKIP = 1 << 28  # gfx9


def _selected(step: Step) -> tuple[int, int, int]:
    """The register, and the offset and mask of the field in it."""
    code = step.modifier("simm16")
    offset, width = code >> 6 & 31, (code >> 11) + 1
    return code & 63, offset, (1 << width) - 1 << offset & 0xFFFF_FFFF


def _set_mode(step: Step, mask: int, bits: U32) -> None:
    step.set_scalar(MODE_REGISTER, step.scalar(MODE_REGISTER) & ~mask | bits & mask)


@instruction("s_setreg_{b32,imm32_b32}", ends_block=True)
def set_register(step: Step) -> None:
    register, offset, mask = _selected(step)
    source = step.read("src0", U32)
    if register == _MODE:
        bits = source << offset
        if step.generation is Generation.GFX9:
            with when(bits & mask & _VSKIP != 0):
                step.refuse("MODE.VSKIP")
        if step.generation >= Generation.GFX125:  # any write to MODE also loads this field, unshifted
            mask, bits = mask | mode.VGPR_MSB, bits & ~mode.VGPR_MSB | source & mode.VGPR_MSB
        _set_mode(step, mask, bits)
    elif register != _SCHEDULING_MODE or step.generation < Generation.GFX12:
        step.unsupported(f"writing hardware register {register}")


@instruction("s_getreg_b32")
def get_register(step: Step) -> None:
    register, offset, mask = _selected(step)
    if register == _MODE:
        value = step.scalar(MODE_REGISTER)
    elif register == _MEMORY_BASES and step.generation < Generation.GFX12:
        value = U32.of(PRIVATE_APERTURE >> 48 | SHARED_APERTURE >> 32)
    elif register == _CLUSTER_STATUS and step.generation >= Generation.GFX125:
        value = (step.launch.workgroups_in_cluster > 1).to(U32) << 6 | step.workgroup.index << 21
    else:
        step.unsupported(f"reading hardware register {register}")
    step.write("sdst", (value & mask) >> offset)


@instruction("s_round_mode", "simm16", ends_block=True)
def set_rounding(step: Step) -> None:
    _set_mode(step, 0x0F, step.immediate("simm16"))


@instruction("s_denorm_mode", "simm16", ends_block=True)
def set_denormals(step: Step) -> None:
    _set_mode(step, 0xF0, step.immediate("simm16") << 4)


@instruction("s_set_vgpr_msb", "vgpr_msb")
def set_vgpr_msb(step: Step) -> None:
    """It comes too often to end a block, so the translator follows it too."""
    _set_mode(step, mode.VGPR_MSB, step.immediate("vgpr_msb"))


def _set_index_field(step: Step, mask: int, bits: U32) -> None:
    step.set_scalar(M0, step.scalar(M0) & ~mask | bits & mask)


@instruction("s_set_gpr_idx_idx")
def set_index(step: Step) -> None:
    _set_index_field(step, 0xFF, step.read("src0", U32))


@instruction("s_set_gpr_idx_mode", "simm16")
def set_indexed_operands(step: Step) -> None:
    _set_index_field(step, 0xF000, step.immediate("simm16") << 12)


@instruction("s_set_gpr_idx_on", "simm16", ends_block=True)
def start_indexing(step: Step) -> None:
    _set_index_field(step, 0xF0FF, step.immediate("simm16") << 12 | step.read("src0", U32) & 0xFF)
    _set_mode(step, mode.GPR_INDEXING, U32.of(-1))


@instruction("s_set_gpr_idx_off", ends_block=True)
def stop_indexing(step: Step) -> None:
    _set_mode(step, mode.GPR_INDEXING, U32.of(0))


@instruction("s_sendmsg")
def send_message(step: Step) -> None:
    message = step.modifier("simm16")
    if message != _DEALLOCATE_VGPRS or step.generation is Generation.GFX9:
        step.unsupported(f"message {message}")


@instruction("s_memtime s_memrealtime s_get_shader_cycles_u64")
def read_clock(step: Step) -> None:
    """Our clock is the wave's instruction count, which never runs backwards and is the same in every run."""
    step.assume(Assumption.CLOCK)
    step.write("sdst", U64.of(step.wave.steps))
