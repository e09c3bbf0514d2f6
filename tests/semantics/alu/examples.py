"""Snippets with results worked out by hand: constants, relative addressing, control flow and hardware registers."""

from typing import Any, NamedTuple

from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.assumptions import Assumption

ONE, TWO, NAN, SIGN = 0x3F80_0000, 0x4000_0000, 0x7FC0_0000, 0x8000_0000


class Example(NamedTuple):
    machines: str  # targets, each with /64 for the wave size that is not its default
    assembly: str  # instructions apart by semicolons
    given: dict[str, Any]
    expected: Any  # the registers that change, or words of the message that stops the run


def _in_mode(mode, assembly):
    """The low eight bits, which are rounding and denormals."""
    return f"s_setreg_imm32_b32 hwreg(1, 0, 8), {mode}; {assembly}; s_setreg_imm32_b32 hwreg(1, 0, 8), 0xf0"


def _branch(machines, instruction, given, taken):
    return Example(machines, f"{instruction} 1f; s_mov_b32 s9, 1; 1:", given, {} if taken else {"s9": 1})


def _call(machines, call, leave):
    """s9 counts the arrivals after the call, and s10 those in the function."""
    assembly = f"{call}; s_add_u32 s9, s9, 1; s_branch 2f; 1: s_add_u32 s10, s10, 1; {leave} s[60:61]; 2:"
    return Example(machines, assembly, {}, {"s9": 1, "s10": 1})


def _address_of_label(get):
    return f"{get} s[62:63]; 3: s_add_u32 s62, s62, 1f-3b; s_addc_u32 s63, s63, 0"


ALL = "gfx942 gfx1100 gfx1201/64 gfx1250"
RDNA = "gfx1100 gfx1201/64 gfx1250"
OLD_PC_NAMES = "gfx942 gfx1100 gfx1201/64"
_FMAC_BY_TWO = ".long 0x780204f4"  # v_pk_fmac_f16 v1, 2.0, v2, for which assemblers may choose a literal

# fmt: off
_REPORTED_FAULTS = [
    Example("gfx1250", "v_fma_mixlo_bf16 v1, v0, 1.0, 0", {"v0": 0x3F80C000, "v1": 0xABCD0000}, {"v1": 0xABCD3F81}),
    Example("gfx1100", "s_mov_b32 s102, 5; s_mov_b32 s0, s102", {}, {"s0": 5}),
    Example("gfx1201/64 gfx1250", "s_add_co_i32 s0, s1, 1", {"s1": 0x7FFFFFFF}, {"s0": SIGN, "scc": 1}),
    Example("gfx942", "v_perm_b32 v3, v0, v1, v2", {"v0": 0x11223344, "v1": 0x55667788, "v2": 0x07060100},
            {"v3": 0x11227788}),
    Example("gfx1100", "v_cmp_lg_f32 s0, v0, 1.0; v_cmp_neq_f32 s1, v0, 1.0", {"v0": NAN, "s0": 7},
            {"s0": 0, "s1": -1}),
]

