"""Real kernels to plant faults in."""

import random
from contextlib import nullcontext
from functools import cache, lru_cache
from types import SimpleNamespace

import numpy as np

from difftest.codeobject import load_code_object
from difftest.machine.execution import execute
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.trace.reader import Trace
from difftest.workload.arguments import NULL
from difftest.workload.dtypes import DTYPES
from difftest.workload.fill import filled
from difftest.workload.model import Buffer, BufferPointer, Dispatch, Workload
from difftest.workload.tensile.launch import solve
from difftest.workload.tensile.library import LibraryFiles
from difftest.workload.tensile.predicates import rejection
from difftest.workload.tensile.problem import GemmProblem, Size, tensors_of
from tests.sources import compiled_by_triton, shared_folder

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


def tensile_workload(path, generator, is_small):
    library = LibraryFiles(path).open()
    for position in generator.sample(range(len(library.listings)), len(library.listings)):
        solution = library.solution(position)
        mapping = solution.size_mapping
        rows, columns, _ = mapping.macro_tile
        problem = GemmProblem(size=Size(rows + 8, columns, 1, 3 * mapping.depth_u + 8), alpha=1.5, beta=0.5)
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
    args = [*map(BufferPointer, buffers), *(np.int32(size).tobytes() for size in sizes), NULL, NULL]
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


def finished(workload, regions=(), **settings):
    """A copy that has run on one thread, and the outcome."""
    copy = workload.copy()
    return copy, execute(copy, Settings(threads=1, **settings), regions=regions)


def contents(workload):
    return [buffer.data.tobytes() for buffer in workload.buffers.values()]


def _traced(name, workload):
    trace, outcome = record(workload)
    assert not outcome.findings
    return SimpleNamespace(name=name, workload=workload, trace=trace, table=trace.to_arrow())


@lru_cache(maxsize=len(ROUND) // 2)
def _from_library(name, seed, variant):
    (path,) = (shared_folder() / "data/hipblaslt/gfx90a").glob(LIBRARIES[name])
    generator = random.Random(f"{seed} {name}" + f" {variant}" * bool(variant))
    return _traced(name, tensile_workload(path, generator, is_small=not variant))


@cache
def _from_triton(name):
    kernel, _, target = name.partition(" on ")
    return _traced(name, triton_workload(compiled_by_triton(kernel, target or "gfx1250")))


def subject_named(name, seed=0, variant=0):
    """The seed and the variant choose a library's solution. Variant 0 is a small one with several waves."""
    return _from_library(name, seed, variant) if name in LIBRARIES else _from_triton(name)


def subject_of_trial(seed, number):
    return subject_named(ROUND[number % len(ROUND)], seed, 2 * number // len(ROUND))
