"""Kernels from Triton's compiler against numpy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import difftest


def launch(compiled, workgroups, *args):
    kernel = difftest.load(compiled.path)[compiled.name]
    arguments = [np.int32(argument) if isinstance(argument, int) else argument for argument in args]
    kernel.launch(
        workgroups=workgroups,
        workgroup_size=compiled.threads,
        args=[*arguments, None, None],
        lds=compiled.lds,
        cluster=compiled.cluster,
    )


@pytest.mark.parametrize("size", [(64, 64, 512), (80, 48, 208)], ids=str)
@pytest.mark.parametrize("name", ["gemm", "gemm_desc", "gluon_gemm_tdm"])
def test_gemm(triton_kernel, name, size):
    m, n, k = size
    random = np.random.default_rng(0)
    a, b = (random.integers(-8, 9, shape).astype(bfloat16) for shape in ((m, k), (k, n)))
    c = np.full((m, n), np.nan, np.float32)
    launch(triton_kernel(name, "gfx1250"), (-(-m // 64), -(-n // 64)), a, b, c, m, n, k)
    np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))
