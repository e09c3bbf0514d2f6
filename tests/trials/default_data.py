"""`replay`'s default data should show every mutation of a real main loop that other data shows."""

import random
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc

from difftest import Selection, run
from difftest.workload.dtypes import is_float
from difftest.workload.tensile.case import RejectedError
from difftest.workload.tensile.sources.plan import plan
from tests.analysis.subjects import finished, record
from tests.sources import shared_folder
from tests.trials import Grade, Result
from tests.trials.mutations import drawn_mutations, first_supported

MUTANTS_OF_A_SOLUTION = 4
OTHER_INPUTS = 10
LIMIT = 5_000_000


def default_workloads(libraries, generator):
    """Those of one solution, the ragged one first."""
    while True:
        library, seed = generator.choice(libraries), generator.randrange(10**6)
        cases = plan([library], Selection(shapes=("ragged", "whole", "small"), sample=1, seed=seed))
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


def _d_with_other_inputs(workload, seed):
    return finished(with_other_inputs(workload, seed), max_instructions=LIMIT)[0].buffers["D"].data.tobytes()


def _swapped(workload, kernel):
    dispatches = [
        replace(each, kernel=kernel) if each.kernel.name == kernel.name else each for each in workload.dispatches
    ]
    return replace(workload.copy(), dispatches=dispatches)


@lru_cache(maxsize=1)
def drawn_solution(seed, number):
    libraries = [path for path in sorted(shared_folder().glob("data/hipblaslt/*/*.dat")) if "_GG_" not in path.name]
    workloads = default_workloads(libraries, random.Random(f"{seed} solution {number}"))
    return SimpleNamespace(workloads=workloads, workload=workloads[0], table=main_loop(workloads[0]))


def judged(subject, mutation):
    fault = f"{mutation.kernel.name[:40]} on {mutation.kernel.code_object.target.name}: {mutation}"
    for workload in subject.workloads:
        mutant = _swapped(workload, mutation.kernel)
        verdict = run(mutant, hazards=False, threads=1, max_instructions=LIMIT, output_map=False)
        if verdict.verdict != "agree":
            return Result(Grade.RIGHT, fault, verdict.summary)
    is_harmless = all(
        _d_with_other_inputs(mutation.workload, seed) == _d_with_other_inputs(subject.workload, seed)
        for seed in range(OTHER_INPUTS)
    )
    return Result(Grade.HARMLESS if is_harmless else Grade.WRONG_AGREEMENT, fault, verdict.summary)


def trial(seed, number):
    subject = drawn_solution(seed, number // MUTANTS_OF_A_SOLUTION)
    mutations = drawn_mutations(subject, random.Random(f"{seed} {number}"))
    return first_supported(mutations, lambda mutation: judged(subject, mutation))
