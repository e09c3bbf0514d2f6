"""Each rule, on a snippet that breaks it and on the nearest one that does not."""

import numpy as np
import pytest

import difftest
from difftest.hazards.checked import CHECKS
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from tests.hazards.snippets import findings_of, only_finding

LOAD, LOAD_3 = "global_load_dword v2, v1, s[4:5]", "global_load_dword v3, v1, s[4:5]"
STORE, USE = "global_store_dword v1, v2, s[6:7]", "v_mov_b32 v9, v2"
READ, READ_3, WRITE = "ds_read_b32 v2, v1", "ds_read_b32 v3, v1", "ds_write_b32 v1, v0"
FLAT_AFTER_READ = f"v_mov_b32 v4, s4; v_mov_b32 v5, s5; {READ}; flat_load_dword v3, v[4:5]"
SCALAR = "s_load_dword s9, s[4:5], 0"
BARRIER = "s_barrier_signal -1; s_barrier_wait -1"
ASYNC, ASYNC_FAR = (f"global_load_async_to_lds_b32 v1, v1, s[4:5] offset:{offset}" for offset in (0, 512))
TILE = (  # 32 dwords from `data` to LDS byte 0
    "s_mov_b64 s[16:17], 1; s_mov_b64 s[18:19], s[4:5]; s_bitset1_b32 s19, 31; s_mov_b32 s20, 2 << 16;"
    "s_mov_b32 s21, 32 << 16; s_mov_b32 s22, 1 << 16; s_mov_b32 s23, 32 << 16; s_mov_b64 s[24:25], 0;"
    "s_mov_b64 s[26:27], 0"
)
TENSOR = "tensor_load_to_lds s[16:19], s[20:27]"


def test_a_kernel_that_is_launched_without_its_lds_has_one_finding():
    lines = f"{WRITE}; {WRITE} offset:256; {READ} offset:512; s_waitcnt lgkmcnt(0); {STORE}"
    (finding,) = findings_of("gfx942", lines, lds=0)
    assert "as do 2 other instructions" in finding.message
    assert "`lds` of at least 768" in finding.cure


def wave(index, lanes):
    """Skips to label 9 in the other waves."""
    return f"v_readfirstlane_b32 s10, v0; s_cmp_lg_u32 s10, {index * lanes}; s_cbranch_scc1 9f"


