"""Probes of what is hard to probe: kernels that use every register, clusters, loops, barriers and stores."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from difftest import bisect, capture, load
from difftest.bisection.executor.assembly import Assembly
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.space import IdleCode
from difftest.bisection.outputs.variants import NOP
from difftest.codeobject.rewrite import with_scratch
from difftest.hazards.checked import CHECKS
from difftest.isa.targets import Generation, target_named
from difftest.machine.execution import execute
from difftest.machine.settings import DEFAULTS, Settings
from difftest.workload.model import BufferPointer
from tests.analysis.executors import emulator, mutating, mutating_everywhere, unkind
from tests.analysis.subjects import record, triton_workload
from tests.analysis.test_black_box import exchange
from tests.hazards.snippets import workload_of
from tests.semantics.bench import assemble


def kernel_of(workload):
    return workload.dispatches[0].kernel


def crowded(target, *, lanes=None, idle=(), limit=7, seed=1, extra="", **settings):
    """Every register but the `idle` ones gets a value, which lives through a loop of a few lanes and is then stored."""
    gpu = target_named(target)
    is_gfx9 = gpu.generation == Generation.GFX9
    add = "v_add_u32" if is_gfx9 else "v_add_nc_u32"
    scalars = [*(f"s{number}" for number in range(3, 102 if is_gfx9 else 106)), "vcc_lo", "vcc_hi", "m0"]
    scalars = [name for name in scalars if name not in idle]
    vectors = [name for name in (f"v{number}" for number in range(3, 256)) if name not in idle]
    accumulators = [f"a{number}" for number in range(256 * gpu.accumulators)]
    wait = "s_wait_kmcnt 0" if gpu.generation >= Generation.GFX12 else "s_waitcnt lgkmcnt(0)"
    lines = ["s_load_dwordx2 s[0:1], s[0:1], 0", extra, "v_mov_b32 v1, 0", "v_mov_b32 v2, 0", "s_mov_b32 s2, 0"]
    lines += [f"s_mov_b32 {name}, {nth}" for nth, name in enumerate(scalars)]
    lines += [f"{add} {name}, {nth if name != vectors[-1] else 1000 + seed}, v0" for nth, name in enumerate(vectors)]
    lines += [f"v_accvgpr_write_b32 {name}, v0" for name in accumulators]
    lines += ["s_mov_b32 exec_lo, 0xf0f", "again:", "s_add_u32 s2, s2, 1"]
    lines += [*["s_wait_alu 0"] * gpu.sgpr_read_bug, "s_cmp_lt_u32 s2, 9"]
    lines += [f"v_min_u32_e64 v2, s2, {limit}", f"{add} v1, v1, v2", "s_cbranch_scc1 again", "s_mov_b32 exec_lo, -1"]
    for name in [*scalars, *accumulators, *vectors]:
        is_accumulator = name in accumulators
        lines += [f"v_accvgpr_read_b32 v2, {name}"] * is_accumulator
        lines += [f"{add} v1, {'v2' if is_accumulator else name}, v1"]
    lines += ["v_lshlrev_b32 v0, 2, v0", wait, "global_store_dword v0, v1, s[0:1]"]
    directives = f"next_free_vgpr={512 if gpu.unified_registers else 256} next_free_sgpr={102 if is_gfx9 else 106}"
    kernel = assemble(target, "\n".join(lines), lanes=lanes, vgprs=256, directives=directives, **settings)
    return kernel.workload(workgroups=2, workgroup_size=96, args=[np.zeros(96, np.uint32)])


def assert_found_as_by_traces(right, wrong, mutation=mutating, **options):
    truth = bisect(right, wrong).divergence
    verdict = bisect(right, emulator(mutation(kernel_of(right), kernel_of(wrong), truth.pc), **options))
    found = verdict.divergence
    assert (found.pc, found.step, found.kind, found.lanes) == (truth.pc, truth.step, truth.kind, truth.lanes), verdict
    assert found.certainty == "proved", found.unobserved
    assert verdict.runs <= 40
    return found, truth


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("gfx942", {"idle": ["v200"]}),
        ("gfx942", {"idle": ["s50", "s71"]}),
        ("gfx908", {}),
        ("gfx90a", {}),
        ("gfx950", {"scratch": 20}),
        ("gfx1010", {"idle": ["v200"]}),
        ("gfx1030", {"lanes": 64, "idle": ["s50", "s103"]}),
        ("gfx1100", {"lanes": 64}),
        ("gfx1200", {}),
        ("gfx1250", {}),
    ],
)
def test_a_late_pass_of_a_loop_in_a_kernel_that_uses_every_register(target, settings):
    right, wrong = (crowded(target, limit=limit, **settings) for limit in (7, 5))
    assert_found_as_by_traces(right, wrong, mutating_everywhere)


def test_a_fault_in_the_register_that_dumps_would_give_up():
    assert_found_as_by_traces(*(crowded("gfx942", seed=seed) for seed in (1, 2)))


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_a_stray_write_to_the_idle_register_that_dumps_give_up(target):
    """The lost write to v2 would change only the lanes from 4 on, but the stray one changes them all."""
    lines = "v_mov_b32 v2, 3; v_max_u32 {}, 3, v0; global_store_dword v1, v2, s[6:7]"
    right, wrong = (workload_of(target, lines.format(name)) for name in ("v2", "v63"))
    assert Plan(right, DEFAULTS).spare.number == 63
    found, _ = assert_found_as_by_traces(right, wrong)
    assert found.lanes == tuple(range(found.wave_size))


def test_a_kernel_that_leaves_no_room_at_all_is_judged_by_its_outputs():
    extra = "s_mov_b64 flat_scratch, 0"
    right, wrong = (crowded("gfx90a", limit=limit, extra=extra) for limit in (7, 5))
    verdict = bisect(right, emulator(lambda each: each.with_kernel(0, kernel_of(wrong))))
    assert (verdict.divergence.certainty, verdict.runs) == ("suspected", 2)
    assert "no room for a probe" in verdict.notes[-1]


def test_the_scratch_that_a_probe_takes_is_declared(llvm, kernel_sources, tmp_path):
    assert kernel_of(workload := crowded("gfx942")).descriptor.private_segment_size == 0
    assert Plan(workload, DEFAULTS).kernel.descriptor.private_segment_size == 8
    kernel = load(kernel_sources.parents[1] / "traces/exchange.cl", "gfx942")["exchange"].code
    (tmp_path / "grown.hsaco").write_bytes(with_scratch(kernel, 24).code_object.elf)
    notes = subprocess.check_output(["llvm-readelf-22", "--notes", tmp_path / "grown.hsaco"], text=True)
    assert ".private_segment_fixed_size: 24\n" in notes


@pytest.mark.parametrize(("target", "is_direct"), [("gfx1010", False), ("gfx1030", True)])
def test_no_probe_branches_over_63_dwords_on_rdna1(target, is_direct):
    plan = Plan(workload_of(target, "global_store_dword v1, v0, s[6:7]"), DEFAULTS)
    code, entry = Assembly(plan.target, plan.lanes), plan.kernel.entry
    space = IdleCode(plan.kernel, plan.free, [], code.jump)
    hop = space.first_hop(entry, entry + 256)
    assert space.changes == ({} if is_direct else {hop: code.jump(hop, entry + 256)})
    assert (hop == entry + 256) == is_direct


def clustered(shift):
    """Workgroup 4 of 6 alone depends on `shift`. All meet at the barrier of their cluster of three."""
    lines = f"""s_and_b32 s8, ttmp6, 15; s_mul_i32 s9, ttmp9, 3; s_add_u32 s8, s8, s9
        s_cmp_eq_u32 s8, 4; s_cselect_b32 s9, 1, 0; s_lshl_b32 s8, s8, 7; v_add_nc_u32 v1, s8, v1
        s_barrier_signal -3; s_barrier_wait -3
        v_lshlrev_b32_e64 v2, {shift}, s9; global_store_b32 v1, v2, s[6:7]"""
    return workload_of("gfx1250", lines, workgroups=6, cluster=3)


def test_a_workgroup_in_a_cluster():
    found, _ = assert_found_as_by_traces(clustered(1), clustered(2))
    assert found.workgroup == (4, 0, 0)


def test_a_crash_in_the_middle_of_the_grid():
    lines = """s_cmp_eq_u32 s2, 11; s_cselect_b32 s8, 1, 0; v_lshlrev_b32_e64 v2, {}, s8
        global_load_dword v3, v2, s[6:7]; s_waitcnt vmcnt(0); global_store_dword v1, v0, s[4:5]"""
    found, _ = assert_found_as_by_traces(*(workload_of("gfx942", lines.format(n), workgroups=40) for n in (2, 30)))
    assert found.workgroup == (11, 0, 0)


@pytest.mark.parametrize("passes", range(2, 8))
def test_a_fault_that_is_tied_to_an_address_is_found_at_its_first_visit(passes):
    """A probe at a later visit moves the instruction, and so cures the earlier ones."""
    lines = """v_mov_b32 v2, 0; s_mov_b32 s8, 0; again:; s_add_u32 s8, s8, 1; s_cmp_lt_u32 s8, {}
        v_min_u32_e64 v3, s8, {}; v_add_u32 v2, v2, v3; s_cbranch_scc1 again; global_store_dword v1, v2, s[6:7]"""
    assert_found_as_by_traces(*(workload_of("gfx942", lines.format(passes, most)) for most in (64, 1)))


@pytest.mark.parametrize(
    ("condition", "wrong", "values", "lanes", "certainty"),
    [
        ("scc1", "s_cbranch_scc0 1f", ("branches", "falls through"), (), "proved"),
        ("scc1", "s_cbranch_scc1 2f", ("goes on", "goes another way"), (), "proved"),
        ("scc1", "v_mov_b32 v2, 1", ("0x00000000", "0x00000001"), (0, *range(2, 64)), "suspected"),
        ("scc0", "v_mov_b32 v2, 1", ("0x00000000", "0x00000001"), (0, *range(2, 64)), "suspected"),
    ],
)
def test_what_the_other_side_does_at_a_branch(condition, wrong, values, lanes, certainty):
    lines = """v_mov_b32 v2, v0; s_cmp_eq_u32 0, 0; {}; v_add_u32 v2, 5, v2; v_mov_b32 v3, 1
        1: v_add_u32 v2, 7, v2; 2: global_store_dword v1, v2, s[6:7]"""
    sides = [workload_of("gfx942", lines.format(each)) for each in (f"s_cbranch_{condition} 1f", wrong)]
    pc = next(row["pc"] for row in record(sides[0])[0].to_arrow().to_pylist() if "branch" in row["instruction"])
    found = bisect(sides[0], emulator(mutating(*map(kernel_of, sides), pc))).divergence
    assert (found.pc, found.differences[0].values, found.lanes, found.certainty) == (pc, values, lanes, certainty)


def synchronisation(target):
    """A wait for LDS, and a barrier."""
    if target_named(target).generation >= Generation.GFX12:
        return "s_wait_dscnt 0", "s_barrier_signal -1; s_barrier_wait -1"
    return "s_waitcnt lgkmcnt(0)", "s_barrier"


def handing_over(target, *betweens):
    """For each of `betweens`, each wave stores a value, runs those lines, and takes the other wave's."""
    wait, barrier = synchronisation(target)
    lines = f"v_mov_b32 v2, v0; v_xor_b32 v3, {4 * target_named(target).wave_sizes[0]}, v1; {barrier}"
    for nth, between in enumerate(betweens):
        lines += f"""; v_lshlrev_b32 v2, 1, v2; ds_write_b32 v1, v2 offset:{512 * nth}; {wait}; {between}
            ds_read_b32 v2, v3 offset:{512 * nth}; {wait}"""
    return workload_of(target, f"{lines}; global_store_dword v1, v2, s[6:7]", waves=2)


