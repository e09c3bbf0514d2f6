"""Each rule beyond CDNA's plain wait states, at the edge of its gap: one finding without the cure, and none with it."""

import re

import pytest

import difftest
from tests.hazards.snippets import findings_of, only_finding, workload_of
from tests.trials.waits import MACHINES, Subject

MODE_2 = "s_setreg_imm32_b32 hwreg(26, 0, 2), 2; s_wait_alu 0"
MULTI_GROUP = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 25, 1), 1"
WMMA = "v_wmma_f32_16x16x32_f16 v[8:15], v[16:23], v[24:31], v[32:39]"
RCP, USE = "v_rcp_f32 v2, v0", "v_add_f32 v3, v2, v0"
LOAD, STORE = "global_load_b32 v2, v1, s[4:5]", "global_store_b32 v1, v0, s[6:7]"


def times(count, line):
    return f".rept {count}; {line}; .endr"


def cured_by_its_advice(target, first, second, **settings):
    """The one finding, after checking that its cure works."""
    (finding,) = findings_of(target, f"{first}; {second}", **settings)
    count, cure = re.match(r"put (\d* ?)`(.*)` before it", finding.cure).groups()
    assert findings_of(target, f"{first}; {times(count or 1, cure)}; {second}", **settings) == []
    return finding


@pytest.mark.parametrize(
    ("target", "first", "second", "kind", "cure"),
    [
        (
            "gfx1250",
            f"{MODE_2}; v_add_nc_u32 v2, 4, v1",
            "global_load_async_to_lds_b32 v2, v1, s[4:5]",
            "missing-wait",
            "`s_wait_alu depctr_va_vdst(0)`",
        ),
        (
            "gfx1250",
            f"{MODE_2}; ds_store_b32 v1, v0",
            "v_mov_b32 v0, 0",
            "missing-wait",
            "`s_wait_alu depctr_vm_vsrc(0)`",
        ),
        (
            "gfx1201",
            f"{MODE_2}; v_mov_b32 v4, 0; v_mov_b32 v3, v2; s_wait_alu depctr_va_vdst(1)",
            "ds_load_b32 v2, v1",
            "missing-wait",
            "`s_wait_alu depctr_va_vdst(0)`",
        ),
        ("gfx1250", WMMA, "v_mov_b32 v32, 0", "wait-states", "4 `v_nop`"),
        ("gfx1100", RCP, USE, "wait-states", "`s_waitcnt_depctr 0xfff`"),
    ],
)
def test_a_publicly_reported_fault(target, first, second, kind, cure):
    finding = cured_by_its_advice(target, first, second)
    assert (finding.kind, finding.cure) == (kind, f"put {cure} before it")
    assert finding.instruction.startswith(second.split()[0])


