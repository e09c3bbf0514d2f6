"""Bisects against executors that give only outputs. Each is the emulator with something wrong in it."""

import os
import random
import re
import shlex
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce
from itertools import cycle
from operator import and_
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc
import pytest

from difftest import BadInputError, UnsupportedError, bisect, capture, load_workload
from difftest.analysis.elements import outputs_of
from difftest.analysis.experiments import NOP
from difftest.analysis.probe.prober import Crash
from difftest.api.executor import Command
from difftest.isa.encoder import encode
from difftest.machine import execute
from difftest.machine.address_space import AddressSpace
from difftest.trace.arrays import lanes_of
from difftest.trace.schema import SCHEMA
from difftest.workload.build import load_code
from difftest.workload.model import Buffer, Dispatch, Pointer, Workload
from tests.analysis.subjects import SEED, harmful_mutation, record, subject_of_trial, triton_workload

ROOT = Path(__file__).resolve().parents[2]
TRIALS = int(os.environ.get("DIFFTEST_TRIALS", "2"))
TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1200", "gfx1250"]


def emulator(change=lambda workload: workload, limit=3_000_000, **options):
    """Its buffers lie at other addresses in each run."""
    generator = random.Random(0)

    def executor(workload):
        workload = change(workload)
        shift = generator.randrange(1, 99) << 32 | generator.randrange(99) << 12
        regions = AddressSpace(workload.copy(), ()).regions
        moved = [msgspec.structs.replace(region, address=region.address - shift) for region in regions]
        try:
            outcome = execute(workload, threads=1, regions=moved, max_instructions=limit, **options)
        except UnsupportedError as error:
            return Crash(str(error))
        return Crash(outcome.findings[0].message) if outcome.findings else outputs_of(workload)

    return executor


def mutating(original, mutant, pc):
    """Runs the mutant's instruction in place of the original, whenever that is at its address."""
    size = original.instruction_at(pc).size
    before, after = (bytes(kernel.code_object.read(pc, size)) for kernel in (original, mutant))

    def change(workload):
        for number, dispatch in enumerate(workload.dispatches):
            if dispatch.kernel.name == original.name and dispatch.kernel.code_object.read(pc, size) == before:
                workload = workload.with_kernel(number, dispatch.kernel.patched({pc: after}))
        return workload

    return change


def mutating_everywhere(original, mutant, pc):
    """Wherever that instruction's bytes are, as a probe may move it."""
    before, after = (
        bytes(kernel.code_object.read(pc, original.instruction_at(pc).size)) for kernel in (original, mutant)
    )

    def change(workload):
        kernel = workload.dispatches[0].kernel
        text, origin = bytes(kernel.code_object.text), kernel.code_object.text_address
        places = [origin + match.start() for match in re.finditer(re.escape(before), text)]
        return workload.with_kernel(0, kernel.patched(dict.fromkeys(places, after)))

    return change


def stored_bytes(row):
    for access in (access for access in row["memory"] if access["store"] and len(access["addresses"]) > 1):
        for lane in lanes_of(access["lanes"]):
            data, first = access["data"][lane * access["size"] :][: access["size"]], access["addresses"][lane]
            yield from ((lane, (access["space"], first + nth), byte) for nth, byte in enumerate(data))


def memory_after(subject, table, found, places):
    """What these places hold once each wave of the workgroup has got as far as the blamed step."""
    memory = dict.fromkeys(places, 0)
    for region in (region for region in subject.trace.header.regions if region.dtype):
        data = subject.workload.buffers[region.name].data.tobytes()
        offsets = {place: place[1] - region.address for place in places if place[0] == "global"}
        memory |= {place: data[offset] for place, offset in offsets.items() if 0 <= offset < len(data)}
    rows = table.filter(at_place(found.dispatch, *found.workgroup)).select(["wave", "step", "pc", "memory"]).to_pylist()
    last = sum(row["pc"] == found.pc and row["wave"] == found.wave and row["step"] <= found.step for row in rows)
    visits = Counter()
    for row in (row for row in rows if visits[row["wave"]] < last):
        visits[row["wave"]] += row["pc"] == found.pc
        memory |= {place: byte for _, place, byte in stored_bytes(row) if place in memory}
    return memory


def at_place(*place):
    return reduce(and_, (pc.field(name) == value for name, value in zip(SCHEMA.names, place, strict=False)))


