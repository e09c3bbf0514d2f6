"""What a problem's outputs should be, computed by numpy with the precision of f64.

Where the inputs make every order of summation exact in the kernel's compute type, the comparison is exact too.
Otherwise it allows for the rounding of a sum of K terms, or for an approximated activation.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.workload.dtypes import DTYPES, DType, bits_of, float_limits, fraction_bits, is_float, precision
from difftest.workload.tensile.activation import Values, activation_named
from difftest.workload.tensile.inputs import operand_type
from difftest.workload.tensile.problem import GemmProblem, GemmTensor, runs_along_n
from difftest.workload.tensile.solution import ProblemType, element_type
from difftest.workload.tensile.storage import as_parts, part_type, widened_numbers
from difftest.workload.tolerance import Tolerance

_XF32_FRACTION_BITS, _BF16_FRACTION_BITS = 10, 7
_ACTIVATION_ERROR = 2.0**-20  # of the largest value: a few f32 roundings, with exp and rcp good to 1 ulp each
_DERIVATIVE_ERROR = 2.0**-17  # kernels spell GELU's derivative with constants of six digits
_STEEPEST_ACTIVATION = 1.25
_MODERATE = 2.0**32  # sums of products of such numbers keep far from the ends of f32's range
_PIECE = 1 << 15  # elements that stay in the cache


@dataclass(frozen=True)
class _Estimate:
    """True values, and what bounds a kernel's result for them whatever its order of operations."""

    numbers: NDArray[Any]  # the values, perhaps in f32
    largest: float  # no partial result is larger
    grid: float  # every partial result is a multiple of this power of two
    roundings: float = 0.0

    @classmethod
    def of(cls, values: NDArray[Any] | complex) -> "_Estimate":
        values = np.asarray(values)
        numbers = _in_f32(values) if _fits_f32(values.dtype) else widened_numbers(values)
        largest = _largest(numbers)
        return cls(numbers, largest, _grid(as_parts(numbers), math.ulp(largest)) if largest else math.inf)

    @cached_property
    def values(self) -> Values:
        return widened_numbers(self.numbers)

    def __mul__(self, other: "_Estimate") -> "_Estimate":
        return self.times(other, self.values * other.values)

    def times(self, other: "_Estimate", values: NDArray[Any]) -> "_Estimate":
        terms = 2 if np.iscomplexobj(self.numbers) and np.iscomplexobj(other.numbers) else 1
        roundings = self.roundings + other.roundings + 2 * terms - 1
        return _Estimate(values, terms * self.largest * other.largest, self.grid * other.grid, roundings)

    def __add__(self, other: "_Estimate") -> "_Estimate":
        roundings = self.roundings + other.roundings + 1
        return _Estimate(
            self.values + other.values, self.largest + other.largest, min(self.grid, other.grid), roundings
        )

    def summed(self, values: NDArray[Any], terms: int) -> "_Estimate":
        """Rounding errors walk at random, so they grow as the root of the number of terms."""
        return _Estimate(values, self.largest * terms, self.grid, self.roundings + 2 * math.sqrt(terms))

    def error(self, compute: DType) -> float:
        unit = self.largest * 2.0 ** -precision(part_type(compute))
        return 0.0 if unit < self.grid else self.roundings * unit


def expected_outputs(
    kind: ProblemType, problem: GemmProblem, tensors: dict[str, GemmTensor], inputs: dict[str, NDArray[Any]]
) -> dict[str, tuple[NDArray[Any], Tolerance]]:
    """`inputs` and the results are indexed by batch, column and row."""
    with np.errstate(all="ignore"):
        wide = {name: _Estimate.of(values) for name, values in inputs.items()}
        return {
            name: _stored(values, error, tensors[name].dtype)
            for name, (values, error) in _outputs(kind, problem, wide).items()
            if name in tensors
        }


def _outputs(kind: ProblemType, problem: GemmProblem, inputs: dict[str, _Estimate]) -> dict[str, tuple[Values, float]]:
    compute = element_type(kind.compute_type).dtype
    linear, error = _linear(kind, problem, inputs)
    outputs = {} if kind.use_gradient else {"E": (linear.values, error)}

    activation = activation_named(problem.activation)
    if kind.use_gradient and problem.activation != "none":
        result = linear.values * activation.apply(inputs["E"].values, *problem.activation_arguments)
        error = _STEEPEST_ACTIVATION * error + _DERIVATIVE_ERROR * _largest(linear.values)
    else:
        result = activation.apply(linear.values, *problem.activation_arguments)
        if problem.activation != "none":
            gain = max(1.0, *map(abs, problem.activation_arguments)) ** 2
            rounds = not activation.exact or not np.array_equal(result.astype(compute), result, equal_nan=True)
            error = gain * (_STEEPEST_ACTIVATION * error + rounds * _ACTIVATION_ERROR * max(_largest(linear.values), 1))
    outputs["amax"] = (np.abs(result).max(keepdims=True), error)

    if scale := inputs.get("scaleD"):
        result, error = result * scale.values, error * scale.largest + (_Estimate.of(result) * scale).error(compute)
    # Any error allows the neighbouring value, which is where stochastic rounding may go.
    outputs["D"] = (result, max(error, math.ulp(0)) if kind.stochastic_rounding else error)

    if source := kind.gradient_source:
        transposed = {"A": kind.transposes_a, "B": not kind.transposes_b, "D": False}[source]
        terms = result if source == "D" else inputs[source].values
        terms = terms.swapaxes(1, 2) if transposed else terms
        total = _Estimate.of(terms).summed(terms.sum(axis=1, keepdims=True), terms.shape[1])
        outputs["bias"] = (total.values, total.error(compute) + (error * terms.shape[1] if source == "D" else 0))
    return outputs


