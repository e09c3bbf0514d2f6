"""The values of inline floats and literals, which depend on the type that an instruction reads them as."""

import math

from difftest.jit.floats import F32, F64, Float
from difftest.jit.values import I32, I64, U32, U64, Int, Value, bits_of

INLINE_FLOATS = dict(zip(range(240, 249), (0.5, -0.5, 1, -1, 2, -2, 4, -4, 1 / (2 * math.pi)), strict=True))
_F64_INVERSE_TWO_PI = 0x3FC45F306DC9C882  # one below the nearest double


def inline_integer(code: int) -> int:
    return code - 128 if code <= 192 else 192 - code


def inline_float(code: int, kind: type[Value]) -> Int:
    """The operand's bits. An integer operand gets the f32, or the f64 if it is that wide."""
    if kind.bits == 64:
        return U64.of(_F64_INVERSE_TWO_PI) if code == 248 else bits_of(F64.of(INLINE_FLOATS[code]))
    return bits_of((kind if issubclass(kind, Float) else F32).of(INLINE_FLOATS[code])).to(U32)


def widened_literal(word: U32, kind: type[Value]) -> U64:
    if kind is F64:
        return word.to(U64) << 32
    return word.to(I32).to(U64) if kind is I64 else word.to(U64)