_CONSTANTS = [
    Example(ALL, "v_mov_b32 v0, 64; v_mov_b32 v1, -16; v_mov_b32 v2, -4.0; v_mov_b32 v3, 0.15915494", {},
            {"v0": 64, "v1": -16, "v2": 0xC0800000, "v3": 0x3E22F983}),
    Example(ALL, "v_add_f32 v0, 1, v1; v_add_f32 v2, 0x40490fdb, v1", {}, {"v0": 1, "v2": 0x40490FDB}),
    Example(ALL, "v_add_f16 v0, 0.15915494, v1; v_add_f16 v2, 0x4248, v1; v_add_f16 v3, 3, v1", {},
            {"v0": 0x3118, "v2": 0x4248, "v3": 3}),
    Example(ALL, "v_add_f64 v[0:1], 0.15915494309189532, v[4:5]; v_add_f64 v[2:3], 5, v[4:5]", {},
            {"v0": 0x6DC9C882, "v1": 0x3FC45F30, "v2": 5}),
    Example(ALL, "v_trunc_f64 v[0:1], 0x40240000", {"v0": 1}, {"v0": 0, "v1": 0x40240000}),
    Example(ALL, "s_mov_b64 s[0:1], -2; s_mov_b64 s[2:3], 1.0; s_mov_b64 s[4:5], 0x7fffffff", {"s5": 1},
            {"s0": -2, "s1": -1, "s3": 0x3FF00000, "s4": 0x7FFFFFFF, "s5": 0}),
    Example(OLD_PC_NAMES, "s_mov_b64 s[0:1], 0x80000000; s_ashr_i64 s[2:3], 0x80000000, 4", {},
            {"s0": SIGN, "s2": 0xF8000000, "s3": -1, "scc": 1}),
    Example("gfx1100", "v_mad_i64_i32 v[0:1], null, 0, 0, 0x80000000; v_mad_u64_u32 v[2:3], null, 0, 0, 0x80000000", {},
            {"v0": SIGN, "v1": -1, "v2": SIGN}),
    Example("gfx1250", "v_mov_b64 v[0:1], 0x123456789abcdef0; s_mov_b64 s[0:1], 0xfedcba9876543210", {},
            {"v0": 0x9ABCDEF0, "v1": 0x12345678, "s0": 0x76543210, "s1": 0xFEDCBA98}),
    # A packed source is the constant's whole dword, so only op_sel repeats it.
    Example(ALL, "v_pk_add_f16 v0, 1.0, v3; v_pk_add_f16 v1, 1.0, v3 op_sel_hi:[0,1]; v_pk_add_i16 v2, -2, v3", {},
            {"v0": 0x3C00, "v1": 0x3C003C00, "v2": 0xFFFFFFFE}),
    Example(ALL, "v_pk_add_u16 v0, 1.0, v3; v_pk_add_u16 v1, s0, v3 op_sel:[1,0] op_sel_hi:[0,1]", {"s0": 0x12345678},
            {"v0": ONE, "v1": 0x56781234}),
    Example(RDNA, "v_pk_add_f16 v0, 0x42004400, v3", {}, {"v0": 0x42004400}),
    Example(RDNA, _FMAC_BY_TWO, {"v2": 0x3C003C00}, {"v1": 0x40004000}),
    Example("gfx942", _FMAC_BY_TWO, {"v2": 0x3C003C00}, {"v1": 0x4000}),
    Example("gfx1250", "v_pk_add_bf16 v0, 1.0, v3 op_sel:[1,0]; v_pk_add_bf16 v1, 1.0, v3", {},
            {"v0": 0x3F803F80, "v1": 0x3F800000}),
    Example(ALL, "v_fma_mix_f32 v0, 2.0, v1, 0 op_sel_hi:[1,0,0]; v_fma_mix_f32 v2, 2.0, v1, 0", {"v1": ONE},
            {"v0": TWO, "v2": TWO}),
    Example("gfx942", "v_pk_add_f32 v[0:1], s[0:1], v[4:5]; v_pk_add_f32 v[2:3], 2.0, v[4:5] op_sel_hi:[0,1]",
            {"s0": ONE, "s1": TWO}, {"v0": ONE, "v1": TWO, "v2": TWO, "v3": TWO}),
    Example("gfx1250", ".long 0xcc294000, 0x18020800", {"s0": ONE, "s1": TWO}, {"v0": ONE, "v1": ONE}),  # the first one
    Example("gfx942", "v_add_f16_sdwa v0, 2.0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:DWORD src1_sel:WORD_1",
            {"v1": 0x3C000000}, {"v0": 0x42000000}),
    Example("gfx942", "v_or_b32_sdwa v0, s1, v1 src0_sel:BYTE_2", {"s1": 0x12345678}, {"v0": 0x34}),
    Example("gfx1100", "v_fma_f16 v0, s0, 1.0, 0 op_sel:[1,0,0,1]", {"s0": 0x42004400, "v0": 7}, {"v0": 0x42000007}),
    Example("gfx1100", ".long 0xd6162003, 0x040a0300", {"v0": 1, "v2": 0x00040001}, {"v3": 0x10000000}),  # v2.h aligns
    Example("gfx942", "s_mov_b32 s0, src_scc; s_mov_b32 s1, src_vccz; s_mov_b32 s2, src_execz",
            {"scc": 1, "s2": 5}, {"s0": 1, "s1": 1, "s2": 0}),
    Example(RDNA, "s_add_u32 null, -1, 1; s_mov_b32 s0, null", {"s0": 9}, {"s0": 0, "scc": 1}),
]