@pytest.mark.parametrize("target", ["gfx90a", "gfx1200"])
@pytest.mark.parametrize("broken", range(3))
def test_the_barrier_that_does_not_hold_is_blamed(target, broken):
    workload = handing_over(target, *[synchronisation(target)[1]] * 3)
    rows, kernel = record(workload)[0].to_arrow().to_pylist(), kernel_of(workload)
    waits = {row["pc"] for row in rows if row["instruction"].split()[0] in ("s_barrier", "s_barrier_wait")}
    pc = sorted(waits)[1 + broken]
    assert bisect(workload, emulator(mutating(kernel, kernel.patched({pc: NOP}), pc))).divergence.pc == pc


@pytest.mark.parametrize("variant", [("gemm_desc", "gfx1250"), ("gemm", "gfx1200")])
def test_a_store_is_not_blamed_for_a_skipped_wait_at_a_barrier(triton_kernel, variant):
    """It can overtake another wave's load. And the waves stay a barrier apart, in the probe's own barriers too."""
    workload = triton_workload(triton_kernel(*variant))
    rows, kernel = record(workload)[0].to_arrow().to_pylist(), kernel_of(workload)
    waits = {row["pc"] for row in rows if row["instruction"].startswith("s_barrier_wait")}
    found = {pc: bisect(workload, emulator(mutating(kernel, kernel.patched({pc: NOP}), pc))).divergence for pc in waits}
    assert {each.pc == pc for pc, each in found.items() if each} == {True}