@pytest.mark.parametrize(
    ("target", "lines", "cure"),
    [
        ("gfx942", f"{LOAD}; {LOAD_3}; s_waitcnt vmcnt({{2|1}}); {USE}", "s_waitcnt vmcnt(1)"),
        ("gfx942", f"{LOAD}; global_store_dword v1, v0, s[6:7]; {{|s_waitcnt vmcnt(1)}}; {USE}", "vmcnt(1)"),
        ("gfx1100", f"{LOAD}; global_store_b32 v1, v0, s[6:7]; s_waitcnt vmcnt({{1|0}}); {USE}", "vmcnt(0)"),
        ("gfx942", f"{LOAD}; s_waitcnt {{lgkmcnt|vmcnt}}(0); {USE}", "vmcnt(0)"),
        ("gfx942", f"{LOAD}; {{|s_waitcnt vmcnt(0)}}; v_mov_b32 v2, 0", "vmcnt(0)"),
        ("gfx942", f"{LOAD}; {{{READ}|{LOAD}}}", "vmcnt(0)"),
        ("gfx942", f"{READ}; {{{SCALAR}|{READ_3}}}; s_waitcnt lgkmcnt(1); {USE}", "lgkmcnt(0)"),
        ("gfx942", f"{SCALAR}; {READ}; s_waitcnt lgkmcnt({{1|0}}); s_mov_b32 s8, s9", "lgkmcnt(0)"),
        ("gfx942", f"{READ}; .rept {{14|15}}; {READ_3}; .endr; {USE}", "lgkmcnt(14)"),
        ("gfx942", f"s_mov_b64 exec, 3; {LOAD}; s_mov_b64 exec, {{6|4}}; v_mov_b32 v2, 0", "vmcnt(0)"),
        ("gfx942", "v_mov_b64 v[4:5], s[4:5]; flat_load_dword v2, v[4:5]; s_waitcnt {lgkmcnt|vmcnt}(0);" + USE, "vm"),
        ("gfx1100", "global_load_d16_hi_b16 v2, v1, s[4:5]; ds_store_b16{_d16_hi|} v1, v2", "vmcnt(0)"),
        # From gfx10 on, LLVM counts a FLAT load in order with LDS accesses. On gfx9 it does not.
        ("gfx1100", f"{FLAT_AFTER_READ}; s_waitcnt lgkmcnt({{2|1}}); {USE}", "lgkmcnt(1)"),
        ("gfx942", f"{FLAT_AFTER_READ}; s_waitcnt lgkmcnt({{1|0}}); {USE}", "lgkmcnt(0)"),
        # LLVM waits for the other half too, under its feature `d16-write-vgpr32`.
        ("gfx1100", "global_load_d16_hi_b16 v2, v1, s[4:5]; {|s_waitcnt vmcnt(0)}; v_not_b16 v3.l, v2.l", "vmcnt(0)"),
        ("gfx1250", f"{LOAD}; {READ_3}; s_wait_loadcnt_dscnt {{0x100|0x1}}; {USE}", "s_wait_loadcnt 0"),
        ("gfx1250", f"{READ}; {READ_3}; s_wait_dscnt {{2|1}}; {USE}", "s_wait_dscnt 1"),
        ("gfx1250", f"{SCALAR}; s_load_b32 s8, s[4:5], 4; s_wait_kmcnt {{1|0}}; s_mov_b32 s2, s9", "s_wait_kmcnt 0"),
        ("gfx1250", f"{ASYNC}; {ASYNC_FAR}; s_wait_asynccnt {{2|1}}; {READ}", "s_wait_asynccnt 1"),
        (
            "gfx1250",
            f"{WRITE} offset:512; s_wait_dscnt 0; {ASYNC}; global_store_async_from_lds_b32 v1, v1, s[6:7] offset:512;"
            f"s_wait_asynccnt {{1|0}}; {READ}",
            "s_wait_asynccnt 0",
        ),
        ("gfx1250", f"{TILE}; {TENSOR}; s_mov_b32 s17, 512; {TENSOR}; s_wait_tensorcnt {{2|1}}; {READ}", "tensorcnt 1"),
        (
            "gfx942",
            f"s_mov_b32 m0, 0; s_nop 0; global_load_lds_dword v1, s[4:5]; {{s_barrier|s_waitcnt vmcnt(0)}}; {READ}",
            "vmcnt(0)",
        ),
    ],
)
def test_missing_wait(target, lines, cure):
    finding = only_finding(target, lines)
    assert finding.kind == "missing-wait"
    assert cure in finding.cure
    assert finding.other_pc < finding.pc


OPPOSITE = "v_xor_b32 v4, {}, v1; ds_read_b32 v2, v4"
ACROSS_64, ACROSS_32 = OPPOSITE.format(256), OPPOSITE.format(128)
SAME_BYTES = "v_and_b32 v4, 255, v1"
POLL = "v_mov_b32 v5, 1024; 1: ds_load_b32 v6, v5; s_wait_dscnt 0"


