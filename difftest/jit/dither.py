"""Monte Carlo arithmetic: an inexact result gets a random error of up to one ulp either way before it is rounded.

That has no bias, so results scatter around the true value. Unlike stochastic rounding, it also moves a result whose
error is tiny, which cancellation may lay bare later. An exact result stays as it is.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from difftest.jit.control import Variable, when
from difftest.jit.floats import F32, F64, F, Float, Precision, Rounder, Rounding, current_rounding, rounded_by, rounding
from difftest.jit.values import I32, U32, Bool, V, Value, bits_of, select

_GOLDEN = 0x9E37_79B9  # multiples of it spread evenly, so a few seeds try both directions
_LEADING_BITS = 20
_RESIDUAL = 16  # ulps of the product
_NEGLIGIBLE = 2.0**-16  # ulps


class Dither(Rounder):
    """The error follows from the seed and the operands alone, so equal operations agree in any lane and any order."""

    def __init__(self, seed: Callable[[], U32], note: Callable[[int], None], active: Callable[[], Bool]) -> None:
        """`note` gets the significant bits of a format narrower than f32, where a value has lost some to it."""
        self._seed, self.note, self._active = seed, note, active

    def draw(self, kind: type[F], *keys: Value) -> F:
        """Uniform from -1 to 1."""
        mixed = reduce(_stirred, map(_folded, keys), U32.of(_GOLDEN))
        whole = ((mixed ^ mixed >> 15) * 0x846C_A68B + self._seed() * _GOLDEN).view(I32)
        return whole.cast("sitofp", kind).unchecked("fmul", 2.0**-31)  # type: ignore[attr-defined, no-any-return]

    def computed(self, name: str, first: F, *others: F) -> F:
        with rounded_by(Rounder()):
            plain = super().computed(name, first, *others)
            if name not in _ERRORS or current_rounding() is not Rounding.NEAREST:
                return plain
            if first.bits == 16:
                operands = [operand.to(F32) for operand in (first, *others)]
                wide = super().computed(name, *operands)
                if name == "fma":
                    wide = wide.unchecked("fadd", self._product_noise(wide, first.precision(), *operands[:2]))
                return self.converted(wide, type(first))
            moved: F = self._moved(name, plain, first, *others)
            return moved

    def _moved(self, name: str, nearest: Any, *operands: Any) -> Any:
        error, unit = _ERRORS[name](nearest, *operands), _unit(nearest, nearest.precision())
        # The operands' noisy bits are left out, so that a sum which absorbs a tiny term moves within a few seeds.
        leading = (bits_of(operand) >> operand.bits - _LEADING_BITS for operand in operands)
        # Libraries correct a root by one ulp, which would leave no sign that it is inexact.
        width = unit.unchecked("fmul", 2) if name == "sqrt" else unit
        offset, moves = self.draw(type(nearest), nearest, *leading).unchecked("fma", width, error), error != 0
        if name == "fma":  # Newton's last step all but hits an exact quotient or root, and that must stay whole
            moves &= (abs(error) > unit.unchecked("fmul", _NEGLIGIBLE)) | (nearest == operands[2])
            noise = self._product_noise(nearest, nearest.precision(), *operands[:2])
            offset = select(moves, offset, 0).unchecked("fadd", noise)
            moves |= noise != 0
        moved = nearest.unchecked("fadd", offset)
        return select(moves & moved.is_finite() & ~_is_integer_arithmetic(name, moves, *operands), moved, nearest)

    def _product_noise(self, result: Any, precision: Precision, a: Any, b: Any) -> Any:
        """An FMA's product is exact, but a factor may be a rounded constant, and a reference may not fuse.

        That shows where the addend cancels. If it does in every lane, the code is after the product's very error.
        """
        product = a.unchecked("fmul", b)
        unit = _unit(product, precision)
        units = product.unchecked("fdiv", unit)
        is_inexact = (a.unchecked("fma", b, -product) != 0) | (units != units.unchecked("roundeven"))
        is_residual = (~(abs(result) > unit.unchecked("fmul", _RESIDUAL)) | ~self._active()).all()
        counts = is_inexact & (abs(product) > abs(result)) & product.is_finite() & ~is_residual
        return select(counts, self.draw(type(product), product).unchecked("fmul", unit), 0)

    def converted(self, value: Float, kind: type[V]) -> V:
        if not issubclass(kind, Float) or kind.bits >= value.bits:
            return super().converted(value, kind)
        with rounded_by(Rounder()), rounding(Rounding.NEAREST):
            moved = self.before_narrowing(value, kind.precision())
            nearest: V = moved.to(kind)
        if current_rounding() is Rounding.NEAREST:
            return nearest
        with rounded_by(Rounder()):  # a direction also says what becomes of a value that is out of range
            return select(nearest.to(F32).is_finite(), nearest, value.to(kind))

    def before_narrowing(self, value: Any, precision: Precision) -> Any:
        unit = _unit(value, precision)
        units = value.unchecked("fdiv", unit)
        moves = (units != units.unchecked("roundeven")) & (abs(units) > _NEGLIGIBLE) & (abs(value) < precision.largest)
        if precision.fraction_bits < F32.fraction_bits:
            with when(moves.any()):
                self.note(precision.fraction_bits + (current_rounding() is Rounding.NEAREST))
        moved = self.draw(type(value), value).unchecked("fma", unit, value)
        return select(moves & (abs(moved) < precision.largest), moved, value)


def _folded(value: Value) -> U32:
    bits = bits_of(value)
    return (bits ^ bits >> 32 if value.bits == 64 else bits).to(U32)


def _stirred(state: U32, word: U32) -> U32:
    state ^= word
    return (state ^ state >> 16) * 0x7FEB_352D


def _unit(value: Any, precision: Precision) -> Any:
    """One ulp of that format, at this magnitude."""
    power = (bits_of(value) & value.infinity_bits()).max(value.bias() + precision.least_exponent << value.fraction_bits)
    return power.view(type(value)).unchecked("fmul", 2.0**-precision.fraction_bits)


def _sum_error(total: Any, a: Any, b: Any) -> Any:
    """Knuth's method."""
    share = total.unchecked("fsub", a)
    return a.unchecked("fsub", total.unchecked("fsub", share)).unchecked("fadd", b.unchecked("fsub", share))