def test_waves_that_store_to_the_same_bytes_in_another_order_prove_nothing():
    wait, barrier = synchronisation("gfx90a")
    lines = f"""v_and_b32 v2, 255, v1; {barrier}; {{}}; s_nop 1; ds_write_b32 v2, v0; {wait}; {barrier}
        ds_read_b32 v3, v2; {wait}; global_store_dword v1, v3, s[6:7]"""
    ours, theirs = (workload_of("gfx90a", lines.format(each), waves=2) for each in ("s_nop 0", barrier))
    pc = next(row["pc"] for row in record(ours)[0].to_arrow().to_pylist() if row["instruction"] == "s_nop 0")
    found = bisect(ours, emulator(mutating(kernel_of(ours), kernel_of(theirs), pc))).divergence
    assert (found.instruction.split()[0], found.certainty) == ("ds_write_b32", "suspected")
    assert "may race" in found.unobserved[0]


def test_a_race_does_not_blame_a_barrier_that_holds():
    """The other side's waves happen to run in step."""
    racy, orderly = (handing_over("gfx90a", between) for between in ("s_nop 0", "s_barrier"))
    pc = next(row["pc"] for row in record(racy)[0].to_arrow().to_pylist() if row["instruction"] == "s_nop 0")
    found = bisect(racy, emulator(mutating(kernel_of(racy), kernel_of(orderly), pc))).divergence
    assert (found.instruction.split()[0], found.certainty) == ("ds_read_b32", "suspected")


