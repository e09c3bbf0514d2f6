"""The reference and its data, against exact rational arithmetic and against f32 sums in other orders."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from difftest.workload.tensile.operands import operands
from difftest.workload.tensile.problem import GemmProblem, Size, tensors_of
from difftest.workload.tensile.reference import expected_outputs
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.streamk import magic_pair


def problem_type(inputs, output, layout="Alik_Bljk", **features):
    return ProblemType(
        operation_identifier=f"Contraction_l_{layout}_Cijk_Dijk",
        a_type=inputs,
        b_type=inputs,
        c_type=output,
        d_type=output,
        compute_type="Float",
        **features,
    )


@pytest.mark.parametrize("layout", ["Alik_Bljk", "Ailk_Bljk", "Alik_Bjlk", "Ailk_Bjlk"])
def test_the_epilogue_element_by_element(layout):
    kind = problem_type(
        "Half", "Float", layout, use_bias=1, use_scale_ab="Vector", use_scale_cd=True, use_scale_alpha_vec=1
    )
    size = Size(3, 4, 2, 5)
    problem = GemmProblem(
        size=size, alpha=-0.25, beta=0.5, padding=2, bias_type="Half", scales=kind.scales, activation="relu"
    )
    buffers = operands(kind, problem)

    def at(name, *index):
        return Fraction(float(buffers[name].data[index]))

    for batch, n, m in itertools.product(range(2), range(4), range(3)):
        total = sum(
            at("A", batch, *((m, k) if "Alik" in layout else (k, m)))
            * at("B", batch, *((n, k) if "Bljk" in layout else (k, n)))
            for k in range(5)
        )
        total *= Fraction(-1, 4) * at("scaleA", 0, 0, m) * at("scaleB", 0, 0, n) * at("scaleAlphaVec", 0, 0, m)
        total += at("C", batch, n, m) * at("scaleC", 0, 0, 0) / 2 + at("bias", batch, 0, m)
        assert Fraction(float(buffers["D"].expect.values[batch, n, m])) == max(total, 0) * at("scaleD", 0, 0, 0)
    assert str(buffers["D"].expect.tolerance) == "exact"


@pytest.mark.parametrize("inputs", ["Float", "Half", "BFloat16", "Float8", "BFloat8"])
@pytest.mark.parametrize("k", [1, 203, 4096, 60000])
def test_any_order_of_summation_is_exact(inputs, k):
    buffers = operands(problem_type(inputs, "Float"), GemmProblem(size=Size(3, 3, 1, k), alpha=1, beta=0))
    terms = buffers["B"].data[0, :, None].astype(np.float32) * buffers["A"].data[0, None].astype(np.float32)
    assert np.abs(terms).min() >= 1
    for order in (terms, terms[..., ::-1], np.sort(terms)):  # sorted, the partial sums are as large as they can be
        assert np.array_equal(np.cumsum(order, axis=-1, dtype=np.float32)[..., -1], buffers["D"].expect.values[0])
    assert str(buffers["D"].expect.tolerance) == "exact"


def test_inexact_data_gets_a_tolerance_that_hides_no_term():
    contents = (("A", "trigsin"), ("B", "trigcos"))
    buffers = operands(
        problem_type("Float", "Float"), GemmProblem(size=Size(8, 8, 1, 512), alpha=0.3, beta=0, contents=contents)
    )
    terms = buffers["B"].data[0, :, None] * buffers["A"].data[0, None]
    got = np.cumsum(terms, axis=-1, dtype=np.float32)[None, ..., -1] * np.float32(0.3)
    expect = buffers["D"].expect
    assert not np.array_equal(got, expect.values)
    assert not expect.tolerance.rejects(got, expect.values).any()
    assert expect.tolerance.atol < 0.01 * np.median(np.abs(terms)) * 0.3


def test_random_values_owe_nothing_to_earlier_problems():
    for k in 7, 300, 20, 301:
        problem = GemmProblem(size=Size(3, 1, 1, k), alpha=1, beta=0, seed=11)
        picks = np.random.default_rng([11, *b"A"]).integers(16, size=(1, 3, k), dtype=np.int32)
        values = operands(problem_type("Float8", "Float"), problem)["A"].data.astype(np.float64)
        assert np.array_equal(values, (1 + picks % 8 / 8) * (1 - picks // 8 * 2))


@pytest.mark.parametrize(
    "row", [[2.0**24, 1, -(2.0**24)], [2.0**23, 2.0**23, 1], [2.0**-160, 2.0**-161, 0], [2.0**200, 0, 2.0**200]]
)
def test_a_product_that_f32_would_spoil_is_made_in_f64(row):
    kind = structs.replace(problem_type("Double", "Double"), compute_type="Double")
    problem = GemmProblem(size=Size(1, 1, 1, 3), alpha=1, beta=0)
    inputs = {"A": np.array([[row]]), "B": np.ones((1, 1, 3))}
    assert expected_outputs(kind, problem, tensors_of(kind, problem), inputs)["D"][0].item() == sum(row)


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 2**32 - 1), st.integers(0, 2**32 - 1))
def test_magic_pairs_divide(divisor, dividend):
    multiplier, shift = magic_pair(divisor)
    quotient = (dividend * multiplier >> 32) + dividend * (shift >> 31) >> (shift & 0xFF)
    assert quotient == dividend // divisor


def test_magic_pairs_are_those_of_hackers_delight():
    assert [magic_pair(divisor) for divisor in (3, 5, 7)] == [
        (0xAAAAAAAB, 1),
        (0xCCCCCCCD, 2),
        (0x24924925, 0x80000003),
    ]
