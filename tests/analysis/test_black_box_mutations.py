"""Bisects real kernels against executors that carry a mutation, and checks each answer against full traces."""

import os
import random
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from itertools import product
from operator import and_

import numpy as np
import pyarrow.compute as pc

from difftest import UnsupportedError, bisect
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.trace.arrays import lanes_of
from difftest.trace.schema import SCHEMA
from tests.analysis.executors import emulator, mutating
from tests.analysis.subjects import SEED, harmful_mutation, record, subject_of_trial

TRIALS = int(os.environ.get("DIFFTEST_TRIALS", "2"))


def stored_bytes(row):
    for access in (access for access in row["memory"] if access["store"] and len(access["addresses"]) > 1):
        for lane in lanes_of(access["lanes"]):
            data, first = access["data"][lane * access["size"] :][: access["size"]], access["addresses"][lane]
            yield from ((lane, access["space"], first + nth, byte) for nth, byte in enumerate(data))


def rows_of_wave(workload, found, **options):
    """A probed workload has only the dispatch in question."""
    place = min(found.dispatch, len(workload.dispatches) - 1), *found.workgroup, found.wave
    own = reduce(and_, (pc.field(name) == value for name, value in zip(SCHEMA.names, place, strict=False)))
    return record(workload, **options)[0].to_arrow().filter(own).select(["pc", "state", "writes", "memory", "end"])


def rows_through(table, found, visit):
    steps = np.flatnonzero(table["pc"].to_numpy() == found.pc)[visit:]
    return table.slice(0, steps[0] + 1).to_pylist() if len(steps) else None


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


def differing_lanes(ours, theirs, found):
    """Those in which the last row writes or stores otherwise. None if the wave's registers differ before it."""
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


def true_lanes(subject, change, runs, found, limit):
    """In each of the executor's runs that gets to the step. They can vary with its pointers and its order of waves."""
    visit = rows_of_wave(subject.workload, found)["pc"].to_pylist()[: found.step].count(found.pc)
    mutated = [
        (workload, mutant, regions) for workload, regions in runs if (mutant := change(workload)) is not workload
    ]
    # Another wave may fault before this one gets so far. A fault model, on both sides, lets wild accesses pass.
    for faults, (*workloads, regions) in product([[], ["ds-transpose-lanes"]], mutated):
        options = {"regions": regions, "faults": faults, "max_instructions": limit}
        with suppress(UnsupportedError):
            sides = [rows_through(rows_of_wave(each, found, **options), found, visit) for each in workloads]
            if all(sides):
                yield differing_lanes(*sides, found)


def outputs(workload, regions):
    finished = workload.copy()
    assert not execute(finished, Settings(threads=1), regions=regions).findings
    return [buffer.data.tobytes() for buffer in finished.buffers.values()]


def trial_result(trial, request):
    """The verdict, and whether it names the mutated instruction and its lanes."""
    subject = subject_of_trial(trial, request)
    mutant, _, row = harmful_mutation(subject, random.Random(f"{SEED} {trial}"), may_fault=True)
    change = mutating(*(side.dispatches[row["dispatch"]].kernel for side in (subject.workload, mutant)), row["pc"])
    limit, runs = 20 * len(subject.table) + 10**6, []
    verdict = bisect(subject.workload, emulator(change, limit, lambda each, at: runs.append((each.copy(), at))))
    found = verdict.divergence
    print(f"\ntrial {trial}: {subject.name} | {row['instruction']} at {row['pc']:#x} | {verdict.runs} runs")
    if verdict.verdict == "agree":  # a mutant that keeps part of a pointer can be harmless at other addresses
        for workload, regions in runs:
            assert outputs(workload, regions) == outputs(change(workload), regions)
    if not found or (found.dispatch, found.pc) != (row["dispatch"], row["pc"]):
        return verdict, False
    if row["instruction"].startswith("s_barrier") and not found.lanes:  # its fault may show only in other waves
        return verdict, True
    truths = true_lanes(subject, change, runs, found, limit)
    first = next(truths, ())  # an instruction that always stops the run has no lanes
    return verdict, found.lanes == first or found.lanes in truths


def test_mutations_are_bisected_to_their_instruction_and_lanes(request):
    exact, proved, wrong, crashes, runs = 0, 0, 0, 0, []
    for trial in range(TRIALS):
        verdict, is_right = trial_result(trial, request)
        print("right:" if is_right else "MISSED:", verdict.summary)
        is_proved = bool(verdict.divergence) and verdict.divergence.certainty == "proved"
        exact += is_right and verdict.runs <= 40
        proved, wrong = proved + is_proved, wrong + (is_proved and not is_right)
        crashes += is_right and "leaves no dump" in "".join(verdict.divergence.unobserved)
        runs.append(verdict.runs)
    print(f"exact: {exact} of {TRIALS}; crashes: {crashes}; proved: {proved}; wrong: {wrong}")
    print(f"runs: median {np.median(runs):g}, at most {max(runs)}")
    assert not wrong
    assert exact >= 0.95 * TRIALS
