"""A few values of each rule that comes from outside our own models: from a GPU, or from the words of a manual.

The GPUs' values are those that the rocJITsu project measured and publishes.
"""

import re

import numpy as np
import pytest

from tests.semantics.bench import run, run_each

KEEP, IEEE, OVERFLOW = 0xF0, 0x200, 1 << 23
ONE = 0x3F80_0000

# fmt: off
# An instruction, MODE, and then v0 up (or s0 up) and the result in v3 (or s3).
FROM_GPUS = {
    "gfx1100": [
        ("v_mul_f16 v3, v0, v1 div:2", OVERFLOW, 0x3E00, 0x7BFF, 0x77FF),
        ("v_mul_f16 v3, v0, v1 div:2", OVERFLOW | IEEE, 0x3E00, 0x7BFF, 0x7BFF),
        ("v_cos_f32 v3, v0 mul:2", KEEP, 0, 0x4000_0000),
        ("v_sub_f16 v3, v0, v1", 0x15A, 0, 0x7C01, 0xFC01),
        ("v_dot2_f16_f16 v3, v0, v1, v2", KEEP, 0x3E00_6400, 0x3C00_3C00, 0x8001, 0x6402),
    ],
    "gfx1201": [
        ("v_exp_f16 v3, v0 div:2", KEEP | OVERFLOW, 0x4C00, 0x77FF),
        ("v_min_num_f16 v3, v0, v0 mul:4", KEEP | OVERFLOW, 0x7BFF, 0x7BFF),
        ("s_sub_f32 s3, s0, s1", KEEP, 0, 0x7FC0_0000, 0xFFC0_0000),
        ("v_dot2_f16_f16 v3, v0, v1, v2", KEEP, 0x3E00_6400, 0x3C00_3C00, 0x8001, 0x6401),
        ("v_cvt_pk_rtz_f16_f32_e64 v3, v0, v1 clamp", KEEP, 0x3FC0_0000, 0xBFC0_0000, 0xBE00_3E00),
        ("v_cvt_pk_rtz_f16_f32_e64 v3, v0, v1 mul:2", KEEP, 0x3FC0_0000, 0xBFC0_0000, 0xBE00_3E00),
        ("v_div_fmas_f32 v3, v0, v1, v2 mul:2", KEEP, 0x0080_0000, 0x3F7F_FFFF, 0, 0),
    ],
    "gfx950": [
        ("v_dot2_f32_f16 v3, v0, v1, v2", 0, 0x3C00_3C00, 0x3C00_3C00, 0x4B80_0000, 0x4B80_0001),
        ("v_dot2_f32_f16 v3, v0, v1, v2", 0, 0x0080_0000, 0x47C6_CC38, 0x89A0_CBCD, 0x3878_BFFC),
        ("v_fma_mixlo_f16 v3, v0, v1, v2 op_sel_hi:[1,1,1]", KEEP | IEEE, 0x4782, 0xDA00, 0x03E1, 0xE5A1),
    ],
}
# These are worked out from a rule that rocJITsu or a manual states.
FROM_RULES = {
    "gfx1201": [
        ("v_div_fixup_f16 v3, v0, v1, v2", KEEP | OVERFLOW, 0x7C00, 0x0400, 0x7BFF, 0x7BFF),
        ("v_div_fixup_f16 v3, v0, v1, v2", KEEP | OVERFLOW, 0x3C00, 0, 0x3C00, 0x7C00),
        ("v_trig_preop_f64 v[2:3], v[0:1], v2", KEEP, 0, 1996 << 20, 5, 0),  # bits 1184 on
        ("v_cvt_f16_f32 v3, v0", 0x30, 0x387F_E000, 0),  # tiny at full precision, although its denormal rounds up
        ("v_cvt_f16_f32 v3, v0", KEEP, 0x387F_E000, 0x0400),
        ("v_ldexp_f32 v3, v0, v1 mul:2", KEEP, 0x00FF_FFFF, -1, 0),
        ("v_dot2_f32_f16 v3, v0, v0, v1 neg_hi:[0,0,1]", KEEP, 0x3C00, 0xBF80_0000, 0x4000_0000),
    ],
    "gfx942": [("v_max_f16 v3, v0, v1", KEEP, 0x7E01, 0x7E02, 0x7E02)],
    "gfx950": [
        ("v_max_f16 v3, v0, v1", KEEP, 0x7E01, 0x7E02, 0x7E01),
        ("v_med3_f32 v3, v0, v1, v0", KEEP, 0x8000_0000, 0, 0x8000_0000),
        ("v_cvt_scalef32_f32_fp8 v3, v0, v1", 0, 0x30, 0x0080_0000, 0),
        ("v_cvt_scalef32_f32_fp8 v3, v0, v1", KEEP, 0x30, 0x0080_0000, 0x0040_0000),
    ],
    "gfx1250": [
        ("v_add_max_i32 v3, v0, v1, v2 clamp", KEEP, -5, 1, -9, 0),
        ("v_pk_min3_i16 v3, v0, v0, v0 clamp", KEEP, 0xFFFF_0007, 7),
        ("s_mov_b32 s3, ttmp4\ns_add_co_u32 ttmp4, s0, s0\ns_add_co_ci_u32 s3, s3, ttmp4", KEEP, 0xC000_0000, 0),
        ("s_barrier_leave\ns_cselect_b32 s3, 1, 0", KEEP, 1),
        ("s_cmp_eq_u32 0, 0\ns_barrier_signal_isfirst 0\ns_cselect_b32 s3, 1, 0", KEEP, 1),
    ],
}
# An instruction, MODE, the first row of A, the first column of B, and the first elements of C and D.
PRODUCTS_FROM_GPUS = [
    ("gfx950", "v_mfma_f32_32x32x8_f16", KEEP, "3800 3ff 1 8000 bc00 8000 7bff 0",
     "3c01 7bff bc00 3c01 fbff 3c01 1 400", 0x8000_0010, 0x477F_E47E),
    ("gfx950", "v_mfma_f32_16x16x32_bf8_bf8", KEEP,
     "9b bc 7a cb 3d b5 e9 c7 3c 4b 91 37 22 4a 3a 4b 17 c6 cd b1 93 33 2d b3 19 34 4e 48 82 40 2e cd",
     "5c ca e8 4b 98 3a f9 35 e6 4b 9e 3e 77 33 5a 42 50 cd ef bf 31 47 c1 37 8e 4e d3 38 39 3c a4 39",
     0xBF80_0000, 0x4A84_500F),
    ("gfx950", "v_mfma_f32_16x16x16_bf16", KEEP | OVERFLOW, "7bff " * 16, "7bff " * 16, 0x7F7F_FFFF, 0x7F7F_FFFF),
    ("gfx950", "v_mfma_f32_4x4x1_16b_f32", 0, "806043d5", "ff000000", 0x0046_078C, 0),
    ("gfx950", "v_mfma_f64_4x4x4_4b_f64", KEEP, "7ff0000000000055 " * 4, "7ff0000000000000 " * 4,
     0x7FF8_0000_0000_0123, 0x7FF8_0000_0000_0055),
    ("gfx1201", "v_wmma_f32_16x16x16_bf16", KEEP, "2900", "2280", 0x8000_082D, 0x0BFF_FFFF),
]
PRODUCTS_FROM_RULES = [
    # 256, 2^-6 and -256 share a group of eight, which keeps 13 bits. The next group has 2^-6 alone.
    ("gfx950", "v_mfma_f32_16x16x32_fp8_fp8", KEEP, "78 8 f8 0 0 0 0 0 8", "38 " * 9, 0, 0x3C80_0000),
    ("gfx950", "v_mfma_f32_16x16x32_fp8_fp8", KEEP | OVERFLOW, "38", "38", 0xFF80_0000, 0xFF7F_FFFF),
    ("gfx950", "v_mfma_f64_4x4x4_4b_f64 cbsz:1", KEEP, "c000000000000000", "3ff0000000000000", 0, 0x4000 << 48),
    ("gfx942", "v_mfma_f32_16x16x16_f16", KEEP | OVERFLOW, "7e00 0 0 0 0 0 0 0 3c00", "3c00 " * 9, 0, ONE),
    ("gfx942", "v_mfma_f32_16x16x16_bf16", KEEP, "8080", "80", 0, 0),
    ("gfx942", "v_mfma_i32_16x16x32_i8", KEEP | OVERFLOW, "7f", "7f", 0x7FFF_FFF0, 0x7FFF_FFFF),
]
# fmt: on


