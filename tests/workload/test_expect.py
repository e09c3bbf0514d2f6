import numpy as np
import pytest

from difftest.workload.dtypes import DTYPES
from difftest.workload.expect import check_array
from difftest.workload.fill import poisoned
from difftest.workload.model import Expectation
from difftest.workload.noise import NO_NOISE
from difftest.workload.tolerance import Tolerance


def wrong(got, expected, name, tolerance=None):
    expected = np.array(expected, DTYPES[name])
    expect = Expectation(expected, tolerance or Tolerance.default_for(expected))
    return [element.index[0] for element in check_array("x", np.array(got, DTYPES[name]), expect, NO_NOISE).first_wrong]


@pytest.mark.parametrize("name", sorted(set(DTYPES) - {"bool"}))
@pytest.mark.parametrize("tolerance", [Tolerance(exact=True), Tolerance(atol=1)])
def test_poison_fails_whatever_is_expected(name, tolerance):
    dtype = DTYPES[name]
    expected = np.concatenate([np.frombuffer(bytes(range(256)), dtype), poisoned(dtype, (1,))])
    expect = Expectation(expected, tolerance)
    check = check_array("x", poisoned(dtype, expected.shape, expect), expect, NO_NOISE)
    assert check.wrong == check.poisoned == expected.size


def test_nan_equals_nan_and_infinities_equal_themselves():
    assert wrong([-np.nan, np.inf, 1, np.nan, -np.inf, 3e38], [np.nan, np.inf, np.nan, 1, np.inf, np.inf], "f32") == [
        2,
        3,
        4,
        5,
    ]


def test_integers_are_exact_at_any_size():
    assert wrong([2**63 - 1, 5], [2**63 - 2, 5], "i64") == [0]
    assert wrong([127, -128, 3], [-128, -127, 1], "i8", Tolerance(atol=1)) == [0, 2]


@pytest.mark.parametrize(("name", "ulp"), [("f16", 2**-10), ("bf16", 2**-7), ("fp8", 2**-3), ("bf8", 2**-2)])
def test_narrow_floats_get_one_unit_in_the_last_place(name, ulp):
    assert wrong([1 + ulp, 1 + 3 * ulp], [1, 1], name) == [1]


def test_each_element_has_its_own_default():
    assert wrong([1e-20, 2e-20, 0], [1e-20, 2e-20, 3e-20], "f32") == [2]
    assert wrong([1e30, 1, 1.01, 1e-6], [1e30, 1, 1, 0], "f32") == [2, 3]
    assert wrong([1 + 2**-21, 1 + 2**-20], [1, 1], "f32") == [1]


def test_underflow_passes_only_beside_larger_elements():
    assert wrong([1, 0], [1, 1e-40], "f32") == []
    assert wrong([0, 0], [2e-40, 1e-40], "f32") == [0, 1]


def test_only_exact_tells_the_zeros_apart():
    assert wrong([-0.0], [0.0], "f32", Tolerance(exact=True)) == [0]
    assert wrong([-0.0], [0.0], "f32", Tolerance()) == []