@pytest.mark.parametrize(
    ("target", "lines", "cure"),
    [
        ("gfx942", f"{WRITE}; s_waitcnt lgkmcnt(0); {{|s_barrier}}; {ACROSS_64}", "a barrier between"),
        ("gfx942", f"{WRITE}; {{|s_waitcnt lgkmcnt(0)}}; s_barrier; {ACROSS_64}; s_barrier", "lgkmcnt(0)` before"),
        ("gfx942", f"{SAME_BYTES}; ds_write_b32 v4, {{v0|v4}}; ds_read_b32 v2, v4 offset:512", "barrier"),
        (
            "gfx942",
            f"{SAME_BYTES}; v_lshrrev_b32 v5, {{7|6}}, v0; v_add_u32 v4, v4, v5; ds_write_b8 v4, v0",
            "barrier",
        ),
        ("gfx942", f"{SAME_BYTES}; {{ds_write_b32|ds_add_u32}} v4, v0", "barrier"),
        (
            "gfx1250",
            f"{{s_barrier_signal -1; {WRITE}; s_wait_dscnt 0|{WRITE}; s_wait_dscnt 0; s_barrier_signal -1}};"
            f"s_barrier_wait -1; {ACROSS_32}",
            "a barrier between",
        ),
        (
            "gfx1250",
            f"s_mov_b32 m0, 0x20001; {wave(0, 32)}; s_barrier_init m0; 9: {BARRIER}; s_barrier_join 1; {BARRIER};"
            f"{WRITE}; {{|s_wait_dscnt 0}}; s_barrier_signal 1; s_barrier_wait 1; {ACROSS_32}; {BARRIER}",
            "s_wait_dscnt 0` before",
        ),
        (
            "gfx1250",
            f"v_mov_b32 v5, 1024; v_mov_b32 v6, 0; ds_store_b32 v5, v6; s_wait_dscnt 0; {BARRIER};"
            f"{wave(1, 32)}; v_mov_b32 v6, 1; {{ds_store_b32 v5, v6; {WRITE}|{WRITE}; ds_store_b32 v5, v6}};"
            f"{BARRIER}; s_endpgm; 9: {POLL}; v_cmp_eq_u32 vcc_lo, 0, v6; s_cbranch_vccnz 1b; {ACROSS_32}",
            "barrier",
        ),
    ],
)
def test_lds_race(target, lines, cure):
    finding = only_finding(target, lines, waves=2)
    assert (finding.kind, {finding.wave, finding.other_wave}) == ("race", {0, 1})
    assert cure in finding.cure


SETTLED = f"{WRITE}; s_waitcnt lgkmcnt(0); s_barrier"


@pytest.mark.parametrize("later_reads", [0, 300])
def test_a_read_of_settled_bytes_races_with_a_later_store(later_reads):
    """Such reads are only logged, and 300 overflow the log. Wave 1 reaches the barrier last, so it leaves first."""
    others = f"{wave(0, 64)}; .rept {later_reads}; {READ_3}; .endr; 9:"
    reader = f"{wave(1, 64)}; {ACROSS_64}; {{|s_waitcnt lgkmcnt(0)}}; 9:"
    finding = only_finding("gfx942", f"{SETTLED}; {reader} {others} s_barrier; {WRITE}; s_barrier", waves=2)
    assert (finding.kind, finding.wave, finding.other_wave) == ("race", 0, 1)
    assert finding.other_instruction == "ds_read_b32 v2, v4"


def test_a_read_is_remembered_until_every_wave_follows_it():
    """Wave 1 stores elsewhere after it has waited for its own read, which tells wave 0 nothing."""
    reader = f"{wave(1, 64)}; {ACROSS_64}; s_waitcnt lgkmcnt(0); {WRITE} offset:512; 9:"
    finding = only_finding("gfx942", f"{SETTLED}; {reader} {{|s_barrier}}; {WRITE}", waves=2)
    assert (finding.kind, finding.other_instruction) == ("race", "ds_read_b32 v2, v4")


def test_a_tensor_transfer_is_complete_for_whoever_sees_its_arrival():
    start = f"v_mov_b32 v5, 1024; v_mov_b64 v[6:7], 0; ds_store_b64 v5, v[6:7]; s_wait_dscnt 0; {BARRIER}"
    issue = f"{wave(0, 32)}; {TILE}; s_bitset1_b32 s20, 18; s_or_b32 s21, s21, 1024 / 8; {TENSOR}; 9:"
    wait = f"{POLL}; v_cmp_eq_u32 vcc_lo, 0, v6; s_cbranch_vccnz 1b"
    read = "v_and_b32 v4, 127, v1; ds_load_b32 v2, v4"
    assert only_finding("gfx1250", f"{start}; {issue} {{|{wait}}}; {read}", waves=2).kind == "missing-wait"


GROUP_ZERO = "v_mov_b32 v5, 0; s_cmp_lg_u32 s2, 0; s_cbranch_scc1 9f"
SET_FLAG = "v_mov_b32 v6, 0; global_store_dword v5, v6, s[4:5] sc0 sc1; s_endpgm; 9:"
SEE_FLAG = (
    "1: global_load_dword v6, v5, s[4:5] sc0 sc1; s_waitcnt vmcnt(0); v_cmp_ne_u32 vcc, 0, v6; s_cbranch_vccnz 1b"
)
PRODUCE, CONSUME = "global_store_dword v1, v0, s[6:7]", "global_load_dword v2, v1, s[6:7]"
PUBLISH, FETCH = f"{PRODUCE}; buffer_wbl2 sc1", f"buffer_inv sc1; {CONSUME}"
ONE_DWORD = "global_load_dword v2, v5, s[4:5] offset:52"