def storing(target, store, **settings):
    """v2 is 0 in the low 16 lanes of the workgroup. LDS goes to `out` in the end."""
    wait, barrier = synchronisation(target)
    lines = f"""v_lshrrev_b32 v2, 4, v0; v_mul_u32_u24 v2, 0x10001, v2; v_mov_b32 v3, v0; v_lshlrev_b32 v4, 1, v0
        v_and_b32 v6, {4 * target_named(target).wave_sizes[0] - 1}, v1; {store};
        {wait}; {barrier}; ds_read_b32 v5, v1 offset:4; {wait}; global_store_dword v1, v5, s[6:7] offset:1024"""
    return workload_of(target, lines, waves=2, **settings)


@pytest.mark.parametrize("target", ["gfx908", "gfx942", "gfx1100", "gfx1250"])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("ds_write_b32 v1, v2", "ds_write_b32 v1, v2 offset:8"),
        ("ds_write_b32 v1, v2", "ds_write_b64 v1, v[2:3]"),
        ("ds_write_b32 v1, v2", "ds_write_b32 v4, v2"),
        ("ds_write_b32 v1, v3", "ds_write_b32 v1, v2"),
        ("global_store_short v4, v2, s[6:7]", "global_store_dword v4, v2, s[6:7]"),
    ],
)
def test_a_store_has_the_lanes_that_traces_give_although_some_leave_no_mark(target, right, wrong):
    found, truth = assert_found_as_by_traces(storing(target, right), storing(target, wrong))
    assert found.hints == truth.hints