def true_lanes(subject, mutant, found):
    """From full traces of both sides: the lanes whose registers or stored bytes the step leaves otherwise.

    Then the same with those that only store in another way, which no dump can show.
    """
    own = at_place(found.dispatch, *found.workgroup, found.wave)
    options = {"regions": subject.trace.header.regions, "max_instructions": 3 * len(subject.table)}
    # Another wave may fault before this one gets so far. An irrelevant fault model lets wild accesses pass.
    for faults in [], ["ds-transpose-lanes"]:
        trace, _ = record(mutant, faults=faults, **options)
        if ends := trace.to_arrow().filter(own & (pc.field("step") == found.step))["end"].to_pylist():
            break
    if ends != [None]:  # it stops the run, and so leaves no lanes to tell apart
        return (), ()
    states, stores = [], []
    for table in subject.table, trace.to_arrow():
        rows = table.filter(own & (pc.field("step") <= found.step)).select(["state", "writes", "memory"]).to_pylist()
        states.append(defaultdict(int))
        for write in (write for row in rows for write in (*(row["state"] or ()), *row["writes"])):
            scalar = len(write["values"]) == 1
            for lane, value in enumerate(write["values"]):
                if scalar or write["lanes"] >> lane & 1:
                    states[-1][write["register"], None if scalar else lane] = value
        stores.append(set(stored_bytes(rows[-1])))
    theirs = memory_after(subject, trace.to_arrow(), found, {place for _, place, _ in stores[0]}) if stores[0] else {}
    lanes = {lane for lane, place, byte in stores[0] if theirs[place] != byte}
    differing = {key for key in {*states[0], *states[1]} if states[0][key] != states[1][key]}
    for name, lane in differing:
        if lane is not None:
            lanes.add(lane)
        elif name.startswith("exec") or (found.instruction.startswith("v_") and "lane" not in found.instruction):
            is_high = name.endswith("hi") or (found.wave_size == 64 and name[1:].isdigit() and int(name[1:]) % 2)
            lanes.update(32 * is_high + bit for bit in lanes_of(states[0][name, None] ^ states[1][name, None]))
    return tuple(sorted(lanes)), tuple(sorted(lanes | {lane for lane, *_ in stores[0] ^ stores[1]}))


def test_mutations_are_bisected_to_their_instruction_and_lanes(request):
    exact, as_traced, proved, wrong, runs = 0, 0, 0, 0, []
    for trial in range(TRIALS):
        subject = subject_of_trial(trial, request)
        mutant, _, row = harmful_mutation(subject, random.Random(f"{SEED} {trial}"), may_fault=True)
        kernels = (side.dispatches[row["dispatch"]].kernel for side in (subject.workload, mutant))
        verdict = bisect(subject.workload, emulator(mutating(*kernels, row["pc"]), 20 * len(subject.table) + 10**6))
        found = verdict.divergence
        is_right = bool(found) and (found.dispatch, found.pc) == (row["dispatch"], row["pc"])
        is_barrier = row["instruction"].startswith("s_barrier")
        truth, traced = ((), ()) if is_barrier or not is_right else true_lanes(subject, mutant, found)
        same_lanes = is_right and truth == found.lanes
        as_traced += is_right and traced == found.lanes
        exact += same_lanes and verdict.runs <= 40
        print(f"\ntrial {trial}: {subject.name} | {is_right} {same_lanes} | {verdict.runs} runs | {row['instruction']}")
        print(verdict.summary, found and found.unobserved, "" if same_lanes else f"The lanes are {truth}.")
        is_proved = bool(found) and found.certainty == "proved"
        proved, wrong = proved + is_proved, wrong + (verdict.verdict == "agree" or (is_proved and not same_lanes))
        runs.append(verdict.runs)
    print(f"exact: {exact} of {TRIALS}; lanes as in a trace: {as_traced}; proved: {proved}; wrong: {wrong}")
    print(f"runs: median {np.median(runs):g}, at most {max(runs)}")
    assert not wrong
    assert exact >= 0.95 * TRIALS


def exchange(folder, target, *options):
    text = (ROOT / "traces/exchange.toml").read_text().replace("gfx1250", target)
    path = folder / f"{len(options)}.toml"
    path.write_text(text.replace('"exchange.cl"', f'"{ROOT}/traces/exchange.cl"\noptions = {list(options)}'))
    return load_workload(path)


def wrong_shift(folder, target):
    """The workload, the change that an executor makes to it, and the true divergence."""
    right, wrong = exchange(folder, target), exchange(folder, target, "-DSHIFT=4")
    truth = bisect(right, wrong).divergence
    return right, mutating(right.dispatches[0].kernel, wrong.dispatches[0].kernel, truth.pc), truth


@pytest.mark.parametrize("target", random.Random(SEED).sample(TARGETS, min(TRIALS, len(TARGETS))))
def test_probes_work_on_every_target(target, tmp_path):
    workload, change, truth = wrong_shift(tmp_path, target)
    assert bisect(workload, emulator()).verdict == "agree"
    verdict = bisect(workload, emulator(change))
    found = verdict.divergence
    assert verdict.output_map.buffer == "out"
    assert (found.pc, found.step, found.lanes, found.certainty) == (truth.pc, truth.step, truth.lanes, "proved"), (
        verdict
    )


