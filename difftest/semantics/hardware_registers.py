"""MODE and the other hardware registers, messages, and clocks."""

from difftest.isa.instruction import EXEC, M0, VCC
from difftest.isa.opcodes import load_table
from difftest.jit.control import when
from difftest.jit.values import U32, U64, UNSIGNED
from difftest.semantics.facts import Action, Implicit, Pipe, Queue
from difftest.semantics.registry import instruction
from difftest.state import mode
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.assumptions import Assumption
from difftest.state.records import MODE_REGISTER
from difftest.state.step import WaveStep

_EXECZ_BIT, _VCCZ_BIT = 9, 10  # of STATUS
_VSKIP = 1 << 28  # of MODE on gfx9

_INTERRUPT, DEALLOCATE_VGPRS, _GET_REAL_TIME, _GET_ENGINE_ID = 1, 3, 131, 135  # messages


def _selected(step: WaveStep) -> tuple[str, int, int]:
    """The register, by LLVM's name for it on this target, and the offset and mask of the field in it."""
    code = step.modifier("simm16")
    name = load_table(step.target.name)["hwreg"].get(code & 63, str(code & 63))
    offset, width = code >> 6 & 31, (code >> 11) + 1
    return name.removeprefix("HW_REG_").removeprefix("WAVE_"), offset, (1 << width) - 1 << offset & 0xFFFF_FFFF


def _set_mode(step: WaveStep, mask: int, bits: U32) -> None:
    step.set_scalar(MODE_REGISTER, step.scalar(MODE_REGISTER) & ~mask | bits & mask)


@instruction("s_setreg_{b32,imm32_b32}", ends_block=True, writes=Implicit.MODE | Implicit.HARDWARE_REGISTER)
def set_register(step: WaveStep) -> None:
    register, offset, mask = _selected(step)
    source = step.read("src0", U32)
    if register == "MODE":
        bits = source << offset
        if step.target.vector_skipping:
            with when(bits & mask & _VSKIP != 0):
                step.refuse("MODE.VSKIP")
        if step.target.vgpr_banks:  # any write to MODE also loads this field, unshifted
            mask, bits = mask | mode.VGPR_MSB, bits & ~mode.VGPR_MSB | source & mode.VGPR_MSB
        _set_mode(step, mask, bits)
    elif register.startswith("FLAT_SCR") and not step.target.architected_scratch:
        pass  # each wave has its own scratch, wherever the kernel says that it lies
    elif register != "SCHED_MODE":
        step.unsupported(f"writing hardware register {register}")


def _clock(step: WaveStep) -> U64:
    """Our clock is the wave's instruction count, which never runs backwards and is the same in every run."""
    step.assume(Assumption.CLOCK)
    return step.wave.steps


def _identity(step: WaveStep, value: U32 | int = 0) -> U32:
    """Each workgroup seems to be alone on the first compute unit."""
    step.assume(Assumption.CLOCK)
    return U32.of(value)


def _status(step: WaveStep, mask: int) -> U32:
    """The fields that follow from the wave's registers. The rest depend on the driver, and read as 0."""
    fields = {_EXECZ_BIT: step.scalar_mask(EXEC) == 0, _VCCZ_BIT: step.scalar_mask(VCC) == 0}
    if step.target.scc_in_status:
        fields[0] = step.scc
    if mask & ~sum(1 << bit for bit in fields):
        step.assume(Assumption.STATUS)
    return sum((holds.to(U32) << bit for bit, holds in fields.items()), U32.of(0))


def _register_value(step: WaveStep, register: str, mask: int) -> U32:
    match register:
        case "MODE":
            return step.scalar(MODE_REGISTER)
        case "STATUS":
            return _status(step, mask)
        case "HW_ID" | "HW_ID1":
            return _identity(step, step.wave.index)
        case "XCC_ID" | "HW_ID2":
            return _identity(step)
        case "SH_MEM_BASES":
            return U32.of(PRIVATE_APERTURE >> 48 | SHARED_APERTURE >> 32)
        case "SHADER_CYCLES":
            return _clock(step).to(U32).field(0, 20)
        case "SHADER_CYCLES_LO" | "SHADER_CYCLES_HI":
            return (_clock(step) >> 32 * register.endswith("HI")).to(U32)
        case "IB_STS2" if step.target.clusters:
            return (step.launch.workgroups_in_cluster > 1).to(U32) << 6 | step.workgroup.index << 21
    step.unsupported(f"reading hardware register {register}")


