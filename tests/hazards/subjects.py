"""Right kernels from three compilers, as workloads."""

import ml_dtypes
import numpy as np

import difftest
from difftest.workload.tensile.sources.plan import Selection, plan

TRITON_GEMMS = [
    ("gemm_desc", "gfx1250"),
    ("gluon_gemm_tdm", "gfx1250"),
    ("gemm", "gfx1250"),
    ("gemm", "gfx90a"),
    ("gemm", "gfx942"),
    ("gemm_buf", "gfx950"),
    ("gemm", "gfx1100"),
    ("gemm", "gfx1201"),
]
C_TARGETS = ["gfx942", "gfx1201", "gfx908", "gfx90a", "gfx950", "gfx1100", "gfx1250"]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-8, 9, shape).astype(dtype)


def triton_workload(compiled, workgroups, *args):
    arguments = [np.int32(argument) if isinstance(argument, int) else argument for argument in args]
    return difftest.load(compiled.path)[compiled.name].workload(
        workgroups=workgroups, workgroup_size=compiled.threads, args=[*arguments, None, None], lds=compiled.lds
    )


def triton_gemm(compiled):
    m, n, k = 80, 48, 208
    a, b = (numbers(*shape, dtype=ml_dtypes.bfloat16) for shape in ((m, k), (k, n)))
    return triton_workload(compiled, (2, 1), a, b, np.zeros((m, n), np.float32), m, n, k)


def triton_softmax(compiled):
    return triton_workload(compiled, 2, numbers(2, 1000), np.zeros((2, 1000), np.float32), 1000)


def triton_attention(compiled):
    q, k, v = (numbers(1, 100, 64 * 3, dtype=np.float16)[..., part::3] / 8 for part in range(3))
    return triton_workload(compiled, (2, 1), q, k, v, np.zeros(q.shape, np.float32), 100)


def c_gemm(kernel_sources, target, options=()):
    args = [numbers(48, 48), numbers(48, 49)[:, 1:].copy(), np.zeros((48, 48), np.float32), np.int32(48)]
    kernel = difftest.load(kernel_sources / "speed.cl", target, options=options)["sgemm"]
    return kernel.workload(workgroups=(2, 1), workgroup_size=(16, 16), args=args)


def library_cases(shared, pattern, **selection):
    libraries = sorted((shared / "data/hipblaslt").glob(f"{pattern}.dat"))
    return [case for library in libraries for case in plan([library], Selection(**selection))]
