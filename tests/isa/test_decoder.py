"""What the decoder makes of instructions that LLVM assembles. The expected operands are read off the assembly text."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from difftest.errors import UnsupportedError
from difftest.isa.decoder import UndecodableError, decode, instruction_size
from difftest.isa.encoder import encode
from difftest.isa.encodings import encodings_of
from difftest.isa.instruction import EXEC, M0, NULL, VCC, Family, IsaOperand, Kind, Variant
from difftest.isa.opcodes import opcode_names
from difftest.isa.printer import branch_target, format_instruction
from difftest.isa.registers import register_name
from difftest.isa.targets import GFX90A, GFX942, GFX950, GFX1100, GFX1200, GFX1250, TARGETS
from tools.compare_with_llvm import assemble


def v(number, dwords=1):
    return IsaOperand(Kind.VGPR, number, dwords)


def a(number, dwords=1):
    return IsaOperand(Kind.AGPR, number, dwords)


def s(number, dwords=1):
    return IsaOperand(Kind.SGPR, number, dwords)


def literal(value, dwords=1):
    return IsaOperand(Kind.LITERAL, value, dwords)


def words(*values):
    return b"".join(value.to_bytes(4, "little") for value in values)


def assembled(target, text, wave_size=None):
    wave_size = wave_size or target.wave_sizes[0]
    [(_, code)] = assemble(target, wave_size, [text])
    instruction = decode(b"\xff" * 4 + code, 4, target, wave_size)
    assert instruction.size == len(code) == instruction_size(code, 0, target)
    return instruction


MEANINGS = [
    (GFX90A, "s_and_b64 exec, vcc, 0x1234", {"sdst": s(EXEC, 2), "src0": s(VCC, 2), "src1": literal(0x1234, 2)}, {}),
    (GFX90A, "s_mov_b32 m0, -1", {"sdst": s(M0), "src0": IsaOperand(Kind.INLINE, 193)}, {}),
    (GFX1250, "s_mov_b32 m0, null", {"sdst": s(M0), "src0": s(NULL)}, {}),
    (GFX90A, "s_cmpk_eq_u32 s3, 0xfffe", {"src0": s(3)}, {"simm16": 0xFFFE}),
    (GFX90A, "s_addk_i32 s3, 5", {"sdst": s(3)}, {"simm16": 5}),
    (GFX90A, "s_setreg_imm32_b32 hwreg(1, 0, 1), 77", {"src0": literal(77)}, {"simm16": 1}),
    (GFX90A, "s_load_dwordx4 s[4:7], s[2:3], -8", {"sdst": s(4, 4), "sbase": s(2, 2)}, {"offset": -8}),
    (GFX90A, "s_store_dword s4, s[2:3], s9 glc", {"data0": s(4), "sbase": s(2, 2), "soffset": s(9)}, {"glc": 1}),
    (
        GFX90A,
        "v_addc_co_u32 v1, vcc, v2, v3, vcc",
        {"vdst": v(1), "sdst": s(VCC, 2), "src0": v(2), "src1": v(3), "src2": s(VCC, 2)},
        {},
    ),
    (GFX90A, "v_madmk_f32 v1, v2, 0x123, v3", {"vdst": v(1), "src0": v(2), "src1": literal(0x123), "src2": v(3)}, {}),
    (
        GFX90A,
        "v_fma_f32 v1, -v2, |v3|, -|v4| clamp div:2",
        {"vdst": v(1), "src0": v(2), "src1": v(3), "src2": v(4)},
        {"neg": 0b101, "abs": 0b110, "clamp": 1, "omod": 3},
    ),
    (
        GFX90A,
        "v_add_u32_sdwa v1, s2, sext(v3) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_0 src1_sel:DWORD",
        {"vdst": v(1), "src0": s(2), "src1": v(3)},
        {"sext": 0b10, "dst_sel": 5, "dst_unused": 2, "src1_sel": 6},
    ),
    (
        GFX90A,
        "v_pk_mul_f32 v[0:1], v[2:3], s[4:5] op_sel_hi:[1,0] neg_lo:[0,1]",
        {"vdst": v(0, 2), "src0": v(2, 2), "src1": s(4, 2)},
        {"op_sel_hi": 0b01, "neg": 0b10},
    ),
    (
        GFX90A,
        "v_mfma_f32_16x16x16f16 a[0:3], v[4:5], a[6:7], a[8:11] blgp:2",
        {"vdst": a(0, 4), "src0": v(4, 2), "src1": a(6, 2), "src2": a(8, 4)},
        {"blgp": 2},
    ),
    (GFX90A, "v_accvgpr_read_b32 v1, a2", {"vdst": v(1), "src0": a(2)}, {}),
    (GFX90A, "v_readlane_b32 s1, v2, s3", {"sdst": s(1), "src0": v(2), "src1": s(3)}, {}),
    (GFX90A, "ds_read2_b64 a[0:3], v9 offset1:7", {"vdst": a(0, 4), "addr": v(9)}, {"offset1": 7}),
    (GFX90A, "global_atomic_add v[2:3], v4, off", {"addr": v(2, 2), "data0": v(4)}, {}),
    (
        GFX942,
        "global_atomic_add v1, v2, v4, s[6:7] offset:-4 sc0",
        {"vdst": v(1), "addr": v(2), "data0": v(4), "saddr": s(6, 2)},
        {"offset": -4, "sc0": 1},
    ),
    (GFX90A, "scratch_load_dword v1, off, s2", {"vdst": v(1), "saddr": s(2)}, {}),
    (GFX942, "scratch_load_dword v1, v3, s2", {"vdst": v(1), "addr": v(3), "saddr": s(2)}, {}),
    (
        GFX90A,
        "buffer_load_dword v1, s[4:7], s2 offen lds",
        {"addr": v(1), "rsrc": s(4, 4), "soffset": s(2)},
        {"offen": 1, "lds": 1},
    ),
    (
        GFX950,
        "v_mfma_scale_f32_16x16x128_f8f6f4 v[0:3], v[4:7], v[8:13], v[16:19], v20, v21 op_sel_hi:[0,1,0] cbsz:4 blgp:2",
        {"vdst": v(0, 4), "src0": v(4, 4), "src1": v(8, 6), "src2": v(16, 4), "scale0": v(20), "scale1": v(21)},
        {"op_sel_hi": 0b10, "cbsz": 4, "blgp": 2},
    ),
    (GFX1100, "v_add_f16_e32 v1.h, v2.l, v3.h", {"vdst": v(1), "src0": v(2), "src1": v(3)}, {"op_sel": 0b1010}),
    (GFX1250, "v_add_f16_e64 v1.l, v200.h, v3.l", {"vdst": v(1), "src0": v(200), "src1": v(3)}, {"op_sel": 1}),
    (GFX1250, "v_cmpx_lt_u32_e64 v1, s2", {"src0": v(1), "src1": s(2)}, {}),
    (
        GFX1250,
        "v_mov_b64 v[2:3], 0x123456789",
        {"vdst": v(2, 2), "src0": IsaOperand(Kind.LITERAL64, 0x123456789, 2)},
        {},
    ),
    (
        GFX1250,
        "v_bitop3_b32 v1, v2, v3, v4 bitop3:0xd6",
        {"vdst": v(1), "src0": v(2), "src1": v(3), "src2": v(4)},
        {"bitop3": 0xD6},
    ),
    (GFX1250, "v_cvt_f32_fp8 v1, v2 byte_sel:1", {"vdst": v(1), "src0": v(2)}, {"byte_sel": 1}),
    (
        GFX1250,
        "v_wmma_f32_16x16x128_f8f6f4 v[0:7], v[8:15], v[24:35], v[40:47] "
        "matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_BF6",
        {"vdst": v(0, 8), "src0": v(8, 8), "src1": v(24, 12), "src2": v(40, 8)},
        {"matrix_a_fmt": 4, "matrix_b_fmt": 3},
    ),
    (
        GFX1250,
        "global_load_async_to_lds_b128 v1, v2, s[4:5] scale_offset",
        {"vdst": v(1), "addr": v(2), "saddr": s(4, 2)},
        {"scale_offset": 1},
    ),
    (
        GFX1250,
        "buffer_store_b64 v[2:3], v[4:5], s[8:11], null idxen offen scope:SCOPE_DEV",
        {"data0": v(2, 2), "addr": v(4, 2), "rsrc": s(8, 4), "soffset": s(NULL)},
        {"idxen": 1, "offen": 1, "scope": 2},
    ),
    (GFX1250, "tensor_load_to_lds s[0:3], s[4:11]", {"group0": s(0, 4), "group1": s(4, 8)}, {}),
]


@pytest.mark.parametrize(("target", "text", "operands", "modifiers"), MEANINGS, ids=[row[1][:40] for row in MEANINGS])
def test_operands_and_modifiers(llvm, target, text, operands, modifiers):
    instruction = assembled(target, text)
    assert text.startswith(instruction.name)
    assert (instruction.operands, instruction.modifiers) == (operands, modifiers)


@pytest.mark.parametrize(("wave_size", "mask"), [(32, "s4"), (64, "s[4:5]")])
def test_a_lane_mask_is_as_wide_as_the_wave(llvm, wave_size, mask):
    instruction = assembled(GFX1100, f"v_cmp_lt_f32_e64 {mask}, v1, v2", wave_size)
    assert instruction.operands["sdst"] == s(4, wave_size // 32)


def test_dpp8_carries_fetch_inactive_in_its_operand_code(llvm):
    instruction = assembled(GFX1200, "v_mov_b32_dpp v1, v2 dpp8:[7,0,0,0,0,0,0,1] fi:1")
    assert (instruction.variant, instruction.modifiers) == (Variant.DPP8, {"dpp8": 7 | 1 << 21, "fi": 1})


def test_the_halves_of_a_dual_instruction_are_single_ones(llvm):
    x, y = assembled(GFX1250, "v_dual_cndmask_b32 v0, v1, v2 :: v_dual_fmamk_f32 v7, v3, 0x123, v4").halves
    assert (x.name, x.operands) == ("v_cndmask_b32", {"vdst": v(0), "src0": v(1), "src1": v(2), "src2": s(VCC)})
    assert (y.name, y.operands) == ("v_fmamk_f32", {"vdst": v(7), "src0": v(3), "src1": literal(0x123), "src2": v(4)})


def test_unused_bits_of_real_kernels_are_ignored():
    tensor_load = decode(words(0xD0310000, 0, 0x7C7C0400), 0, GFX1250, 32)
    assert format_instruction(tensor_load, GFX1250, 32) == "tensor_load_to_lds s[0:3], s[4:11]"
    from_triton, from_llvm = (
        decode(words(0xCC350000, unused << 18 | 0x20101, 0xCC332032, 0x02022522), 0, GFX1250, 32)
        for unused in (0x080, 0x100)
    )
    assert from_triton == from_llvm
    assert (from_triton.name, from_triton.size) == ("v_wmma_scale_f32_16x16x128_f8f6f4", 16)


def test_a_modifier_that_llvm_would_hide_is_reported():
    and_with_op_sel_and_omod = words(0xD1130801, 0x08020702)
    instruction = decode(and_with_op_sel_and_omod, 0, GFX90A, 64)
    assert (instruction.name, instruction.modifiers) == ("v_and_b32", {"op_sel": 1, "omod": 1})


@pytest.mark.parametrize(
    ("target", "wave_size", "code", "reason"),
    [
        (GFX90A, 64, b"", "ends inside"),
        (GFX90A, 64, words(0xBE8000FF), "ends inside"),
        (GFX90A, 64, words(0xBFFF0000), "sopp has no opcode 127"),
        (GFX90A, 64, words(0xFFFFFFFF, 0), "no encoding"),
        (GFX90A, 64, words(0xBE8000D1), "operand code 209 is reserved"),
        (GFX90A, 64, words(0xBE800103), "no range of 2 scalar registers starts at code 3"),
        (GFX90A, 64, words(0x7E001FFF), "no range of 2 vector registers starts at 255"),
        (GFX90A, 64, words(0xD1010000, 0x000200FF, 1), "cannot take a 32-bit literal"),
        (GFX90A, 64, words(0xE05D0000, 0x80000000), "reserved bit"),
        (GFX1200, 32, words(0xBE8001FE, 1, 2), "operand code 254 is reserved"),
        (GFX1250, 32, words(0x8000FEFF, 1, 2), "cannot take a 64-bit literal"),
        (GFX1250, 32, words(0xCC332800, 0x04020100), "matrix format is reserved"),
        (GFX1100, 64, words(0xCA440501, 0x00060903, 0x123), "only in wave32"),
    ],
)
def test_refusals(target, wave_size, code, reason):
    with pytest.raises(UndecodableError, match=reason):
        decode(code, 0, target, wave_size)


def test_a_wave_size_that_the_target_lacks_is_refused():
    with pytest.raises(UnsupportedError, match="no waves of 32"):
        decode(words(0xBF810000), 0, GFX90A, 32)


def decodes_and_comes_back(code, target, wave_size):
    try:
        instruction = decode(code, 0, target, wave_size)
    except UndecodableError:
        return False
    assert instruction.size <= len(code)
    assert format_instruction(instruction, target, wave_size).startswith(instruction.name)
    assert decode(encode(instruction, target, wave_size), 0, target, wave_size) == instruction
    return True


@settings(deadline=None, max_examples=300, derandomize=True)
@given(st.binary(max_size=20), st.sampled_from(list(TARGETS.values())))
def test_any_bytes_are_decoded_or_refused(code, target):
    for wave_size in target.wave_sizes:
        decodes_and_comes_back(code, target, wave_size)


@pytest.mark.parametrize("target", [GFX90A, GFX950, GFX1100, GFX1200, GFX1250], ids=lambda target: target.name)
def test_random_words_of_every_encoding_are_decoded_or_refused(target):
    rng = random.Random(0)
    decoded = 0
    for encoding in encodings_of(target.generation):
        mask, match = encoding.mask, encoding.match
        for attempt in range(300):
            noise = rng.getrandbits(160) & (rng.getrandbits(160) if attempt % 2 else -1)
            decoded += decodes_and_comes_back(
                (noise & ~mask | match).to_bytes(20, "little"), target, target.wave_sizes[0]
            )
    assert decoded > 1500


def test_an_instruction_can_be_changed_and_encoded(llvm):
    instruction = assembled(GFX90A, "ds_write_b32 v1, v2 offset:16")
    changed = instruction._replace(operands=instruction.operands | {"data0": a(9)}, modifiers={"offset": 32})
    assert [encode(changed, GFX90A, 64)] == [
        code for _, code in assemble(GFX90A, 64, ["ds_write_b32 v1, a9 offset:32"])
    ]


@pytest.mark.parametrize(
    "change",
    [{"modifiers": {"offset": 1 << 16}}, {"modifiers": {"clamp": 1}}, {"operands": {"addr": s(1)}}, {"name": "s_nop"}],
)
def test_the_encoder_refuses_what_does_not_fit(change):
    instruction = decode(words(0xD81A0010, 0x00000201), 0, GFX90A, 64)
    with pytest.raises(ValueError, match="gfx90a"):
        encode(instruction._replace(**change), GFX90A, 64)


def test_branch_targets():
    backwards, move = decode(words(0xBF82FFFE), 0, GFX90A, 64), decode(words(0xB000FFFE), 0, GFX90A, 64)
    assert (branch_target(backwards, GFX90A, 0x100), branch_target(move, GFX90A, 0x100)) == (0xFC, None)


def test_register_names():
    registers = [(Kind.VGPR, 7), (Kind.AGPR, 0), *((Kind.SGPR, number) for number in (12, 102, 106, 117, M0, 127))]
    names = " ".join(register_name(kind, number, GFX90A) for kind, number in registers)
    assert names == "v7 a0 s12 flat_scratch_lo vcc_lo ttmp9 m0 exec_hi"
    assert register_name(Kind.SGPR, 102, GFX1250) == "s102"


def test_opcode_names_come_with_their_families():
    names = opcode_names(GFX1100)
    assert (names["s_endpgm"], names["v_pk_add_f16"]) == (Family.SALU, Family.PACKED)
    assert {names["image_load"], names["exp"], names["v_interp_p10_f32"]} == {Family.GRAPHICS}
    assert "v_mfma_f32_4x4x1f32" not in names