@instruction("s_getreg_b32", reads=Implicit.HARDWARE_REGISTER | Implicit.CLOCK)
def get_register(step: WaveStep) -> None:
    register, offset, mask = _selected(step)
    step.write("sdst", (_register_value(step, register, mask) & mask) >> offset)


@instruction("s_setvskip", writes=Implicit.MODE)
def set_vector_skipping(step: WaveStep) -> None:
    with when(step.read("src0", U32).bit(step.read("src1", U32))):
        step.refuse("MODE.VSKIP")


@instruction("s_round_mode", "simm16", ends_block=True, writes=Implicit.MODE)
def set_rounding(step: WaveStep) -> None:
    _set_mode(step, 0x0F, step.immediate("simm16"))


@instruction("s_denorm_mode", "simm16", ends_block=True, writes=Implicit.MODE, quirk="denormals")
def set_denormals(step: WaveStep) -> None:
    _set_mode(step, 0xF0, step.immediate("simm16") << 4)


@instruction("s_set_vgpr_msb", "vgpr_msb", action=Action.SET_BANKS, writes=Implicit.MODE)
def set_vgpr_msb(step: WaveStep) -> None:
    """It comes too often to end a block, so the translator follows it too."""
    _set_mode(step, mode.VGPR_MSB, step.immediate("vgpr_msb"))


def _set_index_field(step: WaveStep, mask: int, bits: U32) -> None:
    step.set_scalar(M0, step.scalar(M0) & ~mask | bits & mask)


@instruction("s_set_gpr_idx_idx", writes=Implicit.M0)
def set_index(step: WaveStep) -> None:
    _set_index_field(step, 0xFF, step.read("src0", U32))


@instruction("s_set_gpr_idx_mode", "simm16", writes=Implicit.M0)
def set_indexed_operands(step: WaveStep) -> None:
    _set_index_field(step, 0xF000, step.immediate("simm16") << 12)


@instruction("s_set_gpr_idx_on", "simm16", ends_block=True, writes=Implicit.M0 | Implicit.MODE)
def start_indexing(step: WaveStep) -> None:
    _set_index_field(step, 0xF0FF, step.immediate("simm16") << 12 | step.read("src0", U32) & 0xFF)
    _set_mode(step, mode.GPR_INDEXING, U32.of(-1))


@instruction("s_set_gpr_idx_off", ends_block=True, writes=Implicit.MODE)
def stop_indexing(step: WaveStep) -> None:
    _set_mode(step, mode.GPR_INDEXING, U32.of(0))


@instruction("s_sendmsg", action=Action.MESSAGE, samples_m0=True)
def send_message(step: WaveStep) -> None:
    message = step.modifier("simm16")
    if message == _INTERRUPT:  # the wave does not wait for an answer
        step.assume(Assumption.INTERRUPT)
    elif message != DEALLOCATE_VGPRS or step.target.message_operations:
        step.unsupported(f"message {message}")


@instruction("s_sendmsg_rtn_{b32,b64}", reads=Implicit.CLOCK, queue=Queue.SCALAR)
def ask(step: WaveStep) -> None:
    message = step.modifier("simm16")
    if message not in (_GET_REAL_TIME, _GET_ENGINE_ID):
        step.unsupported(f"message {message}")
    answer = _clock(step) if message == _GET_REAL_TIME else _identity(step)
    step.write("sdst", answer.to(UNSIGNED[32 * step.dwords("sdst")]))


@instruction("s_memtime s_memrealtime", pipe=Pipe.SMEM, reads=Implicit.CLOCK, space=None)
@instruction("s_get_shader_cycles_u64", reads=Implicit.CLOCK)
def read_clock(step: WaveStep) -> None:
    step.write("sdst", _clock(step))