def _linear(kind: ProblemType, problem: GemmProblem, inputs: dict[str, _Estimate]) -> tuple[_Estimate, float]:
    """All that comes before the activation."""

    def vector(name: str, along_n: bool) -> _Estimate:
        return _Estimate.of(inputs[name].values.swapaxes(1, 2)) if along_n else inputs[name]

    factors = [_Estimate.of(problem.alpha)]
    operands = []
    for name, along_n in (("A", False), ("B", True)):
        operand, scale = inputs[name], f"scale{name}"
        stored = element_type(kind.stored_type(name)).dtype
        if operand_type(name, kind) != stored:  # then a scalar factor applies before the operand is narrowed
            scaled = operand * inputs[scale] if scale in inputs and kind.use_scale_ab != "Vector" else operand
            operand = _Estimate.of(_rounded(scaled.values, operand_type(name, kind)).astype(np.float64))
        elif scale in inputs:
            factors.append(vector(scale, along_n))
        operands.append(operand)
    if "scaleAlphaVec" in inputs:
        factors.append(vector("scaleAlphaVec", runs_along_n(kind.use_scale_alpha_vec, problem)))

    a, b = operands
    terms = a.numbers.shape[2 if kind.transposes_a else 1]
    a_values, b_values = (
        each.numbers.astype(np.float32, copy=False) if _is_exact_in_f32(a, b, terms) else each.values for each in (a, b)
    )
    k_by_m = a_values.swapaxes(1, 2) if kind.transposes_a else a_values
    n_by_k = b_values.swapaxes(1, 2) if kind.transposes_b else b_values
    products = n_by_k @ k_by_m if problem.alpha else np.zeros((problem.size.batch, problem.size.n, problem.size.m))
    total = a.times(b, products).summed(products, terms)
    if kind.compute_type == "Half" and total.largest > np.finfo(np.float16).max:
        raise UnsupportedError("these inputs could overflow a sum in f16, depending on its order")
    total = math.prod(factors, start=total)
    truncation = 0.0
    kept_bits = _BF16_FRACTION_BITS if kind.fp16_alt_impl else _XF32_FRACTION_BITS * (kind.f32_xdl_math_op != "Float")
    if kept_bits and any(x.largest >= x.grid * 2 ** (kept_bits + 1) for x in operands):
        truncation = total.largest * 2.0 ** (1 - kept_bits)
    if problem.beta:
        total += inputs["C"] * _Estimate.of(problem.beta) * inputs.get("scaleC", _Estimate.of(1.0))
    if "bias" in inputs:
        total += vector("bias", runs_along_n(kind.use_bias, problem))
    return total, total.error(element_type(kind.compute_type).dtype) + truncation


def _is_exact_in_f32(a: _Estimate, b: _Estimate, terms: int) -> bool:
    """Whether their real matrix product is, in any order of summation. It then takes half the time."""
    are_real = not (np.iscomplexobj(a.numbers) or np.iscomplexobj(b.numbers))
    are_moderate = all(1 / _MODERATE <= each.grid <= each.largest <= _MODERATE for each in (a, b))
    return are_real and are_moderate and a.largest * b.largest * terms < a.grid * b.grid * 2 ** precision(DTYPES["f32"])


def _fits_f32(dtype: DType) -> bool:
    return dtype.itemsize < 4 or dtype == np.float32


def _in_f32(values: NDArray[Any]) -> NDArray[np.float32]:
    if values.dtype == np.float16 or (values.itemsize == 1 and is_float(values.dtype)):  # their casts are slow
        return np.asarray(_every_value(values.dtype).take(bits_of(values), mode="wrap"))
    return values.astype(np.float32, copy=False)


@cache
def _every_value(dtype: DType) -> NDArray[np.float32]:
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def _grid(parts: NDArray[Any], unit: float) -> float:
    """The greatest power of two that divides them all, or 0 if that is less than `unit`."""
    some, every = (int(each.reduce(bits_of(parts), axis=None)) for each in (np.bitwise_or, np.bitwise_and))
    exponent = (1 << 8 * parts.itemsize - 1) - (1 << fraction_bits(parts.dtype))
    if not (some ^ every) & exponent:  # as in our random inputs; one number with all their bits then stands for them
        parts = np.array(some, bits_of(parts).dtype).view(parts.dtype)
    flat, bits = parts.ravel("K"), 0
    for start in range(0, flat.size, _PIECE):
        multiples = widened_numbers(flat[start : start + _PIECE]) / unit
        integers = multiples.astype(np.int64)
        if not np.array_equal(integers, multiples):  # also for NaNs and infinities
            return 0.0
        bits |= int(np.bitwise_or.reduce(integers))
    return (bits & -bits) * unit


def _largest(values: NDArray[Any]) -> float:
    """Of the finite magnitudes."""
    values = as_parts(values)
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest if math.isfinite(largest) else _largest(values[np.isfinite(values)])


def _rounded(values: Values, dtype: DType) -> NDArray[Any]:
    """To nearest even. Integers and 8-bit floats saturate."""
    if not is_float(dtype):
        return np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    if dtype.itemsize == 1:
        limit = float(float_limits(dtype).max)
        values = np.clip(values, -limit, limit)
    return values.astype(dtype)


def _stored(values: Values, error: float, dtype: DType) -> tuple[NDArray[Any], Tolerance]:
    """Any error before the last rounding can tip that rounding the other way."""
    if not error:
        tolerance = Tolerance()
    elif is_float(part := part_type(dtype)):
        tolerance = Tolerance(2.0 ** -fraction_bits(part), error + float(float_limits(part).smallest_subnormal))
    else:
        tolerance = Tolerance(atol=math.ceil(error))
    return _rounded(values, dtype), tolerance