@pytest.mark.parametrize(
    ("lines", "cure"),
    [
        ("v_mov_b32 v2, {s2|7};" + STORE, "its own bytes"),
        ("v_mov_b32 v2, s2; {global_store_dword|global_atomic_add} v1, v2, s[4:5]", "use atomics"),
        (f"{GROUP_ZERO}; {PUBLISH}; s_waitcnt vmcnt(0); {SET_FLAG} {{|{SEE_FLAG}}}; {FETCH}", "through a flag"),
        (f"{GROUP_ZERO}; {PUBLISH}; {{|s_waitcnt vmcnt(0)}}; {SET_FLAG} {SEE_FLAG}; {FETCH}", "before the flag"),
        (f"{GROUP_ZERO}; {LOAD}; s_endpgm; 9: global_store_dword v1, v0, s[4:5] offset:{{252|256}}", "own bytes"),
        (f"{GROUP_ZERO}; {ONE_DWORD}; s_endpgm; 9: global_store_dword v1, v0, s[4:5] offset:{{0|256}}", "own bytes"),
        (f"{GROUP_ZERO}; {PRODUCE}; s_endpgm; 9: global_atomic_add v1, v5, s[{{6:7|4:5}}]", "own bytes"),
    ],
)
def test_global_race(lines, cure):
    finding = only_finding("gfx942", lines, workgroups=2)
    assert (finding.kind, finding.workgroup, finding.other_workgroup) == ("race", (1, 0, 0), (0, 0, 0))
    assert cure in finding.cure


LAST_ONE_SUMS = """
#define SYNC __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); __builtin_amdgcn_s_barrier(); \\
             __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
kernel void last(global unsigned *count, global unsigned *out) {
  local unsigned ticket;
  unsigned item = __builtin_amdgcn_workitem_id_x();
  out[128 * __builtin_amdgcn_workgroup_id_x() + item] = item;
  FIRST
  if (!item) ticket = __scoped_atomic_fetch_add(count, 1, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE);
  SYNC
  if (ticket == 1) out[256 + item] = out[item] + out[128 + item];
}
"""


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1250"])
def test_one_lane_releases_the_stores_of_its_workgroup_after_a_barrier(target, tmp_path):
    (tmp_path / "last.cl").write_text(LAST_ONE_SUMS)
    for first, kinds in ("SYNC", set()), ("", {"race"}):
        kernel = difftest.load(tmp_path / "last.cl", target, options=[f"-DFIRST={first}"])["last"]
        args = [np.zeros(1, np.uint32), np.zeros(384, np.uint32)]
        outcome = execute(kernel.workload(workgroups=2, workgroup_size=128, args=args), Settings(checks=CHECKS))
        assert {finding.kind for finding in outcome.hazards.findings} == kinds


@pytest.mark.parametrize("writer", [0, 1])
@pytest.mark.parametrize("use", ["global_store_dword v1, v2, s[6:7]", "ds_write_b32 v1, v2"])
def test_a_racing_load_is_harmless_if_its_wave_stores_nothing_afterwards(writer, use):
    before = "ds_write_b32 v1, v0 offset:1024; v_readfirstlane_b32 s10, v0; v_and_b32 v3, 255, v1"
    write = f"s_cmp_eq_u32 s10, {64 * writer}; s_cbranch_scc0 1f; global_store_dword v3, v0, s[4:5]; s_endpgm; 1:"
    lines = f"{before}; {write} global_load_dword v2, v3, s[4:5]; s_waitcnt 0; {{{use}|}}"
    assert only_finding("gfx942", lines, waves=2).kind == "race"


