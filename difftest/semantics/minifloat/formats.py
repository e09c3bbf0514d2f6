"""The formats, and their codes to and from f32."""

from enum import Enum, auto
from typing import NamedTuple

from difftest.isa.targets import Target
from difftest.jit.floats import F32, Precision, rounder
from difftest.jit.values import I32, U32, Bool, select


class Specials(Enum):
    NONE = auto()
    NAN = auto()  # the highest magnitude
    IEEE = auto()
    FNUZ = auto()  # the code of negative zero is the only NaN


class Minifloat(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials
    is_signed: bool = True

    @property
    def magnitude_bits(self) -> int:
        return self.exponent_bits + self.fraction_bits

    @property
    def bits(self) -> int:
        return self.magnitude_bits + self.is_signed

    @property
    def largest_code(self) -> int:
        reserved = {Specials.NAN: 1, Specials.IEEE: 1 << self.fraction_bits}.get(self.specials, 0)
        return (1 << self.magnitude_bits) - 1 - reserved

    @property
    def precision(self) -> Precision:
        exponent, fraction = divmod(self.largest_code, 1 << self.fraction_bits)
        largest = (1 + fraction / (1 << self.fraction_bits)) * 2.0 ** (exponent - self.bias)
        return Precision(self.fraction_bits, 1 - self.bias, largest)

    def decoded(self, code: U32) -> F32:
        """Bits above the code are ignored."""
        shift = F32.fraction_bits - self.fraction_bits
        magnitude = code << shift & (1 << self.magnitude_bits) - 1 << shift
        as_normal = (magnitude + (F32.bias() - self.bias << F32.fraction_bits)).view(F32)
        # This takes the hidden bit out again, and is the smaller of the two only for a denormal.
        as_denormal = as_normal.unchecked("fma", 2, -(2.0 ** (1 - self.bias)))
        bits = as_normal.view(U32).min(as_denormal.view(U32))
        if self.specials is Specials.IEEE:
            bits = select(magnitude > self.largest_code << shift, F32.infinity_bits(), bits)
        if self.is_signed:
            bits |= code << 32 - self.bits & F32.sign_bit()
        if self.specials is Specials.NONE:
            return bits.view(F32)
        if self.specials is Specials.FNUZ:
            return select(bits == F32.sign_bit(), F32.invalid(), bits.view(F32))
        is_nan = magnitude > self.largest_code + (self.specials is Specials.IEEE) << shift
        return select(is_nan, F32.invalid(), bits.view(F32))

    def encoded(self, value: F32, saturates: Bool, noise: U32 | None = None) -> U32:
        """Rounds to nearest even, or else adds the top bits of `noise` below the last place and truncates."""
        value = rounder().before_narrowing(value, self.precision)
        exponent = value.exponent_field - (F32.bias() - self.bias)
        significand = value.view(U32).field(0, F32.fraction_bits) | 1 << F32.fraction_bits
        dropped, alignment = F32.fraction_bits - self.fraction_bits, (1 - exponent).max(0).view(U32)
        if noise is None:
            shift = (alignment + dropped).min(31)
            digits = significand + (1 << shift - 1) - 1 + (significand >> shift & 1) >> shift
        else:
            digits = (significand >> alignment.min(31)) + (noise >> 32 - dropped) >> dropped
        # What follows the largest code is infinity or NaN in every format that has either.
        limit = self.largest_code + (~saturates & (self.specials is not Specials.NONE)).to(U32)
        magnitude = (digits + ((exponent - 1).max(0).view(U32) << self.fraction_bits)).min(limit)
        is_negative = value.is_negative() & (magnitude != 0 if self.specials is Specials.FNUZ else self.is_signed)
        code = magnitude | is_negative.to(U32) << self.magnitude_bits
        return code if self.specials is Specials.NONE else select(value.is_nan(), _NAN_CODES[self.specials], code)


_NAN_CODES = {Specials.NAN: 0xFF, Specials.IEEE: 0xFE, Specials.FNUZ: 0x80}  # rocJITsu measured OCP's on two GPUs

E4M3 = Minifloat(4, 3, 7, Specials.NAN)
E5M3 = Minifloat(5, 3, 15, Specials.NAN, is_signed=False)
OCP = {
    "fp8": E4M3,
    "bf8": Minifloat(5, 2, 15, Specials.IEEE),
    "fp6": Minifloat(2, 3, 1, Specials.NONE),
    "bf6": Minifloat(3, 2, 3, Specials.NONE),
    "fp4": Minifloat(2, 1, 1, Specials.NONE),
}
_FNUZ = {"fp8": Minifloat(4, 3, 8, Specials.FNUZ), "bf8": Minifloat(5, 2, 16, Specials.FNUZ)}


def minifloat_named(name: str, target: Target) -> Minifloat:
    return (_FNUZ if target.fnuz_fp8 else OCP)[name]


def e8m0_scale(code: U32, *, inverted: bool = False) -> F32:
    """The power of two that the low byte stands for, from 2^-127 up. The highest code is NaN."""
    byte = code.field(0, 8)
    exponent = (254 - byte if inverted else byte).view(I32)
    return select(byte == 0xFF, F32.invalid(), (exponent << F32.fraction_bits).max(F32.quiet_bit()).view(F32))
