"""The text of inline constants, literals and special sources. It depends on the operand's type, here its style."""

from typing import NamedTuple

from difftest.isa import instruction
from difftest.isa.instruction import IsaOperand, Kind

_FIRST_FLOAT_CODE = 240
_FLOAT_TEXTS = ("0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0", "0.15915494")
_F16 = (0x3800, 0xB800, 0x3C00, 0xBC00, 0x4000, 0xC000, 0x4400, 0xC400, 0x3118)
_BF16 = (0x3F00, 0xBF00, 0x3F80, 0xBF80, 0x4000, 0xC000, 0x4080, 0xC080, 0x3E22)
_F32 = (*(high << 16 for high in _BF16[:-1]), 0x3E22F983)
_F64 = (*(high << 48 for high in (0x3FE0, 0xBFE0, 0x3FF0, 0xBFF0, 0x4000, 0xC000, 0x4010, 0xC010)), 0x3FC45F306DC9C882)


class _Style(NamedTuple):
    width: int  # of the bits that are compared with the inline constants
    floats: tuple[int, ...]  # the patterns that are printed as floats
    shown_width: int = 32  # of any other value
    inline_floats: tuple[int, ...] = ()  # what the float codes stand for, if not `floats`
    marks_literals: bool = True  # as lit(), where an inline constant would have done


STYLES = {
    "b32": _Style(32, _F32),
    "i64": _Style(64, _F64, 64),
    "f64": _Style(64, _F64, 64),
    "f16": _Style(16, _F16, 16),
    "bf16": _Style(16, _BF16),
    "i16": _Style(32, _F32, 16, inline_floats=_F16),
    "pk_f16": _Style(32, _F16),
    "pk_bf16": _Style(32, _BF16),
    "pk_raw": _Style(32, (), inline_floats=_F32),
    "splat_f16": _Style(32, _F16),
    "hex": _Style(32, _F32),
    "bare": _Style(32, _F32, marks_literals=False),
    "bare_raw": _Style(32, (), inline_floats=_F32, marks_literals=False),
}

_SPECIAL_NAMES = {
    instruction.FLAT_SCRATCH_BASE_LO: "src_flat_scratch_base_lo",
    instruction.FLAT_SCRATCH_BASE_HI: "src_flat_scratch_base_hi",
    instruction.SHARED_BASE: "src_shared_base",
    instruction.SHARED_LIMIT: "src_shared_limit",
    instruction.PRIVATE_BASE: "src_private_base",
    instruction.PRIVATE_LIMIT: "src_private_limit",
    instruction.VCCZ: "src_vccz",
    instruction.EXECZ: "src_execz",
    instruction.SCC: "src_scc",
}


def constant_text(operand: IsaOperand, style: str) -> str:
    kind, number, _ = operand
    if kind == Kind.SPECIAL:
        return _SPECIAL_NAMES[number]
    if kind == Kind.LITERAL:
        return _literal(number, style)
    if kind == Kind.LITERAL64:
        return _value(number, style) if number >> 32 else f"lit64({number:#x})"
    if number < _FIRST_FLOAT_CODE:
        return str(number - 128 if number <= 192 else 192 - number)
    floats = STYLES[style].inline_floats or STYLES[style].floats
    return _value(floats[number - _FIRST_FLOAT_CODE], style)


def _inline_text(value: int, style: str) -> str | None:
    width, floats, *_ = STYLES[style]
    value &= (1 << width) - 1
    signed = value - (value >> (width - 1) << width)
    if -16 <= signed <= 64:
        return str(signed)
    if value not in floats:
        return None
    return "0.15915494309189532" if value == _F64[-1] else _FLOAT_TEXTS[floats.index(value)]


def _value(value: int, style: str) -> str:
    is_high_half = style == "f64" and not value & 0xFFFFFFFF
    return _inline_text(value, style) or hex(value >> 32 if is_high_half else value % 2 ** STYLES[style].shown_width)


def _literal(word: int, style: str) -> str:
    if style == "hex":
        return hex(word)
    if style == "f64":
        return _value(word << 32, style)
    if style == "splat_f16":
        is_inline = _inline_text(word, "f16" if word >> 16 == word & 0xFFFF else "pk_raw")
        return f"lit({word:#x})" if is_inline else hex(word)
    return f"lit({word:#x})" if STYLES[style].marks_literals and _inline_text(word, style) else _value(word, style)
