"""The table of wait states against LLVM's hazard recogniser, which is made to pad our snippets."""

import re
import subprocess

import pytest

from tests.hazards.snippets import findings_of, only_finding

F16, F32, F64 = "<4 x half>", "float", "double"
PRODUCTS = [  # an intrinsic, its input and its result, and the first CDNA that has it
    ("f32.4x4x4f16", F16, "<4 x float>", 1),
    ("f32.16x16x16f16", F16, "<4 x float>", 1),
    ("f32.32x32x8f16", F16, "<16 x float>", 1),
    ("f32.16x16x4f16", F16, "<16 x float>", 1),
    ("f32.16x16x4f32", F32, "<4 x float>", 1),
    ("f32.32x32x2f32", F32, "<16 x float>", 1),
    ("f64.4x4x4f64", F64, "double", 2),
    ("f64.16x16x4f64", F64, "<4 x double>", 2),
    ("f32.16x16x32.f16", "<8 x half>", "<4 x float>", 4),
    ("f32.32x32x16.f16", "<8 x half>", "<16 x float>", 4),
]
CDNA = {"gfx908": 1, "gfx90a": 2, "gfx942": 3, "gfx950": 4}


def compiled_products(target):
    """For each product: from its instruction to the store of its result, as LLVM schedules and pads it."""
    functions = [
        f"""define void @f{number}({given} %a, {given} %b, ptr addrspace(1) %out) {{
          %d = call {result} @llvm.amdgcn.mfma.{name}({given} %a, {given} %b, {result} zeroinitializer,
              i32 0, i32 0, i32 0)
          store {result} %d, ptr addrspace(1) %out
          ret void
        }}"""
        for number, (name, given, result, first) in enumerate(PRODUCTS)
        if first <= CDNA[target]
    ]
    command = ["llc-22", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target}"]
    text = subprocess.run(command, input="\n".join(functions), capture_output=True, text=True, check=True).stdout
    found = re.findall(r"v_mfma.*?(?:global_store|v_accvgpr_read)[^\n]*", text, re.DOTALL)
    assert len(found) == len(functions)
    return [re.sub(r";.*", "", each).replace("\n", ";") for each in found]


def too_close(target, lines):
    found = findings_of(target, f"s_mov_b64 exec, 0; {lines}", agprs=32)
    return [finding for finding in found if finding.kind == "wait-states"]


@pytest.mark.parametrize("target", CDNA)
def test_llvm_pads_a_product_by_exactly_what_we_ask(llvm, target):
    padded = compiled_products(target)
    assert too_close(target, "; .rept 20; s_nop 0; .endr;".join(padded)) == []
    short = [re.sub(r"s_nop (\d+)", r".rept \1; s_nop 0; .endr", lines, count=1) for lines in padded]
    found = too_close(target, "; .rept 20; s_nop 0; .endr;".join(short))
    assert [finding.cure for finding in found] == ["put `s_nop 0` before it"] * len(padded)


MFMA = "v_mfma_f32_16x16x4f32 {}, v0, v0, {}"
SGPR_WRITE = "v_readfirstlane_b32 s8, v0"


