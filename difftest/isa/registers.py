"""Register numbers: their operand codes, the ranges that exist, and their names."""

from difftest.isa.instruction import EXEC, FLAT_SCRATCH, M0, NULL, TTMP0, VCC, IsaOperand, Kind
from difftest.isa.targets import Target

NULL_CODE = M0  # since gfx11

_XNACK_MASK = 104
_PAIRS = {VCC: "vcc", EXEC: "exec", FLAT_SCRATCH: "flat_scratch", _XNACK_MASK: "xnack_mask"}
_PREFIXES = {Kind.VGPR: "v", Kind.AGPR: "a", Kind.SGPR: "s"}


def swap_m0_and_null(number: int, target: Target) -> int:
    """Turns a scalar operand code into a register number, and back."""
    return number ^ 1 if target.null_before_m0 and number in (M0, NULL) else number


def is_scalar_range(number: int, dwords: int, target: Target) -> bool:
    if number == NULL:
        return target.null_register
    if number % (4 if dwords > 2 else dwords):
        return False
    return number + dwords <= next(end for end in (VCC, TTMP0, M0, NULL, EXEC + 2) if number < end)


def register_name(kind: Kind, number: int, target: Target) -> str:
    """The name of one dword: v7, a0, s12, ttmp9, vcc_lo, exec_hi, m0."""
    return range_name(IsaOperand(kind, number), target)


def range_name(operand: IsaOperand, target: Target) -> str:
    kind, number, dwords = operand
    prefix = _PREFIXES[kind]
    if kind == Kind.SGPR:
        pair = _PAIRS.get(number & ~1) if number >= target.sgprs else None
        if pair and dwords <= 2:
            return pair if dwords == 2 else pair + ("_hi" if number & 1 else "_lo")
        if number >= M0:
            return "m0" if number == M0 else "null"
        if number >= TTMP0:
            prefix, number = "ttmp", number - TTMP0
    return f"{prefix}{number}" if dwords == 1 else f"{prefix}[{number}:{number + dwords - 1}]"
