"""The types of the factors in matrix and dot products."""

from collections.abc import Callable
from typing import Any, NamedTuple

from difftest.jit.floats import BF16, F16, F32, F64
from difftest.jit.values import I32, U32, from_bits
from difftest.semantics.minifloat.formats import OCP, minifloat_named
from difftest.state.step import WaveStep


class FactorType(NamedTuple):
    name: str
    bits: int
    decoded: Callable[[U32], Any]  # from the low bits, to an F32, an F64 or an I32
    least_exponent: int = 0  # of a normal number

    @property
    def is_integer(self) -> bool:
        return self.name[0] in "iu"


FLOATS = {
    element.name: element
    for element in (
        FactorType("f16", 16, lambda bits: from_bits(F16, bits).to(F32), -14),
        FactorType("bf16", 16, lambda bits: from_bits(BF16, bits).to(F32), -126),
        FactorType("xf32", 32, lambda bits: (bits & ~0x1FFF).view(F32), -126),
        FactorType("f32", 32, lambda bits: bits.view(F32), -126),
        FactorType("f64", 64, lambda bits: bits.view(F64)),
    )
}


def integer(bits: int, is_signed: bool) -> FactorType:
    def decoded(field: U32) -> I32:
        return (field.view(I32) if is_signed else field).field(0, bits).view(I32)

    return FactorType(f"{'ui'[is_signed]}{bits}", bits, decoded)


def element_named(step: WaveStep, name: str, number: int) -> FactorType:
    """The type of source `number`, by the word for it in the mnemonic."""
    if name in FLOATS:
        return FLOATS[name]
    if name in OCP:
        minifloat = minifloat_named(name, step.target)
        return FactorType(name, minifloat.bits, minifloat.decoded, 1 - minifloat.bias)
    return integer(int(name.lstrip("iu")), step.flag("neg", number) if name.startswith("iu") else name[0] == "i")


def element_numbered(step: WaveStep, modifier: str) -> FactorType:
    """The type that a modifier of an f8f6f4 instruction chooses."""
    if step.modifier(modifier) >= len(OCP):
        step.unsupported(f"the reserved format {step.modifier(modifier)}")
    return element_named(step, list(OCP)[step.modifier(modifier)], 0)
