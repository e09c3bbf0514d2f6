"""What analysis needs to know of an instruction, from its text: a trace is read without the code object."""

import re
from collections.abc import Callable
from functools import lru_cache

from difftest.isa.instruction import FLOAT_TYPES


def _matching(pattern: str) -> Callable[[str | None], bool]:
    expression = re.compile(pattern, re.IGNORECASE)
    return lru_cache(maxsize=1 << 14)(lambda text: bool(text and expression.match(text.lstrip())))


is_wait = _matching(r"s_wait")
is_inert = _matching(r"s_wait|(s_nop|v_nop|s_delay_alu|s_clause|s_setprio|s_sleep|s_inst_prefetch|s_code_end)(_e32)?\b")
is_barrier = _matching(r"s_barrier")
is_relative_branch = _matching(r"s_c?branch|s_call")
is_conditional_branch = _matching(r"s_cbranch")
is_transfer = _matching(r"s_c?branch|s_call|s_(set|swap|add)_?pc|s_endpgm")
is_scalar = _matching(r"s_|tensor_")
is_tensor_transfer = _matching(r"tensor_(load|store)")
is_load = _matching(r"(?!v_)\w*(_load|_read|_atomic)(_|\d)|ds_\w*_rtn")
may_store = _matching(r"(?!v_)\w*_(store|write|atomic|lds)|ds_(?!read|load)|.* lds\b")
sets_mode = _matching(r"s_set(reg|_vgpr_msb|_gpr_idx|vskip)|s_(round|denorm)_mode")
obeys_float_mode = _matching(rf"\w*({FLOAT_TYPES})")
reads_pc = _matching(r"s_(get|swap)_?pc|s_call")
reads_clock_or_id = _matching(
    r"s_mem(real)?time|s_get_shader_cycles|s_sendmsg_rtn|s_barrier_signal_isfirst"
    r"|s_getreg\w* .*(HW_ID|SHADER_CYCLES|XCC_ID)"
)
is_approximate = _matching(r"v_(mfma|smfmac|wmma|swmmac|dot\w*_b?f|(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_)")
is_matrix = _matching(r"v_(mfma|smfmac|wmma|swmmac)")
is_atomic = _matching(r"\w*_atomic_|ds_(\w*_rtn|append|consume)")
updates_memory = _matching(r"\w*_atomic_|ds_(?!(read|write|load|store)(_|2)|b?permute|swizzle|nop)")
crosses_lanes = _matching(
    r"s_|tensor_|v_(mfma|smfmac|wmma|swmmac|read\w*lane|permlane)|ds_(b?permute|swizzle)"
    r"|\w*_tr\d*_|\w*_dpp|.* (quad_perm|row_|dpp8|wave_)"
)
writes_lane_mask = _matching(r"v_(?!read\w*lane|s_)")

_ELEMENT_TYPE = re.compile(r"_(bf16|f16|f32|f64|[iu](?:16|32))(?=_|$)")


def canonical(text: str | None) -> str:
    return " ".join((text or "").lower().split())


def without_branch_offset(text: str) -> str:
    return text.rsplit(maxsplit=1)[0] if is_relative_branch(text) else text


def result_type(text: str | None) -> str | None:
    """The first type in a mnemonic is its result's, as in `v_cvt_f32_f16`."""
    mnemonic = canonical(text).partition(" ")[0]
    match = _ELEMENT_TYPE.search(mnemonic)
    return match[1] if match and "_cmp" not in mnemonic else None
