"""Bisects real kernels against executors that carry a mutation, and checks each answer against full traces."""

import os
import random
from collections import defaultdict
from functools import reduce
from operator import and_

import numpy as np
import pyarrow.compute as pc

from difftest import bisect
from difftest.trace.arrays import lanes_of
from difftest.trace.schema import SCHEMA
from tests.analysis.executors import emulator, mutating, shifted_regions
from tests.analysis.subjects import SEED, harmful_mutation, record, subject_of_trial

TRIALS = int(os.environ.get("DIFFTEST_TRIALS", "2"))


def stored_bytes(row):
    for access in (access for access in row["memory"] if access["store"] and len(access["addresses"]) > 1):
        for lane in lanes_of(access["lanes"]):
            data, first = access["data"][lane * access["size"] :][: access["size"]], access["addresses"][lane]
            yield from ((lane, access["space"], first + nth, byte) for nth, byte in enumerate(data))


def rows_of_wave(workload, found, **options):
    place = found.dispatch, *found.workgroup, found.wave
    own = reduce(and_, (pc.field(name) == value for name, value in zip(SCHEMA.names, place, strict=False)))
    trace, outcome = record(workload, **options)
    return trace.to_arrow().filter(own).select(["pc", "state", "writes", "memory", "end"]).to_pylist(), outcome


def registers_after(rows):
    """By name and lane, which is None for a scalar."""
    values = defaultdict(int)
    for write in (write for row in rows for write in (*(row["state"] or ()), *row["writes"])):
        scalar = len(write["values"]) == 1
        for lane, value in enumerate(write["values"]):
            if scalar or write["lanes"] >> lane & 1:
                values[write["register"], None if scalar else lane] = value
    return values


def differing_bits(ours, theirs):
    first, second = registers_after(ours), registers_after(theirs)
    return {key: bits for key in {*first, *second} if (bits := first[key] ^ second[key])}


def true_lanes(subject, mutant, found, shift):
    """Those in which the step writes or stores otherwise. None if the wave's registers differ before it."""
    options = {"regions": shifted_regions(subject.workload, shift), "max_instructions": 3 * len(subject.table)}
    ours = rows_of_wave(subject.workload, found, **options)[0][: found.step + 1]
    visit = sum(row["pc"] == found.pc for row in ours[:-1])
    # Another wave may fault before this one gets so far. An irrelevant fault model lets wild accesses pass.
    for faults in [], ["ds-transpose-lanes"]:
        rows, outcome = rows_of_wave(mutant, found, faults=faults, **options)
        if steps := [step for step, row in enumerate(rows) if row["pc"] == found.pc][visit:]:
            break
    else:  # an instruction that stops the run leaves no lanes to tell apart, and a branch has none
        stops = [finding.pc for finding in outcome.findings]
        return () if stops == [found.pc] or (stops and "branch" in found.instruction) else None
    theirs = rows[: steps[0] + 1]
    if differing_bits(ours[:-1], theirs[:-1]):
        return None
    if theirs[-1]["end"] == "faulted":
        return ()
    lanes = {lane for lane, *_ in set(stored_bytes(ours[-1])) ^ set(stored_bytes(theirs[-1]))}
    for (name, lane), bits in differing_bits(ours, theirs).items():
        if lane is not None:
            lanes.add(lane)
        elif name.startswith("exec") or (found.instruction.startswith("v_") and "lane" not in found.instruction):
            is_high = name.endswith("hi") or (found.wave_size == 64 and name[1:].isdigit() and int(name[1:]) % 2)
            lanes.update(32 * is_high + bit for bit in lanes_of(bits))
    return tuple(sorted(lanes))


def trial_result(trial, request):
    """The verdict, and whether it names the mutated instruction and its lanes."""
    subject = subject_of_trial(trial, request)
    mutant, _, row = harmful_mutation(subject, random.Random(f"{SEED} {trial}"), may_fault=True)
    kernels = (side.dispatches[row["dispatch"]].kernel for side in (subject.workload, mutant))
    executor = emulator(mutating(*kernels, row["pc"]), 20 * len(subject.table) + 10**6)
    verdict = bisect(subject.workload, executor)
    found = verdict.divergence
    print(f"\ntrial {trial}: {subject.name} | {row['instruction']} at {row['pc']:#x} | {verdict.runs} runs")
    if not found or (found.dispatch, found.pc) != (row["dispatch"], row["pc"]):
        return verdict, False
    if row["instruction"].startswith("s_barrier") and not found.lanes:  # its fault may show only in other waves
        return verdict, True
    # A pointer's bits can decide the lanes, and each of the executor's runs has other pointers.
    return verdict, any(true_lanes(subject, mutant, found, shift) == found.lanes for shift in executor.shifts)


def test_mutations_are_bisected_to_their_instruction_and_lanes(request):
    exact, proved, wrong, runs = 0, 0, 0, []
    for trial in range(TRIALS):
        verdict, is_right = trial_result(trial, request)
        print("right:" if is_right else "MISSED:", verdict.summary)
        is_proved = bool(verdict.divergence) and verdict.divergence.certainty == "proved"
        exact += is_right and verdict.runs <= 40
        proved, wrong = proved + is_proved, wrong + (verdict.verdict == "agree" or (is_proved and not is_right))
        runs.append(verdict.runs)
    print(f"exact: {exact} of {TRIALS}; proved: {proved}; wrong: {wrong}")
    print(f"runs: median {np.median(runs):g}, at most {max(runs)}")
    assert not wrong
    assert exact >= 0.95 * TRIALS
