"""Both tiers and any number of threads give the same bits, and the host code is vectorised."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from benchmarks import variety
from difftest.machine.native.fusion import FusedRun
from tests.semantics.bench import assemble, run


@pytest.mark.parametrize("target", ["gfx90a", "gfx1250"])
@pytest.mark.parametrize("name", ["attention", "divergent branches", "bitonic sort", "histogram, global atomics"])
def test_tiers_and_threads_agree_bit_for_bit(monkeypatch, target, name):
    case = variety.CASES[name]
    rows, expected = variety.problem(case, 8)
    kernel, results = difftest.load(variety.SOURCE, target)[case.kernel], set()
    for tier, threads in ("handlers", 1), ("fused", 1), ("fused", 3):
        monkeypatch.setenv("DIFFTEST_TIER", tier)
        out = np.zeros(len(expected), case.dtype)
        launched = kernel.launch(workgroups=8, workgroup_size=256, args=[rows, out], threads=threads)
        np.testing.assert_allclose(out, expected, rtol=variety.tolerance(case))
        results.add((out.tobytes(), launched.instructions))
    assert len(results) == 1


def test_a_fused_run_follows_changes_of_exec(monkeypatch):
    monkeypatch.setenv("DIFFTEST_TIER", "fused")
    snippet = (
        "v_add_u32 v1, 1, v0\ns_mov_b32 exec_hi, 0\nv_add_u32 v1, 1, v1\nv_cmpx_gt_u32 vcc, 4, v0\nv_mov_b32 v2, v1"
    )
    lanes = np.arange(64, dtype=np.uint32)
    left = run("gfx90a", snippet, {"v0": lanes})
    np.testing.assert_array_equal(left.v[1], lanes + 1 + (lanes < 32))
    np.testing.assert_array_equal(left.v[2], np.where(lanes < 4, lanes + 2, 0))


def test_a_fused_loop_carries_registers_and_follows_changes_of_exec(monkeypatch):
    monkeypatch.setenv("DIFFTEST_TIER", "fused")
    loop = "again: v_add_u32 v1, 1, v1\nv_add_u32 v2, v1, v2\nv_cmpx_lt_u32 vcc, v1, v0\ns_cbranch_execnz again"
    rounds = 5000 + np.arange(64, dtype=np.uint32)  # more than one turn's worth
    left = run("gfx90a", loop, {"v0": rounds})
    np.testing.assert_array_equal(left.v[1:3], [rounds, rounds * (rounds + 1) // 2])


def test_only_a_block_that_will_repay_it_is_fused(monkeypatch, tmp_path):
    monkeypatch.delenv("DIFFTEST_TIER", raising=False)
    monkeypatch.setenv("DIFFTEST_CACHE", str(tmp_path))
    fused, original = [], FusedRun.handler
    monkeypatch.setattr(FusedRun, "handler", lambda *args: fused.append(args) or original(*args))
    loop = "s_load_dword s2, s[0:1], 0\nagain: v_add_u32 v1, 77, v1\ns_sub_u32 s2, s2, 1\ns_cbranch_scc0 again"
    kernel = assemble("gfx90a", loop)
    kernel.launch(workgroups=1, workgroup_size=64, args=[np.uint32(20_000)])
    assert not fused
    assert kernel.launch(workgroups=1, workgroup_size=64, args=[np.uint32(999_999)]).instructions == 3_000_002
    assert len(fused) == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
@pytest.mark.parametrize(("cpu", "register"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
def test_lanes_are_not_computed_one_by_one(tmp_path, cpu, register):
    """The code is only listed, so the host need not be able to run it."""
    instructions = """
        v_add_u32 v0, v1, v2; v_mul_lo_u32 v0, v1, v2; v_lshlrev_b32 v0, v1, v2; v_fma_f32 v0, v1, v2, v3
        v_cvt_u32_f32 v0, v1; v_cvt_f32_u32 v0, v1; v_cvt_f16_f32 v0, v1; v_pk_add_f16 v0, v1, v2; v_exp_f32 v0, v1
        v_cndmask_b32 v0, v1, v2, vcc; v_cmp_lt_f32 vcc, v1, v2; v_addc_co_u32 v0, vcc, v1, v2, vcc
        v_fma_f64 v[0:1], v[2:3], v[4:5], v[6:7]; v_mul_hi_u32 v0, v1, v2; v_perm_b32 v0, v1, v2, v3
        v_mov_b32 v0, v1 row_shr:1; v_max_f32 v0, v1, v2; v_bfe_u32 v0, v1, v2, v3; v_lshlrev_b64 v[0:1], v2, v[4:5]
    """
    code = tmp_path / "lanes.hsaco"
    code.write_bytes(assemble("gfx90a", instructions.replace(";", "\n")).code.code_object.elf)
    command = [sys.executable, "-m", "difftest", "disasm", "--host", code]
    listing = subprocess.check_output(command, env=os.environ | {"DIFFTEST_CPU": cpu}, text=True, cwd=Path.cwd())
    handlers = re.split(r"^\t(?=[sv]_)", listing, flags=re.MULTILINE)[1:-1]
    assert len(handlers) == 19
    for handler in handlers:
        by_lane = re.findall(r": (?:v?p?(?:extr|insr)[bwdq]|vinsertps|v\w+s[sd] xmm|call)", handler)
        assert register in handler and len(by_lane) < 16, handler
