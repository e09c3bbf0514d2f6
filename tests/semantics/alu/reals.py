"""Floating-point formats and exact arithmetic, in Python's integers and fractions."""

import math
from fractions import Fraction
from typing import NamedTuple

NEAREST, UP, DOWN, TO_ZERO = range(4)


class Real(float):
    """A float that remembers its bits, so that a NaN keeps its payload."""

    def __new__(cls, form, bits):
        magnitude = bits & form.sign - 1
        exponent, fraction = divmod(magnitude, 1 << form.fraction)
        if magnitude >= form.infinity:
            value = math.nan if fraction else math.inf
        else:
            value = math.ldexp(fraction + (bool(exponent) << form.fraction), max(exponent, 1) - 1 + form.least_exponent)
        self = super().__new__(cls, -value if bits & form.sign else value)
        self.form, self.bits, self.exponent, self.negative = form, bits, exponent, bits >= form.sign
        self.nan = magnitude > form.infinity
        self.signalling = self.nan and not bits & form.quiet
        return self

    def __neg__(self):
        return Real(self.form, self.bits ^ self.form.sign)

    def __abs__(self):
        return -self if self.negative else self

    def quieted(self):
        return Real(self.form, self.bits | self.form.quiet) if self.nan else self

    def flushed(self):
        return self if self.exponent else Real(self.form, self.bits & self.form.sign)


class Format(NamedTuple):
    width: int
    fraction: int
    bias: int
    least_exponent: int  # of the smallest denormal
    sign: int
    infinity: int
    quiet: int

    @property
    def invalid(self):
        return Real(self, self.sign | self.infinity | self.quiet)

    @property
    def largest(self):
        return Real(self, self.infinity - 1)

    def converted_nan(self, nan):
        payload = (nan.bits & 2 * nan.form.quiet - 1) << self.fraction >> nan.form.fraction
        return Real(self, self.sign * nan.negative | self.infinity | payload)

    def round(self, value, direction=NEAREST, denormals=True):
        """Without denormals, precision is kept all the way down, and what is then below the normal range is zero."""
        if value == 0 or value in (math.inf, -math.inf):
            return Real(self, self.sign * (math.copysign(1, value) < 0) | self.infinity * (value != 0))
        negative, (top, bottom) = value < 0, abs(value).as_integer_ratio()
        exponent = top.bit_length() - bottom.bit_length()
        exponent -= top << max(-exponent, 0) < bottom << max(exponent, 0)
        unit = max(exponent - self.fraction, self.least_exponent) if denormals else exponent - self.fraction
        divisor = bottom << max(unit, 0)
        units, rest = divmod(top << max(-unit, 0), divisor)
        outward = direction == (DOWN if negative else UP)
        units += 2 * rest + units % 2 > divisor if direction == NEAREST else outward and rest > 0
        bits = units + (unit - self.least_exponent << self.fraction)
        if bits >= self.infinity:
            bits = self.infinity - (direction != NEAREST and not outward)
        return Real(self, self.sign * negative | (bits if denormals or bits >= 1 << self.fraction else 0))


def _format(width, fraction):
    bias, sign = (1 << width - fraction - 2) - 1, 1 << width - 1
    return Format(width, fraction, bias, 1 - bias - fraction, sign, sign - (1 << fraction), 1 << fraction - 1)


F16, BF16, F32, F64 = _format(16, 10), _format(16, 7), _format(32, 23), _format(64, 52)
FORMATS = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64}


def is_finite(*values):
    return all(map(math.isfinite, values))


def product(a, b):
    """Exact. Zeros, infinities and NaNs are floats, and anything else a fraction."""
    return Fraction(a) * Fraction(b) if is_finite(a, b) and a and b else float(a) * float(b)


def total(a, b, direction):
    special = [float(value) for value in (a, b) if isinstance(value, float) and not math.isfinite(value)]
    if special:
        return sum(special)
    if a == 0 and b == 0 and math.copysign(1, a) == math.copysign(1, b):
        return float(a)
    return Fraction(a) + Fraction(b) or (-0.0 if direction == DOWN else 0.0)


def scaled(value, exponent):
    is_ordinary = value != 0 and (isinstance(value, Fraction) or math.isfinite(value))
    return Fraction(value) * Fraction(2) ** exponent if is_ordinary else float(value)


def random_float(form, rng):
    """Bits that are often at an edge: of the format, of rounding, or of an integer type."""
    sign, one = rng.getrandbits(1) * form.sign, form.bias << form.fraction
    fraction = rng.getrandbits(form.fraction)
    match rng.randrange(8):
        case 0:
            return sign | rng.choice([0, 0, form.infinity, form.infinity | form.quiet | fraction, form.infinity + 5])
        case 1:
            least = 1 << form.fraction
            return sign | rng.choice([1, fraction, least - 1, least, least + 1, one - 1, one, form.infinity - 1])
        case 2:
            return sign | form.round(Fraction(rng.randrange(1 << rng.randrange(1, 11)), 4)).bits
        case 3:
            power = form.round(2 ** rng.choice([7, 8, 15, 16, 24, 31, 32])).bits
            return sign | min(power, form.infinity - 2) + rng.randrange(-1, 2)
        case 4:
            return rng.getrandbits(form.width)
        case 5:
            return sign | rng.choice([rng.randrange(4), 2 * form.bias - rng.randrange(4)]) << form.fraction | fraction
    fraction &= -1 << rng.choice([0, 0, form.fraction // 2])
    return sign | one + (rng.randrange(-14, 12) << form.fraction) | fraction


def tame_float(form, rng):
    return (
        rng.getrandbits(1) * form.sign
        | (form.bias + rng.randrange(-3, 4) << form.fraction)
        | rng.getrandbits(form.fraction)
    )


def random_integer(width, rng):
    edge = rng.choice([0, 1 << width - 1, 1 << rng.randrange(width)]) + rng.randrange(-1, 2)
    mixed = int.from_bytes(
        bytes(rng.choice([0, 255, rng.randrange(14), rng.randrange(70)]) for _ in range(8)), "little"
    )
    return rng.choice([edge, mixed, rng.randrange(-70, 70), rng.getrandbits(width), rng.getrandbits(width)]) % 2**width
