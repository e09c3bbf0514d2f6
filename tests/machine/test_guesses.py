"""Fused code guesses, and must still do just what handlers do. DIFFTEST_PROGRAMS and DIFFTEST_SEED run more."""

import os
import random
import re

import numpy as np
import pytest

import difftest
from tests.semantics.bench import assemble
from tests.trials import SEED

PROGRAMS, GROUPS, WAVES = int(os.environ.get("DIFFTEST_PROGRAMS", "10")), 24, 2
EDGES = [0, 1, 63, 2**31 - 70, 2**31 - 1, 2**31, 2**32 - 200, 2**32 - 64, 2**32 - 3, 0x7F80_0000, 0x7FA0_0001]
CHOICES = {
    "V": ["v2", "v3", "v4", "v5", "v6", "v7"],
    "W": ["v[2:3]", "v[4:5]", "v[6:7]"],
    "S": ["s8", "s9", "s10", "s11"],
    "X": ["V", "V", "S", "K", "v0"],
    "K": ["0", "1", "2", "3", "4", "8", "16", "31", "63", "64", "-1", "-4", "-16"],
    "C": ["eq", "ne", "lt", "le", "gt", "ge"],
    "T": ["u", "i"],
    "O": ["0", "4", "64", "260"],
}
INTEGER = """
    v_add_u32 V, X, V | v_sub_u32 V, X, V | v_subrev_u32 V, X, V | v_mov_b32 V, X | v_not_b32 V, V | v_xor_b32 V, X, V
    v_and_b32 V, X, V | v_or_b32 V, X, V | v_and_b32 V, 0x3ff, V | v_lshlrev_b32 V, K, V | v_lshrrev_b32 V, K, V
    v_ashrrev_i32 V, K, V | v_mul_lo_u32 V, V, K | v_mul_u32_u24 V, K, V | v_mad_i32_i24 V, V, K, X
    v_mul_hi_u32 V, V, K | v_lshl_or_b32 V, S, 8, v0
    v_lshl_add_u32 V, v0, K, S | v_bfe_T32 V, V, K, K | v_sub_u32 V, X, V clamp
    v_lshlrev_b64 W, K, W | v_ashrrev_i64 W, K, W | v_mad_u64_u32 W, SPARE, V, K, W | v_mad_i64_i32 W, vcc, V, K, W
    v_add_co_u32 V, vcc, X, V; v_addc_co_u32 V, vcc, V, V, vcc
    v_sub_co_u32 V, vcc, X, V; v_subb_co_u32 V, vcc, 0, V, vcc
    v_cmp_C_T32 vcc, X, V | v_cmp_C_T64 vcc, W, W | v_cmp_C_T32 SPARE, X, V; s_and_MASK vcc, vcc, SPARE
    v_cndmask_b32 V, V, V, vcc | v_readfirstlane_b32 S, V | v_readlane_b32 S, V, 17 | v_mov_b32 V, V row_shr:1
    s_add_u32 S, S, K | s_movk_i32 S, 12 | s_lshl_b32 S, S, 6 | s_cselect_b32 S, S, K | ds_bpermute_b32 V, V, V
"""
OTHERS = """
    v_add_f32 V, X, V | v_fma_f32 V, V, V, X | v_max_f32 V, X, V | v_mul_f32 V, X, V | v_cvt_f32_i32 V, V
    v_cmp_C_T32 vcc, X, V; s_and_saveexec_MASK SPARE, vcc | s_mov_MASK exec, -1 | s_mov_b32 exec_lo, 0xffff00
    ds_read_b32 V, v8 offset:O | ds_read_b64 W, v8 | ds_read2_b32 W, v8 offset1:3 | ds_read_u8 V, v8 offset:O
    ds_write_b32 v8, V offset:O | ds_write2_b32 v8, V, V offset1:64 | ds_write_b16 v8, V | s_barrier
    global_load_dword V, v8, s[4:5] offset:O | global_load_dwordx2 W, v8, s[4:5] | global_load_sbyte V, v8, s[4:5]
    global_store_dword v8, V, s[4:5] offset:O | global_store_dwordx2 v8, W, s[4:5] | global_store_byte v8, V, s[4:5]
    buffer_load_dword V, v8, s[20:23], 0 offen | buffer_store_dword V, v8, s[20:23], 0 offen offset:O
    v_add_co_u32 v10, vcc, s4, v8; v_mov_b32 v11, s5; v_addc_co_u32 v11, vcc, 0, v11, vcc; flat_load_dword V, v[10:11]
    v_and_b32 v8, 0x7fc, V | v_lshlrev_b32 v8, 2, v0 | v_lshlrev_b32 v8, 3, v0 | v_sub_u32 v8, 0x400, v1
    v_mov_b32 v8, 8 | s_load_dword S, s[4:5], O | s_waitcnt vmcnt(1) | s_waitcnt lgkmcnt(1)
"""
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
START = f"""
    s_load_dwordx4 s[4:7], s[0:1], 0; s_lshl_b32 s3, s2, 4; {WAIT}; s_load_dwordx4 s[8:11], s[4:5], s3
    s_mul_i32 s3, s2, {WAVES * 64 * 48}; s_add_u32 s6, s6, s3; s_add_u32 s4, s4, 512; s_mov_b64 s[20:21], s[4:5]
    s_movk_i32 s22, 700; s_mov_b32 s23, 0x31027000; v_lshlrev_b32 v1, 2, v0; v_mov_b32 v8, v1; {WAIT}
    v_add_u32 v2, s8, v0; v_mov_b32 v3, s9; v_add_u32 v4, s10, v1; v_mov_b32 v5, 0; v_sub_u32 v6, s11, v0
    v_mov_b32 v7, v0
    s_cmp_eq_u32 s8, s9; v_cmp_eq_u32 vcc, 0, v0; ds_write_b32 v1, v0; {WAIT}; s_barrier; s_branch 0
"""
END = f"""
    {WAIT}; s_branch 0; s_cselect_b32 s12, 1, 0; s_mov_b32 s13, exec_lo; s_mov_MASK exec, -1; v_mul_u32_u24 v1, 48, v0
    v_mov_b32 v9, s12; v_writelane_b32 v9, s13, 0; v_writelane_b32 v9, vcc_lo, 1; v_writelane_b32 v9, s8, 2
    v_writelane_b32 v9, s9, 3; v_writelane_b32 v9, s10, 4; v_writelane_b32 v9, s11, 5
    global_store_dwordx4 v1, v[2:5], s[6:7]; global_store_dwordx4 v1, v[6:9], s[6:7] offset:16
"""
WAVE32 = {
    "v_(add|sub|subrev)_u32": r"v_\1_nc_u32",
    "v_(add|sub)[cb]_co": r"v_\1_co_ci",
    r"\b(vcc|exec)\b": r"\1_lo",
    r"s\[14:15\]": "s14",
}


