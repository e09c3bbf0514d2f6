"""Which two bits of the state that `s_set_vgpr_msb` sets extend each VGPR operand beyond 255."""

from difftest.isa.instruction import Family, Instruction

BANK_SIZE = 256

_SRC0, _SRC1, _SRC2, _DST = 0, 2, 4, 6
_ALU = {"src0": _SRC0, "src1": _SRC1, "src2": _SRC2, "vdst": _DST}
_SHIFTS = {
    Family.VALU: _ALU,
    Family.PACKED: _ALU,
    Family.DS: {"addr": _SRC0, "data0": _SRC1, "data1": _SRC2, "vdst": _DST},
    Family.FLAT: {"addr": _SRC0, "data0": _SRC1, "vdst": _DST},
    Family.BUFFER: {"addr": _SRC0, "data0": _DST, "vdst": _DST},
}


def vgpr_bank(instruction: Instruction, role: str, vgpr_msb: int) -> int:
    shift = _SHIFTS.get(instruction.family, {}).get(role)
    return 0 if shift is None else vgpr_msb >> shift & 3
