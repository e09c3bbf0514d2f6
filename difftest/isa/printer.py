"""Instructions as the text that llvm-objdump 22 prints."""

from collections.abc import Mapping
from typing import NamedTuple

from difftest.isa.encodings.layout import role_of
from difftest.isa.instruction import OP_SEL_BITS, Family, Instruction, IsaOperand, Kind
from difftest.isa.opcodes import Opcode, form_of, load_table
from difftest.isa.registers import range_name
from difftest.isa.shape import OperandShape
from difftest.isa.syntax.constants import constant_text
from difftest.isa.syntax.immediates import IMMEDIATE_STYLES, signed16
from difftest.isa.syntax.modifiers import LISTS, SYNTAXES, WRAPPERS, ModifierContext
from difftest.isa.targets import Target
from difftest.isa.vgpr_banks import BANK_SIZE, vgpr_bank


def format_instruction(
    instruction: Instruction,
    target: Target,
    wave_size: int,
    *,
    pc: int = 0,
    labels: Mapping[int, str] | None = None,
    vgpr_msb: int = 0,
) -> str:
    """The text before llvm-objdump's comment. A graphics instruction is only named.

    Given `pc` and `labels` by address, a branch to a label shows its name. Given the state that `s_set_vgpr_msb` left,
    a VGPR above 255 shows its full number too.
    """
    if instruction.halves:
        halves = (format_instruction(half, target, wave_size, vgpr_msb=vgpr_msb) for half in instruction.halves)
        return " :: ".join(text.replace("v_", "v_dual_", 1) for text in halves)
    label = None
    if labels and (destination := branch_target(instruction, target, pc)) is not None:
        label = labels.get(destination)
    return _Printer(instruction, form_of(instruction, target), target, wave_size, label, vgpr_msb).text()


def branch_target(instruction: Instruction, target: Target, pc: int) -> int | None:
    """Where a relative branch or call at `pc` goes."""
    if instruction.family != Family.SALU:
        return None
    if all(operand.style != "branch" for operand in form_of(instruction, target).shape.operands):
        return None
    return (pc + 4 + 4 * signed16(instruction.modifiers.get("simm16", 0))) % 2**64


class _Printer(NamedTuple):
    instruction: Instruction
    form: Opcode
    target: Target
    wave_size: int
    label: str | None
    vgpr_msb: int

    def text(self) -> str:
        shape = self.form.shape
        operands = ", ".join(filter(None, map(self._operand, shape.operands)))
        if self.instruction.family == Family.TENSOR:
            operands = operands.removesuffix(", null, null")
        modifiers = (self._modifier(key, places) for key, places in shape.modifiers.items() if key not in WRAPPERS)
        return " ".join(filter(None, (self.form.name + shape.suffix, operands, *modifiers)))

    def _value(self, key: str) -> int:
        return self.instruction.modifiers.get(role_of(key), 0)

    def _modifier(self, key: str, places: str) -> str:
        value = self._value(key)
        if key not in LISTS:
            context = ModifierContext(self.instruction.modifiers, self.target, load_table(self.target.name))
            return SYNTAXES[key](value, context)
        usual = int(places.endswith("!"))
        entries = [0 if place == "-" else value >> int(place) & 1 for place in places.removesuffix("!")]
        return f"{LISTS[key]}:[{','.join(map(str, entries))}]" if any(entry != usual for entry in entries) else ""

    def _operand(self, shape: OperandShape) -> str:
        if not shape.dwords:
            syntax = IMMEDIATE_STYLES[shape.style]
            return self.label or syntax(self._value(shape.key), self.target, load_table(self.target.name))
        role, slot = role_of(shape.key), self.form.encoding.slots[shape.key]
        operand = self.instruction.operands.get(role)
        if self.instruction.family == Family.SMEM and role == "soffset" and "prefetch" not in self.form.name:
            return self._scalar_offset(operand)
        if operand is None or not slot.printed:
            return slot.absent_text
        if operand.kind == Kind.VGPR:
            text = self._vgpr(role, operand, shape.is_half)
        elif operand.kind in (Kind.SGPR, Kind.AGPR):
            text = range_name(operand, self.target)
        else:
            text = constant_text(
                operand, shape.at_wave_size(self.target.wave_sizes.index(self.wave_size)).style or "b32"
            )
        return self._wrapped(text, role[-1]) if role.startswith("src") else text

    def _vgpr(self, role: str, operand: IsaOperand, is_half: bool) -> str:
        halves, op_sel = self.form.shape.halves, self._value("op_sel")
        half = ""
        if is_half and (halves == "always" or (halves == "high" and op_sel)):
            half = ".h" if op_sel & OP_SEL_BITS[role] else ".l"
        text = range_name(operand, self.target) + half
        if bank := vgpr_bank(self.instruction, role, self.vgpr_msb):
            banked = operand._replace(number=operand.number + bank * BANK_SIZE)
            return f"{text} /*{range_name(banked, self.target)}{half}*/"
        return text

    def _wrapped(self, text: str, index: str) -> str:
        wrappers = {
            WRAPPERS[key]
            for key, places in self.form.shape.modifiers.items()
            if key in WRAPPERS and index in places and self._value(key) >> int(index) & 1
        }
        if "abs" in wrappers:
            text = f"|{text}|"
        if "neg" in wrappers:
            is_number = text[0] == "-" or text[0].isdigit()
            text = f"neg({text})" if is_number else f"-{text}"
        return f"sext({text})" if "sext" in wrappers else text

    def _scalar_offset(self, register: IsaOperand | None) -> str:
        """A scalar load's register and immediate offsets share one place."""
        offset = self._value("offset")
        omits_zero = self.target.omits_zero_offset or "offset" not in self.form.encoding.modifiers
        if register is None:
            return "null" if omits_zero and not offset else hex(offset)
        name = range_name(register, self.target)
        return name if omits_zero and not offset else f"{name} offset:{offset:#x}"
