"""Real kernels to plant faults in, and a way to change one of their instructions."""

import os
import random
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc

from difftest.analysis.suspects import NOP
from difftest.codeobject.elf import load_code_object
from difftest.isa.decoder import decode
from difftest.machine import execute
from difftest.machine.recorder import Recording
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
# Patterns of instruction text. Choosing among them first gives the rare kinds their share.
KINDS = ["", "", "", "^s_c?branch", "^s_barrier", "^(ds|buffer|global|tensor)_"]


def tensile_workload(path, generator):
    library = LibraryFiles(path).open()
    for position in generator.sample(range(len(library.listings)), len(library.listings)):
        solution = library.solution(position)
        mapping = solution.size_mapping
        rows, columns, _ = mapping.macro_tile
        problem = Problem(size=Size(rows + 8, columns, 1, 3 * mapping.depth_u + 8), alpha=1.5, beta=0.5)
        suitable = mapping.splits == 1 and np.prod(mapping.work_group) > 64 and rows * columns <= 64 * 64
        if suitable and not rejection(solution, problem, tensors_of(solution.problem_type, problem)):
            return solve(library, solution, [problem], path.name)
    raise AssertionError(f"{path.name} has no small solution with several waves")


def triton_workload(compiled):
    m, n, k = 80, 48, 144
    shapes = {"a": ("bf16", (m, k)), "b": ("bf16", (k, n)), "c": ("f32", (m, n))}
    buffers = {name: Buffer(filled("random", DTYPES[dtype], shape, name)) for name, (dtype, shape) in shapes.items()}
    args = [*map(Pointer, buffers), *(np.int32(extent).tobytes() for extent in (m, n, k)), NULL, NULL]
    kernel = load_code_object(compiled.path).kernels[compiled.name]
    return Workload(compiled.name, buffers, [Dispatch(kernel, (2, 1, 1), (compiled.threads, 1, 1), args, compiled.lds)])


def record(workload, **options):
    headers, batches = [], []

    def open_sink(header):
        headers.append(header)
        return nullcontext(SimpleNamespace(write=batches.append))

    outcome = execute(workload.copy(), recording=Recording(open_sink), **options)
    return Trace.from_batches(headers[0], batches), outcome


@cache
def _subject(name, source):
    if name in LIBRARIES:
        (path,) = (source / "data/hipblaslt/gfx90a").glob(LIBRARIES[name])
        workload = tensile_workload(path, random.Random(f"{SEED} {name}"))
    else:
        workload = triton_workload(source(name, "gfx1250"))
    trace, outcome = record(workload)
    assert not outcome.findings
    return SimpleNamespace(name=name, workload=workload, trace=trace, table=trace.to_arrow())


def subject_named(name, request):
    return _subject(name, request.getfixturevalue("shared" if name in LIBRARIES else "triton_kernel"))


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