def test_a_store_that_reads_what_it_overwrites_differs_only_where_it_really_does():
    """The minimum of 20 and the work-item's id."""
    lines = "v_mov_b32 v5, 20; ds_write_b32 v1, v5; {} v1, v3"
    right, wrong = (storing("gfx942", lines.format(name)) for name in ("ds_write_b32", "ds_min_u32"))
    change = mutating(kernel_of(right), kernel_of(wrong), bisect(right, wrong).divergence.pc)
    found = bisect(right, emulator(change)).divergence
    assert (found.wave, found.kind, found.lanes, found.certainty) == (0, "value", tuple(range(21, 64)), "proved")


def test_a_wave_whose_bytes_another_wave_overwrites_is_not_blamed():
    found, truth = assert_found_as_by_traces(*(storing("gfx942", f"ds_write_b32 {at}, v3") for at in ("v1", "v6")))
    assert (found.wave, found.addresses, found.differences) == (1, truth.addresses, truth.differences)


def test_a_store_of_a_kernel_that_uses_every_register():
    right = crowded("gfx1200")
    kernel = kernel_of(right)
    pc = kernel.entry + bytes(kernel.code_object.text).rindex(bytes.fromhex("008006ee"))
    lower = kernel.patched({pc + 9: (-4).to_bytes(3, "little", signed=True)})
    right.dispatches[0].args[0] = BufferPointer("arg0", 4)
    right.buffers["arg0"].data = np.zeros(128, np.uint32)
    found, _ = assert_found_as_by_traces(right, right.with_kernel(0, lower))
    assert found.hints == ("A constant offset: each of B's addresses is A's -0x4.",)


@pytest.mark.parametrize(
    ("load", "wrong", "hints"),
    [
        ("global_load_dwordx2 v[2:3], v1, s[4:5]", "{} offset:12", ["each of B's addresses is A's +0xc."]),
        ("ds_read_b32 v2, v1 offset:8", "ds_read_b32 v2, v1 offset:4", ["each of B's addresses is A's -0x4."]),
        ("ds_read_b32 v2, v1", "ds_read_b32 v2, v4", []),
    ],
)
def test_a_load_gets_the_hint_of_an_offset_only_if_one_explains_it(load, wrong, hints):
    wait = "s_waitcnt vmcnt(0) lgkmcnt(0)"
    lines = f"v_lshlrev_b32 v4, 3, v0; ds_write_b32 v1, v4; {wait}; {{}}; {wait}; global_store_dword v1, v2, s[6:7]"
    sides = [workload_of("gfx942", lines.format(each)) for each in (load, wrong.format(load))]
    pc = bisect(*sides).divergence.pc
    found = bisect(sides[0], emulator(mutating(*map(kernel_of, sides), pc))).divergence
    assert [hint.partition(": ")[2] for hint in found.hints if "offset" in hint] == hints


