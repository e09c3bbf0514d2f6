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
from difftest.machine import tiers, translator
from difftest.machine.images import ImageFile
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


LANES, GROUPS = np.arange(64), 20_000
PLACES = {"runs": LANES, "broadcasts": LANES // 16 * 5, "nearby": 63 - LANES, "irregular": LANES * 37 % 211}


@pytest.fixture
def gather(kernels, monkeypatch):
    """A device on which a block is fused as soon as it is hot, and the lengths of the runs that were fused."""
    monkeypatch.delenv("DIFFTEST_TIER", raising=False)
    monkeypatch.setattr(tiers, "_RUNS_THAT_REPAY_FUSING", 0)
    monkeypatch.setattr(ImageFile, "load", lambda _: ([], {}, b""))
    translator.translation_of.cache_clear()
    fused, original = [], FusedRun.handler
    monkeypatch.setattr(FusedRun, "handler", lambda run: fused.append(len(run.members)) or original(run))
    kernel, values = kernels("gfx90a")["gather"], np.arange(1000, dtype=np.uint32) ** 2

    def launch(places):
        out = np.zeros(places.size, np.uint32)
        kernel.launch(workgroups=GROUPS, workgroup_size=64, args=[places.astype(np.uint32), values, out], threads=1)
        np.testing.assert_array_equal(out, values[places].ravel() + 1)

    return launch, fused


def test_a_fused_access_follows_its_addresses_from_pattern_to_pattern(gather):
    (launch, fused), lengths = gather, []
    for lanes in PLACES.values():
        fused.clear()
        launch(lanes + np.arange(GROUPS)[:, None] % 500)
        lengths.append(fused.copy())
    whole = lengths[0]
    assert len(whole) == 1 and lengths[1:] == [whole] * 3  # once more for each new pattern


def test_a_few_irregular_waves_do_not_keep_an_access_from_being_fused(gather):
    (launch, fused), places = gather, np.tile(LANES, (GROUPS, 1))
    places[::100] = PLACES["irregular"]
    launch(places)
    assert len(fused) == 1


def test_a_fault_in_a_fused_access_is_placed_as_in_its_handler(gather, monkeypatch):
    (launch, fused), places, findings = gather, np.tile(LANES, (GROUPS, 1)), []
    places[-7] += 1 << 28
    for tier in "", "handlers":
        monkeypatch.setenv("DIFFTEST_TIER", tier)
        with pytest.raises(difftest.KernelFaultError) as error:
            launch(places)
        findings.append(error.value.run.findings)
    assert len(fused) == 1 and findings[0] == findings[1] and findings[0][0].workgroup == (GROUPS - 7, 0, 0)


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
