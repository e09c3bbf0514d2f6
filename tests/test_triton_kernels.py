"""Kernels from Triton's compiler against numpy. Those that exercise tensor DMA alone are in semantics/tensor."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn

import difftest
from tests.sources import KERNELS

pytestmark = pytest.mark.usefixtures("hazard_free_launches")

TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]
SIZES = [(64, 64, 512), (80, 48, 208)]
RANDOM = np.random.default_rng(0)


@pytest.fixture
def launch(triton_kernel):
    def run(name, target, workgroups, *args, **options):
        compiled = triton_kernel(name, target)
        arguments = [np.int32(argument) if isinstance(argument, int) else argument for argument in args]
        shape = {"workgroups": workgroups, "workgroup_size": compiled.threads, "lds": compiled.lds}
        difftest.load(compiled.path)[compiled.name].launch(args=[*arguments, None, None], **shape, **options)

    return run


def poisoned(*shape):
    return np.full(shape, np.nan, np.float32)


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, target) for target in TARGETS for name in ("gemm", "gemm_buf", "gemm_desc", "gemm_fp8")]
    + [("gemm_desc_big", target) for target in ("gfx90a", "gfx1201", "gfx1250")]  # each takes long to compile
    + [("gluon_gemm_tdm", "gfx1250")],
)
def test_gemm(launch, name, target):
    tile, dtype = 256 if name.endswith("big") else 64, float8_e4m3fn if name.endswith("fp8") else bfloat16
    arithmetic = "fast" if target == "gfx1100" else "exact"  # RDNA3 misses even a sum that is exact
    for m, n, k in SIZES:
        a, b = (RANDOM.integers(-8, 9, shape).astype(dtype) for shape in ((m, k), (k, n)))
        c = poisoned(m, n)
        launch(name, target, (-(-m // tile), -(-n // tile)), a, b, c, m, n, k, arithmetic=arithmetic)
        np.testing.assert_array_equal(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("target", TARGETS)
def test_block_scaled_gemm(launch, target):
    a, b = RANDOM.integers(-8, 9, (32, 128)).astype(float8_e4m3fn), RANDOM.integers(0, 16, (32, 128), np.uint8)
    a_scales, b_scales = RANDOM.integers(125, 130, (2, 32, 4), np.uint8)
    c = poisoned(32, 32)
    launch("gemm_mx", target, 1, a, a_scales.copy(), b[:, ::2] | b[:, 1::2] << 4, b_scales.copy(), c, arithmetic="fast")
    left, right = (
        values.astype(np.float64) * np.repeat(2.0 ** (scales - 127.0), 32, axis=1)
        for values, scales in ((a, a_scales), (b.view(float4_e2m1fn), b_scales))
    )
    np.testing.assert_array_equal(c, left @ right.T)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("target", TARGETS)
def test_softmax(launch, target):
    x, y = RANDOM.normal(0, 2, (5, 784)).astype(np.float32), poisoned(5, 784)
    launch("softmax", target, 5, x, y, 784)
    np.testing.assert_allclose(y, softmax(x.astype(np.float64)), rtol=3e-6)


def test_an_inlined_reduction_has_the_line_that_called_it(triton_kernel):
    args = [np.ones((1, 784), np.float32), poisoned(1, 784), np.int32(784), None, None]
    kernel = difftest.load(triton_kernel("softmax", "gfx942", has_lines=True).path)["softmax"]
    workload = kernel.workload(workgroups=1, workgroup_size=256, lds=64, args=args)
    links = difftest.why(workload, "arg1[0,5]").slices[0].links
    lines = (KERNELS / "triton_kernels.py").read_text().splitlines()
    places = [link.source.split(":") for link in links if link.instruction.startswith("v_add_f32_dpp")]
    assert places and all(file == "triton_kernels.py" and "tl.sum" in lines[int(line) - 1] for file, line in places)


@pytest.mark.parametrize("target", TARGETS)
def test_program_ids(launch, target):
    out = np.full((24, 128), -1, np.int32)
    launch("ids", target, (2, 3, 4), out)
    np.testing.assert_array_equal(out, np.arange(24)[:, None] * 1000 + np.arange(128))


@pytest.mark.parametrize("target", TARGETS)
def test_layer_norm(launch, target):
    x, weight, bias = (RANDOM.normal(1, 2, shape).astype(np.float16) for shape in ((3, 701), 701, 701))
    y = np.full_like(x, np.nan)
    launch("layer_norm", target, 3, x, weight, bias, y, 701)
    centred = x - x.mean(axis=1, keepdims=True, dtype=np.float64)
    expected = centred / np.sqrt(centred.var(axis=1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(y, expected, rtol=2.0**-11, atol=1e-5)  # the rounding to f16, and f32's before it


@pytest.mark.parametrize("target", TARGETS)
def test_flash_attention(launch, target):
    q, k, v = (RANDOM.normal(size=(2, 100, 64)).astype(np.float16) for _ in range(3))
    out = poisoned(*q.shape)
    launch("attention", target, (2, 2), q, k, v, out, 100)
    weights = softmax(np.where(np.tri(100), q.astype(np.float64) @ k.transpose(0, 2, 1) / 8, -np.inf))
    # The kernel rounds each weight to f16.
    assert (abs(out - weights @ v) <= 2.0**-11 * (weights @ abs(v)) + 1e-5).all()
