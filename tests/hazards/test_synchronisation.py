"""Idioms that are free of races by the C++ memory model, from clang. DIFFTEST_HAZARD_SOLUTIONS adds targets."""

from itertools import product

import numpy as np
import pytest

import difftest
from tests.hazards.snippets import findings_of, only_finding
from tests.hazards.subjects import C_TARGETS
from tests.hazards.test_real_kernels import SOLUTIONS

# Which atomic loads and stores have a mark differs between these.
BUILDS = [("gfx90a", "-O2"), ("gfx942", "-O2"), ("gfx1201", "-O0")]
if SOLUTIONS:
    BUILDS = list(product(C_TARGETS, ["-O2", "-O0"]))


def verdicts(kernel_sources, target, *options):
    idioms = difftest.load(kernel_sources / "synchronisation.cl", target, options=["-cl-std=CL2.0", *options])
    for name in idioms:
        args = [np.zeros(512, np.uint32) for _ in range(3)]
        yield name, difftest.run(idioms[name].workload(workgroups=4, workgroup_size=128, args=args), hazards=True)


@pytest.mark.parametrize(("target", "level"), BUILDS)
def test_no_idiom_has_a_finding(kernel_sources, target, level):
    assert {name: each.summary for name, each in verdicts(kernel_sources, target, level) if each.verdict != "ran"} == {}


@pytest.mark.parametrize("target", [target for target, level in BUILDS if level == "-O2"])
def test_each_idiom_races_without_its_synchronisation(kernel_sources, target):
    broken = verdicts(kernel_sources, target, "-O2", "-DBROKEN")
    assert [name for name, each in broken if not any(found.kind == "race" for found in each.findings)] == []


def test_the_verdict_owns_up_to_what_it_took_for_a_flag(kernel_sources):
    notes = {name: each.notes for name, each in verdicts(kernel_sources, "gfx942", "-O2")}
    assert "race unless they are atomic" in notes["try_once"][0]
    assert notes["grid_barrier"] == notes["double_buffer"] == ()


@pytest.mark.parametrize(
    ("target", "between_polls", "after_signal", "races"),
    [
        *((target, "FENCE", "FENCE", False) for target in ("gfx90a", "gfx942", "gfx1100", "gfx1201")),
        ("gfx90a", "NOTHING", "FENCE", True),  # it may poll its own cache for ever
        ("gfx942", "FENCE", "NOTHING", True),  # the signal may stay in its die's cache
    ],
)
def test_fences_carry_a_plain_flag_between_workgroups(kernel_sources, target, between_polls, after_signal, races):
    options = [f"-DBETWEEN_POLLS={between_polls}", f"-DAFTER_SIGNAL={after_signal}"]
    relay = difftest.load(kernel_sources / "fenced_flag.cl", target, options=options)["relay"]
    args = [np.zeros(size, np.uint32) for size in (1, 640)]
    verdict = difftest.run(relay.workload(workgroups=4, workgroup_size=128, args=args), hazards=True)
    assert {each.kind for each in verdict.findings} == ({"race"} if races else set())
    assert races or "race unless they are atomic" in verdict.notes[-1]


ZERO = "v_mov_b32 v4, 0; v_mov_b32 v5, 1"
SET = "v_cmp_eq_u32 vcc, 64, v0; s_and_saveexec_b64 s[10:11], vcc; ds_write_b32 v4, v5; s_mov_b64 exec, s[10:11]"
SETTLE = "s_waitcnt lgkmcnt(0); s_barrier"
CLEAR = f"ds_write_b32 v1, v4; {SETTLE}"
TEST = "s_waitcnt lgkmcnt(0); v_cmp_eq_u32 vcc, 0, v2"


@pytest.mark.parametrize(
    ("lines", "races"),
    [
        (f"{CLEAR}; {SET}; ds_read_b32 v2, v4; {TEST}", False),
        (f"{SETTLE}; {SET}; ds_read_b32 v2, v4; {TEST}", True),  # it has no earlier value
        (f"{CLEAR}; {SET}; ds_read_b32 v2, v4; s_waitcnt lgkmcnt(0); v_cmp_eq_f32 vcc, 0, v2", True),
        (f"{CLEAR}; {SET}; ds_read_b32 v2, v1; {TEST}", True),  # it is one of many that are read
        (f"{CLEAR}; ds_write_b32 v1, v5; ds_read_b32 v2, v4; {TEST}", True),  # or written
    ],
)
def test_what_passes_for_a_flag(lines, races):
    assert [each.kind for each in findings_of("gfx942", f"{ZERO}; {lines}", waves=2)] == ["race"] * races


@pytest.mark.parametrize(("mark", "races"), [("glc", False), ("", True)])
def test_a_flag_may_have_16_bytes(kernel_sources, mark, races):
    relay = difftest.load(kernel_sources / "wide_flag.cl", "gfx90a", options=[f'-DMARK="{mark}"'])["relay"]
    verdict = difftest.run(relay.workload(workgroups=4, workgroup_size=1, args=[np.zeros(20, np.uint32)]))
    assert {each.kind for each in verdict.findings} == ({"race"} if races else set())


@pytest.mark.parametrize(("update", "races"), [("cmpswap", False), ("add_x2", True)])
def test_guesses_may_be_loaded_long_before_their_compare_and_swaps(update, races):
    """As Tensile adds a batch of sums to its output."""
    places = [(2 * nth + 2, f"s[4:5] offset:{256 * nth}") for nth in range(15)]
    lines = [f"global_load_dword v{pair + 1}, v1, {place}" for pair, place in places]
    lines += [*["v_mov_b32 v40, 1.0"] * 30, "s_waitcnt vmcnt(0)", "v_and_b32 v1, -8, v1" * races]
    for pair, place in places:
        lines += [f"v_add_f32 v{pair}, v{pair + 1}, v40", f"global_atomic_{update} v1, v[{pair}:{pair + 1}], {place}"]
    found = findings_of("gfx90a", ";".join(lines), workgroups=2)
    assert {each.kind for each in found} == ({"race"} if races else set())


def test_one_wide_load_may_bring_several_guesses():
    """As in rocBLAS's GEMMs that split K."""
    lines = (
        "v_lshlrev_b32 v1, 4, v0; global_load_dwordx4 v[4:7], v1, s[4:5]; s_waitcnt vmcnt(0); v_mov_b32 v9, {0|v5};"
        "v_add_f32 v8, 1.0, v5; global_atomic_cmpswap v1, v[8:9], s[4:5] offset:4"
    )
    assert only_finding("gfx90a", lines, workgroups=2).kind == "race"


@pytest.mark.parametrize("target", ["gfx90a", "gfx1100"])
@pytest.mark.parametrize(("place", "races"), [("tiles", False), ("others", True)])
def test_every_wave_may_set_its_flag_in_a_look_back(kernel_sources, target, place, races):
    scan = difftest.load(kernel_sources / "shared_look_back.cl", target, options=[f"-DALSO={place}"])["scan"]
    args = [np.full(72, 2 << 32, np.uint64), np.zeros(72, np.uint64)]
    args[0][64:] = 0
    verdict = difftest.run(scan.workload(workgroups=2, workgroup_size=256, args=args))
    assert {each.kind for each in verdict.findings} == ({"race"} if races else set())
