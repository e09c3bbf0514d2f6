"""A run too long to trace is bisected through digests."""

import numpy as np
import pytest

import difftest
from difftest.bisection import runs
from difftest.machine import checkpoints
from difftest.machine.device import WHOLE
from difftest.machine.execution import execute
from tests.semantics.bench import assemble

PASSES = 400_000

# The waves of each workgroup meet at a barrier after their loops. Only wave 1 of the last has a negative offset.
BODY = """
s_load_b64 s[4:5], s[0:1], 0
s_mov_b32 s6, {passes}
again: v_add_nc_u32 v1, s6, v1
s_sub_co_u32 s6, s6, 1
s_cbranch_scc0 again
s_barrier_signal -1
s_barrier_wait -1
v_lshrrev_b32 v2, 5, v0
v_mul_lo_u32 v2, ttmp9, v2
v_mul_lo_u32 v2, {step}, v2
global_store_b32 v2, v1, s[4:5] offset:4
"""

# Each workgroup counts itself in memory. The one that finds the unlucky count has a negative offset.
COUNTING = """
s_load_b64 s[4:5], s[0:1], 0
s_mov_b32 s6, {passes}
again: v_add_nc_u32 v1, s6, v1
s_sub_co_u32 s6, s6, 1
s_cbranch_scc0 again
global_load_b32 v1, v0, s[4:5] offset:4
v_cmp_eq_u32 vcc_lo, {unlucky}, v1
v_cndmask_b32 v2, 0, -4, vcc_lo
v_add_nc_u32 v1, 1, v1
global_store_b32 v2, v1, s[4:5] offset:4
"""


def workload(step):
    kernel = assemble("gfx1250", BODY.format(passes=PASSES, step=step))
    return kernel.workload(workgroups=2, workgroup_size=64, args=[np.zeros(4, np.uint32)])


def test_a_late_divergence_is_found_in_a_short_window():
    verdict = difftest.bisect(workload(-4), "fault:global-offset-unsigned")
    found = verdict.divergence
    assert (found.workgroup, found.wave, found.kind, found.certainty) == ((1, 0, 0), 1, "address", "proved")
    assert (found.step, found.instruction.split()[0]) == (2 + 3 * (PASSES + 1) + 5, "global_store_b32")
    assert max(verdict.compared.rows) < 300_000


@pytest.mark.parametrize("unlucky", [3, 6])
def test_recording_resumes_with_the_memory_that_earlier_workgroups_left(monkeypatch, unlucky):
    monkeypatch.setattr(checkpoints, "SAVING_INTERVAL", 1 << 19)
    resumed, execute = [], runs.execute

    def spy(workload, settings, **options):
        resumed.append(options.get("part", WHOLE).resume.cluster)
        return execute(workload, settings, **options)

    monkeypatch.setattr(runs, "execute", spy)
    kernel = assemble("gfx1250", COUNTING.format(passes=PASSES // 2, unlucky=unlucky))
    counting = kernel.workload(workgroups=4, workgroup_size=1, args=[np.zeros(2, np.int32)])
    counting.dispatches.append(counting.dispatches[0])
    found = difftest.bisect(counting, "fault:global-offset-unsigned", output_map=False).divergence
    assert (found.dispatch, found.workgroup[0], found.certainty) == (*divmod(unlucky, 4), "proved")
    assert min(resumed[-2:]) > 0


def test_checkpoints_do_not_depend_on_when_a_loop_is_fused(monkeypatch):
    """The loop has three instructions, so asking about it after 2ⁿ passes comes just past a checkpoint."""
    seen = []
    for passes_before_fusing in 1, 10**9:
        monkeypatch.setattr("difftest.machine.tiers._RUNS_THAT_REPAY_FUSING", passes_before_fusing)
        monkeypatch.setattr("difftest.machine.native.fusion.FusedRun.is_compiled", lambda *_: False)
        seen.append([])
        execute(workload(4), on_checkpoint=seen[-1].append)
    assert seen[0] == seen[1]


def test_a_fault_that_changes_nothing_agrees():
    verdict = difftest.bisect(workload(4), "fault:global-offset-unsigned", hazards=False)
    assert verdict.verdict == "agree"
    assert f"{4 * (3 * (PASSES + 1) + 9):,} instructions" in verdict.summary


@pytest.mark.parametrize("limit", [2_000_000, 1000])
def test_a_run_that_is_cut_off_does_not_agree(limit):
    verdict = difftest.bisect(workload(-4), "fault:global-offset-unsigned", max_instructions=limit)
    assert verdict.verdict in ("fault", "inconclusive")
