"""MODE and the other hardware registers, messages, and clocks."""

from difftest.isa.instruction import EXEC, M0, VCC
from difftest.isa.targets import Generation
from difftest.jit.control import when
from difftest.jit.values import U32, U64, UNSIGNED
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.assumptions import Assumption
from difftest.state.records import MODE_REGISTER
from difftest.state.step import Step

# Hardware registers.
_MODE, _STATUS, _MEMORY_BASES, _SCHEDULING_MODE, _CLUSTER_STATUS, _CYCLES, _CYCLES_HIGH = 1, 2, 15, 26, 28, 29, 30
_GFX9_WAVE_ID, _GFX9_CHIPLET_ID, _WAVE_ID, _QUEUE_ID = 4, 20, 23, 24
_EXECZ_BIT, _VCCZ_BIT = 9, 10  # of STATUS
_VSKIP = 1 << 28  # of MODE on gfx9

# Messages.
_INTERRUPT, _DEALLOCATE_VGPRS, _GET_REAL_TIME, _GET_ENGINE_ID = 1, 3, 131, 135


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


def _clock(step: Step) -> U64:
    """Our clock is the wave's instruction count, which never runs backwards and is the same in every run."""
    step.assume(Assumption.CLOCK)
    return step.wave.steps


def _identity(step: Step, value: U32 | int = 0) -> U32:
    """Each workgroup seems to be alone on the first compute unit."""
    step.assume(Assumption.CLOCK)
    return U32.of(value)


def _status(step: Step, mask: int) -> U32:
    """The fields that follow from the wave's registers. The rest depend on the driver, and read as 0."""
    fields = {_EXECZ_BIT: step.scalar_mask(EXEC) == 0, _VCCZ_BIT: step.scalar_mask(VCC) == 0}
    if step.generation < Generation.GFX12:
        fields[0] = step.scc
    if mask & ~sum(1 << bit for bit in fields):
        step.assume(Assumption.STATUS)
    return sum((holds.to(U32) << bit for bit, holds in fields.items()), U32.of(0))


def _register_value(step: Step, register: int, mask: int) -> U32:
    is_gfx9 = step.generation is Generation.GFX9
    if register == _MODE:
        return step.scalar(MODE_REGISTER)
    if register == _STATUS:
        return _status(step, mask)
    if register == (_GFX9_WAVE_ID if is_gfx9 else _WAVE_ID):
        return _identity(step, step.wave.index)
    if register == (_GFX9_CHIPLET_ID if is_gfx9 else _QUEUE_ID):
        return _identity(step)
    if register == _MEMORY_BASES and step.generation < Generation.GFX12:
        return U32.of(PRIVATE_APERTURE >> 48 | SHARED_APERTURE >> 32)
    if register == _CYCLES and step.generation is Generation.GFX11:
        return _clock(step).to(U32).field(0, 20)
    if register in (_CYCLES, _CYCLES_HIGH) and step.generation >= Generation.GFX12:
        return (_clock(step) >> 32 * (register - _CYCLES)).to(U32)
    if register == _CLUSTER_STATUS and step.generation >= Generation.GFX125:
        return (step.launch.workgroups_in_cluster > 1).to(U32) << 6 | step.workgroup.index << 21
    step.unsupported(f"reading hardware register {register}")


@instruction("s_getreg_b32")
def get_register(step: Step) -> None:
    register, offset, mask = _selected(step)
    step.write("sdst", (_register_value(step, register, mask) & mask) >> offset)


@instruction("s_setvskip")
def set_vector_skipping(step: Step) -> None:
    with when(step.read("src0", U32).bit(step.read("src1", U32))):
        step.refuse("MODE.VSKIP")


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
    if message == _INTERRUPT:  # the wave does not wait for an answer
        step.assume(Assumption.INTERRUPT)
    elif message != _DEALLOCATE_VGPRS or step.generation is Generation.GFX9:
        step.unsupported(f"message {message}")


@instruction("s_sendmsg_rtn_{b32,b64}")
def ask(step: Step) -> None:
    message = step.modifier("simm16")
    if message not in (_GET_REAL_TIME, _GET_ENGINE_ID):
        step.unsupported(f"message {message}")
    answer = _clock(step) if message == _GET_REAL_TIME else _identity(step)
    step.write("sdst", answer.to(UNSIGNED[32 * step.dwords("sdst")]))


@instruction("s_memtime s_memrealtime s_get_shader_cycles_u64")
def read_clock(step: Step) -> None:
    step.write("sdst", _clock(step))
