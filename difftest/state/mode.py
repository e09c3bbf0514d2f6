"""The MODE register. Code is translated anew for each value of the fields that change results."""

from difftest.jit.floats import BF16, F32, Float, Rounding

DX10_CLAMP = 1 << 8
IEEE = 1 << 9
FP16_OVERFLOW = 1 << 23
GPR_INDEXING = 1 << 27  # gfx9

FLOAT_FIELDS = 0xFF | DX10_CLAMP | IEEE | FP16_OVERFLOW
VGPR_MSB_SHIFT = 12  # gfx1250: two bits each for dst, src0, src1 and src2
VGPR_MSB = 0xFF << VGPR_MSB_SHIFT
TRANSLATED_FIELDS = FLOAT_FIELDS | VGPR_MSB | GPR_INDEXING


def _field_shift(kind: type[Float]) -> int:
    return 0 if kind is F32 else 2


def rounding_of(mode: int, kind: type[Float]) -> Rounding:
    return Rounding(mode >> _field_shift(kind) & 3)


def flushes_input(mode: int, kind: type[Float]) -> bool:
    return kind is not BF16 and not mode >> 4 + _field_shift(kind) & 1


def flushes_output(mode: int, kind: type[Float]) -> bool:
    return kind is not BF16 and not mode >> 4 + _field_shift(kind) & 2


def vgpr_msb_field(immediate: int) -> int:
    """What `s_set_vgpr_msb` puts in MODE. Its immediate has dst last, where MODE has it first."""
    return ((immediate & 0x3F) << 2 | immediate >> 6 & 3) << VGPR_MSB_SHIFT


def vgpr_msb_immediate(mode: int) -> int:
    field = mode >> VGPR_MSB_SHIFT & 0xFF
    return field >> 2 | (field & 3) << 6
