"""The compiler's division sequences give correctly rounded quotients, whatever the helpers do on the way."""

import random

import numpy as np
import pytest

import difftest
from tests.semantics.alu.reals import F16, F32, F64, random_float

SOURCE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define DIVIDE(type) kernel void divide_##type(global type *a, global type *b, global type *quotients) { \\
    uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x(); \\
    quotients[i] = a[i] / b[i]; }
DIVIDE(half) DIVIDE(float) DIVIDE(double)
"""
COUNT = 64 * 256


def operands(form, rng):
    """Half of the quotients are at the ends of the range, and some denormal ones are all but ties."""
    pairs = [(random_float(form, rng), random_float(form, rng)) for _ in range(COUNT // 2)]
    while len(pairs) < COUNT:
        gap = rng.choice([form.bias + rng.randrange(-2, 3), -form.bias - rng.randrange(-2, form.fraction + 3)])
        bottom = rng.randrange(2 * form.bias + 1)
        if 0 <= bottom + gap <= 2 * form.bias:
            fraction = rng.choice([0, 1, 2 * form.quiet - 1, rng.getrandbits(form.fraction)])
            pairs.append(
                (bottom + gap << form.fraction | rng.getrandbits(form.fraction), bottom << form.fraction | fraction)
            )
    return (np.array(column, f"u{form.width // 8}").view(f"f{form.width // 8}") for column in zip(*pairs, strict=True))


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_quotients_equal_numpy(target, tmp_path):
    source = tmp_path / "divide.cl"
    source.write_text(SOURCE)
    kernels = difftest.load(source, target, options=["-cl-fp32-correctly-rounded-divide-sqrt"])
    for name, form in ("half", F16), ("float", F32), ("double", F64):
        a, b = operands(form, random.Random(target))
        quotients = np.zeros_like(a)
        kernels[f"divide_{name}"].launch(workgroups=COUNT // 64, workgroup_size=64, args=[a, b, quotients])
        with np.errstate(all="ignore"):
            expected = a / b
        np.testing.assert_array_equal(quotients, expected, name)
        assert (np.signbit(quotients) == np.signbit(expected))[~np.isnan(expected)].all()