def test_a_harmless_race_is_not_shown_in_place_of_one_between_workgroups():
    load = "v_readfirstlane_b32 s10, v0; v_and_b32 v3, 255, v1; global_load_dword v2, v3, s[4:5]; s_waitcnt 0"
    lines = f"{load}; s_cmp_eq_u32 s10, 0; s_cbranch_scc0 1f; global_store_dword v3, v2, s[4:5]; 1:"
    assert findings_of("gfx942", lines, waves=2) == []
    (finding,) = findings_of("gfx942", lines, waves=2, workgroups=2)
    assert finding.workgroup == (1, 0, 0) and "barrier" not in finding.cure


@pytest.mark.parametrize("writer", [0, 1])
def test_to_arrive_at_a_barrier_in_lds_is_not_to_wait_for_it(writer):
    start = "v_mov_b32 v4, 1024; v_mov_b64 v[6:7], 1; v_mov_b32 v8, 63; v_mov_b32 v9, 63; ds_store_b64 v4, v[8:9]"
    start += "; v_and_b32 v3, 127, v1; s_wait_dscnt 0; s_barrier_signal -1; s_barrier_wait -1"
    arrive = "s_wait_dscnt 0; ds_atomic_barrier_arrive_rtn_b64 v[8:9], v4, v[6:7]; s_wait_dscnt 0"
    write = f"v_readfirstlane_b32 s10, v0; s_cmp_eq_u32 s10, {32 * writer}; s_cbranch_scc0 1f; ds_store_b32 v3, v0; 1:"
    read = "ds_load_b32 v2, v3; s_wait_dscnt 0; global_store_b32 v1, v2, s[6:7]"
    wait = (
        "2: ds_load_b32 v8, v4; s_wait_dscnt 0; v_readfirstlane_b32 s10, v8; s_bitcmp0_b32 s10, 31; s_cbranch_scc1 2b"
    )
    assert only_finding("gfx1250", f"{start}; {write} {arrive}; {{|{wait}}}; {read}", waves=2).kind == "race"


def test_a_cluster_barrier_orders_global_memory():
    first = f"s_and_b32 s10, ttmp6, 15; s_cbranch_scc1 9f; {PRODUCE}; s_wait_storecnt 0; 9:"
    lines = f"{first} {{|s_barrier_signal -3; s_barrier_wait -3}}; global_inv scope:SCOPE_SE; {CONSUME}"
    assert only_finding("gfx1250", lines, workgroups=2, cluster=2).kind == "race"
    lines = f"{first} s_barrier_signal -3; s_barrier_wait -3; {CONSUME} {{|scope:SCOPE_SE}}"
    assert "`global_inv scope:SCOPE_SE`" in only_finding("gfx1250", lines, workgroups=2, cluster=2).cure


ALL, DRAIN = tuple(range(64)), "s_waitcnt 0"


@pytest.mark.parametrize(
    ("lines", "words", "lanes"),
    [
        (f"v_add_u32 v2, {{v7|v1}}, v0; {STORE}", "data depends on v7", ALL),
        (f"v_and_b32 v2, {{1|0}}, v7; {STORE}", "data depends on v7", ALL),
        (f"v_cmp_gt_u32 vcc, {{62|64}}, v0; s_nop 1; v_cndmask_b32 v2, v7, v0, vcc; {STORE}", "on v7", (62, 63)),
        ("v_lshl_or_b32 v2, v7, 16, v0; global_store_{dword|short} v1, v2, s[6:7]", "on v7", ALL),
        (f"ds_write_b32 v1, {{v7|v0}}; {READ}; {DRAIN}; {STORE}", "memory that held no written value", ALL),
        (f"{WRITE}; ds_read_b32 v2, v1 offset:{{4|0}}; {DRAIN}; {STORE}", "`ds_read_b32 v2, v1 offset:4`", (63,)),
        (f"{SETTLED}; ds_read_b32 v2, v1 offset:{{4|0}}; {DRAIN}; {STORE}", "`ds_read_b32 v2, v1 offset:4`", (63,)),
        (
            f"global_load_dword v2, v1, s[{{6:7|4:5}}]; {DRAIN}; v_add_u32 v2, 1, v2; {STORE}",
            "value when `global_load",
            ALL,
        ),
        (  # a load into its own address, of which only one lane was ever written
            f"s_mov_b64 exec, 1; v_mov_b32 v2, v1; global_load_dword v2, v2, s[{{6:7|4:5}}]; {DRAIN}; {STORE}",
            "value when `global_load",
            (0,),
        ),
        ("global_atomic_add v1, v0, s[{6:7|4:5}]", "when `global_atomic_add v1, v0, s[6:7]` read it", ALL),
        (
            f"scratch_store_dword off, v0, off; scratch_load_dword v2, off, off offset:{{4|0}}; {DRAIN}; {STORE}",
            "value when `scratch_load",
            ALL,
        ),
        ("v_and_b32 v4, 4, {v7|v0}; global_load_dword v2, v4, s[4:5]", "the address", ALL),
        (f"v_cmp_eq_u32 vcc, 0, {{v7|v0}}; s_mov_b64 exec, vcc; {PRODUCE}", "which lanes take part", ALL),
        ("s_cmp_eq_u32 {s20|s2}, 0; s_cbranch_scc1 1f; 1:", "which way the wave goes depends on s20", ()),
        ("v_cmp_eq_u32 vcc, 0, v7; {|s_or_b64 vcc, vcc, 1}; s_cbranch_vccz 1f; 1:", "depends on v7", ()),
    ],
)
def test_uninitialized(lines, words, lanes):
    finding = only_finding("gfx942", lines, scratch=8, directives="enable_private_segment=1")
    assert (finding.kind, finding.lanes) == ("uninitialized", lanes)
    assert words in finding.message