_MOVES = [
    Example("gfx1100", ".long 0xd59c0100, 0x20000101", {"v0": 0x10000, "v1": 0x3C00}, {"v0": 0x1BC00}),  # -|v1.l|
    Example(ALL, "v_swap_b32 v0, v1", {"v0": 1, "v1": 2}, {"v0": 2, "v1": 1}),
    Example("gfx1100", "v_swap_b16 v0.l, v1.h; v_swap_b16 v2.h, v2.l", {"v0": 0x10002, "v1": 0x30004, "v2": 0x50006},
            {"v0": 0x10003, "v1": 0x20004, "v2": 0x60005}),
    Example("gfx942",
            "v_pk_mov_b32 v[4:5], v[0:1], v[2:3] op_sel:[1,0]; v_pk_mov_b32 v[6:7], s[0:1], s[0:1] op_sel:[0,1]",
            {"v0": 1, "v1": 2, "v2": 3, "v3": 4, "s0": 5, "s1": 6}, {"v4": 2, "v5": 3, "v6": 5, "v7": 6}),
    Example("gfx942", "v_accvgpr_write_b32 a0, v0; v_accvgpr_mov_b32 a1, a0; v_accvgpr_read_b32 v1, a1", {"v0": 7},
            {"a0": 7, "a1": 7, "v1": 7}),
    Example(ALL, "s_mov_b32 m0, 2; s_nop 0; s_movrels_b32 s0, s4; s_movreld_b32 s8, s5", {"s5": 5, "s6": 6},
            {"s0": 6, "s10": 5}),
    Example(ALL, "s_mov_b32 m0, 2; s_nop 0; s_movrels_b64 s[0:1], s[4:5]; s_movreld_b64 s[8:9], -3", {"s6": 6, "s7": 7},
            {"s0": 6, "s1": 7, "s10": -3, "s11": -1}),
    Example(RDNA, "s_mov_b32 m0, 0x30002; s_movrelsd_2_b32 s0, s4; v_movrelsd_2_b32 v0, v4", {"s6": 6, "v6": 7},
            {"s3": 6, "v3": 7}),
    Example(RDNA, "s_mov_b32 m0, 2; v_movrels_b32 v0, v4; v_movreld_b32 v8, 9; v_movrelsd_b32 v1, v5",
            {"v6": 6, "v7": 7}, {"v0": 6, "v10": 9, "v3": 7}),
    Example(RDNA, "s_mov_b32 m0, 0x30002; v_swaprel_b32 v0, v4", {"v3": 3, "v6": 6}, {"v3": 6, "v6": 3}),
    Example("gfx942",
            "s_set_gpr_idx_on s0, gpr_idx(SRC0); v_mov_b32 v0, v4; s_set_gpr_idx_idx 3; v_add_u32 v1, v4, v4;"
            "s_set_gpr_idx_mode gpr_idx(SRC1,DST); v_add_u32 v8, v6, v4; s_set_gpr_idx_off; v_mov_b32 v2, v4",
            {"s0": 0x102, "v4": 40, "v6": 6, "v7": 7}, {"v0": 6, "v1": 47, "v11": 13, "v2": 40}),
]

