"""Right kernels whose results are rounded, each with a reference that numpy computes in f64."""

import math
import random
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import difftest
from difftest.triton import emulate
from difftest.workload.dtypes import DTYPES
from difftest.workload.tensile.launch import solve
from difftest.workload.tensile.library import LibraryFiles
from difftest.workload.tensile.predicates import rejection
from difftest.workload.tensile.problem import GemmProblem, Size, tensors_of
from tests.sources import shared_folder

OPENCL = Path(__file__).parents[1] / "kernels" / "rounding.cl"


class Rounded(NamedTuple):
    workload: difftest.Workload
    output: str
    reference: np.ndarray  # in f64


def _expecting(workload, output, reference, poison=True):
    for buffer in workload.buffers.values():
        buffer.expect = None
    difftest.expect(workload, output, reference, poison=poison)
    return Rounded(workload, output, reference)


def _normal(generator, dtype, *shapes, mean=0.0, scale=1.0):
    """Arrays of that type, and then the same in f64."""
    arrays = [generator.normal(mean, scale, shape).astype(DTYPES[dtype]) for shape in shapes]
    return *arrays, *(each.astype(np.float64) for each in arrays)


def _triton(name, target, grid, inputs, out, reference, *arguments):
    from tests.kernels import rounding_kernels

    result = np.zeros(reference.shape, DTYPES[out])
    workload = emulate(getattr(rounding_kernels, name), target).workload(
        grid, *inputs, result, *arguments, num_stages=1
    )
    return _expecting(workload, list(workload.buffers)[len(inputs)], reference)