@pytest.mark.parametrize(
    ("target", "first", "second", "cure"),
    [
        ("gfx906", "s_load_dword s8, s[4:5], 0", "s_load_dword s4, s[6:7], 0", "s_nop 0"),
        ("gfx942", "global_load_dword v1, v1, s[4:5]", "global_load_dword v2, v0, s[4:5]", "s_nop 0"),
        ("gfx942", "v_fma_mixhi_f16 v2, v0, v0, v0", USE, "s_nop 0"),
        ("gfx942", "v_cvt_sr_fp8_f32 v2, v0, v0 op_sel:[0,0,1,0]", "v_cvt_pk_fp8_f32 v2, v0, v0", "s_nop 0"),
        ("gfx950", "v_cvt_scalef32_sr_pk_fp4_f32 v2, v[0:1], v0, 1.0", USE, "s_nop 0"),
        (
            "gfx942",
            "v_mfma_f32_16x16x16_f16 v[4:7], v[8:9], v[8:9], 0",
            "v_mfma_f32_16x16x4_f32 v[4:7], v8, v8, v[4:7]",
            "s_nop 4",
        ),
        ("gfx90a", "v_mov_b32 v2, 0; v_mfma_f64_4x4x4f64 v[4:5], v[8:9], v[8:9], 0", "ds_write_b32 v1, v2", "s_nop 0"),
        ("gfx908", "v_mov_b32 v2, 0; v_accvgpr_write_b32 a0, 0", "ds_write_b32 v1, v2", "s_nop 0"),
        ("gfx90a", "v_readfirstlane_b32 vcc_lo, v0; s_mov_b32 vcc_hi, 0", "s_cbranch_vccz 0", "s_mov_b64 vcc, vcc"),
        ("gfx1010", "global_load_dword v2, v1, s[4:5]", "s_mov_b32 s4, 0", "s_waitcnt_depctr 0xffe3"),
        ("gfx1010", "s_load_dword s8, s[4:5], 0", "v_readfirstlane_b32 s4, v0", "s_mov_b32 null, 0"),
        ("gfx1010", "s_mov_b32 s8, exec_lo", "v_cmpx_eq_u32 v0, v0", "s_waitcnt_depctr 0xfffe"),
        (
            "gfx1010",
            "ds_write_b32 v1, v0; s_branch 1f; 1:",
            "global_load_dword v2, v1, s[4:5]",
            "s_waitcnt_vscnt null, 0",
        ),
        ("gfx1010", "v_cmpx_eq_u32 v0, v0; v_nop", "v_permlane16_b32 v2, v0, 0, 0", "v_mov_b32 v0, v0"),
        ("gfx1030", "global_atomic_fmax v1, v0, s[4:5]", "s_denorm_mode 15", "s_nop 2"),
        ("gfx1151", "v_cmpx_eq_u32 v0, v0; s_nop 7", "v_permlane16_b32 v2, v0, 0, 0", "v_nop"),
        ("gfx1151", STORE, "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)", "s_nop 0"),
        (
            "gfx1201",
            "v_wmma_f32_16x16x16_f16 v[8:15], v[16:19], v[16:19], 0",
            "v_wmma_f32_16x16x16_f16 v[24:31], v[8:11], v[16:19], 0",
            "v_nop",
        ),
        ("gfx1201", "v_mov_b32 v2, s4; s_mov_b32 s5, 0", "s_mov_b32 s8, s5", "s_wait_alu depctr_sa_sdst(0)"),
        ("gfx1201", "v_mov_b32 v2, s4; v_readfirstlane_b32 s4, v0", "v_mov_b32 v2, s4", "s_wait_alu depctr_va_sdst(0)"),
        (
            "gfx1201",
            "v_add_co_ci_u32 v2, vcc_lo, 0, v0, vcc_lo",
            "v_cndmask_b32 v2, 0, v0",
            "s_wait_alu depctr_va_vcc(0)",
        ),
        ("gfx1201", "s_barrier_signal_isfirst -1", "s_cselect_b32 s8, 1, 0", "s_wait_kmcnt 0"),
        ("gfx1201", LOAD, LOAD, "s_wait_loadcnt 0"),
        ("gfx1201", f"{MODE_2}; v_mov_b32 v0, 0; v_nop; {RCP}", STORE, "s_wait_alu depctr_va_vdst(1)"),
        ("gfx1250", RCP, USE, "v_nop"),
        ("gfx1250", f"{RCP}; s_delay_alu instid0(TRANS32_DEP_1)", "v_mov_b32 v0, 0", "v_nop"),
        ("gfx1250", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 0", "s_set_vgpr_msb 0", "s_nop 0"),
        ("gfx1250", "", "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 1), 0", "v_nop; v_nop"),
        ("gfx1250", "s_mov_b32 s102, 0", "s_mov_b32 s8, src_flat_scratch_base_lo", "s_wait_alu depctr_sa_sdst(0)"),
        ("gfx1250", "v_cmp_eq_u32 0, v0", "s_getreg_b32 s8, hwreg(HW_REG_STATUS, 10, 1)", "s_wait_alu 0"),
        (
            "gfx1250",
            LOAD,
            "s_mov_b32 exec_lo, 0; ds_atomic_async_barrier_arrive_b64 v1",
            "s_wait_alu depctr_vm_vsrc(0)",
        ),
        ("gfx1250", "s_load_b32 s8, s[4:5], 0", "s_load_b32 s4, s[6:7], 0", "s_wait_xcnt 0"),
        ("gfx1250", f"{MULTI_GROUP}; {STORE}; global_load_b32 v2, v1, s[4:5]", "v_mov_b32 v0, 0", "s_wait_xcnt 1"),
        ("gfx1250", f"{MULTI_GROUP}; {LOAD}", "s_mov_b32 exec_lo, 1", "s_wait_xcnt 0"),
        ("gfx1250", f"{MULTI_GROUP}; s_load_b32 s8, s[4:5], 0", "s_mov_b32 s4, 0", "s_wait_xcnt 0"),
        ("gfx1250", f"{MULTI_GROUP}; {STORE}", "global_atomic_add_u32 v1, v0, s[4:5]", "s_wait_xcnt 0"),
    ],
)
def test_the_advice_cures_a_pair(target, first, second, cure):
    assert f"`{cure}`" in cured_by_its_advice(target, first, second, agprs=8 * (target == "gfx908")).cure


@pytest.mark.parametrize(
    ("target", "lines"),
    [
        ("gfx1100", f"{RCP}; {times('{5|6}', 'v_nop')}; {USE}"),
        ("gfx1100", f"{RCP}; {times('{1|2}', 'v_rcp_f32 v4, v0')}; {USE}"),
        ("gfx1100", f"{RCP}; {{s_nop 7|ds_store_b32 v1, v0}}; {USE}"),
        ("gfx1201", f"v_mov_b32 v2, s4; s_mov_b32 s4, 0; {times('{10|11}', 's_mov_b32 s8, 0')}; v_mov_b32 v2, s4"),
        ("gfx1201", "v_mov_b32 v2, {s4|s6}; s_branch 1f; 1: s_mov_b32 s4, 0; v_mov_b32 v2, s4"),
        ("gfx1201", f"{MODE_2}; v_mov_b32 v0, 0; {times('{20|21}', 'v_nop')}; {STORE}"),
        (
            "gfx1201",
            f"{MODE_2}; v_mov_b32 v0, 0; {{v_rcp_f32|v_mov_b32}} v2, v1; s_wait_alu depctr_va_vdst(1); {STORE}",
        ),
        ("gfx1201", f"s_setreg_imm32_b32 hwreg(26, 0, 2), {{2|0}}; v_mov_b32 v0, 0; {STORE}"),
        ("gfx1201", f"{MODE_2}; {STORE}; s_wait_{{load|store}}cnt 0; v_mov_b32 v0, 0"),
        ("gfx1250", f"{WMMA}; {times('{4|5}', 'v_nop')}; v_wmma_f32_16x16x32_f16 v[40:47], v[8:15], v[24:31], 0"),
        ("gfx1250", "v_wmma_f32_16x16x64_fp8_fp8 v[8:15], v[16:23], v[24:31], 0; {s_nop 7|v_nop}; v_mov_b32 v2, v8"),
        (
            "gfx1250",
            f"v_wmma_i32_16x16x64_iu8 v[8:15], v[16:23], v[24:31], 0; {times('{7|8}', 'v_nop')}; v_mov_b32 v16, 0",
        ),
        ("gfx1250", f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 25, 1), {{1|0}}; {STORE}; v_mov_b32 v0, 0"),
        ("gfx1250", f"{MULTI_GROUP}; {STORE}; {{s_nop 0|s_branch 1f}}; 1: v_mov_b32 v0, 0"),
        ("gfx90a", "v_lshlrev_b64 v[2:3], {v63|v55}, v[0:1]"),
        ("gfx1010", f"s_branch {{63|64}}; {times(64, 's_nop 0')}"),
        ("gfx1010", "{s_inst_prefetch|s_nop} 1"),
        ("gfx1100", "v_mad_u64_u32 v[2:3], null, v0, {v3|v4}, v[2:3]"),
        ("gfx1151", f"s_mov_b32 exec_lo, 1; {LOAD}; s_mov_b32 exec_lo, 2; {{|s_waitcnt vmcnt(0)}}; v_mov_b32 v2, 0"),
    ],
)
def test_a_gap_ends_exactly_there(target, lines):
    assert only_finding(target, lines).kind in ("wait-states", "missing-wait")


def test_xnack_can_be_allowed_alone():
    lines = "s_load_dword s8, s[4:5], 0; s_load_dword s4, s[6:7], 0; v_rcp_f32 v2, v0; v_mov_b32 v3, v2"
    findings = difftest.run(workload_of("gfx942", lines), allow=["xnack"]).findings
    assert {each.instruction.split()[0]: each.allowed for each in findings} == {
        "s_load_dword": True,
        "v_mov_b32_e32": False,
    }


def test_at_most_11_tensor_transfers_may_be_pending():
    empty = "; ".join(f"s_mov_b32 s{number}, 0" for number in range(8, 20))
    lines = f"{empty}; {times('{12|11}', 'tensor_load_to_lds s[8:11], s[12:19]')}"
    assert only_finding("gfx1250", lines).cure == "put `s_wait_tensorcnt 10` before it"


@pytest.mark.parametrize(
    "lines",
    [
        "v_mov_b32 v2, 0; s_mov_b32 exec_hi, 0; v_mov_b32 v3, 0; .rept {4|5}; v_nop; .endr; v_add_f32 v4, v2, v3",
        "v_mov_b32 v2, 0; .rept {2|3}; v_nop; .endr; s_mov_b32 exec_hi, 0; v_mov_b32 v3, 0; v_add_f32 v4, v2, v3",
        "v_cndmask_b32 v2, 0, v0, s[4:5]; {v_nop|v_mov_b32 v3, s6}; s_mov_b32 s4, 0; s_mov_b32 s8, s4",
        "v_cndmask_b32 v2, 0, v0, vcc; v_cmp_eq_u32 0, v0; {|s_waitcnt_depctr 0xfffd}; v_cndmask_b32 v2, 0, v0, vcc",
    ],
)
def test_wave64_on_rdna3(lines):
    assert only_finding("gfx1151", lines, lanes=64).kind == "wait-states"


def test_each_half_of_a_register_stands_alone():
    options = ["-Xclang", "-target-feature", "-Xclang", "+real-true16"]
    assert only_finding("gfx1100", "v_rcp_f16 v2.l, v0.l; v_add_f16 v2.l, v2.{l|h}, v0.l", options=options)


@pytest.mark.parametrize(
    ("target", "lines"),
    [
        ("gfx942", f"v_cvt_f32_bf8_sdwa v2, v0 src0_sel:BYTE_1; {USE}"),
        ("gfx1151", f"{RCP}; {USE}"),
        ("gfx1151", "v_mad_u64_u32 v[2:3], null, v0, v3, 0"),
        ("gfx1100", f"{LOAD}; {LOAD}"),
        ("gfx1201", f"s_mov_b32 exec_lo, 1; {LOAD}; s_mov_b32 exec_lo, 2; v_mov_b32 v2, 0"),
        ("gfx1030", f"s_inst_prefetch 1; s_branch 63; {times(64, 's_nop 0')}"),
        ("gfx1030", "global_load_dword v2, v1, s[4:5]; s_mov_b32 s4, 0"),
        ("gfx1250", "v_mov_b32 v2, s4; s_mov_b32 s4, 0; v_mov_b32 v2, s4"),
        ("gfx942:xnack-", "s_load_dword s8, s[4:5], 0; s_load_dword s4, s[6:7], 0"),
    ],
)
def test_a_rule_holds_only_where_its_cause_is(target, lines):
    assert findings_of(target, lines) == []


@pytest.mark.parametrize(
    ("target", "lines"),
    [
        ("gfx942", "s_mov_b32 m0, 0; buffer_load_dword v1, s[4:7], 0 offen lds"),
        ("gfx942", "v_readlane_b32 s8, v0, 0; v_writelane_b32 v2, s8, 1"),
        ("gfx942", "v_mov_b32 v2, 0; v_mul_f32_dpp v3, v0, v2 row_newbcast:0"),
        ("gfx942", "v_readfirstlane_b32 s8, v0; v_readfirstlane_b32 s9, v0; s_and_b32 s9, s9, 1; v_mov_b32 v2, s8"),
        ("gfx950", "v_permlane32_swap_b32 v2, v3; v_permlane32_swap_b32 v4, v5; v_permlane16_swap_b32 v6, v2"),
        (
            "gfx942",
            "v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0; "
            "v_mfma_f32_16x16x16_f16 v[8:11], v[2:3], v[2:3], 0; s_nop 2; v_mov_b32 v0, v4",
        ),
        ("gfx1250", f"{RCP}; s_nop 0; {USE}"),
        ("gfx1250", f"{WMMA}; v_wmma_f32_16x16x32_f16 v[40:47], v[48:55], v[48:55], 0; v_mov_b32 v16, 0"),
    ],
)
def test_what_amds_own_kernels_rely_on(target, lines):
    """LLVM pads all of these, and kernels that aiter ships do not."""
    assert findings_of(target, f"s_mov_b32 exec_lo, 0; s_mov_b32 exec_hi, 0; {lines}") == []


@pytest.mark.parametrize("name", ["gfx942, wave64", "gfx1201, wave32, mode 2"])
def test_a_wait_that_llvm_would_put_back_is_missed_only_on_purpose(llvm, name):
    subject = Subject(next(each for each in MACHINES if str(each) == name), 3)
    removals = list(subject.removals(10))
    assert subject.untouched == []
    assert sum(each.is_found for each in removals) >= 3
    assert [each.place for each in removals if not (each.is_found or each.excuse)] == []
