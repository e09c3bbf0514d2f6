"""What sets close relatives apart."""

import pytest

import difftest
from difftest import BadInputError, UnsupportedError
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.targets import TARGETS
from tests.hazards.snippets import workload_of
from tests.semantics.bench import assemble

FLAT_LOAD = "v_mov_b32 v2, s4; v_mov_b32 v3, s5; flat_load_dword v4, v[2:3] offset:4"
BLOCKS_OF_16 = "v_cvt_scale_pk8_f32_fp8 v[8:15], v[0:1], v1 scale_sel:8"
MULTICAST = """s_mov_b32 s8, 1; s_mov_b32 s9, 0; s_mov_b64 s[10:11], s[4:5]; s_bitset1_b32 s11, 31
    s_mov_b32 s12, 1; s_mov_b32 s13, 0; s_mov_b64 s[14:15], 0; s_mov_b64 s[16:17], 0; s_mov_b64 s[18:19], 0
    tensor_load_to_lds s[8:11], s[12:19]"""


@pytest.mark.parametrize(
    ("able", "unable", "lines", "reason"),
    [
        ("gfx1030", "gfx1010", FLAT_LOAD, "known to lose"),
        ("gfx1250", "gfx1250-strict", BLOCKS_OF_16, "each 16 elements"),
        ("gfx1250", "gfx1250-strict", MULTICAST, "multicast"),
    ],
    ids=["flat offset", "blocks of 16", "multicast"],
)
def test_a_target_refuses_what_only_its_relative_can_do(able, unable, lines, reason):
    assert difftest.run(workload_of(able, lines), hazards=False).stats.instructions > 3
    with pytest.raises(UnsupportedError, match=reason):
        difftest.run(workload_of(unable, lines), hazards=False)


def test_the_first_stepping_of_gfx1250_lacks_the_wide_fp4_product():
    kernel = assemble("gfx1250", "v_wmma_f32_32x16x128_f4 v[0:15], v[16:31], v[32:39], v[0:15]", lanes=32).code
    with pytest.raises(UndecodableError):
        decode(kernel.code_object.read(kernel.entry, 8), 0, TARGETS["gfx1250-strict"], 32)


@pytest.mark.parametrize(("target", "machine", "version"), [("gfx1250-strict", 0xEB, 0), ("gfx12-5-generic", 0x5B, 1)])
def test_only_assembly_builds_for_a_target_that_clang_predates(target, machine, version, kernel_sources):
    elf = assemble(target, "s_nop 0", lanes=32).code.code_object.elf
    assert (elf[48], elf[51]) == (machine, version)
    with pytest.raises(BadInputError, match="only assembly builds"):
        difftest.load(kernel_sources / "tables.cl", target)


def test_shared_vgprs_are_refused():
    workload = workload_of("gfx1030", "s_nop 0", lanes=64, directives="shared_vgpr_count=1")
    with pytest.raises(UnsupportedError, match="share VGPRs"):
        difftest.run(workload)