@pytest.mark.parametrize(
    ("target", "first", "second", "states"),
    [
        ("gfx90a", "v_mov_b32 v2, s4; s_nop 0; v_readfirstlane_b32 s4, v2", "global_load_dword v2, v1, s[4:5]", 5),
        ("gfx90a", SGPR_WRITE, "v_readlane_b32 s9, v0, s8", 4),
        ("gfx90a", "v_cmp_eq_u32 vcc, 0, v0", "v_div_fmas_f32 v2, v0, v0, v0", 4),
        ("gfx90a", "v_mov_b32 v2, v0", "v_mov_b32_dpp v3, v2 row_shr:1", 2),
        ("gfx90a", "v_cmpx_eq_u32 vcc, v0, v0", "v_mov_b32_dpp v3, v0 row_shr:1", 5),
        ("gfx90a", "s_mov_b32 m0, 0", "s_movrels_b32 s8, s4", 1),
        ("gfx90a", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 0", "s_getreg_b32 s8, hwreg(HW_REG_MODE)", 2),
        ("gfx90a", "s_mov_b64 exec, 0; global_store_dwordx3 v1, v[4:6], s[6:7]", "v_mov_b32 v6, 0", 1),
        ("gfx942", "s_mov_b64 exec, 0; global_store_dwordx3 v1, v[4:6], s[6:7]", "v_mov_b32 v6, 0", 2),
        ("gfx942", SGPR_WRITE, "v_mov_b32 v2, s8", 2),
        ("gfx950", SGPR_WRITE, "v_add_co_u32 v2, vcc, s8, v0", 2),
        ("gfx942", "v_mov_b32 v2, v0", "v_readfirstlane_b32 s8, v2", 1),
        ("gfx942", "v_rcp_f32 v2, v0", "v_mov_b32 v3, v2", 1),
        ("gfx942", "v_mov_b32_sdwa v2, v0 dst_sel:WORD_1 dst_unused:UNUSED_PAD", "v_mov_b32 v3, v2", 1),
        ("gfx950", "v_mov_b32 v2, v0", "v_permlane32_swap_b32 v2, v3", 2),
        ("gfx90a", "v_dot2_f32_f16 v2, v0, v0, v0", "v_mov_b32 v3, v2", 3),
        ("gfx90a", "v_mov_b32 v0, 0", MFMA.format("v[4:7]", 0), 2),
        ("gfx90a", MFMA.format("v[4:7]", 0), MFMA.format("v[12:15]", "v[6:9]"), 8),
        ("gfx90a", MFMA.format("v[4:7]", "v[8:11]"), "v_mov_b32 v8, 0", 7),
        ("gfx90a", MFMA.format("v[4:7]", 0), "v_mov_b32 v4, 0", 11),
        ("gfx908", "v_accvgpr_write_b32 a0, 0", "v_accvgpr_read_b32 v2, a0", 3),
    ],
)
def test_a_pair_needs_exactly_its_wait_states(target, first, second, states):
    finding = only_finding(target, f"{first}; .rept {{{states - 1}|{states}}}; s_nop 0; .endr; {second}", agprs=8)
    assert finding.kind == "wait-states"
    assert finding.instruction.startswith(second.split()[0])


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("carry", ["vcc", "s[8:9]"])
@pytest.mark.parametrize("name", ["v_addc_co_u32", "v_subb_co_u32", "v_subbrev_co_u32"])
def test_a_carry_in_needs_no_wait_state(target, carry, name):
    """As table 11 of the CDNA3 and CDNA4 manuals says."""
    assert findings_of(target, f"v_add_co_u32 v2, {carry}, v0, v0; {name} v3, {carry}, 0, v0, {carry}") == []


def test_nor_does_the_mask_of_a_select():
    """The manuals ask for wait states only before a constant, and hipSPARSELt's gfx950 kernels leave none here."""
    assert findings_of("gfx950", "v_cmp_eq_u32 s[8:9], 0, v0; v_cndmask_b32 v2, 0, v0, s[8:9]") == []


@pytest.mark.parametrize(("replaced", "findings"), [("s8", 0), ("s9", 1)])
def test_a_result_that_the_salu_has_replaced_asks_for_nothing(replaced, findings):
    assert len(findings_of("gfx942", f"{SGPR_WRITE}; s_mov_b32 {replaced}, 0; v_mov_b32 v2, s8")) == findings


def test_only_paths_that_were_taken_count():
    lines = f"{MFMA.format('v[4:7]', 0)}; s_cmp_eq_u32 s2, {{0|1}}; s_cbranch_scc1 1f; s_nop 7; 1: s_branch 2f; 2:"
    assert "has 3" in only_finding("gfx90a", f"{lines} v_mov_b32 v9, v4").message


def test_a_function_returns_only_to_its_own_caller():
    """The first call is followed by a read of the product that precedes the second."""
    call, read = "s_call_b64 s[20:21], 1f", "v_mov_b32 v9, v4"
    lines = (
        f"{call}; {read}; s_nop 1; {MFMA.format('v[4:7]', 0)}; {call}; {{{read}|}}; s_endpgm; 1: s_setpc_b64 s[20:21]"
    )
    finding = only_finding("gfx90a", lines)
    assert "has 2" in finding.message
    assert finding.pc > finding.other_pc