def outputs(workload):
    execute(finished := workload.copy())
    return finished.buffers["out"].data.tolist()


def spilling(folder, target):
    """A kernel that keeps its variables in scratch, and the same without one of its last stores there."""
    right = exchange(folder, target, "-O0")
    rows, kernel = record(right)[0].to_arrow().to_pylist(), kernel_of(right)
    stores = [
        row for row in rows for access in row["memory"] if (access["space"], access["store"]) == ("scratch", True)
    ]
    for pc in dict.fromkeys(row["pc"] for row in reversed(stores)):
        wrong = right.with_kernel(0, kernel.patched({pc: NOP * (kernel.instruction_at(pc).size // 4)}))
        if outputs(wrong) != outputs(right):
            return right, wrong
    raise AssertionError("no store to scratch matters")


@pytest.mark.parametrize("target", ["gfx908", "gfx90a", "gfx942", "gfx1100", "gfx1250"])
def test_a_lost_spill_is_blamed_and_not_its_reload(target, tmp_path):
    right, wrong = spilling(tmp_path, target)
    truth = bisect(right, wrong).divergence
    found = bisect(right, emulator(mutating(kernel_of(right), kernel_of(wrong), truth.pc))).divergence
    assert (found.pc, found.lanes, found.certainty) == (truth.pc, truth.lanes, "proved")
    assert found.differences[0].location.startswith("scratch+")
    window = {"workgroup": found.workgroup, "wave": found.wave, "step": found.step, "steps": 2}
    assert capture(right, emulator(), tmp_path / "window.arrow", **window).to_arrow()["writes"][0].as_py() == []


def hardest_cases(folder, target):
    """Pairs of builds that between them use every kind of probe."""
    barrier = synchronisation(target)[1]
    yield spilling(folder, target)
    idle = ["m0", "vcc_hi"] * (target == "gfx1010")  # which has no last resort
    yield crowded(target, limit=7, idle=idle), crowded(target, limit=5, idle=idle)
    yield storing(target, "ds_write_b32 v1, v2"), storing(target, "ds_write_b32 v1, v2 offset:8")
    yield tuple(storing(target, f"global_store_dword v1, v3, s[6:7] offset:{at}") for at in (0, 8))
    yield handing_over(target, barrier), handing_over(target, barrier.rpartition("s_barrier")[0] + "s_nop 0")


@pytest.mark.parametrize("target", ["gfx908", "gfx942", "gfx1010", "gfx1100", "gfx1200", "gfx1250"])
def test_probes_have_the_waits_and_wait_states_that_hardware_needs(target, tmp_path):
    def checking(workload):
        findings.extend(execute(workload.copy(), Settings(checks=CHECKS)).hazards.findings)
        return executor(workload)

    for right, wrong in hardest_cases(tmp_path, target):
        findings, pc = [], bisect(right, wrong).divergence.pc
        executor = unkind(mutating(kernel_of(right), kernel_of(wrong), pc))
        assert bisect(right, checking).divergence.pc == pc
        own = range(kernel_of(right).entry, kernel_of(right).end)
        assert {each.message for each in findings if each.pc not in own} == set()


@pytest.mark.parametrize("last_wave_first", [False, True])
def test_nothing_is_proved_in_a_kernel_that_lacks_a_wait_at_a_barrier(triton_kernel, last_wave_first):
    workload = replace(triton_workload(triton_kernel("gemm", "gfx1250")), arithmetic="fast")
    rows, kernel = record(workload)[0].to_arrow().to_pylist(), kernel_of(workload)
    last = max(row["pc"] for row in rows[: len(rows) // 4] if row["instruction"].startswith("s_barrier_wait"))
    verdict = bisect(workload.with_kernel(0, kernel.patched({last: NOP})), unkind(last_wave_first=last_wave_first))
    assert (verdict.divergence.certainty, bool(verdict.findings)) == ("suspected", True)
