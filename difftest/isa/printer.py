"""Instructions as the text that llvm-objdump 22 prints."""

from collections.abc import Mapping

from difftest.isa.encodings.layout import role_of
from difftest.isa.instruction import OP_SEL_BITS, Family, Instruction, Kind, Operand
from difftest.isa.opcodes import Form, form_of, load_table
from difftest.isa.registers import range_name
from difftest.isa.shape import OperandShape
from difftest.isa.syntax.constants import constant_text
from difftest.isa.syntax.immediates import IMMEDIATE_STYLES, signed16
from difftest.isa.syntax.modifiers import LISTS, SYNTAXES, WRAPPERS, Context
from difftest.isa.targets import Generation, Target

_REGISTER_KINDS = (Kind.VGPR, Kind.AGPR, Kind.SGPR)


def format_instruction(
    instruction: Instruction,
    target: Target,
    wave_size: int,
    *,
    pc: int = 0,
    labels: Mapping[int, str] | None = None,
) -> str:
    """Given `pc` and `labels` by address, a branch to a label shows its name. A graphics instruction is only named.

    The operands already have the widths of their `wave_size`.
    """
    if instruction.halves:
        halves = (format_instruction(half, target, wave_size) for half in instruction.halves)
        return " :: ".join(text.replace("v_", "v_dual_", 1) for text in halves)
    form = form_of(instruction, target)
    destination = branch_target(instruction, target, pc) if labels else None
    return format_form(
        form, instruction, target, labels.get(destination) if labels and destination is not None else None
    )


def branch_target(instruction: Instruction, target: Target, pc: int) -> int | None:
    """Where a relative branch or call at `pc` goes."""
    if instruction.family != Family.SALU:
        return None
    if all(operand.style != "branch" for operand in form_of(instruction, target).shape.operands):
        return None
    return (pc + 4 + 4 * signed16(instruction.modifiers.get("simm16", 0))) % 2**64


def format_form(form: Form, instruction: Instruction, target: Target, label: str | None = None) -> str:
    context = Context(instruction.modifiers, target.generation, load_table(target.name))
    operands = []
    for shape in form.shape.operands:
        if shape.dwords:
            operands.append(_operand(shape, form, instruction, target))
        elif label is not None:
            operands.append(label)
        else:
            value = instruction.modifiers.get(shape.key, 0)
            operands.append(IMMEDIATE_STYLES[shape.style](value, target.generation, context.table))
    parts = [form.name + form.shape.suffix, ", ".join(filter(None, operands))]
    for key, places in form.shape.modifiers.items():
        value = instruction.modifiers.get(role_of(key), 0)
        if key in LISTS:
            parts.append(_list(LISTS[key], value, places))
        elif key not in WRAPPERS:
            parts.append(SYNTAXES[key](value, context))
    return " ".join(filter(None, parts))


def _list(name: str, value: int, places: str) -> str:
    """A list is left out if every entry is 0, or 1 where its places end with `!`."""
    usual = int(places.endswith("!"))
    entries = [0 if place == "-" else value >> int(place) & 1 for place in places.removesuffix("!")]
    return f"{name}:[{','.join(map(str, entries))}]" if any(entry != usual for entry in entries) else ""


def _operand(shape: OperandShape, form: Form, instruction: Instruction, target: Target) -> str:
    role, slot = role_of(shape.key), form.encoding.slots[shape.key]
    operand = instruction.operands.get(role)
    if instruction.family == Family.SMEM and role == "soffset" and "prefetch" not in form.name:
        return _scalar_offset(operand, form, instruction, target)
    if operand is None or not slot.printed:
        return slot.absent_text
    text = (
        range_name(operand, target) if operand.kind in _REGISTER_KINDS else constant_text(operand, shape.style or "b32")
    )
    if shape.is_half and operand.kind == Kind.VGPR and _shows_halves(form, instruction):
        text += ".h" if instruction.modifiers.get("op_sel", 0) & OP_SEL_BITS[role] else ".l"
    if not role.startswith("src"):
        return text
    index = role[-1]
    wrappers = {
        WRAPPERS[key]
        for key, places in form.shape.modifiers.items()
        if key in WRAPPERS and index in places and instruction.modifiers.get(role_of(key), 0) >> int(index) & 1
    }
    if "abs" in wrappers:
        text = f"|{text}|"
    if "neg" in wrappers:
        is_number = text[0] == "-" or text[0].isdigit()
        text = f"neg({text})" if is_number else f"-{text}"
    return f"sext({text})" if "sext" in wrappers else text


def _shows_halves(form: Form, instruction: Instruction) -> bool:
    return form.shape.halves == "always" or (form.shape.halves == "high" and "op_sel" in instruction.modifiers)


def _scalar_offset(register: Operand | None, form: Form, instruction: Instruction, target: Target) -> str:
    """A scalar load's register and immediate offsets share one place."""
    offset = instruction.modifiers.get("offset", 0)
    omits_zero = target.generation == Generation.GFX11 or "offset" not in form.encoding.modifiers
    if register is None:
        return "null" if omits_zero and not offset else hex(offset)
    name = range_name(register, target)
    return name if omits_zero and not offset else f"{name} offset:{offset:#x}"
