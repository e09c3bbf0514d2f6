"""Real kernels to plant faults in, and a way to change one of their instructions."""

import os
import random
from contextlib import nullcontext
from functools import lru_cache
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc

from difftest import UnsupportedError
from difftest.analysis.elements import OutputJudge, outputs_of
from difftest.bisection.outputs.experiments import NOP
from difftest.codeobject.elf import load_code_object
from difftest.isa.decoder import decode
from difftest.machine import execute
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.trace.reader import Trace
from difftest.workload.arguments import NULL
from difftest.workload.dtypes import DTYPES
from difftest.workload.fill import filled
from difftest.workload.model import Buffer, Dispatch, Pointer, Workload
from difftest.workload.tensile.launch import solve
from difftest.workload.tensile.library import LibraryFiles
from difftest.workload.tensile.predicates import rejection
from difftest.workload.tensile.problem import Problem, Size, tensors_of

SEED = int(os.environ.get("DIFFTEST_SEED", "0"))
LIBRARIES = {
    "hh": "*HH_HH_HA_Bias_SAV*Alik_Bljk*.dat",
    "bb": "*BB_BB_HA_Bias_SAV*.dat",
    "ss": "*SS_SS_HA_Bias_SAV*.dat",
}
SUBJECTS = [*LIBRARIES, "gemm", "gemm_desc", "gluon_gemm_tdm"]
# Each round of trials takes these in turn, with other solutions from the libraries.
ROUND = [
    *("hh", "gluon_gemm_tdm", "bb", "gemm on gfx942", "ss", "gemm_desc"),
    *("hh", "attention on gfx950", "bb", "softmax on gfx1100", "ss", "gemm"),
]
# Patterns of instruction text. Choosing among them first gives the rare kinds their share.
KINDS = ["", "", "", "^s_c?branch", "^s_barrier", "^(ds|buffer|global|tensor)_"]


def tensile_workload(path, generator, is_small):
    library = LibraryFiles(path).open()
    for position in generator.sample(range(len(library.listings)), len(library.listings)):
        solution = library.solution(position)
        mapping = solution.size_mapping
        rows, columns, _ = mapping.macro_tile
        problem = Problem(size=Size(rows + 8, columns, 1, 3 * mapping.depth_u + 8), alpha=1.5, beta=0.5)
        suitable = rows * columns <= 128 * 128
        if is_small:
            suitable = mapping.splits == 1 and np.prod(mapping.work_group) > 64 and rows * columns <= 64 * 64
        if suitable and not rejection(solution, problem, tensors_of(solution.problem_type, problem)):
            return solve(library, solution, [problem], path.name)
    raise AssertionError(f"{path.name} has no small solution with several waves")


def triton_workload(compiled):
    m, n, k = 80, 48, 144
    shapes, sizes = {"a": ("bf16", (m, k)), "b": ("bf16", (k, n)), "c": ("f32", (m, n))}, (m, n, k)
    if compiled.name == "attention":
        shapes, sizes = {name: ("f32" if name == "o" else "f16", (m, 64)) for name in "qkvo"}, (m,)
    elif compiled.name == "softmax":
        shapes, sizes = dict.fromkeys("xy", ("f32", (2, 1000))), (1000,)
    buffers = {name: Buffer(filled("random", DTYPES[dtype], shape, name)) for name, (dtype, shape) in shapes.items()}
    args = [*map(Pointer, buffers), *(np.int32(size).tobytes() for size in sizes), NULL, NULL]
    kernel = load_code_object(compiled.path).kernels[compiled.name]
    return Workload(compiled.name, buffers, [Dispatch(kernel, (2, 1, 1), (compiled.threads, 1, 1), args, compiled.lds)])


def record(workload, interventions=(), regions=(), **settings):
    headers, batches = [], []

    def open_sink(header):
        headers.append(header)
        return nullcontext(SimpleNamespace(write=batches.append))

    outcome = execute(
        workload.copy(),
        Settings(**settings),
        regions=regions,
        recording=Recording(open_sink, interventions=interventions),
    )
    return Trace.from_batches(headers[0], batches), outcome


@lru_cache(maxsize=len(ROUND))
def _subject(name, source, variant):
    if name in LIBRARIES:
        (path,) = (source / "data/hipblaslt/gfx90a").glob(LIBRARIES[name])
        workload = tensile_workload(path, random.Random(f"{SEED} {name}" + f" {variant}" * bool(variant)), not variant)
    else:
        kernel, _, target = name.partition(" on ")
        workload = triton_workload(source(kernel, target or "gfx1250"))
    trace, outcome = record(workload)
    assert not outcome.findings
    return SimpleNamespace(name=name, workload=workload, trace=trace, table=trace.to_arrow())


def subject_named(name, request, variant=0):
    if name in LIBRARIES:
        return _subject(name, request.getfixturevalue("shared"), variant)
    return _subject(name, request.getfixturevalue("triton_kernel"), 0)


def subject_of_trial(trial, request):
    return subject_named(ROUND[trial % len(ROUND)], request, 2 * trial // len(ROUND))


def harmful_mutation(subject, generator, may_fault):
    """A mutant with wrong outputs, as it starts and as it ends, and the changed instruction's row."""
    finished = subject.workload.copy()
    execute(finished)
    judge = OutputJudge(subject.workload, finished)
    while True:
        try:
            if mutation := changed_instruction(subject, generator):
                mutant, _, row, _ = mutation
                outcome = execute(run := mutant.copy(), Settings(threads=1, max_instructions=3 * len(subject.table)))
                if may_fault if outcome.findings else judge.wrong(outputs_of(run)):
                    return mutant, run, row
        except UnsupportedError:
            continue


def changed_instruction(subject, generator):
    """Replaces an executed instruction by nops, or flips one bit of it."""
    table = subject.table.select(["dispatch", "pc", "instruction"])
    rows = table.filter(pc.match_substring_regex(table["instruction"], generator.choice(KINDS)))
    row = (rows or table).slice(generator.randrange(len(rows or table)), 1).to_pylist()[0]
    kernel = subject.workload.dispatches[row["dispatch"]].kernel
    code, offset = kernel.code_object, row["pc"] - kernel.code_object.text_address
    original = decode(code.text, offset, code.target, kernel.wave_size)
    patch, padding = NOP * (original.size // 4), range(row["pc"] + 4, row["pc"] + original.size, 4)
    if generator.random() < 0.75:
        word = int.from_bytes(code.text[offset : offset + original.size], "little")
        patch, padding = (word ^ 1 << generator.randrange(8 * original.size)).to_bytes(original.size, "little"), ()
    mutant = decode(patch + bytes(16), 0, code.target, kernel.wave_size)
    if mutant == original or (mutant.size != original.size and not padding):
        return None
    return subject.workload.with_kernel(row["dispatch"], kernel.patched({row["pc"]: patch})), [], row, list(padding)
