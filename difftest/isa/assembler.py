"""Encodes a simple instruction from its name and fields, in the spelling and the shortest form that a target has."""

import re
from functools import cache

from difftest.isa.encoder import encode
from difftest.isa.instruction import Instruction, IsaOperand, Kind
from difftest.isa.opcodes import Opcode, all_forms
from difftest.isa.targets import Target

_ENCODINGS = re.compile(r"sop[12ckp]|smem|vop[123]p?|ds|global|scratch|mubuf")
_MODIFIERS = "simm16", "offset", "glc", "dlc", "sc1", "scope"
_ZERO_CODE, _LARGEST_INLINE = 128, 64
# Each instruction goes by its gfx9 name here.
_LATER_NAMES = {
    "s_add_u32": "s_add_co_u32",
    "s_addc_u32": "s_add_co_ci_u32",
    "s_sub_u32": "s_sub_co_u32",
    "s_getpc_b64": "s_get_pc_i64",
    "s_load_dword": "s_load_b32",
    "global_load_dword": "global_load_b32",
    "global_store_dword": "global_store_b32",
    "scratch_load_dword": "scratch_load_b32",
    "scratch_store_dword": "scratch_store_b32",
    "ds_read_b32": "ds_load_b32",
    "ds_write_b32": "ds_store_b32",
    "v_add_u32": "v_add_nc_u32",
}


def _constant(value: int) -> IsaOperand:
    """Of its low 32 bits."""
    value = (value + 2**31) % 2**32 - 2**31
    if -16 <= value <= _LARGEST_INLINE:
        return IsaOperand(Kind.INLINE, _ZERO_CODE + (value if value >= 0 else _LARGEST_INLINE - value))
    return IsaOperand(Kind.LITERAL, value % 2**32)


@cache
def common_forms(target: Target) -> dict[str, Opcode]:
    forms = [form for form in all_forms(target) if _ENCODINGS.fullmatch(form.encoding.name)]
    return {form.name: form for form in sorted(forms, key=lambda form: -form.encoding.size)}


@cache
def assembled(target: Target, wave_size: int, name: str, fields: tuple[tuple[str, IsaOperand | int], ...]) -> bytes:
    form = common_forms(target).get(name) or common_forms(target)[_LATER_NAMES[name]]
    modifiers = {key: value for key, value in fields if key in _MODIFIERS and isinstance(value, int) and value}
    operands = {
        key: _constant(value) if isinstance(value, int) else value for key, value in fields if key not in _MODIFIERS
    }
    size = form.encoding.size + 4 * any(operand.kind == Kind.LITERAL for operand in operands.values())
    instruction = Instruction(form.name, form.encoding.family, size, operands, modifiers, encoding=form.encoding.name)
    return encode(instruction, target, wave_size)
