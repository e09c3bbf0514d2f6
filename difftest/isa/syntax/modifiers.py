"""The text of the modifiers that follow the operands, in the order that they are printed."""

from collections.abc import Callable
from typing import NamedTuple

from difftest.isa.opcodes import Table
from difftest.isa.targets import Target


class ModifierContext(NamedTuple):
    modifiers: dict[str, int]
    target: Target
    table: Table


Syntax = Callable[[int, ModifierContext], str]

_SELECTIONS = ("BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD")
_UNUSED_BITS = ("UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE")
_SCOPES = ("", "SCOPE_SE", "SCOPE_DEV", "SCOPE_SYS")
_DEVICE_SCOPE, _SYSTEM_SCOPE = 2, 3
_MATRIX_FORMATS = ("", "MATRIX_FMT_BF8", "MATRIX_FMT_FP6", "MATRIX_FMT_BF6", "MATRIX_FMT_FP4")
_SCALE_ROWS = ("", "MATRIX_SCALE_ROW1")
_SCALE_FORMATS = ("", "MATRIX_SCALE_FMT_E5M3", "MATRIX_SCALE_FMT_E4M3")
_ROW_CONTROLS = {0x100: "row_shl", 0x110: "row_shr", 0x120: "row_ror"}
_FIXED_CONTROLS = {
    0x130: "wave_shl:1",
    0x134: "wave_rol:1",
    0x138: "wave_shr:1",
    0x13C: "wave_ror:1",
    0x140: "row_mirror",
    0x141: "row_half_mirror",
    0x142: "row_bcast:15",
    0x143: "row_bcast:31",
}


def _flag(name: str) -> tuple[str, Syntax]:
    return name, lambda value, _: name if value else ""


def _number(key: str) -> tuple[str, Syntax]:
    return key, lambda value, _: f"{key.partition('.')[0]}:{value}" if value else ""


def _choice(name: str, texts: tuple[str, ...]) -> tuple[str, Syntax]:
    def syntax(value: int, _: ModifierContext) -> str:
        text = texts[value] if value < len(texts) else str(value)
        return text and f"{name}:{text}"

    return name, syntax


def _groups(value: int, count: int, width: int) -> str:
    return ",".join(str(value >> width * index & (1 << width) - 1) for index in range(count))


def _dpp_control(value: int, context: ModifierContext) -> str:
    group, amount = value & ~15, value & 15
    if value < 0x100:
        return f"quad_perm:[{_groups(value, 4, 2)}]"
    if group in _ROW_CONTROLS and amount:
        return f"{_ROW_CONTROLS[group]}:{amount}"
    if group == 0x150:
        return f"{'row_newbcast' if context.target.wave_dpp else 'row_share'}:{amount}"
    if group == 0x160:
        return f"row_xmask:{amount}"
    return _FIXED_CONTROLS.get(value, f"dpp_ctrl:{value:#x}")


def _swizzle_pattern(value: int) -> str | None:
    if value >= 0xE000:
        return f"FFT,{value & 31}"
    if value >= 0xC000:
        return f"ROTATE,{value >> 10 & 1},{value >> 5 & 31}"
    if value >= 0x8000:
        return f"QUAD_PERM,{_groups(value, 4, 2)}" if value < 0x8100 else None
    keep, force, flip = value & 31, value >> 5 & 31, value >> 10
    if keep == 31 and not force and flip.bit_count() == 1:
        return f"SWAP,{flip}"
    if keep == 31 and not force and flip and (flip + 1).bit_count() == 1:
        return f"REVERSE,{flip + 1}"
    group = 32 - keep
    if group > 1 and group.bit_count() == 1 and force < group and not flip:
        return f"BROADCAST,{group},{force}"
    from_zero, from_one = force ^ flip, (keep | force) ^ flip
    bits = "".join("0pi1"[(from_zero >> bit & 1) * 2 + (from_one >> bit & 1)] for bit in reversed(range(5)))
    return f'BITMASK_PERM,"{bits}"'


def _swizzle(value: int, _: ModifierContext) -> str:
    pattern = _swizzle_pattern(value)
    return "" if not value else f"offset:swizzle({pattern})" if pattern else f"offset:{value}"


def _temporal_hint(kind: str, third: str, seventh: str) -> Syntax:
    def syntax(value: int, context: ModifierContext) -> str:
        bypasses = context.modifiers.get("scope") == _SYSTEM_SCOPE
        name = ("", "NT", "HT", "BYPASS" if bypasses else third, "NT_RT", "RT_NT", "NT_HT", seventh)[value]
        return f"th:TH_{kind}_{name}" if name else f"th:{value:#x}" if value else ""

    return syntax


def _atomic_hint(value: int, context: ModifierContext) -> str:
    if value < 4:
        return f"th:TH_ATOMIC_{('RETURN', 'NT', 'NT_RETURN')[value - 1]}" if value else ""
    if context.modifiers.get("scope", 0) < _DEVICE_SCOPE:
        return f"th:TH_ATOMIC_{value:#x}"
    return f"th:TH_ATOMIC_CASCADE_{'NT' if value & 2 else 'RT'}"


# These have a bit for each source, and are printed as a list under the given name.
LISTS = {"op_sel": "op_sel", "op_sel_hi": "op_sel_hi", "neg.neg_lo": "neg_lo", "neg_hi": "neg_hi", "blgp.neg": "neg"}

# These have a bit for each source too, but are printed around it.
WRAPPERS = {"neg": "neg", "abs": "abs", "sext": "sext", "neg.sext": "sext", "neg_hi.abs": "abs"}

SYNTAXES: dict[str, Syntax] = dict(
    [
        ("format", lambda value, context: context.table["format"].get(value, "")),
        *map(_flag, ("idxen", "offen")),
        *map(_number, ("offset", "offset0", "offset1")),
        ("offset.swizzle", _swizzle),
        *map(_flag, ("gds", "glc", "sc0", "slc", "nt", "dlc", "scc", "sc1", "scale_offset")),
        ("th", _temporal_hint("LOAD", "LU", "")),
        ("th.store", _temporal_hint("STORE", "WB", "NT_WB")),
        ("th.atomic", _atomic_hint),
        _choice("scope", _SCOPES),
        *map(_flag, ("nv", "lds", "tfe", "clamp", "matrix_a_reuse", "matrix_b_reuse")),
        ("bitop3", lambda value, _: f"bitop3:{value if value <= 10 else hex(value)}" if value else ""),
        *map(_number, ("byte_sel.source", "byte_sel.result", "scale_sel", "index_key", "cbsz", "abid", "blgp")),
        ("omod", lambda value, _: ("", "mul:2", "mul:4", "div:2")[value]),
        *(_choice(f"matrix_{side}_fmt", _MATRIX_FORMATS) for side in "ab"),
        *(_choice(f"matrix_{side}_scale", _SCALE_ROWS) for side in "ab"),
        *(_choice(f"matrix_{side}_scale_fmt", _SCALE_FORMATS) for side in "ab"),
        _choice("dst_sel", _SELECTIONS),
        _choice("dst_unused", _UNUSED_BITS),
        _choice("src0_sel", _SELECTIONS),
        _choice("src1_sel", _SELECTIONS),
        ("dpp_ctrl", _dpp_control),
        ("dpp8", lambda value, _: f"dpp8:[{_groups(value, 8, 3)}]"),
        ("row_mask", lambda value, _: f"row_mask:{value:#x}"),
        ("bank_mask", lambda value, _: f"bank_mask:{value:#x}"),
        *map(_number, ("bound_ctrl", "bound_ctrl.swap", "fi", "fi.swap")),
    ]
)