def _fused_error(result: Any, a: Any, b: Any, c: Any) -> Any:
    product = a.unchecked("fmul", b)
    total = product.unchecked("fadd", c)
    lost = a.unchecked("fma", b, -product).unchecked("fadd", _sum_error(total, product, c))
    return total.unchecked("fsub", result).unchecked("fadd", lost)


# The true result less the rounded one. Each is 0 just when the result is exact.
_ERRORS: dict[str, Callable[..., Any]] = {
    "fadd": _sum_error,
    "fsub": lambda difference, a, b: _sum_error(difference, a, -b),
    "fmul": lambda product, a, b: a.unchecked("fma", b, -product),
    "fma": _fused_error,
    "fdiv": lambda quotient, a, b: quotient.unchecked("fma", -b, a).unchecked("fdiv", b),
    "sqrt": lambda root, a: root.unchecked("fma", -root, a).unchecked("fdiv", root.unchecked("fadd", root)),
}


def _is_integer_arithmetic(name: str, moves: Bool, *operands: Any) -> Bool:
    """Code that divides integers by way of a reciprocal, or rounds by adding 2^23, counts on the nearest result."""
    if name == "fdiv":
        return (operands[0] == 1) & _is_whole(operands[1])  # type: ignore[no-any-return]
    if name == "fmul":
        a, b = operands
        found = Variable(U32.of(0).spread(moves.lanes))
        with when((moves & (_is_whole(a) | _is_whole(b))).any(), likely=False):
            found.value = (_is_whole(a) & _inverts_whole(b) | _is_whole(b) & _inverts_whole(a)).to(U32)
        return found.value != 0
    addends = operands[2:] if name == "fma" else operands
    return reduce(or_, map(_drops_fractions, addends))


def _is_whole(value: Any) -> Bool:
    return value == value.unchecked("trunc")  # type: ignore[no-any-return]


def _inverts_whole(value: Any) -> Bool:
    one = value.of(1)
    return one.unchecked("fdiv", one.unchecked("fdiv", value).unchecked("roundeven")) == value  # type: ignore[no-any-return]


def _drops_fractions(addend: F32 | F64) -> Bool:
    """It is 1 or 1.5 times the least number whose ulp is 1."""
    exponent = addend.bias() + addend.fraction_bits
    return addend.magnitude_bits & ~addend.quiet_bit() == exponent << addend.fraction_bits
