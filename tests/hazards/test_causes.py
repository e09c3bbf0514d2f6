"""Pairs of instructions that one change would cure make one finding, and making that change leaves none."""

import pytest

from tests.hazards.snippets import findings_of, only_finding
from tests.hazards.test_spacing import MODE_2

OTHER = "v_xor_b32 v2, 256, v1"
WRITES = "; ".join(f"ds_write_b32 v1, v0 offset:{512 * row}" for row in range(4))
READS = "; ".join(f"ds_read_b32 v{4 + row}, v2 offset:{512 * row}" for row in range(4))
WAIT, BARRIER = "s_waitcnt lgkmcnt(0)", "s_barrier"
START = f"{OTHER}; {WRITES}; {WAIT}; {BARRIER}"
COPIES = "; ".join(f"global_load_async_to_lds_b32 v1, v1, s[4:5] offset:{512 * row}" for row in range(4))
SPLIT_BARRIER = "s_barrier_signal -1; s_barrier_wait -1"
SUMS = "; ".join(f"v_add_u32 v3, v3, v{4 + row}" for row in range(4))
PRODUCT = "v_mfma_f32_16x16x16_f16 v[4:7], v[2:3], v[2:3], 0"
MOVES = "; ".join(f"v_mov_b32 v{4 + row}, 0" for row in range(4))
STORES = "; ".join(f"ds_store_b32 v1, v{4 + row} offset:{512 * row}" for row in range(4))
UNWRITTEN = "; ".join(f"global_store_dword v1, v9, s[6:7] offset:{512 * row}" for row in range(4))


@pytest.mark.parametrize(
    ("target", "lines", "cure", "pairs"),
    [
        ("gfx942", f"{OTHER}; {WRITES}; {WAIT}; {{|{BARRIER}}}; {READS}", "a barrier before pc", 4),
        ("gfx942", f"{START}; {READS}; {{|{WAIT}}}; {BARRIER}; {WRITES}", "before the barrier", 4),
        (
            "gfx1250",
            f"v_xor_b32 v2, 128, v1; {COPIES}; {{|s_wait_asynccnt 0}}; {SPLIT_BARRIER}; {READS}",
            "asynccnt 0",
            4,
        ),
        ("gfx1250", f"v_mov_b32 v2, v1; {COPIES}; {{|s_wait_asynccnt 0}}; {READS}", "`s_wait_asynccnt 0` before it", 4),
        ("gfx942", f"{START}; {READS}; {{|{WAIT}}}; {SUMS}", "`s_waitcnt lgkmcnt(0)` before it", 4),
        ("gfx942", f"{{|v_mov_b32 v8, 0}}; v_mov_b32 v9, v8; {UNWRITTEN}", "set v8 first", 4),
        ("gfx942", f"{PRODUCT}; {{|s_nop 6}}; {SUMS}", "`s_nop 6` before it", 4),
        ("gfx1201", f"{MODE_2}; {MOVES}; {{|s_wait_alu depctr_va_vdst(0)}}; {STORES}", "va_vdst(0)", 4),
    ],
)
def test_one_change_makes_one_finding(target, lines, cure, pairs):
    finding = only_finding(target, lines, waves=2)
    assert (cure in finding.cure, 1 + len(finding.same_cause)) == (True, pairs)


def test_a_refill_that_overtakes_reads_asks_for_their_wait_and_not_its_own():
    """As in aiter's attention."""
    start = f"v_xor_b32 v2, 128, v1; {COPIES}; s_wait_asynccnt 0; {SPLIT_BARRIER}"
    lines = f"{start}; ds_load_b32 v4, v2; {{|s_wait_dscnt 0; {SPLIT_BARRIER}}}; {COPIES}"
    finding = only_finding("gfx1250", lines, waves=2)
    assert finding.kind == "race" and finding.cure.startswith("put `s_wait_dscnt 0` and a barrier")


def test_two_barriers_are_two_causes():
    first, second = findings_of("gfx942", f"{OTHER}; {WRITES}; {WAIT}; {READS}; {WAIT}; {WRITES}; {WAIT}", waves=2)
    assert first.cure != second.cure


def test_padding_does_not_serve_a_pair_that_comes_after_it():
    pair = "v_rcp_f32 v2, v0; v_mov_b32 v3, v2"
    assert [each.same_cause for each in findings_of("gfx942", f"{pair}; {pair}")] == [(), ()]


def test_a_barrier_that_a_loop_lacks_comes_at_its_top():
    loop = f"s_mov_b32 s10, 2; 1: {{|{BARRIER}}}; {WRITES}; {WAIT}; {BARRIER}; {READS}; {WAIT}"
    finding = only_finding("gfx942", f"{OTHER}; {loop}; s_sub_u32 s10, s10, 1; s_cbranch_scc0 1b", waves=2)
    assert finding.cure.endswith(f"a barrier before pc {min(finding.pcs):#x}")
