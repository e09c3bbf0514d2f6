"""The kernels that the benchmarks time, against numpy on every target."""

from functools import cache

import numpy as np
import pytest

import difftest

pytestmark = pytest.mark.usefixtures("hazard_free_launches")

TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def kernels(kernel_sources):
    return cache(lambda target: difftest.load(kernel_sources / "speed.cl", target))


@pytest.mark.parametrize("target", TARGETS)
def test_vadd(kernels, target):
    a, b, c = (RANDOM.normal(size=512).astype(np.float32) for _ in range(3))
    kernels(target)["vadd"].launch(workgroups=2, workgroup_size=256, args=[a, b, c])
    np.testing.assert_array_equal(c, a + b)


@pytest.mark.parametrize("target", TARGETS)
def test_alu(kernels, target):
    hashes, sums = np.zeros(512, np.uint32), np.zeros(512, np.float32)
    kernels(target)["alu"].launch(workgroups=2, workgroup_size=256, args=[hashes, sums, np.int32(40)])
    h, x = np.arange(512, dtype=np.uint32), np.zeros(512, np.float32)
    for k in range(40):
        h = (h ^ h >> 16) * 0x7FEB352D
        h = (h ^ h >> 15) + k
        x = x * 0.5 + (h & 0xFFFF).astype(np.float32)  # halving is exact, so this rounds as an FMA does
    np.testing.assert_array_equal(hashes, h)
    np.testing.assert_array_equal(sums, x)


@pytest.mark.parametrize("target", TARGETS)
def test_sgemm(kernels, target):
    a, b, c = (RANDOM.integers(-8, 9, (48, 48)).astype(np.float32) for _ in range(3))
    kernels(target)["sgemm"].launch(workgroups=(3, 3), workgroup_size=(16, 16), args=[a, b, c, np.int32(48)])
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("target", TARGETS[:-1])  # it has no gfx1250 version
def test_mma(kernels, target):
    a, b = (RANDOM.normal(size=(48, 48)).astype(np.float16) for _ in range(2))
    c, kernel = np.full((48, 48), np.nan, np.float32), kernels(target)["mma"]
    kernel.launch(workgroups=(3, 3), workgroup_size=kernel.code.wave_size, args=[a, b, c, np.int32(48)])
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (abs(c - a @ b.T) <= 2.0**-20 * (abs(a) @ abs(b.T))).all()


def test_the_trace_records_the_arithmetic(kernels):
    def recorded(**options):
        args = [np.zeros(256, np.float32) for _ in range(3)]
        run = kernels("gfx942")["vadd"].launch(workgroups=1, workgroup_size=256, args=args, **options)
        return run.trace.header.arithmetic

    assert recorded(trace=True).endswith("exact")
    assert recorded(trace=True, arithmetic="fast").endswith("fast")
    with pytest.raises(difftest.errors.BadInputError, match="exact or fast"):
        recorded(arithmetic="sloppy")