_MODES = [
    Example(RDNA, "s_round_mode 1; v_add_f32 v0, 1, v1; v_add_f16 v2, 1, v3; s_round_mode 0", {"v1": ONE, "v3": 0x3C00},
            {"v0": ONE + 1, "v2": 0x3C00}),
    Example(RDNA, "s_denorm_mode 12; v_add_f32 v0, 1, v1; v_add_f16 v2, 1, v1; s_denorm_mode 15", {}, {"v2": 1}),
    Example(ALL, "s_setreg_b32 hwreg(1, 2, 2), s0; s_getreg_b32 s1, hwreg(1, 1, 5); s_setreg_b32 hwreg(1, 2, 2), s2",
            {"s0": 0xFE}, {"s1": 0b11100}),
    # (1 - 2^-24) * 2^-126 is a tie between denormal and normal, but at full precision it is exact, and tiny.
    Example(ALL, "v_mul_f32 v2, v0, v1;" + _in_mode(0, "v_mul_f32 v3, v0, v1; v_fma_f32 v4, v0, v1, 0"),
            {"v0": ONE - 1, "v1": 0x00800000, "v3": 1, "v4": 1}, {"v2": 0x00800000, "v3": 0, "v4": 0}),
    # 1 + 2^-11 + 2^-30 is just above a tie in f16, which rounding to f32 first would lose.
    # (1 + 2^-12)^2 loses its last bit, 2^-24, before 1 + 2^-11 is taken away. Then a denormal product is flushed.
    Example("gfx900", "v_mad_mix_f32 v2, v0, v0, -v1", {"v0": 0x3F800800, "v1": 0x3F801000, "v2": 9}, {"v2": 0}),
    Example("gfx900", "v_mad_mix_f32 v2, v0, 0.5, 0", {"v0": 0x00800000, "v2": 9}, {"v2": 0}),
    # 3 * |-2| + 1 = 7, and 1 + 2^-11 + 2^-30 is rounded to f32 first, which leaves a tie.
    Example("gfx900", "v_mad_mixhi_f16 v2, v0, |v0|, v1 op_sel:[1,0,0] op_sel_hi:[1,1,0]",
            {"v0": 0x4200C000, "v1": ONE, "v2": 0xABCD}, {"v2": 0x4700ABCD}),
    Example("gfx900", "v_mad_mixlo_f16 v2, v0, 1.0, v1", {"v0": 0x3F801000, "v1": 0x30800000, "v2": SIGN},
            {"v2": SIGN | 0x3C00}),
    Example("gfx1010", "s_setreg_b32 hwreg(HW_REG_FLAT_SCR_LO), s0; s_mov_b32 m0, 5; "
            "s_mov_b32 null, 1; s_add_u32 s1, null, m0", {}, {"s1": 5}),
    Example(ALL, "v_fma_mixlo_f16 v2, v0, 1.0, v1", {"v0": 0x3F801000, "v1": 0x30800000}, {"v2": 0x3C01}),
    Example(ALL, "v_fma_f32 v2, v0, 0, v1", {"v0": 0x7F800000, "v1": NAN + 5}, {"v2": SIGN | NAN}),
    Example("gfx1100", "v_add_f32_e64 v0, 1.0, 0 mul:2", {}, {"v0": ONE}),
    Example("gfx1201/64", "v_add_f32_e64 v0, 1.0, 0 mul:2", {}, {"v0": TWO}),
    Example(ALL, "s_getreg_b32 s0, hwreg(2, 9, 2)", {"vcc": 0}, {"s0": 2}),
    Example("gfx942 gfx1100", "s_getreg_b32 s0, hwreg(2, 0, 11)", {"scc": 1, "vcc": 1, "exec": 0}, {"s0": 0x201}),
    Example("gfx942 gfx1100", "s_getreg_b32 s0, hwreg(15, 0, 16); s_getreg_b32 s1, hwreg(15, 16, 16)", {},
            {"s0": PRIVATE_APERTURE >> 48, "s1": SHARED_APERTURE >> 48}),
    Example("gfx942", "s_setvskip s0, 1; v_mov_b32 v0, 1", {"s0": 1}, {"v0": 1}),
    Example("gfx1250", "s_set_vgpr_msb 0x41; s_getreg_b32 s0, hwreg(1, 12, 8); s_set_vgpr_msb 0", {}, {"s0": 0b0101}),
]

_CONTROL = [
    _branch(ALL, "s_branch", {}, taken=True),
    *(_branch(ALL, f"s_cbranch_scc{wanted}", {"scc": scc}, scc == wanted) for wanted in (0, 1) for scc in (0, 1)),
    *(
        _branch(machines, name, {register: mask}, (mask != 0) == name.endswith("nz"))
        for register in ("vcc", "exec")
        for name in (f"s_cbranch_{register}z", f"s_cbranch_{register}nz")
        for machines, mask in ((ALL, 0), (ALL, 1 << 31), ("gfx942 gfx1201/64", 1 << 63))
    ),
    Example("gfx1100", "s_mov_b32 vcc_hi, 1; s_cbranch_vccz 1f; s_mov_b32 s9, 1; 1:", {}, {}),
    Example(ALL, "1: s_add_u32 s0, s0, s1; s_sub_u32 s1, s1, 1; s_cbranch_scc0 1b", {"s1": 100},
            {"s0": 5050, "s1": -1, "scc": 1}),
    _call(OLD_PC_NAMES, "s_call_b64 s[60:61], 1f", "s_setpc_b64"),
    _call(OLD_PC_NAMES, _address_of_label("s_getpc_b64") + "; s_swappc_b64 s[60:61], s[62:63]", "s_setpc_b64"),
    _call("gfx1250", "s_call_i64 s[60:61], 1f", "s_set_pc_i64"),
    _call("gfx1250", _address_of_label("s_get_pc_i64") + "; s_swap_pc_i64 s[60:61], s[62:63]", "s_set_pc_i64"),
    Example("gfx1250", "s_add_pc_i64 4; s_mov_b32 s0, 1; s_mov_b32 s1, 1", {}, {"s1": 1}),
    Example(ALL, "s_trap 3; s_sethalt 0; s_mov_b32 s0, 1", {}, {"s0": 1}),
    Example(ALL, "s_sendmsg sendmsg(MSG_INTERRUPT); s_mov_b32 s0, 1", {}, {"s0": 1}),
    Example("gfx1100", "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS); s_mov_b32 s0, 1", {}, {"s0": 1}),
]