def test_a_flaky_side_is_found_but_never_proved(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    moods = cycle([change, lambda same: same, change])
    found = bisect(workload, emulator(lambda each: next(moods)(each))).divergence
    assert (found.pc, found.certainty) == (truth.pc, "suspected")


def test_a_failure_that_the_probe_hides_is_not_searched(tmp_path):
    workload, change, _ = wrong_shift(tmp_path, "gfx1250")
    entry = workload.dispatches[0].kernel.entry
    verdict = bisect(
        workload, emulator(lambda each: change(each) if each.dispatches[0].kernel.entry == entry else each)
    )
    assert (verdict.verdict, verdict.divergence.certainty) == ("diverge", "suspected")
    assert any("the failure goes away" in note for note in verdict.notes)


def test_a_crash_from_running_over_the_buffer_that_holds_the_dumps(tmp_path):
    workload = exchange(tmp_path, "gfx942")
    kernel, rows = workload.dispatches[0].kernel, record(workload)[0].to_arrow().to_pylist()
    pc = next(row["pc"] for row in rows if row["instruction"].startswith("global_load"))
    workload.buffers["in"].data[:] = 0  # so that the load gives the same from the zeros past its end
    load = kernel.instruction_at(pc)
    further = encode(load._replace(modifiers=load.modifiers | {"offset": 512}), kernel.code_object.target, 64)
    found = bisect(workload, emulator(mutating(kernel, kernel.patched({pc: further}), pc))).divergence
    assert (found.pc, found.kind) == (pc, "address")


def test_the_first_failing_dispatch_is_searched(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    harmless = exchange(tmp_path, "gfx1250", "-DSHIFT=1", "-O2").dispatches[0]
    workload.dispatches[:] = [harmless, replace(workload.dispatches[0], workgroups=(1, 1, 1)), harmless]
    workload.buffers["last"] = workload.buffers["out"].copy()
    workload.dispatches[2] = replace(harmless, args=[Pointer("out"), Pointer("last")])
    found = bisect(workload, emulator(change)).divergence
    assert (found.dispatch, found.pc, found.certainty) == (1, truth.pc, "proved")


CROWDED = """
.text
.globl crowded
.p2align 8
.type crowded,@function
crowded:
  s_load_dwordx2 s[0:1], s[0:1], 0
  .set n, 2
  .rept {sgprs} - 2
  s_mov_b32 s[n], n
  .set n, n + 1
  .endr
  s_mov_b64 vcc, 1
  .set n, 1
  .rept {vgprs} - 1
  v_add_u32 v[n], n, v[n - 1]
  .set n, n + 1
  .endr
  s_mov_b32 s2, 0
again:
  s_add_u32 s2, s2, 1
  s_cmp_lt_u32 s2, 9
  v_min_u32 v1, s2, v1
  v_min_u32 v2, s2, {limit}
  v_add_u32 v3, v3, v2
  s_cbranch_scc1 again
  v_lshlrev_b32 v0, 2, v0
  s_waitcnt lgkmcnt(0)
  global_store_dword v0, v3, s[0:1]
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel crowded
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr {vgprs}
  .amdhsa_next_free_sgpr 102
  .amdhsa_accum_offset {vgprs}
.end_amdhsa_kernel
"""


def crowded(folder, sgprs, vgprs, limit):
    (folder / "crowded.s").write_text(CROWDED.format(sgprs=sgprs, vgprs=vgprs, limit=limit))
    kernel = load_code(folder / "crowded.s", "gfx942").kernels["crowded"]
    dispatch = Dispatch(kernel, (1, 1, 1), (64, 1, 1), [Pointer("out")])
    return Workload("crowded", {"out": Buffer(np.zeros(64, np.uint32))}, [dispatch])


@pytest.mark.parametrize(("sgprs", "vgprs"), [(102, 64), (96, 256)])
def test_a_late_pass_of_a_loop_in_a_kernel_that_uses_every_register(tmp_path, sgprs, vgprs):
    right, wrong = (crowded(tmp_path, sgprs, vgprs, limit) for limit in (7, 5))
    truth = bisect(right, wrong).divergence
    change = mutating_everywhere(*(each.dispatches[0].kernel for each in (right, wrong)), truth.pc)
    found = bisect(right, emulator(change)).divergence
    assert (found.pc, found.step, found.lanes, found.certainty) == (truth.pc, truth.step, truth.lanes, "proved")


def test_with_no_idle_register_at_all_only_outputs_are_used(tmp_path):
    right, wrong = (crowded(tmp_path, 102, 256, limit) for limit in (7, 5))
    verdict = bisect(right, emulator(lambda each: each.with_kernel(0, wrong.dispatches[0].kernel)))
    assert (verdict.divergence.certainty, verdict.runs) == ("suspected", 2)
    assert "leaves none for a probe" in verdict.notes[-1]


BANKED = """
.text
.globl banked
.p2align 8
.type banked,@function
banked:
  s_load_b64 s[0:1], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_set_vgpr_msb 0x40
  v_add_nc_u32 v2, 5, v0  // v258
  s_set_vgpr_msb 0x4000
  v_add_nc_u32 v3, 7, v0
  s_set_vgpr_msb 0x01
  v_add_nc_u32 v3, v2, v3  // v258 again
  s_set_vgpr_msb 0x0100
  s_wait_kmcnt 0
  global_store_b32 v1, v3, s[0:1]
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel banked
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 272
  .amdhsa_next_free_sgpr 8
.end_amdhsa_kernel
"""


@pytest.mark.parametrize("nth", [0, 1])
def test_a_lost_switch_of_vgpr_banks_is_blamed_and_not_the_next_instruction(tmp_path, nth):
    (tmp_path / "banked.s").write_text(BANKED)
    kernel = load_code(tmp_path / "banked.s", "gfx1250").kernels["banked"]
    dispatch = Dispatch(kernel, (1, 1, 1), (32, 1, 1), [Pointer("out")])
    workload = Workload("banked", {"out": Buffer(np.zeros(32, np.uint32))}, [dispatch])
    switch = [row["pc"] for row in record(workload)[0].to_arrow().to_pylist() if "msb" in row["instruction"]][nth]
    assert bisect(workload, emulator(mutating(kernel, kernel.patched({switch: NOP}), switch))).divergence.pc == switch


def test_other_rounding_agrees_and_does_not_hide_an_error(triton_kernel):
    workload = triton_workload(triton_kernel("gemm", "gfx942"))
    verdict = bisect(workload, emulator(arithmetic="fast"))
    assert (verdict.verdict, verdict.notes) == ("agree", ("Probes show no difference but rounding.",)), verdict
    rows = record(workload)[0].to_arrow().select(["pc", "instruction"]).to_pylist()
    third = [row["pc"] for row in rows if row["instruction"].startswith("v_mfma")][2]
    kernel = workload.dispatches[0].kernel
    change = mutating(kernel, kernel.patched({third: 2 * NOP}), third)
    assert bisect(workload, emulator(change, arithmetic="fast")).divergence.pc == third


def test_a_captured_window_shows_the_fault(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    window = {"workgroup": (1, 0, 0), "wave": 1, "step": truth.step - 2, "steps": 4}
    assert len(capture(workload, emulator(), tmp_path / "right.arrow", **window).to_arrow()) == 4
    assert bisect(workload, tmp_path / "right.arrow").verdict == "inconclusive"
    capture(workload, emulator(change), tmp_path / "wrong.arrow", **window)
    found = bisect(workload, tmp_path / "wrong.arrow").divergence
    assert (found.workgroup, found.wave, found.pc, found.certainty) == ((1, 0, 0), 1, truth.pc, "proved")


def python(script):
    return f"{shlex.quote(sys.executable)} -c {shlex.quote(script)}"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("import time; time.sleep(60)", "did not finish in 0.5 seconds"),
        ("raise SystemExit('no GPU')", "status 1: no GPU"),
        ("pass", "left no in.npy"),
    ],
)
def test_a_command_that_fails(tmp_path, script, reason):
    timeout = 0.5 if "sleep" in script else 60
    assert reason in Command(python(script), timeout)(exchange(tmp_path, "gfx1250")).reason


def test_a_command_that_always_fails_blames_nothing(tmp_path):
    verdict = bisect(exchange(tmp_path, "gfx1250"), "exec:false")
    assert (verdict.verdict, verdict.divergence) == ("inconclusive", None)


@pytest.mark.parametrize("text", ["", "'unclosed", "no-such-command; true"])
def test_a_command_that_cannot_run(tmp_path, text):
    with pytest.raises(BadInputError):
        bisect(exchange(tmp_path, "gfx1250"), f"exec:{text}")


def test_a_command_gets_a_manifest_and_leaves_arrays(tmp_path):
    script = "import sys, difftest; difftest.run(sys.argv[1], save=sys.argv[2])"
    outputs = Command(python(script))(exchange(tmp_path, "gfx1250"))
    assert outputs["out"][:2].tolist() == [63 << 3, 62 << 3]