def program(rng, lanes, waits):
    integer, others = ([each.strip() for each in re.split(r"[|\n]", text.strip())] for text in (INTEGER, OTHERS))
    lines = []
    for stretch in range(3):
        run = [rng.choice(others if rng.random() < 0.35 else integer) for _ in range(rng.randint(3, 12))]
        run = [f"{each}; {WAIT}" if re.search("load|ds_", each) and rng.random() < waits else each for each in run]
        if rng.random() < 0.3:
            again = f"again{stretch}"
            run = ["s_mov_b32 s24, 5", f"{again}:", *run, "s_sub_u32 s24, s24, 1", f"s_cbranch_scc0 {again}"]
        lines += run + ["s_branch 0"] * (rng.random() < 0.5)
    text = "\n".join([START, *lines, END]).replace("SPARE", "s[14:15]").replace("MASK", f"b{lanes}")
    for _ in range(2):
        text = re.sub("[A-Z]", lambda letter: rng.choice(CHOICES[letter[0]]), text)
    for old, new in WAVE32.items() if lanes == 32 else ():
        text = re.sub(old, new, text)
    return text.replace(";", "\n")


def outcome(kernel, given, hazards):
    args = [given.copy(), np.zeros((GROUPS, WAVES * 64, 12), np.uint32)]
    workload = kernel.workload(workgroups=GROUPS, workgroup_size=WAVES * kernel.code.wave_size, args=args)
    run = difftest.launch(workload, hazards=hazards, threads=1)
    return run.findings, run.hazards, run.instructions, [each.data.tobytes() for each in workload.buffers.values()]


@pytest.mark.parametrize("hazards", [False, True])
@pytest.mark.parametrize(("target", "lanes"), [("gfx90a", 64), ("gfx1030", 32)])
def test_both_tiers_give_the_same(monkeypatch, target, lanes, hazards):
    for number in range(PROGRAMS):
        rng = random.Random(f"{target} {hazards} {SEED} {number}")
        text = program(rng, lanes, waits=rng.choice([1, 0.8]))
        kernel, share = assemble(target, text, vgprs=12, lds=rng.choice([1024, 4096])), rng.choice([0.05, 0.3])
        words = [rng.choice(EDGES) if rng.random() < share else 256 * rng.randrange(99) for _ in range(1024)]
        results = []
        for tier in "handlers", "fused":
            monkeypatch.setenv("DIFFTEST_TIER", tier)
            results.append(outcome(kernel, np.array(words, np.uint32), hazards))
        assert results[0] == results[1], f"program {number}: {text}"
        assert not results[0][0]
