"""A kernel that lacks a wait or a barrier goes wrong in a capture, and no instruction is at fault."""

import numpy as np
import pytest

from difftest import bisect, load
from tests.analysis.late_captures import late_capture
from tests.analysis.subjects import record
from tests.hazards.schedules import Shuffle
from tests.hazards.snippets import workload_of
from tests.trials import SEED, Grade, races

LOAD, STORE = "global_load_dword v2, v1, s[4:5]", "global_store_dword v1, v3, s[6:7]"
USE, WAIT = "v_add_u32 v3, 1, v2", "s_waitcnt vmcnt(0) lgkmcnt(0)"
CLEAR = f"v_mov_b32 v2, 0; v_xor_b32 v4, 256, v1; ds_write_b32 v1, v2; {WAIT}; s_barrier"
RACY = {
    "an early read": f"{LOAD}; {USE}; {WAIT}; {STORE}",
    "an early write": f"{LOAD}; v_mov_b32 v2, 7; {WAIT}; {USE}; {STORE}",
    "an early barrier": f"ds_write_b32 v1, v0; s_barrier; ds_read_b32 v3, v4; {WAIT}; {STORE}",
    "an early read, and then a fault": f"{LOAD}; {USE}; {WAIT}; v_lshlrev_b32 v1, 20, v2; {STORE}",
}


@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("name", RACY)
def test_a_hazard_leaves_nothing_proved(name, memory, tmp_path):
    workload = workload_of("gfx942", f"{CLEAR}; {RACY[name]}", waves=2)
    verdict = bisect(workload, late_capture(workload, tmp_path / "late.jsonl", memory=memory))
    assert verdict.divergence.certainty == "suspected"
    assert verdict.summary.startswith("Suspected")
    assert {each.kind for each in verdict.findings} & {"missing-wait", "race"}


def test_a_load_is_not_proved_wrong_for_a_result_that_a_later_row_gives(tmp_path):
    workload = workload_of("gfx942", f"{LOAD}; {WAIT}; {USE}; {STORE}")
    found = bisect(workload, late_capture(workload, tmp_path / "late.jsonl", as_they_land=True, memory=True)).divergence
    assert found.certainty == "suspected"
    assert "belongs to the row that issued it" in found.unobserved[0]


def test_a_late_capture_of_a_right_kernel_agrees(tmp_path):
    workload = races.last_dispatch("gemm on gfx942")
    assert bisect(workload, late_capture(workload, tmp_path / "late.jsonl", memory=True)).verdict == "agree"


@pytest.mark.parametrize(
    ("text", "capturing"),
    [
        ("s_waitcnt lgkmcnt(0)", {}),
        ("s_waitcnt vmcnt(1)", {"memory": True}),
        ("s_barrier", {"memory": True, "last_wave_first": True}),
        ("s_barrier", {"waves": (1,), "last_wave_first": True}),
    ],
)
def test_a_real_kernel_without_a_wait_or_a_barrier_is_only_suspected(text, capturing):
    name = "softmax on gfx1100"
    workload = races.last_dispatch(name)
    pc = next(pc for pc, own in races.synchronisers(workload) if own == text)
    result = races.judged(name, workload, pc, **capturing)
    assert result.grade == Grade.RIGHT, result


def test_a_drawn_race_gets_no_wrong_answer():
    result = races.trial(SEED, SEED)
    assert not result.grade.is_wrong, result


@pytest.mark.parametrize("name", ["flags_in_lds", "flags_in_global", "counters_in_lds_for_global"])
def test_a_flag_that_is_seen_at_another_time_is_not_blamed(name, kernel_sources):
    kernel = load(kernel_sources / "synchronisation.cl", "gfx942", options=["-cl-std=CL2.0"])[name]
    workload = kernel.workload(workgroups=4, workgroup_size=128, args=[np.zeros(512, np.uint32) for _ in range(3)])
    verdicts = {bisect(workload, record(workload, checks=[Shuffle(seed)])[0]).verdict for seed in range(3)}
    assert verdicts - {"agree"} == {"inconclusive"}
