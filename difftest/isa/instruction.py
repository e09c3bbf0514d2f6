"""A decoded instruction, in terms that are the same on every target."""

from enum import Enum, IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    VGPR = 0
    AGPR = 1
    SGPR = 2  # any register of the scalar file, numbered as below
    INLINE = 3  # number is the operand code: 128 to 208 or 240 to 248
    LITERAL = 4  # number is the 32-bit word
    LITERAL64 = 5  # number is the 64-bit word
    SPECIAL = 6  # a read-only source; number is the operand code, as below


# The scalar file. M0 and NULL swapped their codes in gfx11; the decoder undoes that.
FLAT_SCRATCH = 102  # gfx9 only: later targets have ordinary SGPRs up to 105
VCC = 106
TTMP0 = 108
M0 = 124
NULL = 125
EXEC = 126

# Special sources.
FLAT_SCRATCH_BASE_LO = 230
FLAT_SCRATCH_BASE_HI = 231
SHARED_BASE = 235
SHARED_LIMIT = 236
PRIVATE_BASE = 237
PRIVATE_LIMIT = 238
VCCZ = 251
EXECZ = 252
SCC = 253

OP_SEL_BITS = {"src0": 1, "src1": 2, "src2": 4, "vdst": 8}


class IsaOperand(NamedTuple):
    kind: Kind
    number: int
    dwords: int = 1


class Family(Enum):
    """The group of encodings whose operands and modifiers mean the same."""

    SALU = "salu"  # SOP1, SOP2, SOPC, SOPK, SOPP
    SMEM = "smem"
    VALU = "valu"  # VOP1, VOP2, VOPC, VOP3
    PACKED = "packed"  # VOP3P, matrix instructions included
    DUAL = "dual"  # VOPD, VOPD3
    DS = "ds"
    FLAT = "flat"  # FLAT, GLOBAL, SCRATCH
    BUFFER = "buffer"  # MUBUF, MTBUF
    TENSOR = "tensor"
    GRAPHICS = "graphics"  # image, export and interpolation, which are never executed

    __hash__ = object.__hash__  # Enum's own is written in Python


class Variant(Enum):
    PLAIN = "plain"
    SDWA = "sdwa"
    DPP16 = "dpp16"
    DPP8 = "dpp8"

    __hash__ = object.__hash__


class Instruction(NamedTuple):
    """Operands go by role. One that is switched off (`off`, or a null `saddr`) is absent.

    | Family | Roles |
    |---|---|
    | SALU | sdst, src0, src1. A register that SOPK only reads, or the literal of `s_setreg_imm32_b32`, is src0 |
    | SMEM | sdst (loads) or data0 (stores, atomics), sbase, soffset |
    | VALU, PACKED | vdst, sdst (any scalar result), src0 to src2 in printed order, scale0, scale1 |
    | DS | vdst, addr, data0, data1 |
    | FLAT | vdst (the LDS address, for an async load), addr, data0, saddr |
    | BUFFER | vdst (loads) or data0 (stores, atomics), addr, rsrc, soffset |
    | TENSOR | group0 to group3 |

    An implied VCC is spelled out, as sdst or src2, and the literal of `v_fmamk` is src1. The accumulator of
    `v_fmac` is only vdst. A `v_cmpx` that writes nothing but EXEC has no sdst.

    `modifiers` holds every other field that is not zero, by LLVM's name for it: `simm16` (unsigned), `offset`
    (sign-extended where it is signed), `clamp`, `dpp_ctrl` and so on. `neg`, `abs`, `sext`, `neg_hi`, `op_sel` and
    `op_sel_hi` have bit i for source i; `op_sel` has bit 3 for vdst, and also holds the `.h` of true16 operands.
    `op_sel_hi` is there only for opcodes that have one. `simm16` is also the small immediate of `s_sendmsg_rtn`,
    `s_set_gpr_idx_on`, `s_atc_probe` and `s_prefetch`. Values are raw, so a reserved one (`dst_sel` 7) is passed on.
    """

    name: str  # LLVM's mnemonic without _e32, _e64, _sdwa or _dpp
    family: Family
    size: int  # bytes
    operands: dict[str, IsaOperand]
    modifiers: dict[str, int]
    variant: Variant = Variant.PLAIN
    halves: tuple["Instruction", ...] = ()  # of a dual instruction, each named as its single form: v_mov_b32
    encoding: str = ""  # the bit layout that it came in, such as vop3.dpp16; it never changes the meaning
