"""Chooses the summation that a target uses for a product."""

from difftest.isa.targets import Generation
from difftest.jit.floats import F32, Float
from difftest.semantics.matrix.aligned import Cdna3, Rdna3, Rdna4
from difftest.semantics.matrix.elements import Element
from difftest.semantics.matrix.summation import Fused, Pairwise, RoundedOnce, Saturating, Summation
from difftest.semantics.registry import Accuracy
from difftest.state import mode
from difftest.state.step import Step

FUSED = Accuracy(
    "K * 2^-22 of the sum of the terms' magnitudes, or K * 2^-7 for a 16-bit result",
    "assumed: f32 FMA stands in for an unmeasured sum",
)
MODELLED = Accuracy(
    f"exact up to CDNA3 and RDNA4; on later targets, {FUSED.bound}",
    "models that MMA-Sim (CDNA) and rocJITsu (RDNA) validated on hardware; assumed on later targets",
)


def fused(step: Step, element: Element) -> Summation:
    return Fused(flushes_factors=element.bits == 16 and step.target.cdna == 2)


def float_summation(step: Step, element: Element, depth: int, result: type[Float] = F32) -> Summation:
    """The measured models are for factors narrower than f32."""
    is_minifloat, is_bf16 = element.bits == 8, element.name == "bf16"
    saturates = bool(step.form.mode & mode.FP16_OVERFLOW)
    match (step.generation, step.target.cdna) if step.configuration.arithmetic == "exact" else None:
        case Generation.GFX9, 1:
            return RoundedOnce(2 if is_bf16 else 4)
        case Generation.GFX9, 2:
            return Pairwise(2 if is_bf16 and not step.form.name.endswith("_1k") else 4, may_underflow=is_bf16)
        case Generation.GFX9, 3:
            return Cdna3(min(depth, 128 // element.bits), is_minifloat)
        case Generation.GFX11, _:
            return Rdna3(2, result, saturates)
        case Generation.GFX12, _:
            return Rdna4(min(depth, 64 // element.bits), result, saturates, is_minifloat)
    return fused(step, element)


def saturating_summation(step: Step, element: Element, depth: int) -> Summation:
    """RDNA saturates part of the way through, as rocJITsu measured."""
    products = {Generation.GFX11: 16 // element.bits, Generation.GFX12: depth // 2}
    return Saturating(products.get(step.generation, depth))
