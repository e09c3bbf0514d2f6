"""Hot code is checked by one test for each run of instructions. It must find what the checks of each would."""

import os
import random

import pytest

import difftest
from tests.hazards.snippets import findings_of, only_finding, workload_of

PROGRAMS = int(os.environ.get("DIFFTEST_CHECKED_PROGRAMS", "24"))
ALU = [
    *["v_add_u32 V, V, V", "v_mov_b32 V, S", "v_mov_b32 V, v0", "v_and_b32 V, 0, V"] * 2,
    *["s_mov_b32 S, 5", "s_add_u32 S, S, S", "s_cselect_b32 S, 1, 2", "v_readfirstlane_b32 S, V"],
    *["v_cmp_gt_u32 vcc, 9, V", "v_cndmask_b32 V, V, V, vcc", "v_writelane_b32 V, S, 3"],
    *["s_mov_b32 exec_hi, 0", "s_mov_b64 exec, -1", "s_mov_b64 exec, 0xff0"],
]
OTHERS = [
    *["global_load_dword V, v1, s[4:5]", "global_load_dword V, v1, s[6:7]", "s_load_dword S, s[4:5], 0"],
    *["global_store_dword v1, V, s[6:7]", "global_store_dword v1, V, s[4:5] offset:O"],
    *["ds_read_b32 V, v1 offset:O", "ds_write_b32 v1, V offset:O", "ds_write_b32 v1, v0", "s_barrier"],
    *["s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)", "s_waitcnt lgkmcnt(0)", "s_waitcnt 0"],
]


def program(seed):
    rng, lines = random.Random(seed), []
    for stretch in range(6):
        run = rng.choices(ALU, k=rng.randint(2, 5))
        if rng.random() < 0.3:
            run = [
                "s_mov_b32 s20, 2",
                f"again{stretch}:",
                *run,
                "s_sub_u32 s20, s20, 1",
                f"s_cbranch_scc0 again{stretch}",
            ]
        lines += run + rng.choices(OTHERS, k=rng.randint(1, 3))
    choices = {"V": ["v2", "v3", "v4"], "S": ["s8", "s9"], "O": ["0", "0", "256"]}
    return "".join(rng.choice(choices.get(letter, letter)) for letter in "; ".join(lines))


def test_both_tiers_find_the_same(monkeypatch):
    kinds = set()
    for seed in range(PROGRAMS):
        given, results = workload_of("gfx90a", program(seed), waves=2), []
        for tier in "handlers", "fused":
            monkeypatch.setenv("DIFFTEST_TIER", tier)
            run = difftest.launch(workload := given.copy(), hazards=True)
            results.append((run.hazards, run.instructions, [each.data.tobytes() for each in workload.buffers.values()]))
        assert results[0] == results[1], program(seed)
        kinds |= {each.kind for each in run.hazards.findings}
    assert kinds >= {"missing-wait", "uninitialized", "race"}


@pytest.fixture
def fused(monkeypatch):
    monkeypatch.setenv("DIFFTEST_TIER", "fused")


def test_lanes_that_were_inactive_stay_unwritten(fused):
    halves = (
        "s_mov_b32 exec_hi, 0; v_mov_b32 v2, 1; v_add_u32 v2, v2, v2; s_not_b64 exec, exec; {s_nop 0|v_mov_b32 v2, 3}"
    )
    finding = only_finding("gfx90a", f"{halves}; s_mov_b64 exec, -1; s_branch 0; global_store_dword v1, v2, s[6:7]")
    assert finding.kind == "uninitialized"
    assert "in lanes 32-63" in finding.message
    assert "the part of v2 that `v_mov_b32_e32 v2, 1`" in finding.message


def test_some_lanes_may_read_only_what_has_been_written(fused):
    write = "s_mov_b64 exec, 15; v_mov_b32 v2, 1; s_mov_b64 exec, {30|14}"
    finding = only_finding("gfx90a", f"{write}; v_add_u32 v3, v2, v2; global_store_dword v1, v3, s[6:7]")
    assert (finding.kind, finding.lanes) == ("uninitialized", (4,))


def test_a_read_of_lds_beyond_what_was_written_is_found(fused):
    reads = "ds_read_b32 v2, v1; ds_read_b32 v3, v1 offset:{4|0}; s_waitcnt 0; v_add_u32 v2, v2, v3"
    finding = only_finding("gfx90a", f"ds_write_b32 v1, v0; s_waitcnt 0; {reads}; global_store_dword v1, v2, s[6:7]")
    assert finding.kind == "uninitialized"
    assert "in lane 63" in finding.message


@pytest.mark.parametrize("buffer", ["s[4:5]", "s[6:7]"], ids=["written", "poisoned"])
def test_a_first_store_races_with_a_later_one_of_other_data(fused, buffer):
    """The first wave's second store is to a page that has its cells, so it takes the shortcut."""
    own = f"v_and_b32 v2, 63, v0; v_lshlrev_b32 v3, 2, v2; v_mov_b32 v4, {{v0|v2}}; global_store_dword v1, v0, {buffer}"
    again = f"s_mov_b32 s8, 1; again:; v_add_u32 v3, 512, v3; global_store_dword v3, v4, {buffer}"
    finding = only_finding("gfx942", f"{own}; {again}; s_sub_u32 s8, s8, 1; s_cbranch_scc0 again", waves=2)
    assert finding.kind == "race"


@pytest.mark.parametrize(
    "atomic",
    [
        "global_atomic_add v2, v1, v0, s[4:5] glc; s_waitcnt 0",
        "s_mov_b32 s8, 5; s_atomic_add s8, s[4:5], 0 glc; s_waitcnt 0; v_mov_b32 v2, s8",
    ],
)
def test_the_twin_gets_the_old_value_from_a_buffer_that_it_has_no_copy_of(atomic):
    assert findings_of("gfx90a", f"{atomic}; global_store_dword v1, v2, s[6:7]") == []