def test_moving_an_unwritten_value_is_no_finding():
    moves = f"v_mov_b32 v3, v7; ds_write_b32 v1, v3; {READ}; {DRAIN}; v_readfirstlane_b32 s9, v2"
    assert findings_of("gfx942", f"{moves}; v_mov_b32 v2, v0; {STORE}") == []


@pytest.mark.parametrize(
    ("target", "lines", "lanes"),
    [
        ("gfx942", "ds_write_b8 v1, v0 offset:{1748|1747}", (63,)),
        ("gfx942", "ds_read_b32 v2, v1 offset:{4096|0}", ALL),
        ("gfx942", "v_mov_b32 v4, {0xfff0|0x7fffffff}; ds_write_b32 v4, v0", ALL),
        ("gfx1250", "v_mov_b32 v4, {4096|0x7fffffff}; global_load_async_to_lds_b32 v4, v1, s[4:5]", ALL[:32]),
        ("gfx1250", f"{TILE}; s_mov_b32 s17, {{1876|1872}}; {TENSOR}", ()),
        ("gfx942", "scratch_store_byte off, v0, off offset:{8|7}", ALL),
        ("gfx942", "global_load_dword v2, v1, s[4:5] offset:{3841|3840}", (63,)),
    ],
)
def test_out_of_bounds(target, lines, lanes):
    finding = only_finding(target, lines, lds=2000, scratch=8, directives="enable_private_segment=1")
    assert (finding.kind, finding.lanes) == ("out-of-bounds", lanes)


def test_a_deadlock_names_the_waves():
    lines = f"s_mov_b32 m0, {{0x30001|0x20001}}; {wave(0, 32)}; s_barrier_init m0; 9: {BARRIER}; s_barrier_join 1"
    finding = only_finding("gfx1250", f"{lines}; {BARRIER}; s_barrier_signal 1; s_barrier_wait 1", waves=2)
    assert finding.kind == "deadlock"
    assert "wave 0-1" in finding.message


@pytest.mark.parametrize(
    ("access", "word"),
    [
        ("buffer_load_dword v3, v2, s[8:11], 0 offen", "load"),
        ("buffer_load_dword v2, s[8:11], 0 offen lds", "load"),
        ("buffer_store_dword v1, v2, s[8:11], 0 offen", "store"),
        ("buffer_atomic_add v1, v2, s[8:11], 0 offen", "store"),
    ],
)
def test_a_negative_offset_is_named_for_what_it_does_to_the_tensor(access, word):
    descriptor = "s_mov_b64 s[8:9], s[4:5]; s_mov_b32 s10, 0x7ffffffe; s_mov_b32 s11, 0x27000; s_mov_b32 m0, 0"
    finding = only_finding("gfx90a", f"{descriptor}; v_add_u32 v2, {{-4|0}}, v1; {access}; s_waitcnt vmcnt(0)")
    assert f"a {word} begins 4 bytes before its tensor" in finding.message