def gemm(target, dtype, out, k, generator, *, precision=None, total="f32", mean=0.0, spread=0, m=56, n=40):
    """With `spread`, the rows of A differ in size by up to so many powers of two."""
    import triton.language as tl

    sizes = 2.0 ** generator.integers(-spread, spread + 1, (m, 1))
    (a, wide_a), (b, wide_b) = (
        _normal(generator, dtype, (m, k), mean=mean, scale=sizes),
        _normal(generator, dtype, (k, n), mean=mean),
    )
    kind = {"f16": tl.float16, "bf16": tl.bfloat16, "f32": tl.float32, "f64": tl.float64}[total]
    grid, precision = (-(-m // 32), -(-n // 32)), precision or "ieee"
    return _triton(
        "gemm", target, grid, (a, b), out, wide_a @ wide_b, m, n, k, precision, kind, 64 if a.itemsize == 1 else 32
    )


def _softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(target, dtype, out, generator, *, rounding=None, precision="ieee", length=128):
    *inputs, q, k, v = _normal(generator, dtype, *[(length, 64)] * 3)
    reference = _softmax(np.where(np.tri(length), q @ k.T / 8, -np.inf)) @ v
    return _triton("attention", target, (length // 32,), inputs, out, reference, length, rounding, precision)


def scores(target, generator, *, adds=False, scale=0.125):
    """The reference is for the right `scale`, which is the default."""
    *inputs, q, k = _normal(generator, "f16", (64, 64), (64, 64))
    reference = np.where(np.arange(64) < 12, q @ k.T / 8, -1e9 + adds * q @ k.T / 8)
    return _triton("scores", target, (1,), inputs, "f32", reference, 12, scale, adds)


_OF_ROWS = {
    "softmax": _softmax,
    "log_softmax": lambda x: np.log(_softmax(x)),
    "layer_norm": lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
    "rms_norm": lambda x: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5),
    "cumsum": lambda x: x.cumsum(1),
    "cumprod": lambda x: (1 + x / 16).cumprod(1),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "waves": lambda x: np.cos(x) - x * np.sin(x),
}


def rows(target, operation, dtype, generator, *, n=700, count=8, **distribution):
    x, wide = _normal(generator, dtype, (count, n), **distribution)
    reference = np.pad(_OF_ROWS[operation](wide), ((0, 0), (0, 1024 - n)))
    return _triton("rows", target, (count,), (x,), dtype, reference, n, operation)


def _strided_sum(x):
    n = x.shape[1]
    places = [(k * 2654435761 % 2**32 % (k + 1), (k << 40) // (k + 3) % n, k * n % 2**16 // n) for k in range(n)]
    return x[:, np.ravel(places)].sum(1)


_OF_ITEMS = {
    "sum": lambda x: x.sum(1),
    "compensated_sum": lambda x: x.sum(1),
    "variance": lambda x: x.var(1),
    "horner": lambda x: np.polyval(x[:, 1:].T, x[:, 0] / 4),
    "determinant": lambda x: x[:, 0] * x[:, 3] - x[:, 1] * x[:, 2],
    "scaled_sum": lambda x: x[:, 0] * 0.1 + x[:, 1],
    "distance": lambda x: np.sqrt(np.abs(x[:, 0])) - x[:, 1],
    "quotients": lambda x: x[:, 0] / (x[:, 1] ** 2 + 1) - x[:, 2] / 3,
    "strided_sum": _strided_sum,
    "atomic_sum": lambda x: x.sum(1).reshape(-1, 64).sum(0),
}


def opencl(target, name, dtype, n, generator, *, total=None, count=512, options=(), edit=None, **distribution):
    """`edit` may change the input in place."""
    x, _ = _normal(generator, dtype, (count, n), **distribution)
    if edit:
        edit(x)
    types = {"f16": "half", "f32": "float", "f64": "double"}
    options = [f"-DT={types[dtype]}", f"-DSUM={types[total or dtype]}", *options]
    reference = _OF_ITEMS[name](x.astype(np.float64))
    args = [x, np.zeros(len(reference), x.dtype), np.uint32(n)]
    kernel, size = difftest.load(OPENCL, target, options=options)[name], min(count, 64)
    workload = kernel.workload(workgroups=count // size, workgroup_size=size, args=args)
    return _expecting(workload, "arg1", reference, poison=name != "atomic_sum")


def hipblaslt(target, pattern, k, generator):
    """A solution that the seed chooses, on normal data in place of the exact data that `replay` uses."""
    path = next((shared_folder() / "data" / "hipblaslt" / target).glob(f"*{pattern}*.dat"))
    library, problem = LibraryFiles(path).open(), GemmProblem(size=Size(72, 48, 1, k), alpha=1.5, beta=0.5)
    count = len(library.listings)
    for solution in map(library.solution, random.Random(int(generator.integers(2**32))).sample(range(count), count)):
        kind, tensors = solution.problem_type, tensors_of(solution.problem_type, problem)
        if math.prod(solution.size_mapping.macro_tile[:2]) <= 128 * 64 and not rejection(solution, problem, tensors):
            break
    workload, wide = solve(library, solution, [problem], path.name), {}
    for name in "ABC":
        data = workload.buffers[name].data
        data[...] = generator.normal(size=data.shape).astype(data.dtype)
        wide[name] = data.astype(np.float64)
    a, b = (
        wide[name].swapaxes(1, 2) if flag else wide[name]
        for name, flag in zip("AB", (kind.transposes_a, kind.transposes_b), strict=True)
    )
    return _expecting(workload, "D", 1.5 * (b @ a) + 0.5 * wide["C"])


# The method's constants were chosen with these.
TUNED = [
    partial(gemm, "gfx1100", "f16", "f32", 16384),
    partial(gemm, "gfx1100", "bf16", "f32", 4096, mean=1.0),
    partial(gemm, "gfx942", "f32", "f32", 512, precision="tf32"),
    partial(gemm, "gfx942", "f32", "f32", 1024),
    partial(gemm, "gfx942", "fp8_fnuz", "f32", 1024),
    partial(gemm, "gfx90a", "f16", "f32", 4096),
    partial(gemm, "gfx90a", "f64", "f64", 2048, total="f64"),
    partial(gemm, "gfx950", "bf16", "bf16", 2048),
    partial(gemm, "gfx1201", "f16", "f16", 1024),
    partial(gemm, "gfx1250", "bf16", "f32", 1024, spread=20),
    partial(attention, "gfx942", "bf16", "bf16"),
    partial(attention, "gfx90a", "bf16", "f32", rounding="rtz"),
    partial(attention, "gfx1100", "bf16", "f32"),
    partial(attention, "gfx950", "f16", "f16"),
    partial(attention, "gfx1250", "bf16", "bf16"),
    partial(attention, "gfx942", "f32", "f32", precision="tf32"),
    partial(scores, "gfx942"),
    partial(scores, "gfx1100", adds=True),
    partial(rows, "gfx942", "softmax", "f32", scale=8.0),
    partial(rows, "gfx1100", "softmax", "f16"),
    partial(rows, "gfx90a", "layer_norm", "f32", mean=3.0),
    partial(rows, "gfx1201", "rms_norm", "bf16"),
    partial(rows, "gfx950", "cumsum", "f32"),
    partial(rows, "gfx942", "gelu", "f32", scale=3.0),
    partial(rows, "gfx1250", "silu", "f32", scale=30.0),
    partial(opencl, "gfx90a", "sum", "f32", 2000),
    partial(opencl, "gfx1100", "compensated_sum", "f32", 300),
    partial(opencl, "gfx942", "variance", "f64", 100, mean=5.0),
    partial(opencl, "gfx1201", "determinant", "f16", 4),
    partial(opencl, "gfx942", "strided_sum", "f32", 100),
    partial(opencl, "gfx1250", "quotients", "f32", 4),
    partial(opencl, "gfx950", "scaled_sum", "f32", 2),
    partial(opencl, "gfx90a", "distance", "f32", 2, options=["-cl-fp32-correctly-rounded-divide-sqrt"]),
    partial(hipblaslt, "gfx90a", "SS_SS", 1000),
    partial(hipblaslt, "gfx90a", "BB_BB", 2048),
    partial(hipblaslt, "gfx1100", "HH_HH", 4096),
    partial(hipblaslt, "gfx1200", "HH_SH", 1024),
]
# These were first run once the constants were fixed.
HELD_OUT = [
    partial(gemm, "gfx908", "f16", "f32", 8192),
    partial(gemm, "gfx1201", "fp8", "f32", 4096),
    partial(gemm, "gfx950", "bf8", "f16", 512),
    partial(gemm, "gfx1250", "fp8", "bf16", 2048),
    partial(gemm, "gfx1100", "f32", "f32", 256, spread=10),
    partial(gemm, "gfx942", "f32", "f32", 8192, precision="tf32", mean=0.5),
    partial(gemm, "gfx942", "bf16", "f32", 16384),
    partial(attention, "gfx1201", "bf16", "bf16", length=256),
    partial(attention, "gfx942", "bf16", "bf16", rounding="rtz"),
    partial(attention, "gfx1100", "f16", "f32"),
    partial(attention, "gfx950", "fp8", "f16"),
    partial(attention, "gfx90a", "f32", "f32"),
    partial(scores, "gfx1250", adds=True),
    partial(rows, "gfx1201", "log_softmax", "f32", scale=10.0),
    partial(rows, "gfx950", "softmax", "bf16", scale=4.0),
    partial(rows, "gfx1250", "layer_norm", "f16"),
    partial(rows, "gfx1100", "cumprod", "f32"),
    partial(rows, "gfx90a", "cumsum", "bf16"),
    partial(rows, "gfx1100", "softplus", "f32", scale=6.0),
    partial(rows, "gfx942", "waves", "f32", scale=5.0),
    partial(opencl, "gfx950", "horner", "f64", 20),
    partial(opencl, "gfx1100", "sum", "f16", 500, total="f32"),
    partial(opencl, "gfx942", "atomic_sum", "f32", 16),
    partial(opencl, "gfx1201", "strided_sum", "f64", 77, options=["-O0"]),
    partial(opencl, "gfx908", "determinant", "f32", 4, options=["-ffp-contract=off"]),
    partial(hipblaslt, "gfx90a", "DD_DD", 500),
    partial(hipblaslt, "gfx90a", "HH_HH_HA_Bias_SAV*Alik_Bjlk", 8192),
    partial(hipblaslt, "gfx1100", "SS_SS", 700),
    partial(hipblaslt, "gfx1200", "BB_BB", 3000),
    partial(hipblaslt, "gfx1200", "F8F8", 1024),
]


def name_of(make):
    words = make.func.__name__, *make.args, *(f"{key}={value}" for key, value in make.keywords.items())
    return " ".join(map(str, words))
