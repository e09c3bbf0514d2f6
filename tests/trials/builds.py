"""One instruction of an optimised build is changed. `bisect` gets a right build from other options, or only `expect`.

The ranking was developed on the `TUNED` kernels. The `HELD_OUT` ones are only for measuring it.
"""

import random
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np

import difftest
from difftest.workload.dtypes import DTYPES
from tests.analysis.subjects import finished, record
from tests.sources import KERNELS, require_triton
from tests.trials import Grade, Result, certainty_of, grade_of_failure
from tests.trials.mutations import harmful_mutation, rewritings
from tests.trials.outputs import TOP

TARGETS = "gfx942", "gfx1100"
# Of a small kernel, -O1 alone often gives the very code of -O3. Without the scheduler, order and registers differ.
_OTHER_OPTIONS = "-O1", "-ffp-contract=off", "-mllvm", "-enable-misched=false"


def _arrays(inputs, output, size):
    generator = np.random.default_rng(0)
    draw = partial(generator.normal, 0, 1) if inputs[0] == "f" else partial(generator.integers, 0, 2**32)
    return [*(draw(size).astype(DTYPES[inputs]) for _ in "xy"), np.zeros(size, DTYPES[output])]


@cache
def _compiled(source, target, options):
    return difftest.load(KERNELS / source, target, options=options)


def _from_c(source, name, inputs, output, target, is_other):
    kernel = _compiled(source, target, _OTHER_OPTIONS if is_other else ("-O3",))[name]
    return kernel.workload(workgroups=2, workgroup_size=128, args=[*_arrays(inputs, output, 256), np.uint32(5)])


def _from_rounding(name, dtype, target, is_other):
    types = {"f16": "half", "f32": "float", "f64": "double"}
    options = f"-DT={types[dtype]}", f"-DSUM={types[dtype]}", "-O1" if is_other else "-O3"
    x, _, out = _arrays(dtype, dtype, 128 * 6)
    kernel = _compiled("rounding.cl", target, options)[name]
    return kernel.workload(workgroups=2, workgroup_size=64, args=[x, out[:128].copy(), np.uint32(6)])


def _emulated(module, name, target, is_other, grid, *arguments):
    require_triton()
    from difftest.triton import emulate

    function = getattr(import_module(f"tests.kernels.{module}"), name)
    return emulate(function, target).workload(grid, *arguments, num_warps=2 if is_other else 4, num_stages=1)


def _from_triton(module, name, inputs, output, size, target, is_other):
    return _emulated(module, name, target, is_other, (2,), *_arrays(inputs, output, int(size)), 5)


def _rows(operation, dtype, target, is_other):
    x, _, out = _arrays(dtype, dtype, 1024)
    return _emulated("rounding_kernels", "rows", target, is_other, (1,), x, out, 700, operation)


def _scores(target, is_other):
    return _emulated(
        "rounding_kernels", "scores", target, is_other, (1,), *_arrays("f16", "f32", 64 * 64), 50, 0.125, False
    )


def _table(make, *rows):
    return {row[0]: partial(make, *row) for row in map(str.split, rows)}


TUNED = {
    **_table(
        partial(_from_c, "tuned.cl"),
        *("blur f32 f32", "tree_sum f32 f32", "mix_bits u32 u32", "narrow i32 i32", "transpose f32 f32"),
        *("convolve f32 f32", "prefix_sum u32 u32", "checksum u32 u32", "attraction f32 f32", "blend u32 u32"),
    ),
    **_table(
        partial(_from_c, "tuned.hip"),
        *("normalise f32 f32", "tiled_product f32 f32", "dequantise i32 f32"),
        *("histogram u32 u32", "gated f32 f32", "modular_power u32 u32"),
    ),
    **_table(
        partial(_from_triton, "tuned_kernels"),
        *("rotary f32 f32 1024", "cross_entropy f32 f32 1024", "linear_relu f16 f16 2048"),
        *("quantise f32 i32 1024", "norm_gradient f16 f16 1024", "embedding_bag i32 i32 1024"),
    ),
    **_table(_from_rounding, "variance f32", "horner f16", "quotients f64"),
    **_table(_rows, "layer_norm f16", "softmax f32", "cumsum f32"),
    "scores": _scores,
}
HELD_OUT = {
    **_table(
        partial(_from_c, "held_out.cl"),
        *("bilinear f32 f32", "bitonic u32 u32", "sparse_rows u32 u32"),
        *("butterfly f32 f32", "feistel u32 u32", "nearest_centre f32 f32"),
    ),
    **_table(
        partial(_from_c, "held_out.hip"),
        *("adam f32 f32", "warp_scan i32 i32", "diffuse f32 f32"),
        *("morton u32 u32", "softplus_pool f32 f32", "requantise i32 i32"),
    ),
    **_table(
        partial(_from_triton, "held_out_kernels"),
        *("swiglu f16 f16 1024", "group_norm f32 f32 1024", "small_attention f16 f32 2048"),
        *("dropout f32 f32 1024", "causal_filter f32 f32 1024", "transposed_residues i32 i32 1024"),
    ),
}


@cache
def subject_named(name, target):
    """`workload` is the optimised build, and `other` the right one that it is held against."""
    workload, other = ((TUNED | HELD_OUT)[name](target, is_other) for is_other in (False, True))
    return SimpleNamespace(
        name=f"{name} on {target}", workload=workload, other=other, table=record(workload)[0].to_arrow()
    )


def planted(kernels, seed, number):
    """Half of the changes flip a bit. The rest draw another register, constant or opcode."""
    turn, place = divmod(number, len(kernels))
    subject = subject_named(list(kernels)[place], TARGETS[turn % len(TARGETS)])
    generator = random.Random(f"{seed} {number}")
    mutations = rewritings(subject, generator, flips=(turn // len(TARGETS) + place) % 2 == 0)
    return subject, harmful_mutation(subject, generator, may_fault=False, mutations=mutations)


def against_build(subject, mutation):
    return difftest.bisect(mutation.workload, subject.other, output_map=False)


def against_expect(subject, mutation):
    """The other build's outputs serve as the reference."""
    workload, (name, output) = mutation.workload.copy(), list(finished(subject.other)[0].buffers.items())[-1]
    difftest.expect(workload, name, output.data, poison=False)
    return difftest.bisect(workload, output_map=False)


def graded(subject, mutation, verdict):
    ranked = verdict.suspects or [verdict.divergence]
    rank = next((rank for rank, suspect in enumerate(ranked, 1) if mutation.is_at(suspect)), None)
    is_proved = certainty_of(verdict) == "proved"
    is_right = verdict.verdict == "diverge" and rank is not None and rank <= (1 if is_proved else TOP)
    kind = "of other changes" if mutation.bit is None else "of flipped bits"
    is_firm = "evidence is weak" not in verdict.summary
    tags = {
        "first": rank == 1,
        "proved": is_proved,
        f"missed {kind}": not is_right,
        "called weak": not is_firm,
        "not first, nor called weak": is_firm and rank != 1,
    }
    grade, answer = Grade.RIGHT if is_right else grade_of_failure(verdict), f"{verdict.verdict}, rank {rank}"
    return Result(grade, f"{subject.name}: {mutation}", answer, tuple(filter(tags.get, tags)))


def trial(kernels, ask, seed, number):
    subject, mutation = planted(kernels, seed, number)
    return graded(subject, mutation, ask(subject, mutation))