EXAMPLES = [*_REPORTED_FAULTS, *_CONSTANTS, *_MOVES, *_MODES, *_CONTROL]

STOPS = [
    Example("gfx942", "s_trap 2", {}, "failed assertion"),
    Example("gfx942", "s_sethalt 1", {}, "halted itself"),
    Example("gfx1100", "s_code_end", {}, "illegal instruction"),
    Example("gfx1100", "v_illegal", {}, "illegal instruction"),
    Example("gfx1100", "s_mov_b32 m0, 1000; v_movreld_b32 v0, 1", {}, "outside the wave's registers"),
    Example("gfx1100", "s_mov_b32 m0, -1; s_movrels_b32 s0, s4", {}, "outside the wave's registers"),
    Example("gfx1100", ".long 0xbe8040f2", {}, "a constant as the base of a relative index"),  # s_movrels_b32 s0, 1.0
    Example("gfx942", "s_setvskip 1, 0", {}, "VSKIP is not supported"),
    Example("gfx942", "s_getreg_b32 s0, hwreg(3)", {}, "hardware register TRAPSTS is not supported"),
    Example("gfx942", "s_sendmsg sendmsg(MSG_GS_ALLOC_REQ)", {}, "message 9 is not supported"),
    Example("gfx942", "v_exp_legacy_f32 v0, v1", {}, "no source says how it differs"),
    Example("gfx942", "v_pk_add_u16 v0, v1, v2 neg_lo:[1,0]", {}, "the modifier neg:1 is not supported"),
    Example("gfx942", "v_cvt_pkrtz_f16_f32 v0, v1, v2 mul:2", {}, "omod on a packed result is not supported"),
    Example("gfx1100", ".long 0xd5010000, 0x040a0300", {}, "a lane mask in a VGPR is not supported"),
    Example("gfx1100", ".long 0x7e0002fa, 0xff014201", {}, "the DPP control 0x142 is not supported"),
    Example("gfx1250", "v_permlane_xor_b32 v0, v1, 1, 12", {}, "not a power of two"),
]

# Each leaves a reading in s0.
CLOCKS = [
    Example("gfx942", "s_memtime s[0:1]", {}, "advances"),
    Example("gfx942", "s_memrealtime s[0:1]", {}, "advances"),
    Example("gfx1100", "s_getreg_b32 s0, hwreg(29, 0, 20)", {}, "advances"),
    Example("gfx1100", "s_sendmsg_rtn_b64 s[0:1], sendmsg(MSG_RTN_GET_REALTIME)", {}, "advances"),
    Example("gfx1201", "s_getreg_b32 s0, hwreg(29)", {}, "advances"),
    Example("gfx1250", "s_get_shader_cycles_u64 s[0:1]", {}, "advances"),
    Example("gfx942", "s_getreg_b32 s0, hwreg(4); s_getreg_b32 s0, hwreg(20)", {}, "stays"),
    Example("gfx1201", "s_getreg_b32 s0, hwreg(23); s_getreg_b32 s0, hwreg(30)", {}, "stays"),
    Example("gfx1250", "s_sendmsg_rtn_b32 s0, 135", {}, "stays"),
]

ASSUMING = [
    Example("gfx1250", "v_pk_add_bf16 v0, 1.0, v1 op_sel_hi:[0,1]", {}, [Assumption.BF16_CONSTANT]),
    Example("gfx1250", "v_pk_add_bf16 v0, 1.0, v1 op_sel:[1,0]", {}, []),
    Example("gfx942", "v_pk_add_f32 v[0:1], 1.0, v[2:3]", {}, [Assumption.PACKED_CONSTANT]),
    Example("gfx942", "v_pk_add_f32 v[0:1], 0, v[2:3]", {}, []),
    Example("gfx950", "v_cvt_sr_f16_f32 v0, v1, v2", {}, [Assumption.STOCHASTIC_BITS]),
    Example("gfx950", "v_permlane32_swap_b32 v0, v1", {"exec": 1}, [Assumption.INACTIVE_SWAP]),
    Example("gfx950", "v_permlane32_swap_b32 v0, v1", {"exec": 1 | 1 << 32}, []),
    Example("gfx942", "s_getreg_b32 s0, hwreg(2)", {}, [Assumption.STATUS]),
    Example("gfx942", "s_sendmsg sendmsg(MSG_INTERRUPT)", {}, [Assumption.INTERRUPT]),
]
# fmt: on
