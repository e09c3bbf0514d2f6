"""Data between workgroups, and the cache instructions and scopes that it needs. DIFFTEST_HAZARD_SOLUTIONS adds more."""

from itertools import product

import numpy as np
import pytest

import difftest
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import format_instruction
from tests.hazards.snippets import findings_of, only_finding
from tests.hazards.stale_caches import CACHE_INSTRUCTION, SCOPE_MARK, events_of, stale_accesses
from tests.hazards.test_real_kernels import SOLUTIONS
from tests.trials.mutations import NOP

INVALIDATE, WRITE_BACK = "global_inv scope:SCOPE_DEV", "global_wb scope:SCOPE_DEV; s_wait_storecnt 0"
FAMILIES = ["gfx900", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1201", "gfx1250"]
IDIOMS = ["grid_barrier", "look_back", "packed_look_back", "spin_lock_of_device", "flags_in_lds_for_global"]
BUILDS = list(product(FAMILIES, ["-O2"]) if SOLUTIONS else product(["gfx942", "gfx1030", "gfx1250"], ["-O2"]))
BUILDS += [("gfx942", "-O0"), ("gfx1201", "-O0")] * bool(SOLUTIONS)


def launched(kernel, **options):
    args = [np.zeros(512, np.uint32) for _ in range(3)]
    return kernel.launch(workgroups=4, workgroup_size=128, args=args, threads=1, **options)


def flipped_to(kernel, pc, text):
    """The instruction, with the one bit flipped that makes it read so."""
    size, target = kernel.instruction_at(pc).size, kernel.code_object.target
    word = int.from_bytes(kernel.code_object.read(pc, size), "little")
    for code in ((word ^ 1 << bit).to_bytes(size, "little") for bit in range(8 * size) if word >> bit & 1):
        try:
            instruction = decode(code + bytes(16), 0, target, kernel.wave_size)
        except UndecodableError:
            continue
        if format_instruction(instruction, target, kernel.wave_size) == text:
            return code
    raise AssertionError(text)


def removals(kernel, target):
    """Of each cache instruction and scope without which the run would have met a stale value."""
    events = events_of(launched(kernel, trace=True).trace)
    harmless = stale_accesses(events, target)  # such as a guess for a compare-and-swap
    for pc, text in {pc: text for _, _, pc, text, _ in events}.items():
        changes = {"s_nop 0": "instruction"} if CACHE_INSTRUCTION.match(text) else {}
        for mark in SCOPE_MARK.finditer(text):
            if not ("atomic" in text and mark[1] == "glc"):
                changes[text.replace(mark[0], "")] = "scope"
        for changed, what in changes.items():
            if stale_accesses(events, target, {pc: changed}) - harmless:
                code = NOP * (kernel.code.instruction_at(pc).size // 4) if what == "instruction" else None
                yield what, f"{text} at {pc:#x}", {pc: code or flipped_to(kernel.code, pc, changed)}


@pytest.mark.parametrize(("target", "level"), BUILDS)
def test_a_removal_that_leaves_a_stale_value_is_found(kernel_sources, target, level):
    idioms = difftest.load(kernel_sources / "synchronisation.cl", target, options=["-cl-std=CL2.0", level])
    tried, missed = {"instruction": 0, "scope": 0}, []
    for name in idioms if SOLUTIONS else IDIOMS:
        kernel = idioms[name]
        assert launched(kernel, hazards=True).hazards.findings == (), name
        for what, place, patch in removals(kernel, target):
            tried[what] += 1
            findings = launched(difftest.Kernel(kernel.code.patched(patch)), hazards=True).hazards.findings
            missed += [(name, what, place)] * ("race" not in {each.kind for each in findings})
    print(target, level, tried, *missed, sep="\n  ")
    assert min(tried.values()) > 0
    # The set's first look at a slot is a guess too: if it is stale, a compare-and-swap follows.
    assert [name for name, *_ in missed] == ["hash_set_of_device"] * (level == "-O0")


def handover(store="", release="", signal="sc0 sc1", poll="sc0 sc1", acquire="", load=""):
    """Workgroup 0 leaves partial sums and clears a flag, for which workgroup 1 waits."""
    return (
        f"v_mov_b32 v5, 0; s_cmp_lg_u32 s2, 0; s_cbranch_scc1 9f; global_store_dword v1, v0, s[6:7] {store}; {release};"
        f"s_waitcnt vmcnt(0); global_store_dword v5, v5, s[4:5] {signal}; s_endpgm;"
        f"9: global_load_dword v6, v5, s[4:5] {poll}; s_waitcnt vmcnt(0); v_cmp_ne_u32 vcc, 0, v6; s_cbranch_vccnz 9b;"
        f"{acquire}; global_load_dword v2, v1, s[6:7] {load}"
    )


@pytest.mark.parametrize(
    ("target", "lines", "cure"),
    [
        ("gfx950", handover(store="sc0 sc1", acquire="{|buffer_inv sc1}"), "put `buffer_inv sc1` after the flag is"),
        ("gfx950", handover(store="sc0 sc1", load="{|sc0 sc1}"), "or mark the load `sc1`"),
        ("gfx950", handover(store="sc1", load="{nt|sc1}"), "`buffer_inv sc1`"),
        ("gfx942", handover(store="sc1", acquire="buffer_inv {sc0|sc1}"), "`buffer_inv sc1`"),
        ("gfx942", handover(release="{|buffer_wbl2 sc1}", load="sc1"), "put `buffer_wbl2 sc1` and then `s_waitcnt"),
        ("gfx942", handover(store="{sc0|sc1}", load="sc1"), "or mark the store `sc1`"),
        ("gfx942", handover(store="sc1", signal="{sc0|sc1}", load="sc1"), "mark the store at pc"),
        ("gfx942", handover(store="sc1", poll="{sc0|sc1}", load="sc1"), "mark the load at pc"),
        ("gfx90a", handover(signal="", poll="glc", acquire="{|buffer_wbinvl1_vol}"), "`buffer_wbinvl1_vol`"),
        ("gfx90a", handover(signal="", poll="glc", acquire="buffer_{invl2|wbinvl1}"), "or mark the load `glc`"),
    ],
)
def test_the_cure_names_what_is_missing(target, lines, cure):
    finding = only_finding(target, lines, workgroups=2)
    assert (finding.kind, finding.workgroup, finding.other_workgroup) == ("race", (1, 0, 0), (0, 0, 0))
    assert cure in finding.cure


def test_an_invalidation_before_the_flag_is_of_no_use():
    early = handover(store="sc1").replace("9:", "9: buffer_inv sc1;")
    assert ["`buffer_inv sc1`" in each.cure for each in findings_of("gfx942", early, workgroups=2)] == [True]


def test_a_write_back_must_be_waited_for():
    lines = handover(load="sc1").replace(
        "global_store_dword v5", "buffer_wbl2 sc1; {|s_waitcnt 0}; global_store_dword v5"
    )
    assert "`buffer_wbl2 sc1` and then `s_waitcnt vmcnt(0)`" in only_finding("gfx942", lines, workgroups=2).cure


def test_the_scalar_cache_is_another():
    lines = handover(signal="", poll="glc", acquire="buffer_wbinvl1; {|s_dcache_inv}; s_load_dword s10, s[6:7], 0")
    assert "`s_dcache_inv`" in only_finding("gfx90a", lines, workgroups=2).cure


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
def test_an_atomic_needs_the_scope_of_the_device(target):
    finding = only_finding(target, "global_atomic_add_u32 v1, v0, s[4:5] scope:SCOPE_{SE|DEV}", workgroups=2)
    assert "`scope:SCOPE_DEV`" in finding.cure


EXCHANGE = """
kernel void exchange(global uint *data, global uint *out) {
  uint item = __builtin_amdgcn_workitem_id_x();
  data[item] = item;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", RELEASED);
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", ACQUIRED);
  out[item] = data[item ^ 64];
}
"""


@pytest.mark.parametrize(
    ("target", "option", "released", "acquired", "cure"),
    [
        ("gfx1100", "-mno-cumode", "global", "global", None),
        ("gfx1100", "-mno-cumode", "global", "local", "`buffer_gl0_inv` after the barrier"),
        ("gfx1100", "-mno-cumode", "local", "global", "`s_waitcnt_vscnt null, 0` after the store"),
        ("gfx1100", "-mcumode", "local", "local", None),
        ("gfx1201", "-mno-cumode", "global", "local", "`global_inv scope:SCOPE_SE`"),
        ("gfx1250", "-O2", "global", "local", None),
        ("gfx1250", "-O2", "local", "global", "`s_wait_storecnt 0`"),
        ("gfx942", "-mtgsplit", "global", "global", None),
        ("gfx942", "-mtgsplit", "global", "local", "`buffer_inv sc0`"),
        ("gfx942", "-mno-tgsplit", "local", "local", None),
    ],
)
def test_the_waves_of_a_workgroup_may_have_different_caches(tmp_path, target, option, released, acquired, cure):
    (tmp_path / "exchange.cl").write_text(EXCHANGE)
    options = [option, f'-DRELEASED="{released}"', f'-DACQUIRED="{acquired}"']
    kernel = difftest.load(tmp_path / "exchange.cl", target, options=options)["exchange"]
    args = [np.zeros(128, np.uint32) for _ in range(2)]
    findings = kernel.launch(workgroups=1, workgroup_size=128, args=args, hazards=True).hazards.findings
    assert [cure in each.cure for each in findings] == [True] * bool(cure)


@pytest.mark.parametrize("fences", [(f"{{|{INVALIDATE}}}", WRITE_BACK), (INVALIDATE, f"{{|{WRITE_BACK}}}")])
def test_fences_can_stand_in_for_the_scope_of_a_flag(fences):
    """As in TensileLite's Stream-K for gfx1250, the loop forms the address anew for each poll."""
    before_poll, after_signal = fences
    lines = (
        f"s_cmp_lg_u32 ttmp9, 0; s_cbranch_scc1 9f; v_mov_b32 v5, 0; global_store_dword v5, v5, s[4:5]; {after_signal};"
        f"s_endpgm; 9: {before_poll}; v_mov_b32 v5, 0; global_load_dword v6, v5, s[4:5]; s_wait_loadcnt 0;"
        "v_readfirstlane_b32 s10, v6; s_cmp_eq_u32 s10, 0; s_cbranch_scc0 9b"
    )
    assert only_finding("gfx1250", lines, workgroups=2).kind == "race"
