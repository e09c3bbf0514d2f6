"""Turns instructions back into machine code, through the layouts that the decoder reads."""

from difftest.isa.decoder import UndecodableError, decode, modifier_fields
from difftest.isa.encodings.layout import AGPR_CODE, HIGH_HALF, LITERAL64_CODE, LITERAL_CODE, VGPR_CODE, role_of
from difftest.isa.instruction import OP_SEL_BITS, Instruction, IsaOperand, Kind
from difftest.isa.opcodes import form_of
from difftest.isa.registers import swap_m0_and_null
from difftest.isa.targets import Target

_LITERAL_CODES = {Kind.LITERAL: LITERAL_CODE, Kind.LITERAL64: LITERAL64_CODE}
_FIRST_CODES = {Kind.VGPR: VGPR_CODE, Kind.AGPR: AGPR_CODE}


def encode(instruction: Instruction, target: Target, wave_size: int) -> bytes:
    """The bytes that decode to exactly this instruction. Raises ValueError if its encoding cannot express it."""
    word = 0
    for part in instruction.halves or (instruction,):
        word |= _word(part, target)
    try:
        code = word.to_bytes(instruction.size, "little")
        if decode(code, 0, target, wave_size) == instruction:
            return code
    except (OverflowError, UndecodableError):
        pass
    raise ValueError(f"the encoding {instruction.encoding} of {target.name} cannot express {instruction}")


def _word(instruction: Instruction, target: Target) -> int:
    form = form_of(instruction, target)
    encoding = form.encoding
    word = encoding.match | encoding.opcode.write(form.opcode) | form.shape.filler
    for name, bits, mask in modifier_fields(form):
        word |= bits.write(instruction.modifiers.get(name, 0)) & mask
    for shape in form.shape.operands:
        if not shape.dwords:
            continue
        role, slot = role_of(shape.key), encoding.slots[shape.key]
        operand = instruction.operands.get(role)
        if operand is None:
            word |= slot.write(None)
            continue
        is_high = slot.has_halves and instruction.modifiers.get("op_sel", 0) & OP_SEL_BITS[role]
        word |= slot.write(_code(operand, target) + (HIGH_HALF if is_high else 0))
        if operand.kind in _LITERAL_CODES:
            word |= operand.number << 8 * encoding.size
    return word


def _code(operand: IsaOperand, target: Target) -> int:
    if operand.kind == Kind.SGPR:
        return swap_m0_and_null(operand.number, target)
    return _LITERAL_CODES.get(operand.kind) or _FIRST_CODES.get(operand.kind, 0) + operand.number