def in_mode(mode, assembly):
    return f"s_setreg_imm32_b32 hwreg(1, 0, 24), {mode}\n{assembly}"


@pytest.mark.parametrize(("target", "rows"), [*FROM_GPUS.items(), *FROM_RULES.items()])
def test_lanes(target, rows):
    cases = [
        (in_mode(mode, assembly), {f"{assembly[0]}{number}": value for number, value in enumerate(sources)})
        for assembly, mode, *sources, _ in rows
    ]
    for (assembly, *_, expected), left in zip(rows, run_each(target, cases), strict=True):
        assert (left.s[3] if assembly[0] == "s" else left.v[3, 0]) == expected, assembly


@pytest.mark.parametrize(
    ("target", "instruction", "mode", "a", "b", "c", "d"), PRODUCTS_FROM_GPUS + PRODUCTS_FROM_RULES
)
def test_products(target, instruction, mode, a, b, c, d):
    name, _, modifier = instruction.partition(" ")
    shape = re.fullmatch(r"\w+?_[fi](\d+)_(\d+)x\d+x(\d+)_(?:(\d+)b_)?[a-z]+(\d+).*", name).groups("1")
    (wide, size, depth, blocks, bits), lanes = map(int, shape), 64 if "mfma" in name else 32
    in_a_lane = depth * size * blocks // lanes
    given, dwords = {"v16": c % 2**32, "v17": c >> 32}, in_a_lane * bits // 32
    for first, codes in (0, a), (8, b):
        held = np.zeros((lanes, in_a_lane), f"u{bits // 8}")
        for k, code in enumerate(codes.split()):
            held[k // in_a_lane * size * blocks, k % in_a_lane] = int(code, 16)
        given |= {f"v{first + index}": words.copy() for index, words in enumerate(held.view(np.uint32).T)}
    sums = f"v[16:{15 + size * size * blocks * wide // 32 // lanes}]"
    assembly = f"{name} {sums}, v[0:{dwords - 1}], v[8:{7 + dwords}], {sums} {modifier}"
    left = run(target, in_mode(mode, assembly), given, vgprs=32)
    assert (int(left.v[16, 0]) | int(left.v[17, 0]) << 32) % 2**wide == d


@pytest.mark.parametrize(("scale", "expected"), [("0", 128), ("s0", 256)])
def test_a_scalar_scale_is_its_low_byte_but_an_inline_zero_is_one(scale, expected):
    given = {f"v{number}": 0x3838_3838 for number in range(16)} | {"s0": 0x1122_3380}
    assembly = f"v_wmma_scale_f32_16x16x128_f8f6f4 v[16:23], v[0:15], v[0:15], 0, {scale}, 0"
    assert (run("gfx1250", assembly, given, vgprs=24).v[16:].view(np.float32) == expected).all()


@pytest.mark.parametrize(("target", "fourth"), [("gfx1100", 0), ("gfx1201", 0xABCD)])
def test_a_formatted_store_fills_the_channel_that_it_omits(target, fourth):
    texel = np.ones(4, np.uint16)
    assembly = """
        s_mov_b32 s42, 8
        s_mov_b32 s43, 0x31004000
        tbuffer_store_d16_format_xyz v[0:1], off, s[40:43], s0 format:[BUF_FMT_16_16_16_16_UINT]
    """
    run(target, assembly, {"v0": 0xBEEF_ABCD, "v1": 0xC0FE_CCDD, "exec": 1}, buffers=[texel])
    assert texel.tolist() == [0xABCD, 0xBEEF, 0xCCDD, fourth]


def test_gfx90a_flushes_the_inputs_of_an_atomic_sum_but_not_the_sum():
    words = np.array([0x00C0_0000, 1], np.uint32)
    assembly = "global_atomic_add_f32 v0, v1, s[40:41]"
    run("gfx90a", assembly, {"v0": np.arange(64) * 4, "v1": [0x8080_0000] + [1] * 63, "exec": 3}, buffers=[words])
    assert words.tolist() == [0x0040_0000, 0]


@pytest.mark.parametrize(
    ("lanes", "words", "a", "b", "expected"),
    [
        (32, "0xcc504a18, 0x1c821100", 0xBC003C00, 0x42004000, 0x422E0000),  # f16, index_key:1, B's high halves negated
        (32, "0xcc584018, 0x1c821100", 0x013840B8, 0x407B3C01, 0x48E01BB0),  # fp8 by bf8
        (64, "0xcc575818, 0x1c821100", 0x013840B8, 0x407E3801, 0x41784000),  # fp8, index_key:3
    ],
)
def test_sparse_products_of_a_gfx1201(lanes, words, a, b, expected):
    blocks = a, b, 0, 0xBF000000, 0xEEDDC988  # of eight registers each; the last two are the addend and the indices
    given = {f"v{register}": blocks[register // 8] for register in range(33)}
    (result,) = run_each("gfx1201", [(f".long {words}", given)], lanes=lanes, vgprs=40)
    assert result.v[24][0] == expected
