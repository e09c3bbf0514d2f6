"""Summation in fixed point: the terms of a step are aligned to the largest, cut short, added, and rounded once.

CDNA3's rules are those that MMA-Sim measured on an MI300X. The others are those that rocJITsu measured on an MI350X,
gfx1100 and gfx1201; their use for other members of RDNA's generations is extrapolated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

from difftest.jit.control import Variable, when
from difftest.jit.floats import BF16, F16, F32, F64, Float, power_of_two
from difftest.jit.values import I32, I64, U32, select
from difftest.semantics.matrix.elements import FLOATS, FactorType
from difftest.semantics.matrix.summation import Factor, Pairs, Summation, narrowed

_KEPT_BITS = 24  # below the largest product's exponent
_MINIFLOAT_BITS = 13  # that CDNA4 keeps of products of 8 bits or fewer
_RDNA_ADDEND_BITS = 26
# Exponents that mark special factors, far enough apart to be told from the exponent of a product.
_ZERO, _INFINITE, _NAN = -400, 2000, 8000
_FACTOR_NANS: dict[type[Float], int] = {F32: 0xFFC00A3D, F16: 0xFFC7A000, BF16: 0xFFFD0000}  # RDNA's, widened


class Term(NamedTuple):
    """A product of two is exact and is not normalised, as in the hardware."""

    significand: F32
    exponent: I32

    def in_units(self, grid: I32) -> F32:
        """As a multiple of 2^grid. A term far below the grid stays a small fraction of its sign."""
        scale = (self.exponent - grid + F32.bias()).max(F32.bias() - 32) << F32.fraction_bits
        return self.significand.unchecked("fmul", scale.view(F32))

    def truncated(self, grid: I32) -> I32:
        return _whole(self.in_units(grid))

    def floored(self, grid: I32) -> I32:
        return _whole(self.in_units(grid).unchecked("floor"))


def _whole(units: F32) -> I32:
    """Arbitrary for a term that is not finite, whose lane gets its result elsewhere."""
    return I32.computed(f"freeze {units.cast('fptosi', I32).typed}", units.lanes)


def _split(value: F32, least_exponent: int) -> Term:
    exponent = (value.exponent_field - F32.bias()).max(least_exponent)
    twice_inverse = (F32.bias() + 1 - exponent.min(F32.bias()) << F32.fraction_bits).view(F32)
    return Term(value.unchecked("fmul", twice_inverse).unchecked("fmul", 0.5), exponent)


def _top(terms: Sequence[Term]) -> I32:
    return reduce(I32.max, (term.exponent for term in terms))


def _truncated_sum(terms: Sequence[Term], grid: I32) -> I32:
    return reduce(add, (term.truncated(grid) for term in terms))


def _shifted_down(units: I32, places: I32) -> I32:
    return units >> places.min(31)


def _scaled(units: I32 | F32, grid: I32) -> F64:
    return units.to(F64).unchecked("fmul", power_of_two(grid))


@dataclass(frozen=True)
class Aligned(Summation):
    is_minifloat: bool = False
    saturates: bool = False  # MODE.FP16_OVFL

    @property
    def overflow_exponent(self) -> int:
        """A product of this size is infinite."""
        return _INFINITE // 2

    def factor(self, value: F32, element: FactorType) -> Factor:
        significand, exponent = _split(value, element.least_exponent)
        special = select(value.is_nan(), I32.of(_NAN), _INFINITE)
        return significand, select(value.is_finite(), select(value.is_zero(), _ZERO, exponent), special)

    def step(self, pairs: Pairs, total: F32) -> F32:
        terms = [Term(a.unchecked("fmul", b), a_power + b_power) for (a, a_power), (b, b_power) in pairs]
        result = Variable(self.finite_sum(terms, total))
        with when(((_top(terms) >= self.overflow_exponent - 1) | ~total.is_finite()).any(), likely=False):
            products = reduce(lambda left, right: left.unchecked("fadd", right), map(self._overflowed, terms))
            is_finite = products.is_finite() & total.is_finite()
            result.value = select(is_finite, result.value, self.special_sum(terms, products, total))
        return result.value

    def _overflowed(self, term: Term) -> F32:
        overflows = term.exponent + (abs(term.significand) >= 2).to(I32) >= self.overflow_exponent
        return select(overflows, term.significand.unchecked("fmul", float("inf")), 0)

    def finite_sum(self, terms: Sequence[Term], total: F32) -> F32:
        raise NotImplementedError

    def special_sum(self, terms: Sequence[Term], products: F32, total: F32) -> F32:
        """`products` is the sum of those that are not finite."""
        return products.unchecked("fadd", total)


@dataclass(frozen=True)
class Cdna3(Aligned):
    """8-bit formats sum their even and odd products apart, and drop an addend that is far smaller."""

    @property
    def overflow_exponent(self) -> int:
        return super().overflow_exponent if self.is_minifloat else 128

    def step(self, pairs: Pairs, total: F32) -> F32:
        value = super().step(pairs, total)
        if not self.saturates:
            return value
        return select(value.is_finite(), value, select(value.is_nan(), 0, F32.largest().with_sign(value.is_negative())))

    def products_in_units(self, terms: Sequence[Term]) -> I32:
        """Of 24 bits below the largest."""
        parts = []
        for group in (terms[::2], terms[1::2]) if self.is_minifloat else (terms,):
            own = _top(group)
            parts.append(_shifted_down(_truncated_sum(group, own - _KEPT_BITS), _top(terms) - own))
        return reduce(add, parts)

    def finite_sum(self, terms: Sequence[Term], total: F32) -> F32:
        top = _top(terms)
        addend = _split(total, -126)
        larger = top.max(addend.exponent)
        addend_units = addend.floored(larger - _KEPT_BITS)
        if self.is_minifloat:
            addend_units = select(addend.exponent < larger - _KEPT_BITS - 1, 0, addend_units)
        # The products keep 32 bits below the larger exponent, and the sum 31 below its own, or below -126.
        grid = (larger - 32).max(-126 - 31).max(top - _KEPT_BITS)
        products = _scaled(_shifted_down(self.products_in_units(terms), grid - top + _KEPT_BITS), grid)
        bits = products.unchecked("fadd", _scaled(addend_units, larger - _KEPT_BITS)).view(I64)
        dropped = (1 << F64.fraction_bits - 31) - 1
        return (bits + (bits >> 63 & dropped) & ~dropped).view(F64).to(F32).unchecked("fadd", 0)


@dataclass(frozen=True)
class Cdna4(Cdna3):
    """Formats of 8 bits and fewer sum eight consecutive products at a time, and keep fewer bits of them."""

    def products_in_units(self, terms: Sequence[Term]) -> I32:
        if not self.is_minifloat:
            return super().products_in_units(terms)
        units, top = I32.of(0), _top(terms[:8])
        for first in range(0, len(terms), 8):
            own = _top(terms[first : first + 8])
            part = _truncated_sum(terms[first : first + 8], own - _MINIFLOAT_BITS) << _KEPT_BITS - _MINIFLOAT_BITS
            larger = top.max(own)
            units, top = _shifted_down(units, larger - top) + _shifted_down(part, larger - own), larger
        return units

    @staticmethod
    def scaled(row_scales: Sequence[F32], column_scales: F32, row: int, pairs: Pairs) -> Pairs:
        """Block scales move the exponents. Each is a power of two, down to a denormal one, or a NaN."""
        is_nan = row_scales[row].is_nan() | column_scales.is_nan()
        shift = select(is_nan, _NAN, column_scales.exponent_field + (row_scales[row].exponent_field - 2 * F32.bias()))
        return [(a, (select(is_nan, F32.invalid(), b), power + shift)) for a, (b, power) in pairs]


@dataclass(frozen=True)
class Rdna(Aligned):
    """A 16-bit result is narrowed after every step. A zero is always positive."""

    result: type[Float] = F32

    def grid(self, terms: Sequence[Term], addend_exponent: I32) -> I32:
        if self.result is F16:
            addend_exponent = addend_exponent.max(FLOATS["f16"].least_exponent)
        return (_top(terms) - _KEPT_BITS).max(addend_exponent - _RDNA_ADDEND_BITS)

    def rounded(self, exact: F64) -> F32:
        value = (narrowed(exact.to_odd(), F16, self.saturates) if self.result is F16 else exact).to(F32)
        value = value.unchecked("fadd", 0)
        return (value.view(U32) & 0xFFFF0000).view(F32) if self.result is BF16 else value

    def special_sum(self, terms: Sequence[Term], products: F32, total: F32) -> F32:
        factor_nan = F32.with_bits(_FACTOR_NANS[self.result])
        invalid = factor_nan if self.is_minifloat else F32.invalid()
        plain = products.unchecked("fadd", total)
        value = select(total.is_nan() & ~products.is_nan(), total.quieted(), select(plain.is_nan(), invalid, plain))
        return select(_top(terms) >= _NAN + _ZERO, factor_nan, value)

    def finished(self, total: F32) -> F32:
        return total


@dataclass(frozen=True)
class Rdna3(Rdna):
    """It adds magnitudes, and a term whose sign opposes the addend's is complemented without the carry."""

    def factor(self, value: F32, element: FactorType) -> Factor:
        return super().factor(value.flushed(), element)  # only a bf16 can be a denormal f32

    def finite_sum(self, terms: Sequence[Term], total: F32) -> F32:
        addend = Term(*self.factor(total, FLOATS["f32"]))
        grid, sign = self.grid(terms, addend.exponent), total.view(I32) >> 31
        units = abs(addend.truncated(grid))
        for term in terms:
            units += abs(term.truncated(grid)) ^ term.significand.view(I32) >> 31 ^ sign
        units = (units ^ sign) - sign
        if self.result is F16:
            return self.rounded(_scaled(units, grid))
        value = _scaled(units.to(F32), grid)  # whether it underflows is decided after rounding to 24 bits
        return self.rounded(select(abs(value) < 2.0**-126, 0, value))


@dataclass(frozen=True)
class Rdna4(Rdna):
    """It sums the products in groups of 32 bits' worth, always rounding down."""

    def finite_sum(self, terms: Sequence[Term], total: F32) -> F32:
        addend, size = _split(total, -126), 4 if self.is_minifloat else 2
        grid = self.grid(terms, addend.exponent)
        least_exponent = FLOATS["f16" if self.result is F16 else "f32"].least_exponent
        vanishes = (abs(addend.in_units(grid)) < 1) & (grid > least_exponent)
        units = select(vanishes, 0, addend.floored(grid))
        for first in range(0, len(terms), size):
            group = terms[first : first + size]
            own = _top(group) - _KEPT_BITS
            units += _shifted_down(reduce(add, (term.floored(own) for term in group)), grid - own)
        return self.rounded(_scaled(units, grid))
