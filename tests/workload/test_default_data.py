"""Replay's default data shows every mutation of a real main loop that other data shows. DIFFTEST_TRIALS runs more."""

import os
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc

import difftest
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.workload.dtypes import is_float
from difftest.workload.tensile.case import RejectedError
from difftest.workload.tensile.sources.plan import Selection, plan
from tests.analysis.subjects import SEED, changed_instruction, record

TRIALS = int(os.environ.get("DIFFTEST_TRIALS", "4"))
MUTANTS_OF_A_SOLUTION = 4
LIMIT = 5_000_000


def default_workloads(libraries, generator):
    """Those of one solution, the ragged one first."""
    while True:
        cases = plan([generator.choice(libraries)], Selection(sample=1, seed=generator.randrange(10**6)))
        try:
            return [replace(replace(case, seed=0).workload("gemm"), arithmetic="fast") for case in cases]
        except RejectedError:
            continue


def main_loop(workload):
    """The rows of the first loop that multiplies, as one wave runs it."""
    table = record(workload)[0].to_arrow().select(["dispatch", "pc", "instruction", "step"])
    for dispatch in range(len(workload.dispatches)):
        rows = table.filter(pc.field("dispatch") == dispatch).sort_by("step")
        loops = rows.filter(pc.match_substring_regex(rows["instruction"], r"^s_cbranch\w* [3-6]\d{4}$")).to_pylist()
        for branch in loops:
            top = branch["pc"] + 4 + 4 * (int(branch["instruction"].split()[1]) - 65536)
            body = rows.filter((pc.field("pc") >= top) & (pc.field("pc") <= branch["pc"]))
            if pc.any(pc.match_substring_regex(body["instruction"], "mfma|wmma|fma|_dot")).as_py():
                return body
    raise AssertionError("it has no main loop")


def with_other_inputs(workload, seed):
    """A and B have every bit of their types, unlike the default data."""
    other, generator = workload.copy(), np.random.default_rng(seed)
    for name in "AB":
        data = other.buffers[name].data
        values = generator.normal(0, 1 if is_float(data.dtype) else 40, data.shape)
        data[...] = np.where(np.isnan(data.astype(float)), data, values.astype(data.dtype))  # gaps stay NaN
    return other


def d_after(workload):
    execute(workload, Settings(threads=1, max_instructions=LIMIT))
    return workload.buffers["D"].data.tobytes()


def test_no_harmful_mutation_of_a_main_loop_passes(shared):
    libraries = [path for path in sorted(shared.glob("data/hipblaslt/*/*.dat")) if "_GG_" not in path.name]
    generator, reported, harmless = random.Random(SEED), 0, 0
    while reported + harmless < TRIALS:
        workloads = default_workloads(libraries, generator)
        subject = SimpleNamespace(workload=workloads[0], table=main_loop(workloads[0]))
        goal = min(TRIALS, reported + harmless + MUTANTS_OF_A_SOLUTION)
        while reported + harmless < goal:
            try:
                if not (mutation := changed_instruction(subject, generator)):
                    continue
                mutant, _, row, _ = mutation
                before, after = (each.dispatches[row["dispatch"]].kernel for each in (subject.workload, mutant))
                mutants = [replace(each.copy(), dispatches=swapped(each, before, after)) for each in workloads]
                options = {"threads": 1, "max_instructions": LIMIT, "output_map": False}
                if any(difftest.run(each, **options).verdict != "agree" for each in mutants):
                    reported += 1
                    continue
            except difftest.UnsupportedError:
                continue
            for seed in range(10):
                assert d_after(with_other_inputs(mutant, seed)) == d_after(with_other_inputs(subject.workload, seed)), (
                    f"{before.name}: {row}"
                )
            harmless += 1
    print(f"{reported} reported, {harmless} change nothing")
    assert reported


def swapped(workload, before, after):
    return [replace(each, kernel=after) if each.kernel.name == before.name else each for each in workload.dispatches]
