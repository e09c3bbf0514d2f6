"""`bisect` has an executor that carries a mutation. Its answer is checked against full traces of that one's runs."""

import random
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from itertools import product
from operator import and_

import numpy as np
import pyarrow.compute as pc

from difftest import UnsupportedError, bisect
from difftest.trace.arrays import lanes_of
from difftest.trace.schema import SCHEMA
from tests.analysis.executors import emulator, mutating
from tests.analysis.subjects import contents, finished, record, subject_of_trial
from tests.trials import Grade, Result, certainty_of, grade_of_failure
from tests.trials.mutations import harmful_mutation

MOST_RUNS = 40  # a right answer that takes more counts as missed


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


def _is_harmless(change, runs, limit):
    """A mutant that keeps part of a pointer can be harmless at the executor's addresses."""
    for workload, regions in runs:
        (right, _), (mutant, outcome) = (
            finished(each, regions, max_instructions=limit) for each in (workload, change(workload))
        )
        if outcome.findings or contents(right) != contents(mutant):
            return False
    return True


def _has_true_lanes(subject, mutation, change, runs, found, limit):
    if mutation.instruction.startswith("s_barrier") and not found.lanes:  # its fault may show only in other waves
        return True
    truths = true_lanes(subject, change, runs, found, limit)
    first = next(truths, ())  # an instruction that always stops the run has no lanes
    return found.lanes == first or found.lanes in truths


def judged(subject, mutation):
    """The verdict and its result. A right one names the mutated instruction and its lanes."""
    change = mutating(subject.workload.dispatches[mutation.dispatch].kernel, mutation.kernel, mutation.pc)
    limit, runs = 20 * len(subject.table) + 10**6, []
    verdict = bisect(subject.workload, emulator(change, limit, lambda each, at: runs.append((each.copy(), at))))
    found = verdict.divergence
    if verdict.verdict == "agree" and _is_harmless(change, runs, limit):
        grade = Grade.HARMLESS
    elif mutation.is_at(found) and _has_true_lanes(subject, mutation, change, runs, found, limit):
        grade = Grade.RIGHT if verdict.runs <= MOST_RUNS else Grade.MISSED
    else:
        grade = grade_of_failure(verdict)
    tags = (certainty_of(verdict),) * bool(found)
    return verdict, Result(grade, f"{subject.name}: {mutation}", verdict.summary, tags, verdict.runs)


def trial(seed, number):
    subject = subject_of_trial(seed, number)
    return judged(subject, harmful_mutation(subject, random.Random(f"{seed} {number}"), may_fault=True))[1]
